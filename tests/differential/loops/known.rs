//! Conditions and exits whose outcome the generator chooses for each round of each call.
//!
//! An array behind one of these holds only the elements that the program reaches. A *round* is one
//! run of one copy of the body. *Marks* are the elements of an array that make the choice.

use super::arrays::Walk;
use super::counter::Test;
use super::variables::Kind;
use super::{CALLS, Loops, Style};
use crate::types::INTS;
use crate::writer::{ADDRESS, BOOL, Generator, Value, emit, put};

/// For each call, a set of rounds.
#[derive(Clone, Default)]
pub struct Rounds([Vec<bool>; CALLS]);

impl Rounds {
    pub fn new(of_call: impl FnMut(usize) -> Vec<bool>) -> Self {
        Self(std::array::from_fn(of_call))
    }

    pub fn of(&self, call: usize) -> impl Iterator<Item = usize> {
        (0..self.0[call].len()).filter(move |&round| self.0[call][round])
    }

    pub fn has(&self, call: usize, round: usize) -> bool {
        self.0[call].get(round) == Some(&true)
    }

    /// Those of the rounds for which `keeps(call, round)` holds.
    pub fn filter(&self, keeps: impl Fn(usize, usize) -> bool) -> Self {
        Self::new(|call| {
            let rounds = self.0[call].iter().enumerate();
            rounds.map(|(round, &is_in)| is_in && keeps(call, round)).collect()
        })
    }
}

/// A condition that branches in the loop may test.
#[derive(Clone)]
pub struct Guard {
    pub holds: Rounds,
    source: Source,
}

#[derive(Clone, Copy)]
enum Source {
    /// The round is below this bound.
    Bound(Value),
    /// This value, which the loop does not change.
    Flag(Value),
    /// The marks in this array.
    Marks(usize),
}

/// A statement that ends the loop at the first mark that is zero, or missing.
#[derive(Clone, Copy)]
pub struct Stop {
    marks: usize,
    ending: Ending,
    /// The round in which it does, which a call need not reach.
    rounds: [usize; CALLS],
    /// The variable that holds the mark, if the round before loads it.
    rotated: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Exit,
    Check,
    Division,
    Fault,
}

impl Stop {
    pub fn traps(&self) -> bool {
        self.ending != Ending::Exit
    }

    pub fn is_rotated(&self) -> bool {
        self.rotated.is_some()
    }
}

impl Loops {
    fn add_marks(&mut self) -> usize {
        let usual = if self.usual.is_float() { INTS[2] } else { self.usual };
        let element = if self.one_in(3) { self.pick(&INTS) } else { usual };
        let walk = if self.counter.ty.bits() < 32 { Walk::Bumped } else { self.moving_walk() };
        self.add_special_array(element, walk, false)
    }

    pub(super) fn choose_guard(&mut self) -> Guard {
        let all = Rounds::new(|call| vec![true; self.counter.trips[call]]);
        match self.below(4) {
            0 => {
                let bound = self.known(ADDRESS, &[0, 0, 1, 3, 7, 18, 1000]);
                let holds = all.filter(|call, round| (round as i64) < bound.numbers[call]);
                Guard { holds, source: Source::Bound(bound.value) }
            }
            1 => {
                let flag = self.known(BOOL, &[0, 1]);
                let holds = all.filter(|call, _| flag.numbers[call] != 0);
                Guard { holds, source: Source::Flag(flag.value) }
            }
            _ => {
                let holds = Rounds::new(|call| self.pattern(self.counter.trips[call]));
                Guard { holds, source: Source::Marks(self.add_marks()) }
            }
        }
    }

    /// Rounds that lie in one stretch, which may be empty, and may have gaps.
    fn pattern(&mut self, trips: usize) -> Vec<bool> {
        let mut ends = [self.below(trips + 1), self.below(trips + 1)];
        ends.sort_unstable();
        let [low, high] = ends;
        let stretch =
            self.pick(&[(0, 0), (0, low), (0, high), (low, high), (low, trips), (0, trips)]);
        let rarity = self.pick(&[1, 1, 2, 9]);
        (0..trips)
            .map(|round| (stretch.0..stretch.1).contains(&round) && self.one_in(rarity))
            .collect()
    }

    pub(super) fn guard_condition(&mut self, guard: &Guard) -> Value {
        match guard.source {
            Source::Flag(flag) => flag,
            Source::Bound(bound) => {
                let round = self.state().round;
                emit!(self, BOOL, "icmp ult {}, {bound}", self.plus(round, self.copy))
            }
            Source::Marks(marks) => self.load_mark(marks, 0, |call, at| guard.holds.has(call, at)),
        }
    }

    pub(super) fn choose_stop(&mut self) -> Stop {
        use Ending::*;
        let ending = match self.pick(&[Exit, Exit, Exit, Check, Division, Division, Fault]) {
            _ if self.style == Style::NoFaults => Exit,
            ending => ending,
        };
        let marks = self.add_marks();
        if ending == Fault {
            self.arrays[marks].flags.trap_with("user9");
        }
        if ending == Exit && self.counter.test == Test::Bottom && !self.one_in(3) {
            self.counter.test = Test::Never;
        }
        let rounds = self.counter.trips.map(|trips| {
            let ends_late = self.counter.test != Test::Never && self.one_in(4);
            let round = self.below(trips.max(1));
            if ends_late { usize::MAX - 1 } else { self.pick(&[round, trips.max(1) - 1]) }
        });
        let rotated = (ending != Fault && self.sometimes(2)).then_some(self.variables.len());
        Stop { marks, ending, rounds, rotated }
    }

