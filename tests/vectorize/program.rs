//! Random loops over three arrays, as a front end would hold them before it emits CLIF.

use crate::random::Random;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I16, I32, I64};
use cranelift_codegen::ir::{Opcode, Type};

pub const ARRAYS: usize = 3;
const INTS: [Type; 4] = [I8, I16, I32, I64];

pub struct Program {
    pub elements: [Type; ARRAYS],
    pub variables: Vec<Type>,
    /// What is done just before the loop.
    pub lead_in: Vec<Statement>,
    pub body: Vec<Statement>,
    pub counter: Counter,
    /// How many copies of the body one iteration holds.
    pub copies: i64,
    /// The most elements that one iteration moves on by in each array.
    pub strides: [i64; ARRAYS],
    /// Whether the variables live in stack slots.
    pub has_slots: bool,
}

#[derive(Clone, Copy)]
pub struct Counter {
    pub ty: Type,
    pub is_signed: bool,
    pub falls: bool,
    pub tests_first: bool,
    pub test: Test,
    /// Whether each array has a pointer that is bumped, rather than an index.
    pub bumps: bool,
}

/// How the counter is compared with its limit.
#[derive(Clone, Copy)]
pub enum Test {
    Differs,
    Strict,
    Inclusive,
}

#[derive(Clone)]
pub struct Place {
    pub array: usize,
    pub index: Index,
}

#[derive(Clone)]
pub enum Index {
    /// The iteration's record in the array, and an offset from it.
    Regular(i64),
    Fixed(i64),
    /// A value, masked to [`TABLE`] elements. Where the mask is opaque, so are its bounds.
    Computed {
        value: Box<Expr>,
        is_opaque: bool,
    },
}

/// How many elements a fixed or computed index reaches.
pub const TABLE: i64 = 32;

/// An integer of any type, which is resized to suit its use.
#[derive(Clone)]
pub enum Expr {
    Constant(i64),
    Parameter,
    Counter,
    /// Where the next value is appended.
    Cursor,
    Variable(usize),
    Load(Place),
    /// In this type, which operands are extended to with or without their sign.
    Binary(Opcode, Type, bool, Box<[Expr; 2]>),
    Unary(Opcode, Type, Box<Expr>),
    Compare(IntCC, Type, bool, Box<[Expr; 2]>),
    Select(Box<[Expr; 3]>),
    /// Halved as an `f32`, and converted back with an instruction that can trap.
    ThroughFloat(Box<Expr>),
    /// The bit of an array that lies this far after the counter.
    Bit(usize, i64),
}

#[derive(Clone)]
pub enum Statement {
    Store(Place, Expr),
    Assign(usize, Expr),
    /// Adds to the one float variable.
    AddFloat(Expr),
    If(Expr, Vec<Statement>, Vec<Statement>),
    Switch(Expr, [Vec<Statement>; 3]),
    Repeat(i64, Vec<Statement>),
    /// Leaves the loop if the value is not zero.
    Break(Expr),
    /// Appends a value to an array if a condition holds: with a branch for each, or with none for
    /// the only one.
    Append {
        array: usize,
        value: Expr,
        conditions: Vec<Expr>,
        branches: bool,
    },
}

struct Generator<'a> {
    random: &'a mut Random,
    variables: Vec<Type>,
    /// The variables that expressions may read, which are recurrences.
    readable: Vec<usize>,
    elements: [Type; ARRAYS],
    strides: [i64; ARRAYS],
    has_appended: bool,
    lead_in: Vec<Statement>,
}

