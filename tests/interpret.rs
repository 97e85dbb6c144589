//! The interpreter ends, in bounded memory, whatever it is given. `filetests/run` has what it computes.

#![cfg(feature = "text")]

use cranelift_codegen::ir::TrapCode;
use cranelift_scalable::interpret::{Interpreter, Outcome};
use cranelift_scalable::{Error, text};

/// Calls the first function of `source`, with the longest vectors.
fn call(source: &str, fuel: u64) -> Result<Outcome, Error> {
    let functions = text::parse_functions(source)?;
    let mut interpreter = Interpreter::new(16)?;
    interpreter.set_fuel(fuel);
    functions.iter().try_for_each(|func| interpreter.add_function(func))?;
    interpreter.call(&functions[0].name, &[])
}

fn runs_out(source: &str, fuel: u64) -> bool {
    call(source, fuel).is_err_and(|error| error.to_string().contains("out of fuel"))
}

const OVERFLOW: Outcome = Outcome::Trap(TrapCode::STACK_OVERFLOW);

#[test]
fn an_endless_loop_runs_out_of_fuel() {
    assert!(runs_out("function %f() { block0: jump block1 block1: jump block1 }", 1000));
    let tail = "function %f() tail { fn0 = %f() tail block0: return_call fn0() }";
    assert!(runs_out(tail, 1000));
}

#[test]
fn a_huge_slot_overflows_the_stack() {
    let source = "function %f() { ss0 = explicit_slot 4000000000 block0: return }";
    assert_eq!(call(source, 1000).unwrap(), OVERFLOW);
}

#[test]
fn vectors_count_toward_the_stack() {
    // They take 2 KiB each, though they are never made. Without them, the fuel would end first.
    let vectors: String = (0..1000).map(|n| format!("v{n} = step_vector.i8x16xN\n")).collect();
    let source = format!("function %f() {{ fn0 = %f() block0: call fn0() {vectors} return }}");
    assert_eq!(call(&source, 270_000).unwrap(), OVERFLOW);
}

#[test]
fn large_frames_and_copies_take_fuel() {
    let frame = "function %f() { ss0 = explicit_slot 0x100000 block0: return }";
    assert!(runs_out(frame, 1000) && !runs_out(frame, 1100));
    let fill = "function %f() {
        ss0 = explicit_slot 0x100000
        fn0 = %Memset(i64, i64, i64)
    block0:
        v0 = stack_addr.i64 ss0
        v1 = iconst.i64 0x100000
        call fn0(v0, v1, v1)
        return
    }";
    assert!(runs_out(fill, 2000) && !runs_out(fill, 2100));
}
