//! Functions that make a call with arguments from memory, and put its results there.
//!
//! A trampoline's own argument points to a frame: the callee's address, then a slot for each
//! argument and each result. Functions of one signature share a trampoline.

use super::value::{Lane, Shape};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{
    AbiParam, Function, InstBuilder, MemFlagsData, Signature, UserFuncName, types,
};
use cranelift_codegen::isa::CallConv;
use cranelift_scalable::VectorInstBuilder;

const SLOT_ALIGNMENT: usize = 16;

#[derive(Clone, Copy)]
pub struct Slot {
    pub shape: Shape,
    pub offset: usize,
}

/// The layout of a frame. It has room for the longest vectors.
pub struct Frame {
    pub arguments: Vec<Slot>,
    pub results: Vec<Slot>,
    pub size: usize,
}

impl Frame {
    pub fn new(signature: &Signature) -> Self {
        let mut size = SLOT_ALIGNMENT;
        let mut slot = |param: &AbiParam| {
            let slot = Slot { shape: Shape::of(param.value_type), offset: size };
            size += (slot.shape.stored.bytes() as usize).next_multiple_of(SLOT_ALIGNMENT);
            slot
        };
        let arguments = signature.params.iter().map(&mut slot).collect();
        let results = signature.returns.iter().map(&mut slot).collect();
        Self { arguments, results, size }
    }
}

pub fn build(name: UserFuncName, signature: &Signature) -> Function {
    let mut own = Signature::new(CallConv::SystemV);
    own.params.push(AbiParam::new(types::I64));
    let mut func = Function::with_name_signature(name, own);
    let callee_signature = func.import_signature(signature.clone());
    let entry = func.dfg.make_block();
    let base = func.dfg.append_block_param(entry, types::I64);
    let mut cursor = FuncCursor::new(&mut func);
    cursor.insert_block(entry);

    let (frame, flags) = (Frame::new(signature), MemFlagsData::new().with_notrap());
    let load = |&Slot { shape, offset }: &Slot| {
        if is_plain(shape) {
            return cursor.ins().load(shape.stored, flags, base, offset as i32);
        }
        let value = cursor.ins().vector().load(shape.stored, flags, base, offset as i32);
        if shape.lane == Lane::Flag { cursor.ins().vector().mask_from_int(value) } else { value }
    };
    let arguments: Vec<_> = frame.arguments.iter().map(load).collect();
    let callee = cursor.ins().load(types::I64, flags, base, 0);
    let call = cursor.ins().call_indirect(callee_signature, callee, &arguments);
    let results = cursor.func.dfg.inst_results(call).to_vec();
    for (mut value, Slot { shape, offset }) in results.into_iter().zip(frame.results) {
        if shape.lane == Lane::Flag {
            value = cursor.ins().vector().mask_to_int(shape.stored, value);
        }
        if is_plain(shape) {
            cursor.ins().store(flags, value, base, offset as i32);
        } else {
            cursor.ins().vector().store(flags, value, base, offset as i32);
        }
    }
    cursor.ins().return_(&[]);
    func
}

/// Whether stock Cranelift has the type. A trampoline with only such types is Cranelift's own
/// work, which tests that the two compilers agree on the calling convention.
fn is_plain(shape: Shape) -> bool {
    !shape.is_vector() || shape.lane != Lane::Flag && shape.stored.bits() == 128
}
