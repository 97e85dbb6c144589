//! Writes instructions and blocks, and evaluates invariants ahead of the vector loop.

use crate::ir::{Access, Def, Node, Op, View, low_bits};
use crate::vectorize::graph::{BOOL, Expr, Graph, Input, Kind, Load, is_int};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{
    AbiParam, Block, BlockArg, Function, Inst, InstBuilder, InstBuilderBase, SourceLoc, Type, Value,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// A block, and the arguments to go there with.
pub(in crate::vectorize) type Edge<'a> = (Block, &'a [Value]);

/// Where the values that are known before the loop come from.
pub(in crate::vectorize) enum Inputs {
    /// From the function itself. `entry` has the header's parameters, and `memory` is the gate's.
    Local { entry: Block, memory: Vec<Value> },
    /// From parameters of a helper, which are added for these inputs as they are needed.
    Parameters(Vec<Expr>),
}

/// How many lanes a vector has.
#[derive(Clone, Copy)]
pub(in crate::vectorize) struct Width {
    /// So many when `vscale` is 1.
    pub lanes: u32,
    /// The target's, if it is known.
    pub vscale: Option<u32>,
}

impl Width {
    pub fn known_lanes(self) -> Option<u32> {
        self.vscale.map(|vscale| self.lanes * vscale)
    }
}

pub(in crate::vectorize) struct Writer<'a> {
    pub func: &'a mut Function,
    pub graph: &'a mut Graph,
    /// The function that the graph's instructions are in.
    pub source: &'a Function,
    pub inputs: Inputs,
    /// The block that instructions are appended to.
    pub block: Block,
    /// The block that invariants are appended to. It dominates all that is written after it.
    pub setup: Block,
    /// The last block that has been laid out.
    last: Block,
    location: SourceLoc,
    pub invariants: FxHashMap<Expr, Value>,
    pub width: Width,
    /// Whether to fuse a vector product with a sum that uses it.
    pub contracts: bool,
}

impl<'a> Writer<'a> {
    /// Starts at the end of `block`.
    pub fn new(
        func: &'a mut Function,
        graph: &'a mut Graph,
        source: &'a Function,
        inputs: Inputs,
        block: Block,
        width: Width,
    ) -> Self {
        let (location, invariants) = Default::default();
        Self {
            func,
            graph,
            source,
            inputs,
            block,
            setup: block,
            last: block,
            location,
            invariants,
            width,
            contracts: false,
        }
    }

