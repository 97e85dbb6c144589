//! Shows the analysis a function with the small callees of its loops written out in place.
//!
//! ```text
//! call $f        local.set PARAMETERS   ZERO local.set LOCALS   block  BODY  end
//! ```
//!
//! The module keeps its calls. A callee's locals are set anew each time, so none is live at the
//! head of a loop, and no stub has to name one.

use super::Function;
use super::flow::{Flow, Position};
use super::screen;
use crate::wasm::operators::{is_call, number_type};
use crate::wasm::scan;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::OnceLock;
use wasmparser::types::TypesRef;
use wasmparser::{BlockType, FunctionBody, Ieee32, Ieee64, Operator, ValType};
use wasmtime_environ::OperatorCostStrategy;

/// The most bytes and the most locals of a callee.
const LARGEST_BODY: usize = 1024;
const MOST_LOCALS: usize = 32;

/// A function may grow by its own size, and by its share of the module's operators, up to a limit.
const MODULE_GROWTH: usize = 1 << 22;
const LARGEST_SHARE: usize = 4096;

/// The functions of a module, each read when a loop first calls it.
pub(in crate::wasm) struct Callees<'a> {
    types: TypesRef<'a>,
    bodies: &'a [FunctionBody<'a>],
    costs: Option<&'a OperatorCostStrategy>,
    read: Vec<OnceLock<Option<Callee<'a>>>>,
}

/// A small function that has no loop, and some path to its end that a kernel can take.
struct Callee<'a> {
    /// Its parameters come first.
    locals: Vec<ValType>,
    params: usize,
    result: BlockType,
    operators: Vec<Operator<'a>>,
    /// What each operator of the function itself costs.
    fuel: Vec<u16>,
    /// The operators and the entries of tables that a copy adds.
    size: usize,
}

impl<'a> Callees<'a> {
    pub fn new(
        types: TypesRef<'a>,
        bodies: &'a [FunctionBody<'a>],
        costs: Option<&'a OperatorCostStrategy>,
    ) -> Self {
        Self { types, bodies, costs, read: bodies.iter().map(|_| OnceLock::new()).collect() }
    }

    /// What each of these operators costs. It is empty if the engine counts no fuel.
    pub fn fuel_of(&self, operators: &[Operator]) -> Vec<u16> {
        let Some(costs) = self.costs else { return Vec::new() };
        operators.iter().map(|operator| costs.cost(operator) as u16).collect()
    }

    fn of(&self, operator: &Operator) -> Option<(u32, &Callee<'a>)> {
        let &Operator::Call { function_index } = operator else { return None };
        let imported = self.types.function_count() as usize - self.bodies.len();
        let body = (function_index as usize).checked_sub(imported)?;
        let read = || self.callee(function_index, &self.bodies[body]);
        Some((function_index, self.read[body].get_or_init(read).as_ref()?))
    }

    fn callee(&self, index: u32, body: &FunctionBody<'a>) -> Option<Callee<'a>> {
        let ty = self.types[self.types.core_function_at(index)].unwrap_func();
        let result = match *ty.results() {
            _ if body.as_bytes().len() > LARGEST_BODY => return None,
            [] => BlockType::Empty,
            [ty] => BlockType::Type(ty),
            _ => return None,
        };
        let declared = body.get_locals_reader().ok()?.into_iter().flatten();
        let declared = declared.flat_map(|(count, ty)| (0..count).map(move |_| ty));
        let locals = ty.params().iter().copied().chain(declared);
        let locals = Vec::from_iter(locals.take(MOST_LOCALS + 1));
        if locals.len() > MOST_LOCALS || locals.iter().any(|&ty| number_type(ty).is_none()) {
            return None;
        }
        let (operators, _) = scan::operators(body).ok()?;
        let (fuel, operators) = (self.fuel_of(&operators), as_block(operators)?);
        let function =
            Function { types: self.types, locals: &[], operators: &operators, fuel: &fuel };
        let comes_back = Flow::new(&function, &[]).reaches_its_end();
        let entries = |operator: &Operator| match operator {
            Operator::BrTable { targets } => targets.len() as usize,
            _ => 0,
        };
        let size =
            operators.len() + 2 * locals.len() + operators.iter().map(entries).sum::<usize>();
        comes_back.then_some(Callee {
            locals,
            params: ty.params().len(),
            result,
            operators,
            fuel,
            size,
        })
    }
}

/// The operators of a body, for a block of its own. What no kernel can do becomes a `return`, which
/// leaves any loop, so that a kernel stops there. A call to a panic stays fatal, though: a loop
/// with such an exit is expected to run for its count.
fn as_block(body: Vec<Operator>) -> Option<Vec<Operator>> {
    use Operator::{Block, Br, End, If, Loop, Return, Try, TryTable, Unreachable};
    let mut reader = body.into_iter().peekable();
    let (mut operators, mut labels) = (Vec::new(), 1);
    while let Some(operator) = reader.next() {
        labels += u32::from(matches!(operator, Block { .. } | If { .. }));
        labels -= u32::from(matches!(operator, End));
        operators.push(match operator {
            Loop { .. } | Try { .. } | TryTable { .. } => return None,
            Return => Br { relative_depth: labels - 1 },
            _ if screen::is_modelled(&operator) => operator,
            _ if operator == Unreachable || reader.peek() == Some(&Unreachable) => Unreachable,
            _ => Return,
        });
    }
    Some(operators)
}

