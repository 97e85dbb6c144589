//! The Wasm function through which stubs reach an import. It has the import's type.
//!
//! ```text
//! loop
//!   SLOTS  local.get $kernel  call $import
//!   local.set REPORT  local.set SLOTS
//!   local.get $fuel  call $burn           ;; if the engine counts fuel
//!   local.get $more  br_if 0
//! end
//! SLOTS  REPORT
//! ```
//!
//! Its `loop` is where Wasmtime looks at the fuel and the epoch between calls. A stub does not call
//! the import itself, because Cranelift would keep the import's address and context in two
//! registers throughout the loops around it.

use crate::wasm::kernel::{Report, Width};
use wasm_encoder::{BlockType, Function, ValType};

/// The parameters and the results of a gateway and of its import.
pub(super) fn signature(width: Width) -> [Vec<ValType>; 2] {
    [1, Report::COUNT]
        .map(|extra| [vec![ValType::F32; width.slots()], vec![ValType::I32; extra]].concat())
}

/// `import` and `burn` are function indices.
pub(super) fn body(width: Width, import: u32, burn: Option<u32>) -> Function {
    let kernel = width.slots() as u32;
    let slots = 0..kernel;
    let report = kernel + 1..kernel + 1 + Report::COUNT as u32;
    let results = slots.clone().chain(report.clone());

    let mut function = Function::new([(Report::COUNT as u32, ValType::I32)]);
    let mut code = function.instructions();
    code.loop_(BlockType::Empty);
    for local in slots {
        code.local_get(local);
    }
    code.local_get(kernel).call(import);
    for local in results.clone().rev() {
        code.local_set(local);
    }
    if let Some(burn) = burn {
        code.local_get(report.start + Report::Fuel as u32).call(burn);
    }
    code.local_get(report.start + Report::HasMore as u32).br_if(0).end();
    for local in results {
        code.local_get(local);
    }
    code.end();
    function
}
