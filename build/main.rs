//! Generates Rust from the opcode table, the instruction tables and the ISLE rules.

mod coverage;
mod ir;
#[path = "../src/ir/opcode_info.rs"]
#[expect(dead_code, reason = "the crate uses the rest")]
mod opcode_info;
#[path = "../src/ir/opcodes.rs"]
mod opcodes;
mod sve;
mod table;
mod x86;

use coverage::RuleLog;
use cranelift_isle::codegen::CodegenOptions;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs, process};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() {
    if let Err(error) = generate() {
        eprintln!("{error}");
        process::exit(1);
    }
}

fn generate() -> Result<()> {
    println!("cargo::rerun-if-changed=isle");
    let out = Out(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?.into());

    out.write("builder.rs", &ir::builder_methods())?;
    out.write("stock.rs", &ir::stock_opcodes())?;
    let prelude = [out.write("opcodes.isle", &ir::isle_terms())?, "isle/prelude.isle".into()];
    let compile = |name: &str, rules: &[&[PathBuf]]| {
        out.compile(name, &[&prelude[..], &rules.concat()].concat())
    };

    let (sve_legal, sve) = target_rules("isle/sve")?;
    let (avx2_legal, avx2) = target_rules("isle/avx2")?;
    let (avx512_legal, avx512) = target_rules("isle/avx512")?;
    refuse_shared_rules(&[&avx2[..], &avx512].concat())?;
    let (portable_legal, portable) = target_rules("isle/portable")?;
    let rewrite = [PathBuf::from("isle/rewrite.isle")];
    let native = [PathBuf::from("isle/native.isle")];

    compile("fold", &[&rewrite, &rules_in("isle/fold")?])?;
    let legal = [sve_legal, avx2_legal, avx512_legal, portable_legal].concat();
    compile("legalize", &[&rewrite, &rules_in("isle/legalize")?, &legal])?;
    compile("portable", &[&portable])?;
    compile("sve", &[&native, &[sve::generate(&out)?], &sve])?;
    compile("x86", &[&native, &[x86::generate(&out)?], &rules_in("isle/x86")?, &avx2, &avx512])
}

/// The ISLE files in `folder`.
fn rules_in(folder: &str) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        paths.push(entry?.path());
    }
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "isle"));
    paths.sort();
    Ok(paths)
}

/// Both x86 targets are compiled together, so a rule of one must not be for the term they share.
fn refuse_shared_rules(paths: &[PathBuf]) -> Result<()> {
    for path in paths {
        if fs::read_to_string(path)?.contains("(lower_vector") {
            let advice = "use the target's own term, or move the rule to isle/x86";
            return Err(format!(
                "{}: `lower_vector` serves both targets: {advice}",
                path.display()
            )
            .into());
        }
    }
    Ok(())
}

/// A target's rules for the legalizer, and its own.
fn target_rules(folder: &str) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    Ok(rules_in(folder)?.into_iter().partition(|path| path.ends_with("legal.isle")))
}

/// The folder of generated files.
struct Out(PathBuf);

impl Out {
    fn write(&self, name: &str, text: &str) -> Result<PathBuf> {
        let path = self.0.join(name);
        fs::write(&path, text)?;
        Ok(path)
    }

    /// Compiles ISLE to `isle_NAME.rs`.
    fn compile(&self, name: &str, inputs: &[impl AsRef<Path>]) -> Result<()> {
        let log = RuleLog::requested();
        let options = CodegenOptions {
            exclude_global_allow_pragmas: true,
            emit_logging: log.is_some(),
            ..Default::default()
        };
        let mut code = cranelift_isle::compile::from_files(inputs, &options)?;
        if let Some(log) = log {
            log.attach(name, &mut code)?;
        }
        self.write(&format!("isle_{name}.rs"), &code)?;
        Ok(())
    }
}
