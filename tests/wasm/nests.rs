//! Writes random nests, with their inner loops unrolled as compilers do it, or nearly so.
//!
//! The function is `run(a, b, c, n, m)`. The loop over `$j` has about `n` iterations, and those over
//! `$k` within it a number that follows from `m`, from `$j` or from the data.

use crate::common::random::Random;

/// Stand for the index of an inner loop, and for the same times the size of an element.
const INDEX: &str = "INDEX";
const BYTES: &str = "BYTES";

/// How many elements a row has, if there is one for each `$j`.
const ROW: u32 = 24;

struct Writer<'a> {
    random: &'a mut Random,
    ty: &'static str,
    size: u32,
}

fn get(local: &str) -> String {
    format!("(local.get ${local})")
}

fn set(local: &str, value: &str) -> String {
    format!("(local.set ${local} {value})")
}

fn int(value: impl Into<i64>) -> String {
    format!("(i32.const {})", value.into())
}

fn op(name: &str, a: &str, b: &str) -> String {
    format!("(i32.{name} {a} {b})")
}

fn bump(local: &str, by: i32) -> String {
    set(local, &op("add", &get(local), &int(by)))
}

pub fn module(random: &mut Random) -> String {
    let (ty, size) = random.pick(&[("f32", 4), ("f32", 4), ("f64", 8), ("i32", 4)]);
    let mut writer = Writer { random, ty, size };
    let mut code = writer.across();
    if writer.random.one_in(3) {
        let next = bump(writer.random.word("a b c"), writer.random.pick(&[8, 1200, -16]));
        let stays = op("lt_u", &get("i"), &op("and", &get("m"), &int(3)));
        code = format!("(loop $planes {code} {next} {} (br_if $planes {stays}))", bump("i", 1));
    }
    let kept = writer.random.pick(&[("", ""), ("i32", "(local.get $k)"), (ty, "(local.get $s)")]);
    format!(
        r#"(module (memory (export "memory") 1 3)
        (func (export "grow") (result i32) (memory.grow (i32.const 1)))
        (func (export "run") (param $a i32) (param $b i32) (param $c i32) (param $n i32) (param $m i32)
            (result i32 {}) (local $i i32) (local $j i32) (local $k i32) (local $end i32) (local $left i32)
            (local $length i32) (local $at i32) (local $total i32) (local $s {ty}) (local $x {ty})
            {code} (local.get $total) {}))"#,
        kept.0, kept.1
    )
}

