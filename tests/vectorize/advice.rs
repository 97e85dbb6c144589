//! A loop that follows the advice of its remark is taken.

use cranelift_codegen::settings::{self, Flags};
use cranelift_scalable::{Compiler, Options, PureFunction, Reason, Target, VectorizeOptions, text};

/// A loop over `v5`, with `v8` and `v9` at its elements of `v0` and `v1`. It carries `v10`, and
/// `body` gives the next, `v11`, unless that is to stay as it is.
fn source(body: &str) -> String {
    let keep = if body.contains("v11 =") { "" } else { "v11 -> v10" };
    format!(
        "function %f(i64, i64, i64, f32) -> f32 {{
            fn0 = %g(f32) -> f32
        block0(v0: i64, v1: i64, v2: i64, v12: f32):
            v3 = iconst.i64 0
            v4 = iconst.i64 4
            jump block1(v3, v12)
        block1(v5: i64, v10: f32):
            v8 = iadd v0, v5
            v9 = iadd v1, v5
            {body}
            {keep}
            v6 = iadd v5, v4
            v7 = icmp ult v6, v2
            brif v7, block1(v6, v11), block2
        block2:
            return v11
        }}"
    )
}

fn refusal(source: &str, change: impl FnOnce(&mut VectorizeOptions)) -> Option<Reason> {
    let func = text::parse_functions(source).unwrap().remove(0);
    let isa = cranelift_codegen::isa::lookup_by_name("aarch64").unwrap();
    let (mut options, mut vectorize) = (Options::default(), VectorizeOptions::default());
    change(&mut vectorize);
    (options.target, options.vectorize) = (Target::Sve, Some(vectorize));
    let compiler = Compiler::new(isa.finish(Flags::new(settings::builder())).unwrap(), options);
    let mut remarks = compiler.unwrap().survey(&func).unwrap();
    remarks.remove(0).outcome.err().map(|refusal| refusal.reason)
}

#[track_caller]
fn an_option_helps(reason: Reason, source: &str, change: impl FnOnce(&mut VectorizeOptions)) {
    assert_eq!(refusal(source, |_| {}), Some(reason));
    assert_eq!(refusal(source, change), None);
}

#[track_caller]
fn an_edit_helps(reason: Reason, source: &str, old: &str, new: &str) {
    assert_eq!(refusal(source, |_| {}), Some(reason));
    assert_eq!(refusal(&source.replace(old, new), |_| {}), None);
}

const COPY: &str = "v20 = load.f32 notrap v9\nstore notrap v20, v8";

#[test]
fn options_do_what_remarks_say() {
    let call = source("v20 = load.f32 notrap v9\nv21 = call fn0(v20)\nstore notrap v21, v8");
    an_option_helps(Reason::Call, &call, |options| {
        let name = |name| cranelift_codegen::ir::UserFuncName::testcase(name);
        options.pure_functions.push(PureFunction::new(name("g")).with_variant(name("h"), 4));
    });
    let product = source("v20 = load.f32 notrap v9\nv11 = fmul v10, v20");
    an_option_helps(Reason::FloatOrder, &product, |options| options.reassociate = true);
    let short = source(COPY).replace("icmp ult v6, v2", "icmp ule v6, v4");
    an_option_helps(Reason::FewIterations, &short, |options| options.force = true);
    let near = source("v20 = load.f32 notrap v8\nstore notrap v20, v8+20");
    an_option_helps(Reason::Unprofitable, &near, |options| options.force = true);
}

#[test]
fn both_remedies_for_faults_work() {
    let gather =
        source("v20 = uload32 v9\nv21 = iadd v2, v20\nv22 = load.i32 readonly v21\nstore v22, v8");
    an_option_helps(Reason::StrictFaults, &gather, |options| options.strict_faults = false);
    an_edit_helps(Reason::StrictFaults, &gather, "load.i32", "load.i32 notrap");
}

#[test]
fn flags_do_what_remarks_say() {
    let column = |k: usize| {
        format!(
            "v{k}0 = load.i64 notrap readonly v0+{k}0\nv{k}1 = iadd v{k}0, v5\n\
             v{k}2 = load.i64 notrap readonly v1+{k}0\nv{k}3 = iadd v{k}2, v5\n\
             v{k}4 = load.i32 notrap v{k}1\nstore notrap v{k}4, v{k}3\n"
        )
    };
    let columns = source(&(10..18).map(column).collect::<String>());
    an_edit_helps(Reason::TooManyChecks, &columns, "load.i32 notrap", "load.i32 notrap readonly");
    let scatter = source(
        "v20 = load.i64 notrap v1\nv21 = iadd v20, v5\nv22 = uload32 notrap v21\n\
         v23 = iadd v0, v22\nistore32 notrap v5, v23",
    );
    let marked = scatter.replace("notrap v1\n", "notrap readonly v1\n");
    assert_eq!(refusal(&scatter, |options| options.force = true), Some(Reason::StaleAddress));
    assert_eq!(refusal(&marked, |options| options.force = true), None);
}

#[test]
fn edits_do_what_remarks_say() {
    let fenced = source(&format!("{COPY}\nfence"));
    an_edit_helps(Reason::Instruction, &fenced, "fence", "");
    let shifted = source("v20 = load.f32 notrap v8\nstore notrap v20, v8+4");
    an_edit_helps(Reason::Dependence, &shifted, "v8+4", "v9+4");
    let running = source("v20 = load.f32 notrap v9\nv11 = fadd v10, v20\nstore notrap v11, v8");
    an_edit_helps(Reason::PartialResult, &running, "store notrap v11, v8", "");
    let squares = source("v11 = fmul v10, v10\nstore notrap v11, v8");
    let from_counter = "v20 = ireduce.i32 v5\nv11 = fcvt_from_sint.f32 v20";
    an_edit_helps(Reason::Recurrence, &squares, "v11 = fmul v10, v10", from_counter);
    let endless = source(COPY).replace("icmp ult v6, v2", "icmp ult v0, v2");
    an_edit_helps(Reason::Uncountable, &endless, "ult v0", "ult v6");
}
