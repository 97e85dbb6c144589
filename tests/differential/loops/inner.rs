//! Loops inside the loop.

use super::body::Task;
use super::{CALLS, Loops, Style};
use crate::scalars::Expressions;
use crate::writer::{ADDRESS, BOOL, Generator, Value, emit, put, types_of};

/// The inner loop that is being written.
#[derive(Clone, Copy)]
pub struct Inner {
    /// Counts its iterations from zero.
    pub index: Value,
    /// For each call, the most iterations that it has.
    pub trips: [i64; CALLS],
}

impl Loops {
    /// Writes a loop that does `task` in each iteration, or that finds values for it, or both.
    pub(super) fn inner_loop(&mut self, task: &Task) {
        let is_nest = self.style == Style::Nests;
        let (bound, mut trips) = self.apart(Self::inner_bound);
        let is_tested_first = self.one_in(2);
        if !is_tested_first {
            trips = trips.map(|trips| trips.max(1));
        }
        let outer_count = self.variables.len();
        for _ in 0..if is_nest { self.pick(&[0, 1, 1, 1, 2]) } else { self.below(2) } {
            let first = self.part(Self::add_variable);
            self.state().variables.extend(first);
        }
        let locals = outer_count..self.variables.len();
        let is_task_inside = self.one_in(4) || locals.is_empty();

        let [header, body, exit] = [(); 3].map(|()| self.block());
        let entry = [&[self.constant(ADDRESS, 0)][..], &self.state().variables].concat();
        put!(self, "jump {}", header.with(&entry));
        let top = self.start(header, &types_of(&entry));
        let (index, variables) = (top[0], &top[1..]);
        if is_tested_first {
            let stays = emit!(self, BOOL, "icmp slt {index}, {bound}");
            put!(self, "brif {stays}, {body}, {}", exit.with(variables));
            self.start(body, &[]);
        }

        let reach = self.reach.clone();
        self.reach = reach.filter(|call, _| trips[call] > 0);
        (self.inner, self.nesting) = (Some(Inner { index, trips }), self.nesting + 1);
        self.state().variables = variables.into();
        self.scoped(|this| {
            for local in locals.clone() {
                this.part(|this| this.statement(&Task::Update(local)));
            }
            this.part(|this| is_task_inside.then(|| this.statement(task)));
            // Some iterations of the outer loop leave early, as an escape time does.
            this.maybe(if is_nest { 3 } else { 12 }, |this| {
                let (leaves, next) = (this.condition(0), this.block());
                put!(this, "brif {leaves}, {}, {next}", exit.with(&this.state().variables));
                this.start(next, &[]);
            });
        });
        (self.inner, self.nesting, self.reach) = (None, self.nesting - 1, reach);

        let (index, variables) = (self.plus(index, 1), self.state().variables.clone());
        let back = header.with(&[&[index][..], &variables].concat());
        if is_tested_first {
            put!(self, "jump {back}");
        } else {
            let stays = emit!(self, BOOL, "icmp slt {index}, {bound}");
            put!(self, "brif {stays}, {back}, {}", exit.with(&variables));
        }

        let mut variables = self.start(exit, &types_of(&variables));
        self.unused = variables.split_off(outer_count);
        self.variables.truncate(outer_count);
        self.state().variables = variables;
        if !locals.is_empty() {
            self.plain_statement(task);
        }
        self.unused.clear();
    }

    /// The bound of an inner loop's index, and the greatest that it is in each call.
    fn inner_bound(&mut self) -> (Value, [i64; CALLS]) {
        if self.style != Style::Nests {
            let trips = self.pick(&[1, 2, 3]);
            return (self.constant(ADDRESS, trips), [trips; CALLS]);
        }
        let source = match self.below(8) {
            0 => {
                let trips = self.pick(&[2, 3, 4, 17]);
                return (self.constant(ADDRESS, trips), [trips; CALLS]);
            }
            // A triangle.
            1 => self.current_counter(),
            // Rows whose lengths depend on data.
            2 | 3 => self.value(self.counter.ty, 0),
            _ => {
                let trips = self.known(ADDRESS, &[0, 1, 2, 3, 5, 8, 12]);
                let is_field = self.one_in(3);
                let bound = if is_field { self.load_field(trips.numbers) } else { trips.value };
                return (bound, trips.numbers);
            }
        };
        let low = self.with_constant("band", source, 7);
        (self.resize(low, ADDRESS.lane, false), [7; CALLS])
    }
}
