//! Delays the step of a loop's counter until its first use.
//!
//! A counter that is stepped while its old value is still to be read needs a second register,
//! and a move on the back edge:
//!
//! ```text
//! v2 = iadd v1, one              v3 = load v1
//! v3 = load v1           =>      v2 = iadd v1, one
//! brif v3, block1(v2), ...       brif v3, block1(v2), ...
//! ```
//!
//! The compare that decides the branch is delayed too, since it is mostly that first use.

use crate::ir::View;
use crate::ir::flow::{Edge, Flow};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, Value};
use smallvec::SmallVec;

pub(super) fn delay_steps(func: &mut Function, flow: &Flow) {
    let mut delayed = EntitySet::new();
    let mut latches = Vec::new();
    for head in flow.loops.loops().map(|it| flow.loops.loop_header(it)) {
        for &edge in flow.edges_to(head).iter().filter(|edge| flow.dominates(head, edge.from)) {
            for inst in steps(func, head, edge).chain(compare(func, edge)) {
                delayed.insert(inst);
            }
            latches.push(edge.from);
        }
    }
    latches.sort_unstable();
    latches.dedup();
    for latch in latches {
        let insts: Vec<_> = func.layout.block_insts(latch).collect();
        for inst in insts {
            if !delayed.contains(inst) {
                bring_operands(func, &mut delayed, inst);
            }
        }
    }
}

/// The instruction that gives `value`, if it is in `block`.
fn producer_in(func: &Function, block: Block, value: Value) -> Option<Inst> {
    func.dfg.sole_producer(value).filter(|&inst| func.layout.inst_block(inst) == Some(block))
}

/// The instructions before a back edge that add something from elsewhere to a parameter of `head`.
fn steps(func: &Function, head: Block, edge: Edge) -> impl Iterator<Item = Inst> {
    let is_fixed = move |value| {
        func.dfg.constant(value).is_some() || producer_in(func, edge.from, value).is_none()
    };
    let passed = edge.arguments(&func.dfg).zip(func.dfg.block_params(head));
    passed.filter_map(move |(argument, &param)| {
        let step = producer_in(func, edge.from, argument?)?;
        let InstructionData::Binary { opcode: Opcode::Iadd | Opcode::Isub, args: [a, b] } =
            func.dfg.insts[step]
        else {
            return None;
        };
        ((a == param && is_fixed(b)) || (b == param && is_fixed(a))).then_some(step)
    })
}

/// The compare that the edge's branch tests.
fn compare(func: &Function, edge: Edge) -> Option<Inst> {
    let InstructionData::Brif { arg, .. } = func.dfg.insts[edge.branch] else { return None };
    producer_in(func, edge.from, arg).filter(|&inst| func.dfg.insts[inst].opcode() == Opcode::Icmp)
}

/// Moves the delayed instructions that `user` needs to just before it. That recurs only from a
/// compare to a step, since a step reads nothing that is delayed.
fn bring_operands(func: &mut Function, delayed: &mut EntitySet<Inst>, user: Inst) {
    let Some(block) = func.layout.inst_block(user) else { return };
    let mut producers = SmallVec::<[Inst; 4]>::new();
    func.dfg.visit_values(user, |value| producers.extend(producer_in(func, block, value)));
    for producer in producers {
        if delayed.contains(producer) {
            delayed.remove(producer);
            func.layout.remove_inst(producer);
            func.layout.insert_inst(producer, user);
            bring_operands(func, delayed, producer);
        }
    }
}