impl Writer<'_> {
    /// The loop over `$j`. Its last access ends it at the edge of the memory, if nothing else does.
    fn across(&mut self) -> String {
        let (ty, own) = (self.ty, self.element("a", &get("j")));
        let mut body = set("s", &format!("({ty}.const 1)")) + &set("at", &int(0));
        for _ in 0..self.random.pick(&[1, 1, 1, 2]) {
            body += &self.inner();
        }
        if self.random.one_in(6) {
            let flag = format!("(i32.load8_u {})", self.element("c", &get("j")));
            body = format!("(if {} (then {body}))", op("and", &flag, &int(1)));
        }
        body += &match self.random.below(5) {
            0 => format!("(i32.store {own} {})", get("at")),
            1 => set(
                "total",
                &op("add", &get("total"), &op("xor", &get("at"), &format!("(i32.load {own})"))),
            ),
            2 => format!("(drop ({ty}.load {own}))"),
            _ => format!("({ty}.store {own} {})", get("s")),
        };
        let stays = op(self.random.word("ne lt_u lt_s"), &get("j"), &get("n"));
        format!(
            "{} (loop $across {body} {} (br_if $across {stays}))",
            set("j", &int(0)),
            bump("j", 1)
        )
    }

    fn element(&self, array: &str, index: &str) -> String {
        op("add", &get(array), &op("mul", index, &int(self.size)))
    }

    /// An inner loop, with its guards and its remainder.
    fn inner(&mut self) -> String {
        let (j, zero) = (get("j"), int(0));
        let fixed = op("add", &op("mul", &get("m"), &int(2)), &op("and", &get("n"), &int(1)));
        let (start, length) = match self.random.below(12) {
            0 => (zero, j),
            1 => (zero, op("add", &j, &int(1))),
            2 => (j.clone(), op("sub", &op("and", &get("n"), &int(511)), &j)),
            3 => (zero, op("and", &format!("(i32.load {})", self.element("c", &j)), &int(7))),
            4 => (zero, int(12)),
            5 => (int(1), fixed),
            _ => (zero, fixed),
        };
        let mut body = self.statement();
        if self.random.one_in(3) {
            body += &self.statement();
        }
        let copies = self.random.pick(&[1, 2, 2, 4]);
        let rest = op("and", &get("length"), &int(copies - 1));
        let (main, remainder) = (self.unrolled(&body, copies), self.remainder(&body, copies));
        let is_long = op("ge_u", &get("length"), &int(copies));
        let end = set("end", &op("add", &get("k"), &op("and", &get("length"), &int(-copies))));
        let code = match self.random.below(3) {
            _ if copies == 1 => format!("{end} {main}"),
            0 => format!("(if {rest} (then {remainder})) (if {is_long} (then {end} {main}))"),
            1 => format!("(if {is_long} (then {end} {main})) (if {rest} (then {remainder}))"),
            _ => format!(
                "(block $all (if {is_long} (then {end} {main} (br_if $all (i32.eqz {rest})))) {remainder})"
            ),
        };
        let is_empty = op("le_s", &get("length"), &int(0));
        format!(
            "{} {} (block $done (br_if $done {is_empty}) {code})",
            set("k", &start),
            set("length", &length)
        )
    }

    /// The body for the index `$k + number`. At times it is not quite the same as the others.
    fn copy(&mut self, body: &str, mut number: i32) -> String {
        let mut body = body.to_owned();
        match self.random.below(40) {
            0 => number += 1,
            1 => body = body.replacen(".add", ".sub", 1),
            2 => body = body.replacen("$b", "$c", 1),
            3 => body = body.replacen(".load ", ".load offset=8 ", 1),
            4 => body += &format!("(drop (i32.load {}))", self.element("c", INDEX)),
            5 => body += &set("total", &op("add", &get("total"), &get("at"))),
            _ => {}
        }
        let index = op("add", &get("k"), &int(number));
        let bytes = op("mul", &get("k"), &int(self.size));
        let bytes = op("add", &bytes, &int(number * self.size.cast_signed()));
        body.replace(INDEX, &index).replace(BYTES, &bytes)
    }

    fn unrolled(&mut self, body: &str, copies: i32) -> String {
        let all: String = (0..copies).map(|number| self.copy(body, number)).collect();
        let stays = op(self.random.word("ne ne lt_s"), &get("k"), &get("end"));
        match self.random.below(8) {
            0 => format!(
                "(block $top (loop $next (br_if $top (i32.eqz {stays})) {all} {} (br $next)))",
                bump("k", copies)
            ),
            _ => format!("(loop $next {all} {} (br_if $next {stays}))", bump("k", copies)),
        }
    }

    fn remainder(&mut self, body: &str, copies: i32) -> String {
        let ty = self.ty;
        // It may not take up where the unrolled loop ends, or may leave something of that in use.
        let slip = match self.random.below(24) {
            0 => set("k", &op("xor", &get("k"), &op("and", &get("m"), &int(4)))),
            1 => set("s", &format!("({ty}.const 2)")),
            2 => set(
                "s",
                &format!("(select {} ({ty}.const 1) {})", get("s"), op("and", &get("m"), &int(1))),
            ),
            3 => set("total", &op("add", &get("total"), &get("at"))),
            _ => String::new(),
        };
        let once = self.copy(body, 0) + &bump("k", 1);
        if copies == 2 && !self.random.one_in(4) {
            return slip + &once;
        }
        let left = set("left", &op("and", &get("length"), &int(copies - 1)));
        format!(
            "{slip} {left} (loop $rest {once} {} (br_if $rest {}))",
            bump("left", -1),
            get("left")
        )
    }

    fn statement(&mut self) -> String {
        let (ty, s, x) = (self.ty, get("s"), get("x"));
        let (term, own) = (self.term(), self.element("a", &get("j")));
        let column = self.in_column("a", INDEX);
        let less = if ty == "i32" { "lt_s" } else { "lt" };
        let sum = set("s", &format!("({ty}.add {s} {term})"));
        match self.random.below(14) {
            0 => format!("({ty}.store {own} ({ty}.add ({ty}.load {own}) {term}))"),
            1 => format!("{sum} ({ty}.store {own} {s})"),
            2 => format!("({ty}.store {column} {term})"),
            3 => {
                let above = self.in_column("a", &op("sub", INDEX, &int(1)));
                format!("({ty}.store {column} ({ty}.add ({ty}.load {above}) {term}))")
            }
            4 => {
                let shared = op("add", &get("a"), BYTES);
                format!("({ty}.store {shared} ({ty}.add ({ty}.load {shared}) {term}))")
            }
            5 => {
                let wins = format!("({ty}.{less} {x} {s})");
                let at = set("at", &format!("(select {INDEX} {} {wins})", get("at")));
                set("x", &term) + &at + &set("s", &format!("(select {x} {s} {wins})"))
            }
            6 => {
                format!("(if ({ty}.{less} {term} ({ty}.const 99)) (then {sum} {}))", bump("at", 1))
            }
            7 => format!(
                "(br_if $done ({ty}.{less} ({ty}.const 700) {s})) {sum} {}",
                set("at", INDEX)
            ),
            8 => format!(
                "{sum} (if ({ty}.{less} {term} ({ty}.const 30)) (then {} (br $done)))",
                bump("at", 5)
            ),
            9 if self.random.one_in(2) => {
                let fails =
                    op("ge_u", &op("add", INDEX, &get("j")), &int(self.random.pick(&[90, 900])));
                format!("(if {fails} (then unreachable)) {sum}")
            }
            10 => set("s", &format!("({ty}.add ({ty}.mul {s} ({ty}.const 3)) {term})")),
            _ => sum,
        }
    }

    fn in_column(&self, array: &str, row: &str) -> String {
        self.element(array, &op("add", &op("mul", row, &get("n")), &get("j")))
    }

    fn term(&mut self) -> String {
        let (ty, first) = (self.ty, self.load("b"));
        match self.random.below(3) {
            0 => first,
            _ => format!("({ty}.mul {first} {})", self.load("c")),
        }
    }

    fn load(&mut self, array: &str) -> String {
        let j = get("j");
        let address = match self.random.below(8) {
            0 | 1 => self.in_column(array, INDEX),
            2 | 3 => op("add", &self.element(array, &op("mul", &j, &int(ROW))), BYTES),
            4 => op("add", &self.element(array, &j), BYTES),
            5 => op("sub", &self.element(array, &j), BYTES),
            6 => self.element(array, &j),
            _ => op("add", &get(array), BYTES),
        };
        format!("({}.load {address})", self.ty)
    }
}
