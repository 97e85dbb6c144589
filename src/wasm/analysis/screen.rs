//! A quick look at a loop's operators, which turns most loops away before anything is built.

use super::flow::{Block, Flow};
use super::{Function, Result};
use crate::wasm::Reason;
use crate::wasm::expr::Variable;
use crate::wasm::operators::{self, variable_type};
use crate::wasm::simd::{self, Choices, Meaning};
use cranelift_codegen::ir::Type;
use rustc_hash::FxHashMap;
use wasmparser::{BlockType, MemArg, Operator};

// Limits that keep the time for one loop bounded.
pub(super) const MOST_OPERATORS: usize = 4096;
const MOST_VARIABLES: usize = 128;
const MOST_ACCESSES: usize = 256;
const MOST_EDGES: usize = 256;
const MOST_TABLE_ENTRIES: u32 = 16;

/// A loop whose every operator is modelled.
pub(super) struct Region {
    /// Its blocks in order, the header first.
    pub blocks: Vec<Block>,
    /// The variables that it reads or writes.
    pub variables: Vec<(Variable, Type)>,
    /// The one memory that it accesses.
    pub memory: u32,
    /// Whether other threads may see that.
    pub is_shared: bool,
    pub has_vectors: bool,
    pub relaxed: Choices,
    slots: FxHashMap<Variable, usize>,
}

impl Region {
    pub fn screen(
        function: &Function,
        flow: &Flow,
        header: Block,
        relaxed: Choices,
    ) -> Result<Self> {
        let blocks = flow.members(header, MOST_OPERATORS).ok_or(Reason::TooLarge)?;
        if blocks.iter().map(|&block| flow.blocks[block].edges.len()).sum::<usize>() > MOST_EDGES {
            return Err(Reason::TooLarge);
        }
        let (mut screen, mut has_vectors) = (Screen::new(function), false);
        screen.operator(&flow.operators[flow.opener(header)])?;
        for operator in blocks.iter().flat_map(|&block| flow.operators_of(block)) {
            screen.operator(operator)?;
            let meaning = simd::meaning(operator);
            has_vectors |= meaning.is_some();
            if let Some(Meaning::Relaxed(op)) = meaning
                && !relaxed.is_modelled(op)
            {
                return Err(Reason::Operator { name: operators::name(operator) });
            }
        }
        let memory = screen.memory.ok_or(Reason::NoAccess)?;
        let is_shared = function.types.memory_at(memory).shared;
        Ok(Self {
            blocks,
            variables: screen.variables,
            memory,
            is_shared,
            has_vectors,
            relaxed,
            slots: screen.slots,
        })
    }

    /// The place of one of its variables.
    pub fn slot(&self, variable: Variable) -> usize {
        self.slots[&variable]
    }
}

/// Whether a kernel can do what an operator does, given the right operands.
pub(super) fn is_modelled(operator: &Operator) -> bool {
    use Operator::{Block, Br, BrIf, BrTable, Drop, Else, End, If, Loop, Nop, Select, TypedSelect};
    use Operator::{GlobalGet, LocalGet, LocalSet, LocalTee};
    match operator {
        LocalGet { .. } | LocalSet { .. } | LocalTee { .. } | GlobalGet { .. } => true,
        Block { .. } | Loop { .. } | If { .. } | Else | End => true,
        Br { .. } | BrIf { .. } | BrTable { .. } => true,
        Nop | Drop | Select | TypedSelect { .. } => true,
        _ => {
            operators::operation(operator).is_some()
                || operators::constant(operator).is_some()
                || access(operator).is_some()
                || simd::meaning(operator).is_some()
        }
    }
}

fn access(operator: &Operator) -> Option<MemArg> {
    match operators::load(operator).or_else(|| operators::store(operator)) {
        Some((_, memarg)) => Some(memarg),
        None => simd::meaning(operator)?.memarg(),
    }
}

struct Screen<'a> {
    function: &'a Function<'a>,
    variables: Vec<(Variable, Type)>,
    slots: FxHashMap<Variable, usize>,
    memory: Option<u32>,
    accesses: usize,
}

impl<'a> Screen<'a> {
    fn new(function: &'a Function<'a>) -> Self {
        let (variables, slots) = Default::default();
        Self { function, variables, slots, memory: None, accesses: 0 }
    }

    fn operator(&mut self, operator: &Operator) -> Result<()> {
        match *operator {
            Operator::LocalGet { local_index }
            | Operator::LocalSet { local_index }
            | Operator::LocalTee { local_index } => self.variable(Variable::Local(local_index)),
            Operator::GlobalGet { global_index } => self.variable(Variable::Global(global_index)),
            Operator::Block { blockty } | Operator::Loop { blockty } | Operator::If { blockty } => {
                match blockty {
                    BlockType::FuncType(_) => Err(Reason::MultiValue),
                    BlockType::Empty | BlockType::Type(_) => Ok(()),
                }
            }
            Operator::BrTable { ref targets } if targets.len() > MOST_TABLE_ENTRIES => {
                Err(Reason::TooLarge)
            }
            _ if operators::is_call(operator) => Err(Reason::Call),
            _ if let Some(memarg) = access(operator) => self.access(memarg),
            _ if is_modelled(operator) => Ok(()),
            _ => Err(Reason::Operator { name: operators::name(operator) }),
        }
    }

    fn variable(&mut self, variable: Variable) -> Result<()> {
        if self.slots.contains_key(&variable) {
            return Ok(());
        }
        if self.variables.len() == MOST_VARIABLES {
            return Err(Reason::TooLarge);
        }
        let ty = variable_type(self.function.type_of(variable)).ok_or(Reason::VariableType)?;
        self.slots.insert(variable, self.variables.len());
        self.variables.push((variable, ty));
        Ok(())
    }

    fn access(&mut self, MemArg { memory, .. }: MemArg) -> Result<()> {
        let ty = self.function.types.memory_at(memory);
        self.accesses += 1;
        if self.accesses > MOST_ACCESSES {
            Err(Reason::TooLarge)
        } else if ty.memory64 {
            Err(Reason::Memory64)
        } else if *self.memory.get_or_insert(memory) != memory {
            Err(Reason::SeveralMemories)
        } else {
            Ok(())
        }
    }
}
