//! Random scalar loops, for the vectorizer.
//!
//! The generator follows each call: it knows the counter in every iteration, and for some branches
//! and exits which way they go. So it knows which elements each access can touch, gives each array
//! just those, and writes only flags that are true. It knows nothing of how loops are vectorized.
//!
//! | Module | Writes |
//! |---|---|
//! | `outer` | An outer loop, and a guard that may skip the loop. |
//! | `counter` | The counter and its test. |
//! | `body`, `branches`, `inner` | Statements and expressions; branches and loops around them. |
//! | `variables` | Reductions, recurrences and filters, in registers or in memory. |
//! | `known` | Conditions and exits whose outcome the generator has chosen. |
//! | `arrays`, `addresses` | The arrays with their flags, and the accesses to them. |
//! | `layout`, `buffer` | The memory of each call, which may end or turn read-only too soon. |

mod addresses;
mod arrays;
mod body;
mod branches;
mod buffer;
mod counter;
mod inner;
mod known;
mod layout;
mod outer;
mod variables;

use crate::calls::{Argument, Calls};
use crate::types::{INTS, Lane, Ty};
use crate::writer::{ADDRESS, Block, Generator, Program, Recipe, Value, Writer};
use crate::writer::{emit, put, types_of};
use arrays::{Array, Habits};
use counter::{Counter, Test};
use inner::Inner;
use known::{Guard, Rounds, Stop};
use std::mem;
use variables::{Filter, Variable};

const CALLS: usize = 12;

/// Which programs to write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Single loops, at most with short loops inside them.
    Plain,
    /// Loops over matrices, with a loop inside them.
    Nests,
    /// The terms of float sums are small whole numbers, which give one sum in any order.
    ExactSums,
    /// No access faults, and none lies past a trap and outside its array.
    NoFaults,
}

/// A value that the loop does not change, and its number in each call.
#[derive(Clone, Copy)]
struct Known {
    value: Value,
    numbers: [i64; CALLS],
}

/// Values that change from one iteration to the next.
#[derive(Clone)]
struct State {
    counter: Value,
    /// Counts the copies of the body that have run.
    round: Value,
    pointers: Vec<Value>,
    variables: Vec<Value>,
}

impl State {
    fn values(&self) -> Vec<Value> {
        [&[self.counter, self.round][..], &self.pointers, &self.variables].concat()
    }

    /// What the code after the loop can see: the variables, then the counter.
    fn kept(&self) -> Vec<Value> {
        [&self.variables[..], &[self.counter]].concat()
    }

    /// A state like this one, of other values.
    fn of(&self, values: &[Value]) -> Self {
        let (pointers, variables) = values[2..].split_at(self.pointers.len());
        let (counter, round) = (values[0], values[1]);
        Self { counter, round, pointers: pointers.into(), variables: variables.into() }
    }
}

struct Loops {
    // What holds for the whole program.
    writer: Writer,
    style: Style,
    /// Whether divisions, conversions and checks may trap.
    has_traps: bool,
    /// Whether some calls have too little memory.
    has_faults: bool,
    habits: Habits,
    /// The type of most of the data.
    usual: Lane,
    counter: Counter,
    arrays: Vec<Array>,
    /// How many of the first arrays any statement may access. Each of the others has one purpose.
    data_arrays: usize,
    /// An array of packed bits.
    bitmap: Option<usize>,
    variables: Vec<Variable>,
    filter: Option<Filter>,
    guard: Option<Guard>,
    stop: Option<Stop>,
    /// How often an outer loop repeats the loop.
    rows: i64,
    /// For each call, whether it comes to the loop.
    is_entered: [bool; CALLS],
    /// An array and a field that the code just before the loop has loaded.
    loaded_early: Option<(usize, i64)>,
    /// Whether a store whose address moves is under no condition.
    always_stores: bool,

    // Where the code being written is.
    /// In which copy of an unrolled body.
    copy: i64,
    /// The rounds that can reach it.
    reach: Rounds,
    /// Under how many branches and inner loops.
    nesting: u32,
    inner: Option<Inner>,
    side_exit: Option<Block>,
    state: Option<State>,
    /// Results that the next expressions should use.
    unused: Vec<Value>,
}

impl Generator for Loops {
    fn writer(&mut self) -> &mut Writer {
        &mut self.writer
    }
}

