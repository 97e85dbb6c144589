//! The Rust half of `isle/native.isle`.
//!
//! A back end implements its generated `Context` for `Lower<'_, ItsSelector>`, with
//! `prelude_methods!` and [`native_methods`].

use super::{Lower, Selector};
use cranelift_codegen::ir::{DataFlowGraph, Inst, InstructionData};

impl<S: Selector> Lower<'_, S> {
    pub fn dfg(&self) -> &DataFlowGraph {
        &self.func.dfg
    }

    /// The low and high 64 bits of a `vconst`, an `f128const` or the mask of a `shuffle`.
    pub fn constant_halves(&self, inst: Inst) -> Option<(u64, u64)> {
        let dfg = self.dfg();
        let data = match dfg.insts[inst] {
            InstructionData::UnaryConst { constant_handle, .. } => {
                dfg.constants.get(constant_handle)
            }
            InstructionData::Shuffle { imm, .. } => &dfg.immediates[imm],
            _ => return None,
        };
        let bits = u128::from_le_bytes(data.as_slice().try_into().ok()?);
        Some((bits as u64, (bits >> 64) as u64))
    }
}

/// The external terms of `isle/native.isle`.
macro_rules! native_methods {
    () => {
        fn as_signed(&mut self, ty: Type, bits: u64) -> i64 {
            sign_extend(bits, ty.lane_bits())
        }

        fn float_power(&mut self, ty: Type, exponent: u64) -> u64 {
            if ty.lane_type() == F32 { (127 + exponent) << 23 } else { (1023 + exponent) << 52 }
        }

        fn nothing(&mut self) {}

        fn no_output(&mut self, (): Unit) -> Regs {
            Regs::new()
        }

        fn output(&mut self, reg: Reg) -> Regs {
            Regs::from_slice(&[reg])
        }

        fn output_pair(&mut self, first: Reg, second: Reg) -> Regs {
            Regs::from_slice(&[first, second])
        }

        fn value_reg(&mut self, value: Value) -> Reg {
            self.reg(value)
        }

        fn high_reg(&mut self, value: Value) -> Reg {
            self.regs(value)[1]
        }

        fn has_no_other_use(&mut self, value: Value) -> Option<()> {
            self.is_only_use(value).then_some(())
        }

        fn sinkable(&mut self, value: Value) -> Option<Def> {
            self.sinkable_load(value)
        }

        fn sink(&mut self, value: Value) {
            self.sink_load(value);
        }

        fn offer_reg(&mut self, value: Value, reg: Reg, reader: Value) {
            self.offer(value, reg, reader);
        }

        fn args(&mut self, inst: Inst) -> Option<Values> {
            Values::new(self.dfg().inst_args(inst))
        }

        fn constant128(&mut self, inst: Inst) -> Option<(u64, u64)> {
            self.constant_halves(inst)
        }

        fn trap_code_of(&mut self, inst: Inst) -> Option<TrapCode> {
            self.dfg().insts[inst].trap_code()
        }

        fn has_pinned_reg(&mut self) -> bool {
            self.request.isa.flags().enable_pinned_reg()
        }
    };
}

pub(crate) use native_methods;

/// The trap codes that rules name.
pub(crate) mod traps {
    use cranelift_codegen::ir::TrapCode;

    pub const DIVISION_BY_ZERO: TrapCode = TrapCode::INTEGER_DIVISION_BY_ZERO;
    pub const OVERFLOW: TrapCode = TrapCode::INTEGER_OVERFLOW;
    pub const BAD_CONVERSION: TrapCode = TrapCode::BAD_CONVERSION_TO_INTEGER;
}
