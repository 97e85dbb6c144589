//! Validates a file as UTF-8 and encodes it in base64, with shuffles and look-ups on vectors of any
//! length. On x86-64 it also times the same algorithms written in AVX2 intrinsics.
//!
//! ```text
//! cargo run --release --example text -- README.md
//! ```

mod base64;
#[cfg(target_arch = "x86_64")]
mod intrinsics;
mod utf8;

use cranelift_codegen::Context;
use cranelift_codegen::ir::types::{I8, I8X16, I64};
use cranelift_codegen::ir::{AbiParam, InstBuilder, Type, Value};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Linkage, Module, default_libcall_names};
use cranelift_scalable::types::I8X16XN;
use cranelift_scalable::{Options, ScalableModule, VectorInstBuilder};
use std::error::Error;
use std::hint::black_box;
use std::time::{Duration, Instant};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// It reads at most `len` bytes of `input`, and may write four to `output` for each three.
type Kernel = unsafe extern "C" fn(input: *const u8, len: usize, output: *mut u8) -> usize;

/// Compiles a [`Kernel`] whose body `build` writes, given its parameters. It gives the result.
fn compile(build: fn(&mut FunctionBuilder, [Value; 3]) -> Value) -> Result<Kernel> {
    let builder = JITBuilder::with_flags(&[("opt_level", "speed")], default_libcall_names())?;
    let mut module = ScalableModule::new(JITModule::new(builder), Options::default())?;
    let mut context = Context::new();
    context.func.signature = module.make_signature();
    context.func.signature.params = vec![AbiParam::new(I64); 3];
    context.func.signature.returns = vec![AbiParam::new(I64)];

    let mut variables = FunctionBuilderContext::new();
    let mut b = FunctionBuilder::new(&mut context.func, &mut variables);
    let entry = b.create_block();
    b.switch_to_block(entry);
    let params = [(); 3].map(|()| b.append_block_param(entry, I64));
    let result = build(&mut b, params);
    b.ins().return_(&[result]);
    b.seal_all_blocks();
    b.finalize(module.isa().frontend_config());

    let id = module.declare_function("kernel", Linkage::Local, &context.func.signature)?;
    module.define_function(id, &mut context)?;
    module.inner_mut().finalize_definitions()?;
    let code = module.inner().get_finalized_function(id);
    // SAFETY: the function has this signature, and a dropped module leaves its code in place.
    Ok(unsafe { std::mem::transmute::<*const u8, Kernel>(code) })
}

/// A constant of 16 bytes.
fn segment(b: &mut FunctionBuilder, ty: Type, bytes: [u8; 16]) -> Value {
    let constant = b.func.dfg.constants.insert(bytes[..].into());
    b.ins().vconst(ty, constant)
}

/// `table[indices[i]]` in each lane.
fn look_up(b: &mut FunctionBuilder, table: [u8; 16], indices: Value) -> Value {
    let table = segment(b, I8X16, table);
    b.ins().vector().lookup(indices, [table])
}

fn each_byte(b: &mut FunctionBuilder, byte: u8) -> Value {
    let byte = b.ins().iconst(I8, i64::from(byte));
    b.ins().vector().splat(I8X16XN, byte)
}

/// `count * vscale`
fn scaled(b: &mut FunctionBuilder, count: i64) -> Value {
    let (vscale, count) = (b.ins().vector().vscale(I64), b.ins().iconst(I64, count));
    b.ins().imul(vscale, count)
}

fn is_utf8(kernel: Kernel, bytes: &[u8]) -> bool {
    // SAFETY: the validator reads only the slice, and writes nothing.
    unsafe { kernel(bytes.as_ptr(), bytes.len(), std::ptr::null_mut()) == 0 }
}

fn encode(kernel: Kernel, bytes: &[u8], text: &mut Vec<u8>) {
    text.resize(bytes.len().div_ceil(3) * 4, 0);
    // SAFETY: `text` has four bytes for each three of the slice.
    let done = unsafe { kernel(bytes.as_ptr(), bytes.len(), text.as_mut_ptr()) };
    base64::encode_plainly(&bytes[done..], &mut text[done / 3 * 4..]);
}