pub fn generate(recipe: &Recipe, name: &str, style: Style) -> Program {
    let mut writer = Writer::new(recipe, CALLS);
    let has_faults = style != Style::NoFaults && writer.sometimes(2);
    // A tangled loop seldom passes all the checks before it, so its vector code seldom runs.
    writer.calm = writer.pick(&[1, 1, 2, 5]);
    let lanes = [&INTS[..], &[Lane::Int(32), Lane::Float(32), Lane::Float(64)]].concat();
    let usual = writer.pick(&lanes);
    // Enough iterations to cross two page boundaries.
    let is_long = style == Style::Plain && writer.sometimes(10);
    let long_trips = is_long.then(|| 4400 / usual.bytes());
    let mut this = Loops {
        style,
        has_traps: writer.sometimes(8),
        has_faults,
        habits: writer.apart(Habits::new),
        usual,
        counter: writer.apart(|writer| Counter::new(writer, long_trips)),
        arrays: Vec::new(),
        data_arrays: 0,
        bitmap: None,
        variables: Vec::new(),
        filter: None,
        guard: None,
        stop: None,
        rows: if writer.sometimes(4) && !is_long { 3 } else { 1 },
        is_entered: [true; CALLS],
        loaded_early: None,
        always_stores: false,
        copy: 0,
        reach: Rounds::default(),
        nesting: 0,
        inner: None,
        side_exit: None,
        state: None,
        unused: Vec::new(),
        writer,
    };
    this.apart(Loops::choose_arrays);
    let mut variables = this.apart(Loops::choose_variables);
    this.guard = this.maybe(3, Loops::choose_guard);
    this.stop = this.maybe(4, Loops::choose_stop);
    variables.extend(this.add_mark_variable());
    let mut results = this.outer_loop(variables);
    results.extend(this.variables_in_slots());
    this.finish(name, &results)
}

impl Loops {
    fn finish(mut self, name: &str, results: &[Value]) -> Program {
        if self.has_traps || self.has_faults || self.stop.as_ref().is_some_and(Stop::traps) {
            self.writer.calls.allow_traps();
        }
        let targets: Vec<_> = (0..CALLS).map(|call| self.apart(|it| it.lay_out(call))).collect();
        let calls = mem::take(&mut self.writer.calls.0);
        let mut program = self.writer.finish("", name, results);
        for (call, targets) in calls.into_iter().zip(targets) {
            let line = Calls(vec![call]).text(name);
            program.text += &line.replacen("run:", &format!("{targets}run:"), 1);
        }
        program
    }

    fn state(&mut self) -> &mut State {
        self.state.as_mut().expect("the loop has begun")
    }

    fn known(&mut self, ty: Ty, choices: &[i64]) -> Known {
        let numbers = self.apart(|this| [(); CALLS].map(|()| this.pick(choices)));
        self.known_param(ty, numbers)
    }

    fn known_param(&mut self, ty: Ty, numbers: [i64; CALLS]) -> Known {
        let arguments = numbers.map(|number| Argument::number(ty.lane, number as u64));
        Known { value: self.param(ty, arguments.into()), numbers }
    }

    fn drop_call(&mut self, call: usize) {
        self.writer.calls.0[call].is_dropped = true;
    }

    /// Writes the loop. Gives the variables afterwards, and then other values to check.
    fn main_loop(&mut self, variables: Vec<Value>) -> Vec<Value> {
        let bumped = self.arrays.iter().filter(|array| array.is_bumped());
        let pointers = bumped.map(|array| array.base).collect();
        let (counter, limit) = self.counter.bounds(&mut self.writer);
        let round = self.constant(ADDRESS, 0);
        self.state = Some(State { counter, round, pointers, variables });
        let limit = self.maybe(10, Self::limit_in_memory).map_or(Limit::Value(limit), Limit::At);
        self.apart(Self::lead_in);

        let entry = self.state().clone();
        let [header, body, exit] = [(); 3].map(|()| self.block());
        let leaves = self.sometimes(12) || self.stop.as_ref().is_some_and(|stop| !stop.traps());
        self.side_exit = leaves.then_some(exit);
        let test = self.counter.test;
        let merges = leaves || test == Test::Guarded;
        let leave = |state: &State| exit.with(&if merges { state.kept() } else { Vec::new() });

        // A front end that builds no SSA form keeps all that changes in stack slots.
        let types = types_of(&entry.values());
        let slots = self.maybe(8, |this| Vec::from_iter(types.iter().map(|&ty| this.slot(ty))));
        let first = self.pass(header, &entry, slots.as_deref());
        match test {
            Test::Guarded => self.test(counter, &limit, &first, &leave(&entry)),
            _ => put!(self, "jump {first}"),
        }
        let top = entry.of(&self.receive(header, &types, slots.as_deref()));
        if test == Test::Top {
            self.test(top.counter, &limit, &body.to_string(), &leave(&top));
            self.start(body, &[]);
        }

        self.state = Some(top.clone());
        let last_values = self.unrolled_body();
        let bottom = self.advance();
        let back = self.pass(header, &bottom, slots.as_deref());
        match test {
            Test::Top | Test::Never => put!(self, "jump {back}"),
            Test::BottomOld => self.test(top.counter, &limit, &back, &leave(&bottom)),
            _ => self.test(bottom.counter, &limit, &back, &leave(&bottom)),
        }

        let types = if merges { types_of(&entry.kept()) } else { Vec::new() };
        let merged = self.start(exit, &types);
        let mut results = match test {
            _ if merges => merged,
            Test::Top => top.kept(),
            _ => [bottom.kept(), last_values].concat(),
        };
        if !self.sometimes(3) {
            results.remove(self.variables.len());
        }
        // A reduction that is seen before its last update.
        if !merges && test != Test::Top && self.sometimes(10) {
            results.extend(top.variables);
        }
        results
    }

