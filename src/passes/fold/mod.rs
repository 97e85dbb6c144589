//! The driver of the folds in `isle/fold`.
//!
//! A sweep visits each instruction after the ones that define its operands. If a rule matches, what
//! it builds is folded in turn and takes the instruction's place. The first sweep applies
//! `simplify`, numbering values as it goes, so that a rule can compare operands by identity. The
//! second applies `fuse`, whose rules need to know that a value has one use.

mod constants;
mod context;
mod facts;
mod progression;
mod uses;

use super::dead;
use super::number::Numbering;
use crate::ir::flow::{Flow, terminator};
use crate::ir::{Def, Values, View};
use crate::target::Machine;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{Function, Inst, InstructionData, Opcode};
use facts::Facts;
use uses::Uses;

/// How many rewrites one instruction may lead to.
const FUEL: u32 = 96;

/// How deeply those may nest.
const MAX_DEPTH: u32 = 16;

/// Applies the folds, and removes the code that they leave dead.
pub(crate) fn fold(func: &mut Function, flow: &mut Flow, machine: &Machine) {
    simplify(func, flow, machine);
    if fold_branches(func, flow) {
        *flow = Flow::of(func);
        simplify(func, flow, machine);
    }
    dead::remove_dead_code(func, flow);
    let uses = Uses::count(func);
    if Folder::new(func, flow, machine, Sweep::Fuse(uses)).run() {
        dead::remove_dead_code(func, flow);
    }
}

fn simplify(func: &mut Function, flow: &Flow, machine: &Machine) {
    dead::remove_redundant_params(func, flow);
    let numbering = Box::new(Numbering::new(func, flow));
    Folder::new(func, flow, machine, Sweep::Simplify(numbering, Facts::default())).run();
}

/// Turns each branch on a constant into a jump, and says whether there was one.
fn fold_branches(func: &mut Function, flow: &Flow) -> bool {
    let mut folded = false;
    for &block in &flow.order {
        let branch = terminator(func, block);
        if let InstructionData::Brif { arg, blocks, .. } = func.dfg.insts[branch]
            && let Some(condition) = func.dfg.constant(arg)
        {
            let destination = blocks[usize::from(condition == 0)];
            func.dfg.insts[branch] = InstructionData::Jump { opcode: Opcode::Jump, destination };
            folded = true;
        }
    }
    folded
}

/// Which rules a sweep applies, and what it keeps track of for them.
enum Sweep<'a> {
    Simplify(Box<Numbering<'a>>, Facts),
    /// These rules build at earlier points, where what is known at this one does not hold.
    Fuse(Uses),
}

struct Folder<'a> {
    func: &'a mut Function,
    flow: &'a Flow,
    machine: &'a Machine,
    sweep: Sweep<'a>,
    /// The instruction being folded.
    current: Inst,
    /// A load that is being rebuilt in its own place.
    displaced: Option<Inst>,
    fuel: u32,
    depth: u32,
    has_changed: bool,
}

impl<'a> Folder<'a> {
    fn new(func: &'a mut Function, flow: &'a Flow, machine: &'a Machine, sweep: Sweep<'a>) -> Self {
        let current = terminator(func, flow.order[0]);
        Self {
            func,
            flow,
            machine,
            sweep,
            current,
            displaced: None,
            fuel: 0,
            depth: 0,
            has_changed: false,
        }
    }

    /// Sweeps the function, and says whether any rule applied.
    fn run(mut self) -> bool {
        for &block in &self.flow.order {
            if let Sweep::Simplify(numbering, facts) = &mut self.sweep {
                numbering.enter(self.func, block);
                facts.enter(&self.func.dfg, self.flow, block);
            }
            let mut next = self.func.layout.first_inst(block);
            while let Some(inst) = next {
                next = self.func.layout.next_inst(inst);
                self.visit(inst);
            }
        }
        self.has_changed
    }

    fn visit(&mut self, inst: Inst) {
        (self.current, self.fuel) = (inst, FUEL);
        let def = self.func.dfg.def(inst);
        match self.sweep {
            Sweep::Simplify(..) => match context::simplify(self, &def) {
                Some(results) => self.replace(inst, &results),
                None => self.keep(inst, def),
            },
            Sweep::Fuse(_) => {
                if let Some(results) = context::fuse(self, &def) {
                    self.replace(inst, &results);
                }
            }
        }
    }

    fn keep(&mut self, inst: Inst, def: Def) {
        if let Sweep::Simplify(numbering, facts) = &mut self.sweep {
            facts.step(&self.func.dfg, self.flow, numbering.block, inst);
            numbering.visit(self.func, inst, def);
        }
    }

    fn replace(&mut self, inst: Inst, results: &Values) {
        let replaced = Values::new(self.func.dfg.inst_results(inst)).expect("a rule matched it");
        self.has_changed = true;
        self.remove(inst);
        self.func.dfg.clear_results(inst);
        for (&old, &new) in replaced.iter().zip(results.iter()) {
            if let Sweep::Fuse(uses) = &mut self.sweep {
                uses.redirect(old, new);
            }
            self.func.dfg.change_to_alias(old, new);
        }
    }

    fn remove(&mut self, inst: Inst) {
        if let Sweep::Fuse(uses) = &mut self.sweep {
            uses.remove(&self.func.dfg, inst);
        }
        self.func.layout.remove_inst(inst);
    }

    /// The results of an operation that a rule asks for.
    fn build(&mut self, def: Def) -> Values {
        if self.fuel > 0 && self.depth < MAX_DEPTH {
            self.fuel -= 1;
            self.depth += 1;
            let simpler = context::simplify(self, &def);
            self.depth -= 1;
            if let Some(results) = simpler {
                return results;
            }
        }
        let inst = self.find_or_insert(def);
        Values::new(self.func.dfg.inst_results(inst)).expect("a group is the most there can be")
    }

    /// New instructions go before this one, and take its source location.
    fn insertion_point(&self) -> Inst {
        self.displaced.unwrap_or(self.current)
    }

    fn find_or_insert(&mut self, def: Def) -> Inst {
        let before = self.insertion_point();
        let insert = |func: &mut Function| {
            let mut cursor = FuncCursor::new(func).at_inst(before);
            cursor.use_srcloc(before);
            def.build(cursor.ins()).0
        };
        match &mut self.sweep {
            Sweep::Simplify(numbering, _) => {
                let key = numbering.key(self.func, def);
                key.and_then(|key| numbering.find(&key)).unwrap_or_else(|| {
                    let inst = insert(self.func);
                    numbering.record(inst, def, key);
                    inst
                })
            }
            Sweep::Fuse(uses) => {
                let inst = insert(self.func);
                uses.add(&self.func.dfg, inst);
                inst
            }
        }
    }
}