/// The best time of each kernel, over rounds in which they take turns.
fn race(kernels: &[Kernel], mut work: impl FnMut(Kernel)) -> Vec<Duration> {
    let mut best = vec![Duration::MAX; kernels.len()];
    for _ in 0..2000 {
        for (&kernel, best) in kernels.iter().zip(&mut best) {
            let start = Instant::now();
            work(kernel);
            *best = start.elapsed().min(*best);
        }
    }
    best
}

fn report(job: &str, bytes: &[u8], times: &[Duration]) {
    print!("{job}: {:.1} GB/s", bytes.len() as f64 / times[0].as_secs_f64() / 1e9);
    match times.get(1) {
        Some(peer) => println!(", {:.2}x AVX2 intrinsics", peer.div_duration_f64(times[0])),
        None => println!(),
    }
}

/// The validators and the encoders, ours first.
fn kernels() -> Result<[Vec<Kernel>; 2]> {
    let ours = [vec![compile(utf8::build)?], vec![compile(base64::build)?]];
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        return Ok([vec![ours[0][0], intrinsics::validate], vec![ours[1][0], intrinsics::encode]]);
    }
    Ok(ours)
}

fn main() -> Result<()> {
    let path = std::env::args().nth(1).ok_or("usage: text FILE")?;
    let bytes = std::fs::read(&path).map_err(|error| format!("cannot read {path}: {error}"))?;
    let [validators, encoders] = kernels()?;

    let mut text = Vec::new();
    encode(encoders[0], &bytes, &mut text);
    let verdict = if is_utf8(validators[0], &bytes) { "valid" } else { "not" };
    let start = String::from_utf8_lossy(&text[..text.len().min(40)]);
    println!("{path} is {verdict} UTF-8, and in base64 it starts with {start}");

    report("UTF-8", &bytes, &race(&validators, |it| _ = black_box(is_utf8(it, &bytes))));
    report("base64", &bytes, &race(&encoders, |it| encode(it, &bytes, &mut text)));
    Ok(())
}

#[test]
fn validation_agrees_with_the_standard_library() -> Result<()> {
    const EDGES: [u8; 20] = [
        0x00, 0x7f, 0x80, 0x8f, 0x90, 0x9f, 0xa0, 0xbf, 0xc0, 0xc1, 0xc2, 0xdf, 0xe0, 0xe1, 0xed,
        0xef, 0xf0, 0xf3, 0xf4, 0xf5,
    ];
    let [validators, _] = kernels()?;
    for number in 0..EDGES.len().pow(4) {
        // Every four of those bytes, at places that straddle vectors or end the text.
        let mut bytes = vec![b'a'; 28 + number % 7];
        bytes.extend((0..4).map(|place| EDGES[number / EDGES.len().pow(place) % EDGES.len()]));
        bytes.resize(bytes.len() + number % 3 * 31, b'z');
        for &kernel in &validators {
            assert_eq!(is_utf8(kernel, &bytes), str::from_utf8(&bytes).is_ok(), "{bytes:x?}");
        }
    }
    Ok(())
}

#[test]
fn encoding_agrees_with_the_plain_one() -> Result<()> {
    let [_, encoders] = kernels()?;
    let mut text = Vec::new();
    encode(encoders[0], b"foobar!", &mut text);
    assert_eq!(text, b"Zm9vYmFyIQ==");
    for len in 0..600_usize {
        let bytes: Vec<_> = (0..len).map(|i| (i * i + 37 * len) as u8).collect();
        let mut expected = vec![0; len.div_ceil(3) * 4];
        base64::encode_plainly(&bytes, &mut expected);
        for &kernel in &encoders {
            encode(kernel, &bytes, &mut text);
            assert_eq!(text, expected);
        }
    }
    Ok(())
}