    /// Gives the target of a branch that takes `state` to the header.
    fn pass(&mut self, header: Block, state: &State, slots: Option<&[Slot]>) -> String {
        let Some(slots) = slots else { return header.with(&state.values()) };
        slots.iter().zip(state.values()).for_each(|(&slot, value)| self.store_slot(slot, value));
        header.to_string()
    }

    /// Starts the header, and gives what was passed to it.
    fn receive(&mut self, header: Block, types: &[Ty], slots: Option<&[Slot]>) -> Vec<Value> {
        let Some(slots) = slots else { return self.start(header, types) };
        self.start(header, &[]);
        slots.iter().map(|&slot| self.load_slot(slot)).collect()
    }

    fn test(&mut self, counter: Value, limit: &Limit, stay: &str, leave: &str) {
        let limit = match limit {
            Limit::Value(value) => *value,
            Limit::At(address) => emit!(self, counter.ty, "load.{}{address}", counter.ty),
        };
        let condition = self.counter.condition(&mut self.writer, counter, limit);
        let (then, otherwise) =
            if self.counter.is_inverted { (leave, stay) } else { (stay, leave) };
        put!(self, "brif {condition}, {then}, {otherwise}");
    }

    /// Writes the same statements once for each copy, and gives values of the last one.
    fn unrolled_body(&mut self) -> Vec<Value> {
        let mut values = Vec::new();
        let random = self.writer.random;
        for copy in 0..self.counter.copies {
            (self.writer.random, self.copy) = (random, copy);
            self.reach = self.rounds_begun();
            values = self.scoped(Self::body);
        }
        values
    }

    fn advance(&mut self) -> State {
        let (mut state, copies) = (self.state().clone(), self.counter.copies);
        state.counter = self.counter.advance(&mut self.writer, state.counter);
        state.round = self.with_constant("iadd", state.round, copies);
        let bumped = self.arrays.iter().filter(|array| array.is_bumped());
        for (pointer, array) in state.pointers.iter_mut().zip(bumped) {
            *pointer = array.bump(&mut self.writer, *pointer, copies);
        }
        state
    }

    fn slot(&mut self, ty: Ty) -> Slot {
        let preamble = &mut self.writer.body.preamble;
        let number = preamble.iter().filter(|line| line.starts_with("ss")).count();
        preamble.push(format!("ss{number} = explicit_slot {}, align = 8", ty.lane.bytes()));
        Slot { number, ty, flags: self.pick(&["", " notrap", " notrap aligned"]) }
    }

    fn load_slot(&mut self, Slot { number, ty, flags }: Slot) -> Value {
        let address = emit!(self, ADDRESS, "stack_addr.i64 ss{number}");
        emit!(self, ty, "load.{ty}{flags} {address}").loose_if(true)
    }

    fn store_slot(&mut self, Slot { number, flags, .. }: Slot, value: Value) {
        let address = emit!(self, ADDRESS, "stack_addr.i64 ss{number}");
        put!(self, "store{flags} {value}, {address}");
    }
}

/// What the counter is compared with.
enum Limit {
    Value(Value),
    /// The flags and the address with which each test loads it.
    At(String),
}

#[derive(Clone, Copy)]
struct Slot {
    number: usize,
    ty: Ty,
    flags: &'static str,
}
