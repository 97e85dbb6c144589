//! Branches, loops, calls and register pressure.

use super::Vectors;
use crate::calls::Calls;
use crate::scalars::Expressions;
use crate::types::{INTS, Lane, Ty};
use crate::writer::{
    ADDRESS, BOOL, Block, Generator, Value, WORD, emit, list, put, signature, types_of,
};
use std::mem;

impl Vectors {
    /// Some types, which often repeat so that values can change places.
    fn some_types(&mut self, most: usize) -> Vec<Ty> {
        let usual = self.any_type();
        let ty = |this: &mut Self| if this.one_in(2) { usual } else { this.any_type() };
        (0..=self.below(most)).filter_map(|_| self.part(ty)).collect()
    }

    fn values(&mut self, types: &[Ty], depth: u32) -> Vec<Value> {
        self.apart(|this| types.iter().map(|&ty| this.value(ty, depth)).collect())
    }

    /// Writes code whose values and addresses do not dominate what follows.
    fn in_arm<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        let places = self.places.len();
        let result = self.scoped(write);
        self.places.truncate(places);
        result
    }

    /// Writes statements that do not dominate what follows, and gives values of `types`.
    fn nested(&mut self, types: &[Ty], nesting: u32) -> Vec<Value> {
        self.in_arm(|this| {
            this.statements(1, nesting);
            this.values(types, 2)
        })
    }

    fn arm(&mut self, block: Block, join: Block, types: &[Ty], nesting: u32) {
        self.start(block, &[]);
        let results = self.nested(types, nesting);
        put!(self, "jump {}", join.with(&results));
    }

    fn any_condition(&mut self) -> Value {
        if self.below(8) < self.scalar_share + 3 {
            return self.apart(|this| this.condition(1));
        }
        let mask = self.value(self.shape.with_lane(Lane::Mask), 2);
        emit!(self, BOOL, "{} {mask}", self.word("mask_any mask_all"))
    }

    pub(super) fn branch(&mut self, nesting: u32) -> Vec<Value> {
        let (condition, types) = (self.any_condition(), self.some_types(3));
        let [then, otherwise, join] = [(); 3].map(|()| self.block());
        let shape = self.below(5);
        if shape < 2 {
            put!(self, "brif {condition}, {then}, {otherwise}");
            self.arm(otherwise, join, &types, nesting);
        } else {
            let direct = join.with(&self.values(&types, 1));
            match shape {
                2 => put!(self, "brif {condition}, {then}, {direct}"),
                3 => put!(self, "brif {condition}, {direct}, {then}"),
                _ => {
                    let other = join.with(&self.values(&types, 1));
                    put!(self, "brif {condition}, {direct}, {other}");
                    return self.start(join, &types);
                }
            }
        }
        self.arm(then, join, &types, nesting);
        self.start(join, &types)
    }

    /// Accesses of one address under a mask, on both sides of a branch that tests the mask.
    pub(super) fn under_test(&mut self) -> Vec<Value> {
        let (mask, condition) = self.apart(Self::tested_mask);
        let ty = self.shape.with_lane(self.writer.pick(&INTS));
        let [then, otherwise, join] = [(); 3].map(|()| self.block());
        put!(self, "brif {condition}, {then}, {otherwise}");
        for arm in [then, otherwise] {
            self.start(arm, &[]);
            let value = self.in_arm(|this| this.one_address(ty, mask));
            put!(self, "jump {}", join.with(&[value]));
        }
        self.start(join, &[ty])
    }

    pub(super) fn switch(&mut self, nesting: u32) -> Vec<Value> {
        let (types, index) = (self.some_types(2), self.value(WORD, 2));
        let index = if self.one_in(5) { index } else { self.with_constant("band", index, 3) };
        let [first, second, join] = [(); 3].map(|()| self.block());
        let direct = join.with(&self.values(&types, 1));
        let mut targets = vec![first.to_string(), second.to_string(), direct];
        targets.extend_from_within(..self.below(3));
        let turn = self.below(targets.len());
        targets.rotate_left(turn);
        put!(self, "br_table {index}, {}, [{}]", targets[0], list(&targets[1..]));
        self.arm(first, join, &types, nesting);
        self.arm(second, join, &types, nesting);
        self.start(join, &types)
    }

    /// A loop of up to four rounds.
    pub(super) fn repeat(&mut self, nesting: u32) -> Vec<Value> {
        let types = self.some_types(4);
        let mut initial = self.values(&types, 1);
        let count = self.value(ADDRESS, 0);
        initial.push(self.with_constant("band", count, 3));
        let [header, body, exit] = [(); 3].map(|()| self.block());
        put!(self, "jump {}", header.with(&initial));

        let mut params = self.start(header, &types_of(&initial));
        params.iter().for_each(|&param| _ = self.offer(param));
        let left = params.pop().expect("the count is a parameter");
        let tests_first = self.one_in(2);
        if tests_first {
            put!(self, "brif {left}, {body}, {exit}");
            self.start(body, &[]);
        }
        let mut next = self.nested(&types, nesting);
        for (next, &param) in next.iter_mut().zip(&params) {
            if self.one_in(2) {
                *next = self.combine(param, *next);
            }
        }
        let back = header.with(&[&next[..], &[self.with_constant("iadd", left, -1)]].concat());
        match tests_first {
            true => put!(self, "jump {back}"),
            false => put!(self, "brif {left}, {back}, {exit}"),
        }
        self.start(exit, &[]);
        if tests_first || self.one_in(3) { params } else { next }
    }

    /// A value that depends on both.
    pub(super) fn combine(&mut self, a: Value, b: Value) -> Value {
        if matches!(a.ty.lane, Lane::Int(_)) {
            return self.binary("isub", a, b);
        }
        let (a, b) = (self.exact(a), self.exact(b));
        self.binary("bxor", a, b)
    }

    /// Keeps more values alive than there are registers, across other statements.
    pub(super) fn crowd(&mut self, nesting: u32) -> Vec<Value> {
        let ty = self.any_type();
        let count = 36 / (ty.bits() as usize).div_ceil(128);
        let inputs = mem::replace(&mut self.inputs, 12);
        let held: Vec<_> = (0..count).filter_map(|_| self.part(|this| this.value(ty, 1))).collect();
        self.inputs = inputs;

        // The optimizer moves a pure value to its first use, so use each on both sides.
        let before = held.iter().copied().reduce(|a, b| self.combine(a, b));
        let mut results = Vec::new();
        if let Some(before) = before {
            let [then, join] = [(); 2].map(|()| self.block());
            let (condition, last) = (self.apart(|this| this.condition(0)), held[held.len() - 1]);
            put!(self, "brif {condition}, {then}, {}", join.with(&[before]));
            self.start(then, &[]);
            put!(self, "jump {}", join.with(&[last]));
            results = self.start(join, &[ty]);
        }
        if !self.is_callee && self.sometimes(2) {
            results.extend(self.call());
        }
        results.extend(self.statements(1, nesting));
        results.extend(held.iter().copied().rev().reduce(|a, b| self.combine(a, b)));
        results
    }

    pub(super) fn call(&mut self) -> Vec<Value> {
        let name = format!("{}_callee{}", self.name, self.callees.len());
        let (params, results) = self.apart(|this| this.callee(&name));
        let signature = signature(&params, &results);
        let arguments = self.values(&params, 0).into_iter().map(|value| self.exact(value));
        let arguments = list(arguments.collect::<Vec<_>>());

        let (number, linkage) = (self.callees.len() - 1, self.pick(&["", "colocated "]));
        self.writer.body.preamble.push(format!("sig{number} = {signature}"));
        self.writer.body.preamble.push(format!("fn{number} = {linkage}%{name} sig{number}"));
        let text = if self.sometimes(4) {
            let address = emit!(self, ADDRESS, "func_addr.i64 fn{number}");
            format!("call_indirect sig{number}, {address}({arguments})")
        } else {
            format!("call fn{number}({arguments})")
        };
        self.define_all(&results, &text).into_iter().map(|value| value.loose_if(true)).collect()
    }

    /// Writes another function, and gives the types of its parameters and results.
    fn callee(&mut self, name: &str) -> (Vec<Ty>, Vec<Ty>) {
        let caller = mem::take(&mut self.writer.body);
        let calls = mem::replace(&mut self.writer.calls, Calls::new(0));
        let inputs = mem::replace(&mut self.inputs, 16);
        self.is_callee = true;

        let mut results = self.statements(1, 1);
        let length = self.pick(&[1, 3, 12]);
        for ty in self.some_types(4) {
            let inputs = (0..length).filter_map(|_| self.part(|this| this.input(ty, this.inputs)));
            let inputs: Vec<_> = inputs.collect();
            results.extend(inputs.into_iter().reduce(|a, b| self.combine(a, b)));
        }

        (self.is_callee, self.inputs, self.writer.calls) = (false, inputs, calls);
        let callee = mem::replace(&mut self.writer.body, caller);
        self.callees.push(callee.text(name, &results));
        (types_of(&callee.params), types_of(&results))
    }
}
