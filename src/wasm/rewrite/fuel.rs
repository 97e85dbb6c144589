//! A Wasm function that burns as much fuel as its argument says.
//!
//! The host could take the fuel with `set_fuel`, but that also restarts the interval of
//! `fuel_async_yield_interval`, so a guest that calls kernels would never yield. Instead the guest
//! runs operators that cost fuel and compile to nothing.

use wasm_encoder::{BlockType, Function};
use wasmparser::Operator;
use wasmtime::OperatorCost;

/// How many operators a turn of the coarse loop runs, and one of the fine loop.
const TURNS: [u32; 2] = [1024, 32];

/// The body of the function, unless its operators are free.
pub(super) fn burner(costs: &OperatorCost) -> Option<Function> {
    let unit = costs.cost(&Operator::LocalGet { local_index: 0 }) + costs.cost(&Operator::Drop);
    let unit = i32::try_from(unit).ok().filter(|&unit| unit > 0)?;
    let mut function = Function::new([]);
    let mut code = function.instructions();
    for (operators, is_last) in TURNS.into_iter().zip([false, true]) {
        let burned = operators.cast_signed() * unit;
        // The last loop rounds up.
        let least = if is_last { 1 } else { burned };
        code.block(BlockType::Empty).loop_(BlockType::Empty);
        code.local_get(0).i32_const(least).i32_lt_s().br_if(1);
        for _ in 0..operators {
            code.local_get(0).drop();
        }
        code.local_get(0).i32_const(burned).i32_sub().local_set(0).br(0).end().end();
    }
    code.end();
    Some(function)
}
