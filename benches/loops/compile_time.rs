//! The time and memory that compiling takes.

use crate::Result;
use crate::tools::{
    CLANG_FLAGS, Workspace, functions, isa_for, object_module, run, source, vectorizing,
};
use cranelift_codegen::Context;
use cranelift_codegen::ir::Function;
use cranelift_module::Module;
use cranelift_scalable::{Compiler, Options, ScalableModule, Target, text};
use std::alloc::{GlobalAlloc, Layout, System};
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Counts the bytes that are in use, while it is asked to.
struct Counting;

static IS_COUNTING: AtomicBool = AtomicBool::new(false);
static IN_USE: AtomicIsize = AtomicIsize::new(0);
static PEAK: AtomicIsize = AtomicIsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(bytes: isize) {
    if IS_COUNTING.load(Relaxed) {
        PEAK.fetch_max(IN_USE.fetch_add(bytes, Relaxed) + bytes, Relaxed);
    }
}

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size as isize - layout.size() as isize);
        // SAFETY: the caller's promises are the same.
        unsafe { System.realloc(pointer, layout, size) }
    }
}

/// The least of several durations, in milliseconds.
fn best(trials: usize, mut trial: impl FnMut() -> Result<Duration>) -> Result<f64> {
    let durations = (0..trials).map(|_| trial()).collect::<Result<Vec<_>>>()?;
    Ok(durations.into_iter().min().unwrap_or_default().as_secs_f64() * 1e3)
}

fn timed<T, E: Into<Box<dyn std::error::Error>>>(
    work: impl FnOnce() -> std::result::Result<T, E>,
) -> Result<Duration> {
    let start = Instant::now();
    work().map_err(Into::into)?;
    Ok(start.elapsed())
}

/// Milliseconds to compile `func`, in a context that is reused as a JIT's is.
fn compile(compiler: &Compiler, func: &Function, trials: usize) -> Result<f64> {
    let mut context = Context::new();
    best(trials, || {
        context.clear();
        context.func = func.clone();
        timed(|| compiler.compile(&mut context))
    })
}

/// `opt -O3` and then `llc`, on a C file's unoptimized IR.
fn llvm(workspace: &Workspace, file: &Path, flags: &[&str]) -> Result<[Command; 2]> {
    let name = file.file_stem().unwrap_or_default().to_string_lossy();
    let [plain, optimized, object] =
        ["bc", "opt.bc", "llc.o"].map(|ending| workspace.path(&format!("{name}.{ending}")));
    run(Command::new("clang-22")
        .args(CLANG_FLAGS)
        .args(flags)
        .args(["-Xclang", "-disable-llvm-passes", "-emit-llvm", "-c", "-o"])
        .args([&plain, file]))?;
    let mut opt = Command::new("opt-22");
    opt.args(["-O3", "-disable-verify", "-o"]).args([&optimized, &plain]);
    let mut llc = Command::new("llc-22");
    llc.args(["-O3", "-disable-verify", "-filetype=obj", "-o"]).args([&object, &optimized]);
    Ok([opt, llc])
}

pub fn measure(workspace: &Workspace) -> Result<()> {
    against_llvm(workspace, "benches/kernels")?;
    against_llvm(workspace, "tests/loops/nests")?;
    without_loops()?;
    scaling()?;
    against_stock()
}

/// The sides take turns. In each turn every function is compiled once, as in a JIT, and LLVM's
/// time on an empty file is taken off.
fn against_llvm(workspace: &Workspace, stem: &str) -> Result<()> {
    const TURNS: usize = 7;
    let (functions, empty) = (functions(stem)?, workspace.path("empty.c"));
    fs::write(&empty, "void empty(void) {}\n")?;

    println!("\n### Compile time of a function of `{stem}.c`\n");
    println!("| Target | Ours, ms | Stock's scalar code, ms | LLVM, ms | LLVM over ours |");
    println!("|---|--:|--:|--:|--:|");
    let aarch64 = ["--target=aarch64-linux-gnu", "-march=armv8-a+sve"];
    for (target, flags) in
        [(Target::Native, &["-march=native"][..]), (Target::Sve, &aarch64), (Target::Portable, &[])]
    {
        let compiler = Compiler::new(isa_for(target)?, vectorizing(target))?;
        let scalar = compiler.with_options(Options::default())?;
        let [mut whole, mut start_up] = [
            llvm(workspace, &source(&format!("{stem}.c")), flags)?,
            llvm(workspace, &empty, flags)?,
        ];
        let each_once =
            |compiler| functions.iter().map(|func| compile(compiler, func, 1)).sum::<Result<f64>>();
        let both = |commands: &mut [Command; 2]| {
            best(1, || timed(|| commands.iter_mut().try_for_each(|it| run(it).map(drop))))
        };
        let mut least = [f64::MAX; 4];
        for _ in 0..TURNS {
            let turn = [
                each_once(&compiler)?,
                each_once(&scalar)?,
                both(&mut whole)?,
                both(&mut start_up)?,
            ];
            least.iter_mut().zip(turn).for_each(|(least, time)| *least = least.min(time));
        }
        let [ours, stock, whole, start_up] = least.map(|time| time / functions.len() as f64);
        let llvm = whole - start_up;
        println!(
            "| `{}` | {ours:.3} | {stock:.3} | {llvm:.2} | {:.1} |",
            compiler.target(),
            llvm / ours
        );
    }
    Ok(())
}

