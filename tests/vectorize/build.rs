//! Emits a [`Program`] through `FunctionBuilder`, with variables and default flags.
//!
//! The function takes the arrays, the number of iterations and a parameter. It returns the counter
//! and every variable.

use crate::program::{ARRAYS, Expr, Index, Place, Program, Statement, TABLE, Test};
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::{F32, I8, I32, I64};
use cranelift_codegen::ir::{
    AbiParam, Block, Function, InstBuilder, JumpTableData, MemFlagsData, Signature, StackSlot,
    StackSlotData, StackSlotKind, Type, Value,
};
use cranelift_codegen::isa::TargetIsa;
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};

struct Builder<'a> {
    b: FunctionBuilder<'a>,
    program: &'a Program,
    arrays: [Value; ARRAYS],
    pointers: [Variable; ARRAYS],
    parameter: Value,
    counter: Variable,
    variables: Vec<Variable>,
    cursor: Variable,
    /// The slots of the variables that live in memory, and their types.
    slots: Vec<(Variable, StackSlot, Type)>,
    float: Variable,
    exit: Block,
    /// How far the copy of the body that is being emitted is from the first.
    lead: i64,
}

pub fn build(program: &Program, isa: &dyn TargetIsa) -> Function {
    let mut signature = Signature::new(isa.default_call_conv());
    signature.params = vec![AbiParam::new(I64); ARRAYS + 2];
    let returns = [program.counter.ty, program.counter.ty, F32]
        .into_iter()
        .chain(program.variables.iter().copied());
    signature.returns = returns.map(AbiParam::new).collect();
    let mut func = Function::with_name_signature(Default::default(), signature);
    let mut context = FunctionBuilderContext::new();
    let mut b = FunctionBuilder::new(&mut func, &mut context);
    let (entry, exit) = (b.create_block(), b.create_block());
    b.switch_to_block(entry);
    let arrays = [(); ARRAYS].map(|()| b.append_block_param(entry, I64));
    let [iterations, parameter] = [(); 2].map(|()| b.append_block_param(entry, I64));
    let mut slots = Vec::new();
    let mut declare = |ty: Type| {
        let variable = b.declare_var(ty);
        if program.has_slots {
            let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, ty.bytes(), 3);
            slots.push((variable, b.create_sized_stack_slot(slot), ty));
        }
        variable
    };
    let pointers = arrays.map(|_| declare(I64));
    let variables: Vec<_> = program.variables.iter().map(|&ty| declare(ty)).collect();
    let [counter, cursor, float] = [program.counter.ty, program.counter.ty, F32].map(declare);
    let results = [&[counter, cursor, float], &variables[..]].concat();

    let mut builder = Builder {
        b,
        program,
        arrays,
        pointers,
        parameter,
        counter,
        variables,
        cursor,
        slots,
        float,
        exit,
        lead: 0,
    };
    builder.run(iterations);
    builder.b.switch_to_block(exit);
    let results: Vec<_> = results.into_iter().map(|variable| builder.read(variable)).collect();
    let mut b = builder.b;
    b.ins().return_(&results);
    b.seal_all_blocks();
    b.finalize(isa.frontend_config());
    func
}