impl Program {
    pub fn new(random: &mut Random) -> Self {
        let common = random.pick(&INTS);
        let elements =
            [(); ARRAYS].map(|()| if random.one_in(3) { random.pick(&INTS) } else { common });
        let strides = [(); ARRAYS].map(|()| random.pick(&[1, 1, 1, 1, 1, 2, 3, 4, 5]));
        let counter = Counter {
            ty: random.pick(&[I32, I64]),
            is_signed: random.one_in(2),
            falls: random.one_in(4),
            tests_first: random.one_in(2),
            test: random.pick(&[Test::Differs, Test::Strict, Test::Inclusive]),
            bumps: random.one_in(4),
        };
        let copies = random.pick(&[1, 1, 1, 2, 3, 4, 5]);
        let mut generator = Generator {
            random,
            variables: Vec::new(),
            readable: Vec::new(),
            elements,
            strides,
            has_appended: false,
            lead_in: Vec::new(),
        };
        let recurrences = generator.random.pick(&[0, 0, 0, 1, 2]);
        generator.readable = (0..recurrences).map(|_| generator.variable()).collect();
        let mut body = generator.block(2);
        body.extend(generator.block(0));
        while let Some(variable) = generator.readable.pop() {
            body.push(Statement::Assign(variable, generator.expr(1)));
        }
        if generator.random.one_in(8) {
            body = generator.rotated_search(body, counter);
        }
        let Generator { variables, lead_in, .. } = generator;
        let has_slots = random.one_in(5);
        Self { elements, variables, lead_in, body, counter, copies, strides, has_slots }
    }
}