    /// Adds the variable of a rotated search, and gives a first value for it.
    pub(super) fn add_mark_variable(&mut self) -> Option<Value> {
        let stop = self.stop.filter(Stop::is_rotated)?;
        let ty = self.arrays[stop.marks].element.scalar();
        self.declare_variable(ty, Kind::Mark);
        Some(self.constant(ty, 0))
    }

    /// The rounds that start.
    pub(super) fn rounds_begun(&self) -> Rounds {
        Rounds::new(|call| {
            let stop = self.stop.map_or(usize::MAX, |stop| stop.rounds[call] + 1);
            vec![self.is_entered[call]; self.counter.trips[call].min(stop)]
        })
    }

    /// The rounds whose addresses the program could compute, wherever in the function it did so.
    pub(super) fn rounds_computed(&self) -> Rounds {
        let copies = self.counter.copies as usize;
        let last_test = if self.counter.test == Test::Top { copies } else { 0 };
        Rounds::new(|call| {
            let stop = self.stop.map_or(usize::MAX, |stop| stop.rounds[call] + 1);
            let rounds = (self.counter.trips[call] + last_test).min(stop);
            vec![true; rounds.max(1).next_multiple_of(copies)]
        })
    }

    pub(super) fn load_first_mark(&mut self) {
        self.load_rotated_mark(0);
    }

    pub(super) fn load_next_mark(&mut self) {
        self.load_rotated_mark(1);
    }

    fn load_rotated_mark(&mut self, ahead: usize) {
        if let Some(Stop { marks, rounds, rotated: Some(variable), .. }) = self.stop {
            let mark = self.load_mark(marks, ahead, |call, round| round != rounds[call]);
            self.state().variables[variable] = mark;
        }
    }

    /// Writes the statement that may end the loop.
    pub(super) fn stop_here(&mut self, Stop { marks, ending, rounds, rotated }: Stop) {
        let goes_on = |call: usize, round: usize| round != rounds[call];
        let mark = match rotated {
            Some(variable) => self.state().variables[variable],
            None if ending == Ending::Fault => self.load_until_missing(marks, rounds),
            None => self.load_mark(marks, 0, goes_on),
        };
        match ending {
            Ending::Exit => {
                let (exit, next) = (self.side_exit.expect("a search has an exit"), self.block());
                put!(self, "brif {mark}, {next}, {}", exit.with(&self.state().kept()));
                self.start(next, &[]);
            }
            Ending::Check => put!(self, "trapz {mark}, user8"),
            Ending::Division => {
                let (opcode, dividend) = (self.word("udiv sdiv urem"), self.input(mark.ty, 2));
                let quotient = self.binary(opcode, dividend, mark);
                self.unused.push(quotient);
            }
            Ending::Fault => self.unused.push(mark),
        }
        self.reach = self.reach.filter(goes_on);
    }

    /// Loads the mark of the round that is so far ahead, and sees to it that it is as `is_set` says.
    fn load_mark(
        &mut self,
        marks: usize,
        ahead: usize,
        is_set: impl Fn(usize, usize) -> bool,
    ) -> Value {
        let field = ahead as i64 * self.elements_per_round(marks);
        let place = self.place(marks, field);
        self.touch(marks, &place);
        for call in 0..CALLS {
            for round in self.reach.of(call).collect::<Vec<_>>() {
                let mark = if is_set(call, round + ahead) { 1 + call as i64 } else { 0 };
                if !self.arrays[marks].plant(call, place.offset(call, round), mark) {
                    self.drop_call(call);
                }
            }
        }
        let ty = self.arrays[marks].element.scalar();
        emit!(self, ty, "load.{ty}{} {}", self.arrays[marks].flags, place.address)
    }

    /// Loads an element that does not exist in these rounds.
    fn load_until_missing(&mut self, marks: usize, rounds: [usize; CALLS]) -> Value {
        let place = self.place(marks, 0);
        for call in (0..CALLS).filter(|&call| self.reach.has(call, rounds[call])) {
            self.arrays[marks].uses[call].missing = Some(place.offset(call, rounds[call]));
        }
        self.reach = self.reach.filter(|call, round| round != rounds[call]);
        self.touch(marks, &place);
        let ty = self.arrays[marks].element.scalar();
        emit!(self, ty, "load.{ty}{} {}", self.arrays[marks].flags, place.address)
    }

    /// Loads a number from a place that exists only in the calls that come here.
    pub(super) fn load_field(&mut self, numbers: [i64; CALLS]) -> Value {
        let array = self.add_special_array(ADDRESS.lane, Walk::Uniform, false);
        let place = self.place(array, 0);
        self.touch(array, &place);
        for (call, number) in numbers.into_iter().enumerate() {
            let round = self.reach.of(call).next();
            if round
                .is_some_and(|it| !self.arrays[array].plant(call, place.offset(call, it), number))
            {
                self.drop_call(call);
            }
        }
        emit!(self, ADDRESS, "load.{ADDRESS}{} {}", self.arrays[array].flags, place.address)
    }

    /// Puts the counter's limit in memory, and gives the flags and the address that load it.
    pub(super) fn limit_in_memory(&mut self) -> String {
        let index = self.add_special_array(self.counter.ty.lane, Walk::Uniform, false);
        let array = &mut self.arrays[index];
        for call in 0..CALLS {
            array.uses[call].cover(0, 0..array.element.bytes());
            array.plant(call, 0, self.counter.limit(call));
        }
        format!("{} {}", array.flags, array.base)
    }
}