impl Builder<'_> {
    fn read(&mut self, variable: Variable) -> Value {
        let Some(&(_, slot, ty)) = self.slots.iter().find(|slot| slot.0 == variable) else {
            return self.b.use_var(variable);
        };
        let address = self.b.ins().stack_addr(I64, slot, 0);
        self.b.ins().load(ty, MemFlagsData::new(), address, 0)
    }

    fn write(&mut self, variable: Variable, value: Value) {
        let Some(&(_, slot, _)) = self.slots.iter().find(|slot| slot.0 == variable) else {
            return self.b.def_var(variable, value);
        };
        let address = self.b.ins().stack_addr(I64, slot, 0);
        self.b.ins().store(MemFlagsData::new(), value, address, 0);
    }

    fn constant(&mut self, ty: Type, value: i64) -> Value {
        self.b.ins().iconst(ty, value & (u64::MAX >> (64 - ty.bits())) as i64)
    }

    fn plus(&mut self, value: Value, constant: i64) -> Value {
        let constant = self.constant(self.b.func.dfg.value_type(value), constant);
        self.b.ins().iadd(value, constant)
    }

    fn times(&mut self, value: Value, constant: i64) -> Value {
        let constant = self.constant(self.b.func.dfg.value_type(value), constant);
        self.b.ins().imul(value, constant)
    }

    fn resize(&mut self, value: Value, ty: Type, is_signed: bool) -> Value {
        match self.b.func.dfg.value_type(value).bits() {
            bits if bits == ty.bits() => value,
            bits if bits > ty.bits() => self.b.ins().ireduce(ty, value),
            _ if is_signed => self.b.ins().sextend(ty, value),
            _ => self.b.ins().uextend(ty, value),
        }
    }

    fn record_bytes(&self, array: usize) -> i64 {
        self.program.strides[array] * i64::from(self.program.elements[array].bytes())
    }

    /// The counter passes through the numbers from 1 to `iterations * copies`.
    fn run(&mut self, iterations: Value) {
        let Program { counter, copies, .. } = *self.program;
        let direction = if counter.falls { -1 } else { 1 };
        let iterations = self.resize(iterations, counter.ty, false);
        let (low, high) = (self.constant(counter.ty, 1), self.times(iterations, copies));
        let (first, last) = if counter.falls { (high, low) } else { (low, high) };
        self.write(self.counter, first);
        for array in 0..ARRAYS {
            let start = self.resize(first, I64, false);
            let start = self.times(start, self.record_bytes(array));
            let start = self.b.ins().iadd(self.arrays[array], start);
            self.write(self.pointers[array], start);
        }
        for (variable, &ty) in self.variables.clone().into_iter().zip(&self.program.variables) {
            let initial = self.resize(self.parameter, ty, false);
            self.write(variable, initial);
        }
        let zero = self.b.ins().f32const(0.0);
        self.write(self.float, zero);
        self.write(self.cursor, low);
        self.block(&self.program.lead_in);

        let (header, body) = (self.b.create_block(), self.b.create_block());
        self.b.ins().jump(header, &[]);
        self.b.switch_to_block(header);
        self.test(last, direction, body);
        self.b.switch_to_block(body);
        for copy in 0..copies {
            self.lead = copy * direction;
            self.block(&self.program.body);
        }
        let bumps = (0..ARRAYS).map(|array| (self.pointers[array], self.record_bytes(array)));
        for (variable, step) in bumps.chain([(self.counter, 1)]).collect::<Vec<_>>() {
            let value = self.read(variable);
            let value = self.plus(value, step * copies * direction);
            self.write(variable, value);
        }
        if counter.tests_first {
            self.b.ins().jump(header, &[]);
        } else {
            self.test(last, direction, body);
        }
    }

    fn test(&mut self, last: Value, direction: i64, body: Block) {
        let counter = self.program.counter;
        let (cc, limit) = match counter.test {
            Test::Differs => (IntCC::NotEqual, self.plus(last, direction)),
            Test::Strict => (IntCC::SignedLessThan, self.plus(last, direction)),
            Test::Inclusive => (IntCC::SignedLessThanOrEqual, last),
        };
        let cc = if counter.falls { cc.swap_args() } else { cc };
        let value = self.read(self.counter);
        let stays =
            self.b.ins().icmp(if counter.is_signed { cc } else { cc.unsigned() }, value, limit);
        self.b.ins().brif(stays, body, &[], self.exit, &[]);
    }

    fn block(&mut self, statements: &[Statement]) {
        statements.iter().for_each(|statement| self.statement(statement));
    }

    fn arms<'s>(&mut self, arms: impl IntoIterator<Item = (Block, &'s Vec<Statement>)>) {
        let join = self.b.create_block();
        for (block, statements) in arms {
            self.b.switch_to_block(block);
            self.block(statements);
            self.b.ins().jump(join, &[]);
        }
        self.b.switch_to_block(join);
    }

    fn statement(&mut self, statement: &Statement) {
        match statement {
            Statement::Store(place, value) => {
                let value = self.typed(value, self.program.elements[place.array], false);
                let (address, offset) = self.address(place);
                self.b.ins().store(MemFlagsData::new(), value, address, offset);
            }
            Statement::Assign(variable, value) => {
                let value = self.typed(value, self.program.variables[*variable], false);
                self.write(self.variables[*variable], value);
            }
            Statement::AddFloat(value) => {
                let (sum, value) = (self.read(self.float), self.typed(value, I32, true));
                let value = self.b.ins().fcvt_from_sint(F32, value);
                let sum = self.b.ins().fadd(sum, value);
                self.write(self.float, sum);
            }
            Statement::If(condition, then, otherwise) => {
                let (condition, blocks) =
                    (self.expr(condition), [(); 2].map(|()| self.b.create_block()));
                self.b.ins().brif(condition, blocks[0], &[], blocks[1], &[]);
                self.arms(blocks.into_iter().zip([then, otherwise]));
            }
            Statement::Switch(selector, arms) => {
                let (selector, three) = (self.typed(selector, I32, false), self.constant(I32, 3));
                let selector = self.b.ins().band(selector, three);
                let blocks = [(); 3].map(|()| self.b.create_block());
                let [default, a, b] = blocks.map(|block| self.b.func.dfg.block_call(block, &[]));
                let table = self.b.create_jump_table(JumpTableData::new(default, &[a, b]));
                self.b.ins().br_table(selector, table);
                self.arms(blocks.into_iter().zip(arms));
            }
            Statement::Append { array, value, conditions, branches } => {
                let (ty, count) = (self.program.elements[*array], self.program.counter.ty);
                let condition = self.typed(&conditions[0], count, false);
                let (value, [then, join]) =
                    (self.typed(value, ty, false), [(); 2].map(|()| self.b.create_block()));
                let mut last = condition;
                for other in &conditions[1..] {
                    let next = self.b.create_block();
                    self.b.ins().brif(last, then, &[], next, &[]);
                    self.b.switch_to_block(next);
                    last = self.expr(other);
                }
                match branches {
                    true => self.b.ins().brif(last, then, &[], join, &[]),
                    false => self.b.ins().jump(then, &[]),
                };
                self.b.switch_to_block(then);
                let cursor = self.read(self.cursor);
                let index = self.resize(cursor, I64, self.program.counter.is_signed);
                let offset = self.times(index, ty.bytes().into());
                let address = self.b.ins().iadd(self.arrays[*array], offset);
                self.b.ins().store(MemFlagsData::new(), value, address, 0);
                let next = if *branches {
                    self.plus(cursor, 1)
                } else {
                    self.b.ins().iadd(cursor, condition)
                };
                self.write(self.cursor, next);
                self.b.ins().jump(join, &[]);
                self.b.switch_to_block(join);
            }
            Statement::Repeat(times, body) => {
                let [header, done] = [(); 2].map(|()| self.b.create_block());
                let (count, first) =
                    (self.b.append_block_param(header, I32), self.constant(I32, *times));
                self.b.ins().jump(header, &[first.into()]);
                self.b.switch_to_block(header);
                self.block(body);
                let (next, zero) = (self.plus(count, -1), self.constant(I32, 0));
                let repeats = self.b.ins().icmp(IntCC::SignedGreaterThan, next, zero);
                self.b.ins().brif(repeats, header, &[next.into()], done, &[]);
                self.b.switch_to_block(done);
            }
            Statement::Break(condition) => {
                let leaves = self.expr(condition);
                let next = self.b.create_block();
                self.b.ins().brif(leaves, self.exit, &[], next, &[]);
                self.b.switch_to_block(next);
            }
        }
    }

    fn address(&mut self, &Place { array, ref index }: &Place) -> (Value, i32) {
        let size = i64::from(self.program.elements[array].bytes());
        let (index, unit, offset) = match *index {
            Index::Fixed(index) => return (self.arrays[array], (index * size) as i32),
            Index::Regular(offset) if self.program.counter.bumps => {
                let offset = self.lead * self.record_bytes(array) + offset * size;
                return (self.read(self.pointers[array]), offset as i32);
            }
            Index::Regular(offset) => {
                let index = self.typed(&Expr::Counter, I64, self.program.counter.is_signed);
                (index, self.record_bytes(array), offset)
            }
            Index::Computed { ref value, is_opaque } => {
                let (value, mut mask) =
                    (self.typed(value, I32, false), self.constant(I32, TABLE - 1));
                if is_opaque {
                    // No address has these bits set.
                    let shift = self.constant(I8, 60);
                    let zero = self.b.ins().sshr(self.arrays[0], shift);
                    let zero = self.resize(zero, I32, false);
                    mask = self.b.ins().bor(mask, zero);
                }
                let index = self.b.ins().band(value, mask);
                (self.resize(index, I64, self.program.counter.is_signed), size, 0)
            }
        };
        let bytes = self.times(index, unit);
        (self.b.ins().iadd(self.arrays[array], bytes), (offset * size) as i32)
    }

    fn typed(&mut self, expr: &Expr, ty: Type, is_signed: bool) -> Value {
        let value = self.expr(expr);
        self.resize(value, ty, is_signed)
    }

    fn expr(&mut self, expr: &Expr) -> Value {
        match *expr {
            Expr::Constant(value) => self.constant(I64, value),
            Expr::Parameter => self.parameter,
            Expr::Counter => {
                let first = self.read(self.counter);
                self.plus(first, self.lead)
            }
            Expr::Cursor => self.read(self.cursor),
            Expr::Variable(variable) => self.read(self.variables[variable]),
            Expr::Load(ref place) => {
                let (address, offset) = self.address(place);
                self.b.ins().load(
                    self.program.elements[place.array],
                    MemFlagsData::new(),
                    address,
                    offset,
                )
            }
            Expr::Binary(opcode, ty, is_signed, ref operands) => {
                let [a, b] = operands.each_ref().map(|operand| self.typed(operand, ty, is_signed));
                let (inst, dfg) = self.b.ins().Binary(opcode, ty, a, b);
                dfg.first_result(inst)
            }
            Expr::Unary(opcode, ty, ref operand) => {
                let operand = self.typed(operand, ty, true);
                let (inst, dfg) = self.b.ins().Unary(opcode, ty, operand);
                dfg.first_result(inst)
            }
            Expr::Compare(cc, ty, is_signed, ref operands) => {
                let [a, b] = operands.each_ref().map(|operand| self.typed(operand, ty, is_signed));
                self.b.ins().icmp(cc, a, b)
            }
            Expr::Select(ref operands) => {
                let [condition, a] = [&operands[0], &operands[1]].map(|operand| self.expr(operand));
                let b = self.typed(&operands[2], self.b.func.dfg.value_type(a), true);
                self.b.ins().select(condition, a, b)
            }
            Expr::Bit(array, offset) => {
                let (counter, three) = (self.expr(&Expr::Counter), self.constant(I8, 3));
                let bit = self.plus(counter, offset);
                let index = self.b.ins().ushr(bit, three);
                let index = self.resize(index, I64, false);
                let address = self.b.ins().iadd(self.arrays[array], index);
                let byte = self.b.ins().load(I8, MemFlagsData::new(), address, 0);
                let (shifted, one) = (self.b.ins().ushr(byte, bit), self.constant(I8, 1));
                self.b.ins().band(shifted, one)
            }
            Expr::ThroughFloat(ref operand) => {
                let (operand, half) =
                    (self.typed(operand, I32, false), self.b.ins().f32const(0.5005));
                let float = self.b.ins().fcvt_from_uint(F32, operand);
                let float = self.b.ins().fmul(float, half);
                self.b.ins().fcvt_to_sint(I32, float)
            }
        }
    }
}
