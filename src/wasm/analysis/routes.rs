//! Finds how each address moves, and measures the accesses to one array from one anchor.

use super::checks::Check;
use super::hints::Hints;
use super::polynomial::{Affine, Polynomial};
use super::tally::Tally;
use super::{Result, bitmap, words};
use crate::wasm::Reason;
use crate::wasm::expr::{Expr, Graph};
use crate::wasm::program::{Address, Loop, Program, Route, Statement, Strided, Strides};
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::IntCC;

/// How many arrays a pointer is compared with.
const MOST_CANDIDATES: usize = 16;

/// Addresses that move together, a constant apart.
struct Array {
    /// The start of one of them, without its constant term.
    base: Expr,
    strides: Strides,
    anchor: Expr,
    /// `base - anchor`.
    bias: u64,
}

struct Router<'a, 'b> {
    graph: &'a mut Graph,
    hints: &'a mut Hints<'b>,
    arrays: Vec<Array>,
    tallies: Vec<Tally>,
    premise: Expr,
    is_nest: bool,
}

pub(super) fn route(
    graph: &mut Graph,
    hints: &mut Hints,
    program: Program<Address>,
) -> Result<Program<Route>> {
    let Program { root, variables, premise, fuel, is_shared } = program;
    let is_nest = root.inner_loops().next().is_some();
    let tallies = root.carried.iter().filter_map(|carried| Tally::of(graph, carried)).collect();
    let mut router = Router { graph, hints, arrays: Vec::new(), tallies, premise, is_nest };
    let mut root = router.route_loop(root, &[])?;
    if !is_nest {
        router.tallies.iter().for_each(|tally| tally.count_bounds_checks(router.graph, &mut root));
        let premise = bitmap::route(router.graph, &mut root);
        router.require(premise);
        words::widen_loads(router.graph, &mut root);
    }
    Ok(Program { root, variables, premise: router.premise, fuel, is_shared })
}

impl Router<'_, '_> {
    /// `around` has the counts of the loops around this one.
    fn route_loop(&mut self, mut source: Loop<Address>, around: &[Expr]) -> Result<Loop<Route>> {
        let statements = core::mem::take(&mut source.body);
        let count = around.first().map_or(source.count, |&rows| source.longest(self.graph, rows));
        let counts = [around, &[count]].concat();
        let mut body = Vec::new();
        for statement in statements {
            body.push(match statement {
                Statement::Load { value, layout, place } => {
                    Statement::Load { value, layout, place: self.route(place, counts.len())? }
                }
                Statement::Store { value, layout, place, when } => Statement::Store {
                    value,
                    layout,
                    place: self.route(place, counts.len())?,
                    when,
                },
                // What an inner loop has stored cannot be undone, so a nest must never stop.
                Statement::StopIf(condition) if self.is_nest => {
                    let premise = match Check::of(self.graph, condition) {
                        _ if self.graph.is_invariant(condition) => Some(self.graph.not(condition)),
                        check => check.and_then(|it| it.premise(self.graph, &counts)),
                    };
                    self.require(premise.ok_or(Reason::IrregularNest)?);
                    continue;
                }
                Statement::StopIf(condition) => Statement::StopIf(condition),
                Statement::Loop { inner, when } => {
                    Statement::Loop { inner: self.route_loop(inner, &counts)?, when }
                }
            });
        }
        Ok(source.with_body(body))
    }

    fn route(&mut self, address: Address, loops: usize) -> Result<Route> {
        let polynomial = Polynomial::of(self.graph, address.operand);
        let Some(Affine { mut start, strides }) = polynomial.affine(self.graph, loops) else {
            if self.is_nest {
                return Err(Reason::IrregularNest);
            }
            let packed = self.tallies.iter().find_map(|tally| tally.route(self.graph, address));
            return Ok(packed.map_or(Route::Indexed(address), Route::Packed));
        };
        start.premises.iter().for_each(|&premise| self.require(premise));
        let constant = start.take_constant();
        let base = start.to_expr(self.graph);

        // An element keeps its anchor inside the loops that do not move it.
        let mut moving = strides.clone();
        while moving.last().is_some_and(|&stride| self.graph.as_const(stride) == Some(0)) {
            moving.pop();
        }
        let known =
            self.arrays.iter().position(|array| (array.base, &array.strides) == (base, &moving));
        let position = known.unwrap_or_else(|| {
            let (anchor, bias) = self.join(base, &moving).unwrap_or_else(|| {
                (self.graph.with(Opcode::Iadd, base, constant), constant.wrapping_neg())
            });
            self.arrays.push(Array { base, strides: moving, anchor, bias });
            self.arrays.len() - 1
        });
        let Array { anchor, bias, .. } = self.arrays[position];
        let distance = bias.wrapping_add(constant) as i32;
        Ok(Route::Strided(Strided { anchor, distance, strides, offset: address.offset }))
    }

    /// Compilers often keep several pointers into one array. If `base` seems to be such a pointer,
    /// makes that a premise and gives the array's anchor and the bias of `base`.
    fn join(&mut self, base: Expr, strides: &Strides) -> Option<(Expr, u64)> {
        let graph = &mut *self.graph;
        let candidates = self.arrays.iter().filter(|array| array.strides == *strides);
        let (anchor, difference, bias) = candidates.take(MOST_CANDIDATES).find_map(|array| {
            let difference = graph.sub(base, array.anchor);
            let expected = self.hints.expand(graph, difference);
            Some((array.anchor, difference, Polynomial::of(graph, expected).as_const()?))
        })?;
        let premise = graph.compare_with(IntCC::Equal, difference, bias);
        self.require(premise);
        Some((anchor, bias))
    }

    fn require(&mut self, condition: Expr) {
        self.premise = self.graph.and(self.premise, condition);
    }
}