/// A function with some of its calls written out.
pub(super) struct Inlined<'a> {
    pub locals: Vec<(ValType, u32)>,
    pub operators: Vec<Operator<'a>>,
    /// What Wasmtime charges in place of each, if it counts fuel.
    pub fuel: Vec<u16>,
    /// The positions of the blocks that stand for those calls.
    pub calls: Vec<Position>,
    /// The position that each operator has, or that its call has, in the function itself.
    pub origins: Vec<Position>,
}

impl<'a> Inlined<'a> {
    /// Writes out the calls of each loop that is then left with none, if there is such a loop.
    pub fn of<'m: 'a>(function: &Function<'a>, flow: &Flow, callees: &Callees<'m>) -> Option<Self> {
        let chosen = choose(flow, callees);
        if chosen.is_empty() {
            return None;
        }
        let (operators, fuel, calls, origins) = Default::default();
        let mut inlined =
            Self { locals: function.locals.to_vec(), operators, fuel, calls, origins };
        let mut first_locals = FxHashMap::default();
        for (position, operator) in function.operators.iter().enumerate() {
            let cost = function.fuel.get(position).copied();
            match chosen.get(&position) {
                Some(&(index, callee)) => {
                    let first =
                        first_locals.entry(index).or_insert_with(|| inlined.declare(callee));
                    inlined.write_out(callee, *first, cost);
                }
                None => {
                    inlined.operators.push(operator.clone());
                    inlined.fuel.extend(cost);
                }
            }
            inlined.origins.resize(inlined.operators.len(), position);
        }
        Some(inlined)
    }

    /// Adds the locals of a callee, and gives the index of the first.
    fn declare(&mut self, callee: &Callee) -> u32 {
        let first = self.locals.last().map_or(0, |&(_, end)| end);
        self.locals.extend(callee.locals.iter().copied().zip(first + 1..));
        first
    }

    /// `cost` is that of the `call`, if the engine counts fuel.
    fn write_out(&mut self, callee: &Callee<'a>, first: u32, cost: Option<u16>) {
        use Operator::{Block, LocalGet, LocalSet, LocalTee};
        for (index, &ty) in callee.locals.iter().enumerate().rev() {
            self.operators.extend((index >= callee.params).then(|| zero(ty)));
            self.operators.push(LocalSet { local_index: first + index as u32 });
        }
        if let Some(cost) = cost {
            // Passing the arguments is free, and entering a function costs one unit.
            self.fuel.resize(self.operators.len(), 0);
            self.fuel.push(cost + 1);
            self.fuel.extend(&callee.fuel);
        }
        self.calls.push(self.operators.len());
        self.operators.push(Block { blockty: callee.result });
        for operator in &callee.operators {
            self.operators.push(match *operator {
                LocalGet { local_index } => LocalGet { local_index: first + local_index },
                LocalSet { local_index } => LocalSet { local_index: first + local_index },
                LocalTee { local_index } => LocalTee { local_index: first + local_index },
                _ => operator.clone(),
            });
        }
    }
}

/// The calls to write out, by position.
fn choose<'a, 'b>(
    flow: &Flow,
    callees: &'b Callees<'a>,
) -> BTreeMap<Position, (u32, &'b Callee<'a>)> {
    let share = LARGEST_SHARE.min(MODULE_GROWTH / callees.bodies.len());
    let (mut chosen, mut room) = (BTreeMap::new(), share + flow.operators.len());
    for header in flow.headers().rev().filter(|_| flow.has_calls) {
        let Some(members) = flow.members(header, screen::MOST_OPERATORS) else { continue };
        let positions = members.into_iter().flat_map(|block| flow.blocks[block].operators.clone());
        let calls =
            positions.filter(|at| is_call(&flow.operators[*at]) && !chosen.contains_key(at));
        let calls = calls.map(|at| Some((at, callees.of(&flow.operators[at])?)));
        let Some(calls) = calls.collect::<Option<Vec<_>>>() else { continue };
        if let Some(left) = room.checked_sub(calls.iter().map(|&(_, (_, it))| it.size).sum()) {
            room = left;
            chosen.extend(calls);
        }
    }
    chosen
}

fn zero(ty: ValType) -> Operator<'static> {
    match ty {
        ValType::I32 => Operator::I32Const { value: 0 },
        ValType::I64 => Operator::I64Const { value: 0 },
        ValType::F32 => Operator::F32Const { value: Ieee32::from(0.0) },
        _ => Operator::F64Const { value: Ieee64::from(0.0) },
    }
}
