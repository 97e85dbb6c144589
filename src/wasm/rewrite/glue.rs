//! Wasm code that is added to a function, and that costs the guest no fuel.
//!
//! Wasmtime charges for every operator, ours included. It also hands its count to each callee, and
//! takes it back afterwards. So where fuel is counted, added code calls a native function that gives
//! back what the code has cost, before it comes to anything that looks at the fuel. The code is
//! straight but for early exits and one loop, so each amount is a constant.

use wasm_encoder::{BlockType, Encode, Instruction};
use wasmparser::{BinaryReader, OperatorsReader};
use wasmtime_environ::OperatorCostStrategy;

pub(super) type Code = Vec<Instruction<'static>>;

/// What it takes to give fuel back.
#[derive(Clone, Copy)]
pub(super) struct Meter<'a> {
    pub costs: &'a OperatorCostStrategy,
    /// The index of the function that refunds its argument.
    pub refund: u32,
    /// An `i32` local, for the amount that is due on leaving.
    pub due: u32,
}

impl Meter<'_> {
    fn cost(&self, code: &[Instruction]) -> i64 {
        let cost = |instruction: &Instruction| {
            let mut bytes = Vec::new();
            instruction.encode(&mut bytes);
            let operator = OperatorsReader::new(BinaryReader::new(&bytes, 0)).read();
            self.costs.cost(&operator.expect("it was just encoded"))
        };
        code.iter().map(cost).sum()
    }

    /// What follows the block.
    fn epilogue(&self) -> [Instruction<'static>; 2] {
        [Instruction::LocalGet(self.due), Instruction::Call(self.refund)]
    }
}

#[derive(Default)]
pub(super) struct Glue<'a> {
    code: Code,
    meter: Option<Meter<'a>>,
    /// The fuel that has been charged on the way here, and not given back.
    owed: i64,
}

impl<'a> Glue<'a> {
    pub fn metered(meter: Meter<'a>) -> Self {
        Self { meter: Some(meter), ..Self::default() }
    }

    /// Opens a block.
    pub fn block(meter: Option<Meter<'a>>) -> Self {
        let mut glue = Self { meter, ..Self::default() };
        glue.extend([Instruction::Block(BlockType::Empty)]);
        glue
    }

    /// Adds instructions that do not branch or look at the fuel.
    pub fn extend<const N: usize>(&mut self, code: [Instruction<'static>; N]) {
        self.owed += self.meter.map_or(0, |meter| meter.cost(&code));
        self.code.extend(code);
    }

    /// Leaves the block if the top of the stack is not zero.
    pub fn leave_if(&mut self) {
        self.prepare_to_leave(Instruction::BrIf(0));
    }

    /// Adds a call that is to see the fuel as it would be without this code.
    pub fn call(&mut self, function: u32) {
        self.settle(&[Instruction::Call(function)]);
    }

    /// Adds a loop that repeats while `body` leaves a value other than zero. Its head sees the fuel
    /// that the head of a `loop` in place of this code would.
    pub fn repeat(&mut self, body: impl FnOnce(&mut Self)) {
        let head = Instruction::Loop(BlockType::Empty);
        self.settle(&[]);
        self.code.push(head.clone());
        body(self);
        self.settle(&[Instruction::BrIf(0)]);
        self.owed += self.meter.map_or(0, |meter| meter.cost(&[head]));
        self.extend([Instruction::End]);
    }

    /// Closes the block.
    pub fn end_block(mut self) -> Code {
        self.prepare_to_leave(Instruction::End);
        self.code.extend(self.meter.iter().flat_map(Meter::epilogue));
        self.code
    }

    /// The code, if no block was opened.
    pub fn finish(self) -> Code {
        self.code
    }

    /// The code, if no block was opened, with a refund that also covers the instruction to follow it.
    pub fn finish_before(mut self, next: Instruction<'static>) -> Code {
        self.settle(&[next]);
        self.code.pop();
        self.code
    }

    /// Refunds all that is owed and the cost of `next`, and adds that.
    fn settle(&mut self, next: &[Instruction<'static>]) {
        use Instruction::{Call, I32Const};
        if let Some(meter) = self.meter {
            let amount =
                self.owed + meter.cost(&[I32Const(0), Call(meter.refund)]) + meter.cost(next);
            self.code.extend([I32Const(amount as i32), Call(meter.refund)]);
            self.owed = 0;
        }
        self.code.extend_from_slice(next);
    }

    /// Notes what will be due if `exit` leaves the block, and adds that.
    fn prepare_to_leave(&mut self, exit: Instruction<'static>) {
        use Instruction::{I32Const, LocalSet};
        if let Some(meter) = self.meter {
            let rest = meter.cost(&[I32Const(0), LocalSet(meter.due), exit.clone()]);
            let amount = self.owed + rest + meter.cost(&meter.epilogue());
            self.extend([I32Const(amount as i32), LocalSet(meter.due)]);
        }
        self.extend([exit]);
    }
}