fn parse(source: &str) -> Result<Function> {
    Ok(text::parse_functions(source)?.remove(0))
}

/// `count` copies of a piece, in which `$` stands for the copy's number and `@` for the next one's.
fn copies(count: usize, piece: &str) -> String {
    let copy = |k: usize| piece.replace('$', &k.to_string()).replace('@', &(k + 1).to_string());
    (1..=count).map(copy).collect()
}

const HEAD: &str = "function %f(i64, i64, i64) {\nblock0(v0: i64, v1: i64, v2: i64):";

/// A function of two addresses and a length, whose pieces are blocks that follow one another.
fn chain(count: usize, piece: &str) -> Result<Function> {
    let (pieces, last) = (copies(count, piece), count + 1);
    parse(&format!("{HEAD}\njump block10\n{pieces}block{last}0:\nreturn\n}}"))
}

/// A function of one loop, whose pieces each add to the value that it stores.
fn long_loop(count: usize, piece: &str) -> Result<Function> {
    let (pieces, last) = (copies(count, piece), count + 1);
    parse(&format!(
        "{HEAD}
            v3 = iconst.i64 0
            brif v2, block1(v3), block2
        block1(v4: i64):
            v5 = iconst.i64 4
            v6 = imul v4, v5
            v7 = iadd v0, v6
            v100 = load.i32 notrap v7
            {pieces}
            v8 = iadd v1, v6
            store notrap v{last}00, v8
            v9 = iconst.i64 1
            v10 = iadd v4, v9
            v11 = icmp ult v10, v2
            brif v11, block1(v10), block2
        block2:
            return
        }}"
    ))
}

const TERM: &str = "
    v$01 = iconst.i32 $
    v$02 = iadd v100, v$01
    v$03 = imul v$02, v$02
    v@00 = bxor v$00, v$03
";

const BRANCH: &str = "
    block$0:
        v$00 = load.i64 v0+$
        v$01 = imul v$00, v2
        brif v$01, block$1, block@0
    block$1:
        store v$01, v1+$
        jump block@0
";

const LOOP: &str = "
    block$0:
        v$00 = iconst.i64 0
        brif v2, block$1(v$00), block@0
    block$1(v$01: i64):
        v$02 = iconst.i64 4
        v$03 = imul v$01, v$02
        v$04 = iadd v0, v$03
        v$05 = load.i32 notrap v$04+$
        v$06 = imul v$05, v$05
        v$07 = iadd v1, v$03
        store notrap v$06, v$07
        v$08 = iconst.i64 1
        v$09 = iadd v$01, v$08
        v$10 = icmp ult v$09, v2
        brif v$10, block$1(v$09), block@0
";

const VECTORS: &str = "
    block$0:
        v$00 = load.i64 v0+$
        v$01 = lane_mask.i1x8xN v$00, v2
        v$02 = masked_load.i16x8xN v0, v$01
        v$03 = sextend.i32x8xN v$02
        v$04 = imul v$03, v$03
        masked_store v$04, v1, v$01
        jump block@0
";

fn without_loops() -> Result<()> {
    fn define(module: &mut impl Module, context: &mut Context, func: &Function) -> Result<f64> {
        best(20, || {
            let id = module.declare_anonymous_function(&func.signature)?;
            context.clear();
            context.func = func.clone();
            timed(|| module.define_function(id, context).map_err(Box::new))
        })
    }

    println!("\n### Compile time with no loop\n\n| Branches | Ours over stock's |\n|--:|--:|");
    for count in [1, 10, 100] {
        let (func, mut context) = (chain(count, BRANCH)?, Context::new());
        let (mut ours, mut stock) = (f64::MAX, f64::MAX);
        for _ in 0..10 {
            let module = || object_module(isa_for(Target::Native)?);
            let mut wrapped = ScalableModule::new(module()?, vectorizing(Target::Native))?;
            ours = ours.min(define(&mut wrapped, &mut context, &func)?);
            stock = stock.min(define(&mut module()?, &mut context, &func)?);
        }
        println!("| {count} | {:.3} |", ours / stock);
    }
    Ok(())
}

