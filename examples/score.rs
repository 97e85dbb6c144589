//! Adds up the Scrabble scores of the letters in a file, with a function that is built for
//! vectors of any length and compiled just in time.
//!
//! ```text
//! cargo run --example score -- README.md
//! ```

use cranelift_codegen::Context;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{AbiParam, Function, InstBuilder, MemFlagsData, Signature};
use cranelift_codegen::isa::{self, TargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Linkage, Module, default_libcall_names};
use cranelift_scalable::types::{I1X4XN, I32X4XN, I64X4XN};
use cranelift_scalable::{
    Access, Addresses, Compiler, Options, ScalableModule, Scale, Signedness, Target,
    VectorInstBuilder,
};
use std::error::Error;
use std::path::Path;
use std::process::ExitCode;

type Table = [u32; 256];
type Score = unsafe extern "C" fn(bytes: *const u8, len: usize, table: &Table) -> u64;

/// Builds a [`Score`], which sums `table[bytes[i]]`.
fn build(isa: &dyn TargetIsa) -> Function {
    let mut signature = Signature::new(isa.default_call_conv());
    signature.params = vec![AbiParam::new(I64); 3];
    signature.returns = vec![AbiParam::new(I64)];
    let mut func = Function::with_name_signature(Default::default(), signature);
    let mut context = FunctionBuilderContext::new();
    let mut b = FunctionBuilder::new(&mut func, &mut context);
    let (entry, body, exit) = (b.create_block(), b.create_block(), b.create_block());
    let (index, sums) = (b.declare_var(I64), b.declare_var(I64X4XN));
    let flags = MemFlagsData::trusted().with_readonly();

    b.switch_to_block(entry);
    let [bytes, len, table] = [(); 3].map(|()| b.append_block_param(entry, I64));
    let zero = b.ins().iconst(I64, 0);
    let zeros = b.ins().vector().splat(I64X4XN, zero);
    b.def_var(index, zero);
    b.def_var(sums, zeros);
    b.ins().jump(body, &[]);

    // The mask turns off the lanes past the end, so the loop needs no scalar remainder.
    b.switch_to_block(body);
    let i = b.use_var(index);
    let mask = b.ins().vector().lane_mask(I1X4XN, i, len);
    let address = b.ins().iadd(bytes, i);
    let widening = Access::zero_extend(flags, I8);
    let letters = b.ins().vector().masked_load(I32X4XN, widening, address, mask, None);
    let (sign, scale) = (Signedness::Unsigned, Scale::Elements);
    let entries = Addresses::Indexed { base: table, index: letters, sign, scale };
    let scores = b.ins().vector().masked_gather(I32X4XN, flags, entries, mask, None);
    let scores = b.ins().vector().uextend(I64X4XN, scores);
    let before = b.use_var(sums);
    let after = b.ins().vector().iadd(before, scores);
    b.def_var(sums, after);

    let vscale = b.ins().vector().vscale(I64);
    let four = b.ins().iconst(I64, 4);
    let lanes = b.ins().imul(vscale, four);
    let next = b.ins().iadd(i, lanes);
    b.def_var(index, next);
    let more = b.ins().icmp(IntCC::UnsignedLessThan, next, len);
    b.ins().brif(more, body, &[], exit, &[]);

    b.switch_to_block(exit);
    let all = b.ins().vector().mask_true(I1X4XN);
    let total = b.ins().vector().reduce_add(after, all);
    b.ins().return_(&[total]);
    b.seal_all_blocks();
    b.finalize(isa.frontend_config());
    func
}

/// The function's SVE assembly, which any machine can produce.
fn sve_listing() -> Result<String, Box<dyn Error>> {
    let mut flags = settings::builder();
    flags.set("opt_level", "speed")?;
    let isa = isa::lookup_by_name("aarch64-unknown-linux-gnu")?;
    let isa = isa.finish(settings::Flags::new(flags))?;
    let mut options = Options::default();
    options.target = Target::Sve;
    options.listing = true;
    let mut context = Context::for_function(build(&*isa));
    let compiled = Compiler::new(isa, options)?.compile(&mut context)?;
    Ok(compiled.record.listing.unwrap_or_default())
}

/// Compiles the function for this machine and calls it.
fn score(bytes: &[u8], table: &Table) -> Result<(u64, Target), Box<dyn Error>> {
    let builder = JITBuilder::with_flags(&[("opt_level", "speed")], default_libcall_names())?;
    let mut module = ScalableModule::new(JITModule::new(builder), Options::default())?;
    let mut context = Context::for_function(build(module.isa()));
    let id = module.declare_function("score", Linkage::Local, &context.func.signature)?;
    module.define_function(id, &mut context)?;
    module.inner_mut().finalize_definitions()?;

    let code = module.inner().get_finalized_function(id);
    // SAFETY: `build` gave the function this signature. It reads `len` bytes, and the table at
    // indices below 256.
    let total = unsafe {
        let score = std::mem::transmute::<*const u8, Score>(code);
        score(bytes.as_ptr(), bytes.len(), table)
    };
    Ok((total, module.target()))
}

fn letter_scores() -> Table {
    let tiles =
        [("aeilnorstu", 1), ("dg", 2), ("bcmp", 3), ("fhvwy", 4), ("k", 5), ("jx", 8), ("qz", 10)];
    std::array::from_fn(|byte| {
        let letter = char::from(byte as u8).to_ascii_lowercase();
        tiles.iter().find(|(letters, _)| letters.contains(letter)).map_or(0, |&(_, score)| score)
    })
}

fn run(path: &Path) -> Result<(), Box<dyn Error>> {
    let name = path.display();
    let bytes = std::fs::read(path).map_err(|error| format!("cannot read {name}: {error}"))?;
    println!("The function as SVE code:\n{}", sve_listing()?);
    let (total, target) = score(&bytes, &letter_scores())?;
    println!("Ran natively on the {target} target.");
    println!("The {} bytes of {name} score {total}.", bytes.len());
    Ok(())
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [path] = &arguments[..] else {
        eprintln!("usage: score FILE");
        return ExitCode::from(2);
    };
    match run(Path::new(path)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