impl Generator<'_> {
    fn variable(&mut self) -> usize {
        let types = if self.random.one_in(2) { &INTS[..] } else { &self.elements };
        self.variables.push(self.random.pick(types));
        self.variables.len() - 1
    }

    fn block(&mut self, depth: u32) -> Vec<Statement> {
        (0..self.random.below(3)).flat_map(|_| self.statements(depth)).collect()
    }

    /// Tests an element before `body`, having loaded it in the iteration before, or nearly so.
    fn rotated_search(&mut self, mut body: Vec<Statement>, counter: Counter) -> Vec<Statement> {
        let (variable, array) = (self.variable(), self.random.below(ARRAYS));
        let load = |offset| Expr::Load(Place { array, index: Index::Regular(offset) });
        let record = self.strides[array];
        let [first, next] = if counter.falls { [record, 0] } else { [0, record] };
        self.lead_in.push(Statement::Assign(variable, load(first)));
        if self.random.one_in(4) {
            let place = self.place(0);
            self.lead_in.push(Statement::Store(place, Expr::Constant(20)));
        }
        body.insert(0, self.rare_break(Expr::Variable(variable)));
        let last = body.len() - usize::from(body.len() > 1 && self.random.one_in(4));
        body.insert(last, Statement::Assign(variable, load(next)));
        body
    }

    fn rare_break(&mut self, value: Expr) -> Statement {
        let operands = [value, Expr::Constant(self.random.pick(&[20, 127]))];
        let ty = self.random.pick(&[I8, I32, I64]);
        Statement::Break(Expr::Compare(IntCC::Equal, ty, false, operands.into()))
    }

    /// A place for a variable in memory, which the code before the loop may have written.
    fn field(&mut self) -> Place {
        let index = Index::Fixed(self.random.pick(&[0, 0, 1]));
        let place = Place { array: self.random.below(ARRAYS), index };
        if self.random.one_in(2) {
            self.lead_in.push(Statement::Store(place.clone(), Expr::Parameter));
        }
        place
    }

    /// Sometimes adds a store of `value` to a field.
    fn and_keep(&mut self, mut statements: Vec<Statement>, value: Expr) -> Vec<Statement> {
        if self.random.one_in(4) {
            statements.push(Statement::Store(self.field(), value));
        }
        statements
    }

    fn append(&mut self) -> Vec<Statement> {
        let branches = !self.random.one_in(3);
        let count = if branches { self.random.pick(&[1, 1, 2, 3]) } else { 1 };
        let conditions = (0..count).map(|_| self.condition(0)).collect();
        let (array, value) = (self.random.below(ARRAYS), self.expr(1));
        let mut statements = vec![Statement::Append { array, value, conditions, branches }];
        if self.random.one_in(3) {
            let limit = [Expr::Cursor, Expr::Constant(self.random.pick(&[1, 9, 40]))];
            let cc = self.random.pick(&[IntCC::Equal, IntCC::UnsignedGreaterThan]);
            let leave = Statement::Break(Expr::Compare(cc, I32, false, limit.into()));
            statements.insert(self.random.below(2), leave);
        }
        statements
    }

    fn statements(&mut self, depth: u32) -> Vec<Statement> {
        vec![match self.random.below(if depth == 0 { 18 } else { 24 }) {
            0..5 => Statement::Store(self.place(1), self.expr(3)),
            5 => {
                let array = self.random.below(ARRAYS);
                let field = |offset| Place { array, index: Index::Regular(offset) };
                return (0..self.strides[array])
                    .map(|k| Statement::Store(field(k), self.expr(1)))
                    .collect();
            }
            6..10 => {
                use Opcode::*;
                let op = self.random.pick(&[Iadd, Iadd, Iadd, Isub, Imul, Bxor, Band, Smin, Umax]);
                let (variable, is_signed) = (self.variable(), self.random.one_in(2));
                let operands = Box::new([Expr::Variable(variable), self.expr(2)]);
                let next = Expr::Binary(op, self.variables[variable], is_signed, operands);
                let update = vec![Statement::Assign(variable, next)];
                return self.and_keep(update, Expr::Variable(variable));
            }
            10 => Statement::Assign(self.variable(), self.expr(1)),
            11 => Statement::AddFloat(self.expr(1)),
            12 => {
                let (best, follower, key) = (self.variable(), self.variable(), self.expr(1));
                let operands = Box::new([key.clone(), Expr::Variable(best)]);
                let wins = Expr::Compare(
                    self.random.pick(IntCC::all()),
                    self.variables[best],
                    false,
                    operands,
                );
                let then =
                    vec![Statement::Assign(best, key), Statement::Assign(follower, self.expr(0))];
                let kept = Expr::Variable(self.random.pick(&[best, follower]));
                Statement::If(wins, self.and_keep(then, kept), Vec::new())
            }
            14 => {
                let value = self.expr(0);
                self.rare_break(value)
            }
            15 if !std::mem::replace(&mut self.has_appended, true) => return self.append(),
            15..18 if self.random.one_in(2) => {
                let (place, term) = (self.field(), self.expr(1));
                let operands = Box::new([Expr::Load(place.clone()), term.clone()]);
                if self.random.one_in(2) {
                    Statement::Store(place, Expr::Binary(Opcode::Iadd, I64, false, operands))
                } else {
                    let (cc, ty) = (self.random.pick(IntCC::all()), self.elements[place.array]);
                    let wins = Expr::Compare(cc, ty, false, operands);
                    Statement::If(wins, vec![Statement::Store(place, term)], Vec::new())
                }
            }
            15..18 => return Vec::new(),
            13 => Statement::Store(self.place(0), self.idiom()),
            18 => Statement::If(
                Expr::Compare(
                    IntCC::SignedLessThan,
                    I8,
                    false,
                    [Expr::Parameter, Expr::Constant(40)].into(),
                ),
                self.block(0),
                self.block(0),
            ),
            20 if depth == 2 => {
                // Its appends would outgrow the array.
                self.has_appended = true;
                Statement::Repeat(self.random.pick(&[1, 2, 3]), self.block(1))
            }
            19 => Statement::Switch(self.expr(1), [(); 3].map(|()| self.block(0))),
            _ => Statement::If(self.condition(1), self.block(depth - 1), self.block(depth - 1)),
        }]
    }

    fn place(&mut self, depth: u32) -> Place {
        let index = match self.random.below(14) {
            0 => Index::Fixed(self.random.below(TABLE as usize) as i64),
            1 if depth > 0 => Index::Computed {
                value: Box::new(self.expr(depth - 1)),
                is_opaque: self.random.one_in(2),
            },
            _ => Index::Regular(self.random.pick(&[0, 0, 0, 0, 0, 1, 1, 2, 3, 9])),
        };
        Place { array: self.random.below(ARRAYS), index }
    }

    fn constant(&mut self) -> Expr {
        let edge = self.random.pick(&[0, 1, 2, 7, 8, 16, 127, 255, 32767, 65535, 1 << 31, 1 << 32]);
        Expr::Constant(self.random.pick(&[edge, edge, edge, edge - 1, edge + 1, -edge, !edge]))
    }

    fn pair(&mut self, depth: u32) -> Box<[Expr; 2]> {
        Box::new([
            self.expr(depth),
            if self.random.one_in(2) { self.constant() } else { self.expr(depth) },
        ])
    }

    fn condition(&mut self, depth: u32) -> Expr {
        let (cc, ty) = (self.random.pick(IntCC::all()), self.random.pick(&INTS));
        Expr::Compare(cc, ty, self.random.one_in(2), self.pair(depth))
    }

    /// Wide arithmetic on two elements that is, or nearly is, one narrow operation.
    fn idiom(&mut self) -> Expr {
        use Opcode::*;
        let (ty, is_signed) = (self.random.pick(&[I16, I32, I64]), self.random.one_in(2));
        let binary = |op, a, b| Expr::Binary(op, ty, is_signed, Box::new([a, b]));
        let [a, b] = [(); 2].map(|()| Expr::Load(self.place(0)));
        let shift = self.random.pick(&[Ushr, Sshr]);
        match self.random.below(5) {
            0 => binary(
                shift,
                binary(Iadd, binary(Iadd, a, b), Expr::Constant(1)),
                Expr::Constant(1),
            ),
            1 => binary(
                shift,
                binary(Imul, a, b),
                Expr::Constant(self.random.pick(&[8, 16, 17, 32])),
            ),
            2 => Expr::Unary(Iabs, ty, Box::new(binary(Isub, a, b))),
            3 => binary(Isub, binary(self.random.pick(&[Umax, Smax]), a, b.clone()), b),
            _ => {
                let limits =
                    [(0, 255), (-128, 127), (0, 65535), (-32768, 32767), (-1, 255), (0, 127)];
                let (low, high) = self.random.pick(&limits);
                let value = binary(self.random.pick(&[Iadd, Isub, Imul]), a, b);
                let floored = binary(Smax, value, Expr::Constant(low));
                binary(self.random.pick(&[Smin, Umin]), floored, Expr::Constant(high))
            }
        }
    }

    fn expr(&mut self, depth: u32) -> Expr {
        use Opcode::*;
        let ty = self.random.pick(&INTS);
        match self.random.below(if depth == 0 { 10 } else { 32 }) {
            0 => self.constant(),
            1 => Expr::Parameter,
            2 => Expr::Counter,
            3 | 4 if !self.readable.is_empty() => Expr::Variable(self.random.pick(&self.readable)),
            5 if self.random.one_in(3) => {
                Expr::Bit(self.random.below(ARRAYS), self.random.pick(&[-1, 4]))
            }
            3..13 => Expr::Load(self.place(depth)),
            13 => self.condition(depth - 1),
            14 => Expr::Unary(
                self.random.pick(&[Ineg, Bnot, Iabs, Popcnt, Clz]),
                ty,
                Box::new(self.expr(depth - 1)),
            ),
            15 => Expr::Select(Box::new([
                self.condition(depth - 1),
                self.expr(depth - 1),
                self.expr(depth - 1),
            ])),
            16 => {
                // A minimum or a maximum, give or take one.
                let (value, cc) = (self.expr(0), self.random.pick(IntCC::all()));
                let widen = |x| Expr::Binary(Bor, ty, false, Box::new([x, Expr::Constant(0)]));
                let limit = self.random.pick(&[0, 1, 100, 127, -1]);
                let other = Expr::Constant(limit + self.random.pick(&[-1, 0, 1]));
                let test = Expr::Compare(cc, ty, false, Box::new([value.clone(), other]));
                let mut arms = [widen(value), widen(Expr::Constant(limit))];
                arms.rotate_left(self.random.below(2));
                let [a, b] = arms;
                Expr::Select(Box::new([test, a, b]))
            }
            17 | 18 => self.idiom(),
            19 if self.random.one_in(2) => Expr::ThroughFloat(Box::new(self.expr(depth - 1))),
            19 => Expr::Binary(
                self.random.pick(&[Udiv, Sdiv, Urem, Srem]),
                ty,
                self.random.one_in(2),
                self.pair(depth - 1),
            ),
            _ => {
                let ops = [
                    Iadd, Iadd, Isub, Imul, Band, Bor, Bxor, Ishl, Ushr, Sshr, Rotl, Smin, Smax,
                    Umin, Umax,
                ];
                Expr::Binary(
                    self.random.pick(&ops),
                    ty,
                    self.random.one_in(2),
                    self.pair(depth - 1),
                )
            }
        }
    }
}