/// The most bytes in use at once while `func` compiles, on a thread with nothing to reuse.
fn peak_memory(compiler: &Compiler, func: &Function) -> Result<f64> {
    let mut context = Context::for_function(func.clone());
    IN_USE.store(0, Relaxed);
    PEAK.store(0, Relaxed);
    IS_COUNTING.store(true, Relaxed);
    let compiled =
        std::thread::scope(|scope| scope.spawn(|| compiler.compile(&mut context)).join());
    IS_COUNTING.store(false, Relaxed);
    compiled.map_err(|_| "the compiler panicked")??;
    Ok(PEAK.load(Relaxed) as f64)
}

fn scaling() -> Result<()> {
    println!("\n### A function of 200 pieces over one of 20\n");
    println!("| Piece | Target | Time | Peak memory |\n|---|---|--:|--:|");
    for (name, small, large) in [
        ("Scalar loop", chain(20, LOOP)?, chain(200, LOOP)?),
        ("Term of one loop", long_loop(20, TERM)?, long_loop(200, TERM)?),
        ("Vector code", chain(20, VECTORS)?, chain(200, VECTORS)?),
    ] {
        for target in [Target::Native, Target::Sve, Target::Portable] {
            let compiler = Compiler::new(isa_for(target)?, vectorizing(target))?;
            if let Some(refused) = compiler.survey(&large)?.iter().find(|it| it.outcome.is_err()) {
                return Err(
                    format!("a loop that stays scalar would compile faster: {refused}").into()
                );
            }
            // A short trial finds a quiet moment more easily, so ten of the small one make one.
            let (mut ten_small, mut one_large) = (f64::MAX, f64::MAX);
            for _ in 0..12 {
                let times = (0..10).map(|_| compile(&compiler, &small, 1));
                ten_small = ten_small.min(times.sum::<Result<f64>>()?);
                one_large = one_large.min(compile(&compiler, &large, 1)?);
            }
            let time = 10.0 * one_large / ten_small;
            let memory = peak_memory(&compiler, &large)? / peak_memory(&compiler, &small)?;
            println!("| {name} | `{}` | {time:.1} | {memory:.1} |", compiler.target());
        }
    }
    Ok(())
}

const COLUMN: &str = "
    v$01 = load.i64 notrap readonly can_move v0+$0
    v$02 = iadd v$01, v6
    v$03 = load.i32 v$02
    v@00 = iadd v$00, v$03
    v$04 = load.i64 notrap readonly can_move v1+$0
    v$05 = iadd v$04, v6
    store v@00, v$05
";

const DIAMOND: &str = "
    v$01 = iconst.i32 $
    v$02 = icmp slt v$00, v$01
    brif v$02, block$1, block$2
    block$1:
        v$03 = imul v$00, v100
        jump block$3(v$03)
    block$2:
        v$04 = bxor v$00, v$01
        jump block$3(v$04)
    block$3(v@00: i32):
";

/// A switch with so many arms, and then a loop.
fn switch(arms: usize) -> Result<Function> {
    let table = copies(arms, ", block$5");
    let arms = copies(arms, "block$5:\nv$50 = iconst.i32 $\nstore v$50, v1\njump block10\n");
    parse(&format!(
        "{HEAD}
            v3 = load.i32 v0
            br_table v3, block10, [block10{table}]
        {arms}{}
        block20:
            return
        }}",
        copies(1, LOOP)
    ))
}

/// The shapes that cost the most, whether or not their loops are taken.
fn against_stock() -> Result<()> {
    println!("\n### Large functions, over stock Cranelift\n");
    println!("| Function | Target | Loops taken | Time | Peak memory |\n|---|---|--:|--:|--:|");
    for (name, func) in [
        ("A loop over 2 x 8 columns", long_loop(8, COLUMN)?),
        ("A loop over 2 x 50 columns", long_loop(50, COLUMN)?),
        ("1,000 loops", chain(1000, LOOP)?),
        ("A loop of 20 diamonds", long_loop(20, DIAMOND)?),
        ("A loop of 2,000 diamonds", long_loop(2000, DIAMOND)?),
        ("A switch of 9,000 arms, and a loop", switch(9000)?),
    ] {
        for target in [Target::Native, Target::Sve, Target::Portable] {
            let ours = Compiler::new(isa_for(target)?, vectorizing(target))?;
            let stock = ours.with_options(Options::default())?;
            let taken = ours.survey(&func)?.iter().filter(|it| it.outcome.is_ok()).count();
            let time = compile(&ours, &func, 3)? / compile(&stock, &func, 3)?;
            let memory = peak_memory(&ours, &func)? / peak_memory(&stock, &func)?;
            println!("| {name} | `{}` | {taken} | {time:.1} | {memory:.1} |", ours.target());
        }
    }
    Ok(())
}
