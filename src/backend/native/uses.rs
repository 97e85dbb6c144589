//! Who uses each value, which decides what one machine instruction may cover.

use crate::ir::View;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Function, Inst, Value};

/// How far back a rule may reach for an instruction, which keeps lowering linear.
const REACH: usize = 32;

#[derive(Clone, Copy, Default, PartialEq)]
enum Users {
    #[default]
    None,
    /// One operand of this instruction.
    One(Inst),
    Many,
}

pub(super) struct Uses(SecondaryMap<Value, Users>);

impl Uses {
    pub fn new(func: &Function) -> Self {
        let mut users = SecondaryMap::new();
        users.resize(func.dfg.num_values());
        for inst in func.layout.blocks().flat_map(|block| func.layout.block_insts(block)) {
            func.dfg.visit_values(inst, |value| {
                let known = &mut users[value];
                *known = if *known == Users::None { Users::One(inst) } else { Users::Many };
            });
        }
        Self(users)
    }

    /// Whether `value` is computed in the block of `root` and for nothing else: it starts a chain
    /// of values with one use each that ends in `root`, and none of which `is_read` elsewhere.
    pub fn serves_only(
        &self,
        func: &Function,
        mut value: Value,
        root: Inst,
        is_read: impl Fn(Value) -> bool,
    ) -> bool {
        let block = func.layout.inst_block(root);
        for _ in 0..REACH {
            let producer = func.dfg.sole_producer(value);
            if is_read(value) || producer.is_none_or(|inst| func.layout.inst_block(inst) != block) {
                return false;
            }
            match self.0[value] {
                Users::One(user) if user == root => return true,
                Users::One(user) if func.dfg.has_results(user) => {
                    value = func.dfg.first_result(user)
                }
                _ => return false,
            }
        }
        false
    }
}

/// Whether `from` lies shortly before `to` in one block, and `may_pass` all that lies between.
pub(super) fn may_sink(
    func: &Function,
    from: Inst,
    to: Inst,
    may_pass: impl Fn(Inst) -> bool,
) -> bool {
    let earlier =
        core::iter::successors(func.layout.prev_inst(to), |&at| func.layout.prev_inst(at));
    earlier.take(REACH).find(|&inst| inst == from || !may_pass(inst)) == Some(from)
}
