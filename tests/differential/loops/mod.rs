//! Random scalar loops, for the vectorizer.
//!
//! The generator follows the counter through each call, so it knows which elements each access
//! can touch, and gives each array just those. It knows nothing of how loops are vectorized.

mod arrays;
mod body;
mod counter;
mod layout;
mod variables;

use crate::calls::Argument;
use crate::types::{INTS, Lane, Ty};
use crate::writer::{ADDRESS, BOOL, Block, Generator, Program, Recipe, Value, Writer};
use crate::writer::{emit, put, types_of};
use arrays::Array;
use counter::{Counter, Test};
use variables::Variable;

const CALLS: usize = 12;

/// What the terms of float sums may be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sums {
    Ordered,
    /// Small whole numbers, which give one sum in any order.
    Exact,
}

/// What may end a call early. With two kinds, their order would be unspecified.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Hazard {
    None,
    Arithmetic,
    Fault,
}

/// A parameter, and its value in each call.
#[derive(Clone, Copy)]
struct Known {
    value: Value,
    numbers: [i64; CALLS],
}

/// Values that change from one iteration to the next.
#[derive(Clone)]
struct State {
    counter: Value,
    /// Counts the iterations from zero.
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
    writer: Writer,
    sums: Sums,
    hazard: Hazard,
    /// The type of most of the data.
    usual: Lane,
    /// How many elements most arrays have for each iteration.
    usual_stride: i64,
    counter: Counter,
    arrays: Vec<Array>,
    variables: Vec<Variable>,
    /// How often an outer loop repeats the loop.
    rows: i64,
    /// Which copy of an unrolled body is being written.
    copy: i64,
    /// For each call, how many iterations can reach the code being written.
    reach: Vec<usize>,
    /// How many iterations pass a guard.
    guard: Option<Known>,
    side_exit: Option<Block>,
    state: Option<State>,
}

impl Generator for Loops {
    fn writer(&mut self) -> &mut Writer {
        &mut self.writer
    }
}

pub fn generate(recipe: &Recipe, name: &str, sums: Sums) -> Program {
    let mut writer = Writer::new(recipe, CALLS);
    // A tangled loop seldom passes all the checks before it, so its vector code seldom runs.
    writer.calm = writer.pick(&[1, 1, 2, 5]);
    let counter = writer.apart(Counter::new);
    let hazard = match (writer.sometimes(10), writer.sometimes(8)) {
        (true, _) => Hazard::Arithmetic,
        (_, true) => Hazard::Fault,
        _ => Hazard::None,
    };
    let lanes = [&INTS[..], &[Lane::Int(32), Lane::Float(32), Lane::Float(64)]].concat();
    let mut this = Loops {
        sums,
        hazard,
        usual: writer.pick(&lanes),
        usual_stride: writer.pick(&[1, 1, 1, 1, 1, 1, 1, -1, 2, 3, 4]),
        arrays: Vec::new(),
        variables: Vec::new(),
        rows: if writer.sometimes(8) { 3 } else { 1 },
        copy: 0,
        reach: vec![usize::MAX; CALLS],
        guard: None,
        side_exit: None,
        state: None,
        counter,
        writer,
    };
    if hazard != Hazard::None {
        this.writer.calls.allow_traps();
    }
    let results = this.nest();
    this.lay_out_arrays();
    this.writer.finish("", name, &results)
}

impl Loops {
    fn state(&mut self) -> &mut State {
        self.state.as_mut().expect("the loop has begun")
    }

    fn nest(&mut self) -> Vec<Value> {
        self.guard = self.maybe(5, |this| this.known(ADDRESS, &[0, 0, 1, 3, 7, 18, 1000]));
        self.apart(Self::choose_arrays);
        let variables = self.apart(Self::choose_variables);
        let pointers: Vec<_> = self.arrays.iter().map(|array| array.base).collect();
        if self.rows == 1 {
            return self.apart(|this| this.inner(pointers, variables));
        }

        let (outer, end) = (self.block(), self.block());
        let initial = [&[self.constant(ADDRESS, 0)][..], &variables].concat();
        put!(self, "jump {}", outer.with(&initial));
        let params = self.start(outer, &types_of(&initial));
        for index in 0..self.arrays.len() {
            let row_bytes = self.arrays[self.arrays[index].owner].row_bytes();
            let distance = self.with_constant("imul", params[0], row_bytes);
            self.arrays[index].base = self.binary("iadd", self.arrays[index].base, distance);
        }
        let pointers = self.arrays.iter().map(|array| array.base).collect();
        let results = self.apart(|this| this.inner(pointers, params[1..].into()));
        let row = self.with_constant("iadd", params[0], 1);
        let goes_on = emit!(self, BOOL, "icmp ult {row}, {}", self.constant(ADDRESS, self.rows));
        let next = [&[row], &results[..variables.len()]].concat();
        put!(self, "brif {goes_on}, {}, {end}", outer.with(&next));
        self.start(end, &[]);
        results
    }

    fn known(&mut self, ty: Ty, choices: &[i64]) -> Known {
        let numbers = self.apart(|this| [(); CALLS].map(|()| this.pick(choices)));
        let arguments = numbers.map(|number| Argument::number(ty.lane, number as u64));
        Known { value: self.param(ty, arguments.into()), numbers }
    }

    /// Writes the loop. Gives the variables afterwards, and then other values to check.
    fn inner(&mut self, mut pointers: Vec<Value>, variables: Vec<Value>) -> Vec<Value> {
        let mut arrays = self.arrays.iter();
        pointers.retain(|_| arrays.next().is_some_and(Array::is_bumped));
        let (counter, limit) = self.counter.bounds(&mut self.writer);
        let entry = State { counter, round: self.constant(ADDRESS, 0), pointers, variables };
        let [header, body, exit] = [(); 3].map(|()| self.block());
        self.side_exit = self.sometimes(14).then_some(exit);
        let test = self.counter.test;
        let merges = self.side_exit.is_some() || test == Test::Guarded;
        let leave = |state: &State| exit.with(&if merges { state.kept() } else { Vec::new() });

        let first = header.with(&entry.values());
        match test {
            Test::Guarded => self.test(counter, limit, &first, &leave(&entry)),
            _ => put!(self, "jump {first}"),
        }
        let top = entry.of(&self.start(header, &types_of(&entry.values())));
        if test == Test::Top {
            self.test(top.counter, limit, &body.to_string(), &leave(&top));
            self.start(body, &[]);
        }

        self.state = Some(top.clone());
        let last_values = self.unrolled_body();
        let bottom = self.advance();
        let back = header.with(&bottom.values());
        match test {
            Test::Top => put!(self, "jump {back}"),
            Test::BottomOld => self.test(top.counter, limit, &back, &leave(&bottom)),
            _ => self.test(bottom.counter, limit, &back, &leave(&bottom)),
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

    fn test(&mut self, counter: Value, limit: Value, stay: &str, leave: &str) {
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
}
