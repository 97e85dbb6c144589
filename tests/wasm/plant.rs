//! Gives a module loops that are worth a kernel. The fuzzer uses this too.

use std::convert::Infallible;
use wasm_encoder::reencode::{Error, Reencode};
use wasm_encoder::{BlockType, CodeSection, Function, MemArg, ValType};
use wasmparser::types::TypesRef;
use wasmparser::{FunctionBody, Parser, Payload, Validator, WasmFeatures};

/// Starts some functions of a valid module with a loop that adds to the first bytes of a memory,
/// of which there must be one. `below` chooses a number below its argument.
pub fn with_loops(binary: &[u8], below: impl FnMut(u32) -> u32) -> Vec<u8> {
    let types = Validator::new_with_features(WasmFeatures::all()).validate_all(binary).unwrap();
    let payloads = Parser::new(0).parse_all(binary).flatten();
    let bodies = payloads.filter(|it| matches!(it, Payload::CodeSectionEntry(_))).count();
    let next = types.as_ref().function_count() - bodies as u32;
    let mut planted = wasm_encoder::Module::new();
    let mut planter = Planter { types: types.as_ref(), next, below };
    planter.parse_core_module(&mut planted, Parser::new(0), binary).unwrap();
    planted.finish()
}

struct Planter<'a, F> {
    types: TypesRef<'a>,
    /// The index of the next function.
    next: u32,
    below: F,
}

impl<F: FnMut(u32) -> u32> Reencode for Planter<'_, F> {
    type Error = Infallible;

    fn parse_function_body(
        &mut self,
        code: &mut CodeSection,
        body: FunctionBody,
    ) -> Result<(), Error> {
        let params =
            self.types[self.types.core_function_at(self.next)].unwrap_func().params().len();
        self.next += 1;
        let runs = body.get_locals_reader()?.into_iter().flatten();
        let mut locals: Vec<_> =
            runs.map(|(count, ty)| (count, self.val_type(ty).unwrap())).collect();
        let i = params as u32 + locals.iter().map(|run| run.0).sum::<u32>();
        locals.push((1, ValType::I32));

        let mut function = Function::new(locals);
        let memory_index = (self.below)(self.types.memory_count());
        if !self.types.memory_at(memory_index).memory64 && (self.below)(2) == 0 {
            let byte = MemArg { offset: 0, align: 0, memory_index };
            let mut code = function.instructions();
            code.memory_size(memory_index).if_(BlockType::Empty).loop_(BlockType::Empty);
            code.local_get(i)
                .local_get(i)
                .i32_load8_u(byte)
                .local_get(i)
                .i32_add()
                .i32_store8(byte);
            code.local_get(i).i32_const(1).i32_add().local_tee(i).i32_const(99).i32_ne().br_if(0);
            code.end().end();
        }
        for operator in body.get_operators_reader()? {
            function.instruction(&self.instruction(operator?)?);
        }
        code.function(&function);
        Ok(())
    }
}
