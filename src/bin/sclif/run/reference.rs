//! Making calls in the interpreter.

use super::call::Call;
use super::judge::{Ending, Observed};
use super::value::Shape;
use crate::source::{Source, attempt};
use cranelift_codegen::ir::Function;
use cranelift_scalable::interpret::{Datum, Interpreter, Outcome};
use cranelift_scalable::{Error, ErrorKind};

/// What the interpreter makes of a call.
pub enum Reference {
    Observed(Observed),
    /// The call reaches something that the interpreter lacks.
    Unsupported(String),
    Failed(String),
}

/// Whether some call may do something else at another `vscale`, or be made at only one.
pub fn depends_on_vscale(source: &Source, calls: &[Call]) -> bool {
    // Each of our operations is a call, so a function that names no callee has none.
    let is_scalar = |func: &Function| {
        func.dfg.ext_funcs.is_empty()
            && func.dfg.values().all(|value| !func.dfg.value_type(value).is_vector())
    };
    calls.iter().any(|call| call.vscale.is_some())
        || !source.functions().iter().all(|parsed| is_scalar(&parsed.func))
}

/// Interprets each call that applies at `vscale`.
pub fn interpret(source: &Source, calls: &[Call], vscale: u32) -> Vec<Option<Reference>> {
    let mut interpreter = Interpreter::new(vscale).expect("vector lengths are checked when read");
    let refusals: Vec<_> = (source.functions().iter())
        .map(|parsed| attempt(parsed, || interpreter.add_function(&parsed.func)).err())
        .collect();
    let mut reference = |call: &Call| {
        if let Some(refusal) = &refusals[call.function] {
            // Compiling says whether it is valid, which may depend on the ISA.
            return Reference::Unsupported(refusal.message.clone());
        }
        let parsed = &source.functions()[call.function];
        match attempt(parsed, || Ok(observe(&mut interpreter, source, call, vscale))) {
            Ok(Ok(observed)) => Reference::Observed(observed),
            Ok(Err(error)) if error.kind() == ErrorKind::Unsupported => {
                Reference::Unsupported(error.to_string())
            }
            Ok(Err(error)) => Reference::Failed(error.to_string()),
            Err(refusal) => Reference::Failed(refusal.message),
        }
    };
    calls.iter().map(|call| call.applies_at(vscale).then(|| reference(call))).collect()
}

fn observe(
    interpreter: &mut Interpreter,
    source: &Source,
    call: &Call,
    vscale: u32,
) -> Result<Observed, Error> {
    let mut addresses = Vec::new();
    for buffer in &call.buffers {
        let (bytes, [low, high]) = (buffer.bytes(&addresses), buffer.sides);
        let start = interpreter.allocate_across(&bytes[..low.size], &bytes[low.size..]);
        for (address, side) in [(start, low), (start + low.size as u64, high)] {
            if side.is_read_only {
                interpreter.protect(address, side.size)?;
            }
        }
        addresses.push(start);
    }
    let func = &source.functions()[call.function].func;
    let arguments = call.arguments.iter().zip(&func.signature.params).map(|(literal, param)| {
        let shape = Shape::of(param.value_type);
        match literal.fill(shape.lanes(vscale), &addresses)[..] {
            [bits] if !shape.is_vector() => Datum::Scalar(bits),
            ref lanes => Datum::Lanes(lanes.iter().map(|&bits| bits as u64).collect()),
        }
    });
    let lanes = |datum| match datum {
        Datum::Scalar(bits) => vec![bits],
        Datum::Lanes(lanes) => lanes.into_iter().map(u128::from).collect(),
    };
    let ending = match interpreter.call(&func.name, &arguments.collect::<Vec<_>>())? {
        Outcome::Return(results) => Ending::Returned(results.into_iter().map(lanes).collect()),
        Outcome::Trap(code) => Ending::Trapped { code, is_precise: true },
        other => unreachable!("a call cannot end in {other:?}"),
    };
    let buffers = call.buffers.iter().zip(&addresses).map(|(buffer, &address)| {
        interpreter.memory(address, buffer.size()).unwrap_or_default().to_vec()
    });
    Ok(Observed { ending, buffers: buffers.collect(), addresses })
}