    pub fn cursor(&mut self) -> FuncCursor<'_> {
        FuncCursor::new(self.func).at_bottom(self.block).with_srcloc(self.location)
    }

    /// Gives what follows the source location of `inst`.
    pub fn locate(&mut self, inst: Option<Inst>) {
        if let Some(inst) = inst {
            self.location = self.source.srcloc(inst);
        }
    }

    pub fn ty(&self, value: Value) -> Type {
        self.func.dfg.value_type(value)
    }

    pub fn typed(&mut self, ty: Type, node: Node) -> Value {
        let node = if self.contracts && ty.is_vector() { self.contracted(node) } else { node };
        Def::new(ty, node).value(self.cursor().ins())
    }

    /// `node` as an `fma`, if it adds or subtracts a product.
    fn contracted(&mut self, node: Node) -> Node {
        let Node::Binary { op: op @ (Op::Fadd | Op::Fsub), a: left, b: right } = node else {
            return node;
        };
        let factors = |value| match self.func.dfg.value_def_of(value)?.node {
            Node::Binary { op: Op::Fmul, a, b } => Some((a, b)),
            _ => None,
        };
        let (of_left, of_right) = (factors(left), factors(right));
        let mut signed = |value| if op == Op::Fsub { self.op(Op::Fneg, [value]) } else { value };
        match (of_left, of_right) {
            (_, Some((a, b))) => Node::Ternary { op: Op::Fma, a: signed(a), b, c: left },
            (Some((a, b)), None) => Node::Ternary { op: Op::Fma, a, b, c: signed(right) },
            (None, None) => node,
        }
    }

    /// Writes a node that has no result, or several.
    pub fn inst(&mut self, ty: Type, node: Node) -> Inst {
        Def::new(ty, node).build(self.cursor().ins()).0
    }

    /// Writes a node whose operands give its type.
    pub fn node(&mut self, node: Node) -> Value {
        self.typed(Def::infer(&self.func.dfg, node).ty, node)
    }

    pub fn op<const N: usize>(&mut self, op: Op, operands: [Value; N]) -> Value {
        self.node(Node::plain(op, &operands).expect("an operation has at most three operands"))
    }

    /// `op` on a scalar and a constant.
    pub fn with_const(&mut self, op: Op, a: Value, constant: i64) -> Value {
        let constant = self.int(self.ty(a), constant);
        self.op(op, [a, constant])
    }

    /// Threads `value` through a loop that runs `body` for each multiple of `step` from `first`
    /// that is below `end`.
    pub fn fold_range(
        &mut self,
        (first, end, step): (i64, Value, i64),
        value: Value,
        body: impl FnOnce(&mut Self, Value, Value) -> Value,
    ) -> Value {
        let first = self.int(I64, first);
        let (header, done) = (self.block_like(&[first, value]), self.block_like(&[value]));
        self.jump((header, &[first, value]));
        let params = self.switch_to(header);
        let has_more = self.icmp(IntCC::UnsignedLessThan, params[0], end);
        self.proceed_if(has_more, (done, &params[1..]));
        let value = body(self, params[0], params[1]);
        let next = self.with_const(Op::Iadd, params[0], step);
        self.jump((header, &[next, value]));
        self.switch_to(done)[0]
    }

    /// The number of lanes in a vector.
    pub fn lanes(&mut self) -> Value {
        let lanes = self.lanes_times(1);
        self.invariant(lanes)
    }

    pub fn icmp(&mut self, cc: IntCC, a: Value, b: Value) -> Value {
        self.node(Node::IntCompare { cc, a, b })
    }

    pub fn int(&mut self, ty: Type, value: i64) -> Value {
        self.typed(ty, Node::Const { bits: value as u64 & low_bits(ty.bits()) })
    }

    /// Multiplies a scalar, without counting on a later pass to see a shift.
    pub fn times(&mut self, value: Value, factor: i64) -> Value {
        let (op, operand) = match factor.unsigned_abs() {
            1 if factor == 1 => return value,
            power if factor > 0 && power.is_power_of_two() => (Op::Ishl, power.ilog2().into()),
            _ => (Op::Imul, factor),
        };
        let operand = self.int(self.ty(value), operand);
        self.op(op, [value, operand])
    }

    /// A block with parameters of these types, which is not yet laid out.
    pub fn new_block(&mut self, types: impl IntoIterator<Item = Type>) -> Block {
        let block = self.func.dfg.make_block();
        for ty in types {
            self.func.dfg.append_block_param(block, ty);
        }
        block
    }

    /// A block that takes values like these.
    pub fn block_like(&mut self, values: &[Value]) -> Block {
        let types: Vec<_> = values.iter().map(|&value| self.ty(value)).collect();
        self.new_block(types)
    }

    /// Lays out `block` and goes on there. Gives its parameters.
    pub fn switch_to(&mut self, block: Block) -> Vec<Value> {
        self.func.layout.insert_block_after(block, self.last);
        (self.block, self.last) = (block, block);
        self.func.dfg.block_params(block).to_vec()
    }

    /// Marks the blocks from `first` to the current one as cold.
    pub fn set_cold_from(&mut self, first: Block) {
        let mut next = Some(first);
        while let Some(block) = next {
            self.func.layout.set_cold(block);
            next = self.func.layout.next_block(block).filter(|_| block != self.block);
        }
    }

    pub fn jump(&mut self, (block, values): Edge) {
        self.cursor().ins().jump(block, &arguments(values));
    }

    pub fn branch(&mut self, condition: Value, taken: Edge, otherwise: Edge) {
        let (a, b) = (arguments(taken.1), arguments(otherwise.1));
        self.cursor().ins().brif(condition, taken.0, &a, otherwise.0, &b);
    }

    /// Goes on in a new block if `condition` holds, and takes `otherwise` if it does not.
    pub fn proceed_if(&mut self, condition: Value, otherwise: Edge) {
        let next = self.new_block([]);
        self.branch(condition, (next, &[]), otherwise);
        self.switch_to(next);
    }

    /// Takes `edge` if `condition` holds, and goes on in a new block if it does not.
    pub fn branch_if(&mut self, condition: Value, edge: Edge) {
        let next = self.new_block([]);
        self.branch(condition, edge, (next, &[]));
        self.switch_to(next);
    }

    /// Runs `then` only if `condition` holds. Gives its results, or else `otherwise`.
    pub fn only_if(
        &mut self,
        condition: Value,
        otherwise: &[Value],
        then: impl FnOnce(&mut Self) -> Vec<Value>,
    ) -> Vec<Value> {
        let join = self.block_like(otherwise);
        self.proceed_if(condition, (join, otherwise));
        let results = then(self);
        self.jump((join, &results));
        self.switch_to(join)
    }

    /// Writes into the block of invariants.
    pub fn ahead<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        let outer = (core::mem::replace(&mut self.block, self.setup), self.location);
        let result = write(self);
        (self.block, self.location) = outer;
        result
    }

    /// The number of lanes in a vector, times `factor`.
    pub fn lanes_times(&mut self, factor: i64) -> Expr {
        let lanes = match self.width.known_lanes() {
            Some(lanes) => self.graph.int(I64, lanes.into()),
            None => self.graph.make(I64, Kind::Lanes),
        };
        self.graph.with_const(Op::Imul, lanes, factor)
    }

    /// The scalar value of an invariant. A condition is an `i8` that is 0 or 1.
    pub fn invariant(&mut self, expr: Expr) -> Value {
        if let Some(&known) = self.invariants.get(&expr) {
            return known;
        }
        let value = self.ahead(|writer| writer.evaluate(expr));
        self.invariants.insert(expr, value);
        value
    }

    fn evaluate(&mut self, expr: Expr) -> Value {
        let info = self.graph[expr];
        if is_int(info.ty)
            && let Some(value) = self.evaluate_sum(expr)
        {
            return value;
        }
        let operands: SmallVec<[Value; 3]> =
            info.kind.operands().into_iter().map(|e| self.invariant(e)).collect();
        self.locate(info.origin);
        match info.kind {
            Kind::Input(input) => self.input(expr, input),
            _ => self.scalar(expr, &operands),
        }
    }

    /// Computes `expr` from scalar operands. Those of a load are its address alone.
    pub fn scalar(&mut self, expr: Expr, operands: &[Value]) -> Value {
        let info = self.graph[expr];
        let ty = if info.ty == BOOL { I8 } else { info.ty };
        let node = match (info.kind, operands) {
            (Kind::Const(bits), _) => Node::Const { bits },
            (Kind::Segment(op, ..), &[a, b]) => return self.on_segments(op, ty, a, b),
            (Kind::Call(callee, _), arguments) => return self.call(callee, arguments),
            (Kind::Hoisted { flags, .. } | Kind::Load(Load { flags, .. }), &[address]) => {
                Node::Load {
                    access: Access::from(flags.to_stock()).of_vector(ty),
                    address,
                    offset: 0,
                }
            }
            (Kind::Unary(Op::Bnot, _), &[a]) if info.ty == BOOL => {
                Node::Binary { op: Op::Bxor, a, b: self.int(I8, 1) }
            }
            (kind, operands) => operation(kind, operands).expect("it has a scalar form"),
        };
        self.typed(ty, node)
    }

    /// The parts of a sum in normal form that have a better spelling.
    fn evaluate_sum(&mut self, expr: Expr) -> Option<Value> {
        let (term, factor) = self.graph.split_factor(expr);
        if self.graph.kind(term) == Kind::Lanes {
            let factor = factor.wrapping_mul(self.width.lanes.into());
            return Some(match self.width.vscale {
                Some(vscale) => self.int(I64, factor.wrapping_mul(vscale.into())),
                None => {
                    let vscale = self.typed(I64, Node::Nullary { op: Op::Vscale });
                    self.times(vscale, factor)
                }
            });
        }
        if term != expr {
            let term = self.invariant(term);
            return Some(if factor == -1 {
                self.op(Op::Ineg, [term])
            } else {
                self.times(term, factor)
            });
        }
        let (a, b) = self.graph.as_binary(Op::Iadd, expr)?;
        (self.graph.split_factor(b).1 < 0).then(|| {
            let b = self.graph.unary(Op::Ineg, self.graph.ty(b), b);
            let operands = [a, b].map(|operand| self.invariant(operand));
            self.op(Op::Isub, operands)
        })
    }

    fn input(&mut self, expr: Expr, input: Input) -> Value {
        let ty = self.graph.ty(expr);
        match (&mut self.inputs, input) {
            (_, Input::StripCount | Input::StripNext | Input::Local(_)) => {
                unreachable!("it has been bound")
            }
            (Inputs::Parameters(passed), _) => {
                passed.push(expr);
                self.func.signature.params.push(AbiParam::new(ty));
                let entry = self.func.layout.entry_block().expect("a helper has an entry block");
                self.func.dfg.append_block_param(entry, ty)
            }
            (_, Input::Outer(value)) => value,
            (Inputs::Local { memory, .. }, Input::ResumedMask | Input::PrimedLane) => memory[0],
            (Inputs::Local { memory, .. }, Input::KnownPage(slot)) => memory[1 + slot as usize],
            (&mut Inputs::Local { entry, .. }, Input::Initial(id)) => {
                self.func.dfg.block_params(entry)[id.index()]
            }
            (_, Input::Slot { slot, .. }) => self.cursor().ins().stack_addr(ty, slot, 0),
            (_, Input::Nullary(data)) => {
                let mut cursor = self.cursor();
                let (inst, dfg) = cursor.ins().build(data, ty);
                dfg.first_result(inst)
            }
        }
    }
}

/// The node for an operation or a comparison, on scalars or on vectors.
pub(in crate::vectorize) fn operation(kind: Kind, operands: &[Value]) -> Option<Node> {
    match (kind, operands) {
        (Kind::Icmp(cc, ..), &[a, b]) => Some(Node::IntCompare { cc, a, b }),
        (Kind::Fcmp(cc, ..), &[a, b]) => Some(Node::FloatCompare { cc, a, b }),
        (Kind::Unary(op, ..) | Kind::Binary(op, ..) | Kind::Ternary(op, ..), _) => {
            Node::plain(op, operands)
        }
        _ => None,
    }
}

pub(in crate::vectorize) fn arguments(values: &[Value]) -> Vec<BlockArg> {
    values.iter().copied().map(BlockArg::Value).collect()
}
