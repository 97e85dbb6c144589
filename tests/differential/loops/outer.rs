//! What lies around the loop: an outer loop, a guard, and accesses just before it.

use super::Loops;
use super::arrays::Walk;
use super::known::Rounds;
use crate::writer::{ADDRESS, BOOL, Generator, Value, emit, put, types_of};

impl Loops {
    /// Writes the loop, once for each row. Gives the variables afterwards, and other values.
    pub(super) fn outer_loop(&mut self, variables: Vec<Value>) -> Vec<Value> {
        let is_guarded = if self.rows > 1 { self.one_in(2) } else { self.sometimes(16) };
        let guard = self.apart(|this| is_guarded.then(|| this.part(Self::entry_guard)).flatten());
        if self.rows == 1 {
            return self.apart(|this| this.guarded_loop(guard, variables));
        }

        let (outer, end) = (self.block(), self.block());
        let initial = [&[self.constant(ADDRESS, 0)][..], &variables].concat();
        put!(self, "jump {}", outer.with(&initial));
        let params = self.start(outer, &types_of(&initial));
        for index in 0..self.arrays.len() {
            let row_bytes = self.arrays[self.arrays[index].owner].row_bytes;
            if row_bytes != 0 {
                let distance = self.with_constant("imul", params[0], row_bytes);
                self.arrays[index].base = self.binary("iadd", self.arrays[index].base, distance);
            }
        }
        let results = self.apart(|this| this.guarded_loop(guard, params[1..].into()));
        let row = self.with_constant("iadd", params[0], 1);
        let goes_on = emit!(self, BOOL, "icmp ult {row}, {}", self.constant(ADDRESS, self.rows));
        let next = [&[row], &results[..variables.len()]].concat();
        put!(self, "brif {goes_on}, {}, {end}", outer.with(&next));
        self.start(end, &[]);
        results
    }

    /// A flag or a pointer that is zero in the calls that skip the loop.
    fn entry_guard(&mut self) -> Value {
        let flag = self.known(BOOL, &[0, 1, 1, 1]);
        self.is_entered = flag.numbers.map(|number| number != 0);
        let array = self.pick(&[self.data_arrays - 1, self.data_arrays - 1, 0]);
        let array = &mut self.arrays[array];
        if array.flags.can_move || array.is_view {
            return flag.value;
        }
        array.is_tested = true;
        array.base
    }

    fn guarded_loop(&mut self, guard: Option<Value>, variables: Vec<Value>) -> Vec<Value> {
        let Some(guard) = guard else { return self.main_loop(variables) };
        let (count, [then, join]) = (variables.len(), [(); 2].map(|()| self.block()));
        put!(self, "brif {guard}, {then}, {}", join.with(&variables));
        self.start(then, &[]);
        let results = &self.main_loop(variables)[..count];
        put!(self, "jump {}", join.with(results));
        self.start(join, &types_of(results))
    }

    /// Accesses just before the loop, from which a compiler may learn that an address is good.
    pub(super) fn lead_in(&mut self) {
        self.reach = Rounds::new(|call| vec![self.is_entered[call]]);
        for array in 0..self.data_arrays {
            let is_uniform = self.arrays[array].walk == Walk::Uniform;
            if self.sometimes(16) || (is_uniform && !self.one_in(3)) {
                self.part(|this| this.access_early(array));
            }
        }
        self.apart(Self::start_variables);
        self.apart(Self::load_first_mark);
        if self.sometimes(12) {
            // This may change what the accesses above have loaded.
            self.part(|this| this.access_early(0));
        }
    }

    fn access_early(&mut self, array: usize) {
        let (field, ty) = (self.any_field(array), self.register_type(array));
        if self.arrays[array].is_written && self.one_in(2) {
            let value = self.input(ty, 2);
            return self.store(array, field, value);
        }
        let value = self.load(array, field, ty);
        self.offer(value);
        self.loaded_early = Some((array, field));
    }
}
