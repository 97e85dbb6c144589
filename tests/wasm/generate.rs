//! Writes random loops in the shapes that compilers give them.
//!
//! The function is `run(a, b, c, n, m)`: three addresses, the length of the loop and that of the
//! loops around it. It gives back every variable.

use crate::common::random::Random;
use crate::fields;
use std::fmt::Write;

const TYPES: [&str; 4] = ["i32", "i64", "f32", "f64"];
const POINTERS: [&str; 3] = ["$a", "$b", "$c"];

/// Stands for the number of the copy in the body of an unrolled loop.
const COPY: &str = "COPY";

/// An invariant condition.
const FLAG: &str = "(i32.and (local.get $m) (i32.const 2))";

/// Functions for a loop to call.
const CALLEES: &str = "
    (func $panic unreachable)
    (func $checked (param $x i32) (result i32)
        (if (i32.eq (i32.and (local.get $x) (i32.const 255)) (i32.const 99))
            (then (call $panic) unreachable))
        (if (i32.eq (i32.and (local.get $x) (i32.const 127)) (i32.const 7))
            (then (global.set $g (local.get $x))))
        (local.get $x))
    (func $choose (param $x i32) (param $y i32) (result i32) (local $unset i32)
        (i32.const 3)
        (block (block (br_table 0 1 (i32.and (local.get $y) (i32.const 1))))
            (local.set $unset (i32.const 40))
            (drop (br_if 1 (local.get $y) (i32.lt_s (local.get $x) (local.get $y))))
            (if (i32.and (local.get $x) (i32.const 2)) (then (return (local.get $x)))))
        (local.set $x (i32.sub (local.get $x) (local.get $unset)))
        (i32.add (local.get $x)))
    (func $add_to (param $address i32) (param $x i32)
        (i32.store8 (local.get $address) (i32.add (i32.load8_u (local.get $address)) (local.get $x))))";

/// How addresses follow the counter.
#[derive(Clone, Copy, PartialEq)]
enum Addressing {
    Indexed,
    /// The same, with `|` for the number of the copy.
    Disjoint,
    Bumped,
}

/// An array that the loop walks through.
#[derive(Clone, Copy)]
struct Array {
    ty: &'static str,
    /// The suffix of a narrow store, as in `i32.store8`.
    narrow: &'static str,
    size: i32,
    stride: i32,
}

struct Writer<'a> {
    random: &'a mut Random,
    arrays: [Array; 3],
    addressing: Addressing,
    /// Whether it may use gathers, early exits and operations that trap.
    is_wild: bool,
}

pub fn module(random: &mut Random) -> String {
    let arrays = [(); 3].map(|()| array(random));
    let copies = random.pick(&[1, 1, 2, 3, 4]);
    let addressing = match random.below(3) {
        0 if copies != 3 => Addressing::Disjoint,
        1 => Addressing::Bumped,
        _ => Addressing::Indexed,
    };
    let depth = random.pick(&[0, 0, 0, 1, 2]);
    let is_wild = random.below(3) > u32::from(depth > 0);
    let mut writer = Writer { random, arrays, addressing, is_wild };
    let mut code = writer.innermost(copies);
    for level in 0..depth {
        code = writer.around(&code, level);
    }
    if writer.random.one_in(2) {
        code = fields::move_to_memory(writer.random, code);
    }

    let (mut locals, mut results, mut reads) = (String::new(), String::new(), String::new());
    let variables =
        TYPES.into_iter().flat_map(|ty| ["sum", "last"].map(|role| (format!("${role}_{ty}"), ty)));
    let variables = variables.chain([("$kept_i64".into(), "i64")]);
    for (name, ty) in variables
        .chain(["$i", "$left", "$j0", "$j1", "$kept", "$best"].map(|name| (name.into(), "i32")))
    {
        write!(locals, " (local {name} {ty})").unwrap();
        // Some variables are dead after the loop.
        if !writer.random.one_in(3) {
            write!(results, " {ty}").unwrap();
            write!(reads, " (local.get {name})").unwrap();
        }
    }
    // Odd high bits, over low ones that few keys beat.
    let odd = writer.random.pick(&[0x0101_0100, 0x1234_7fff, 0x0fff_8000, 0x0777_ff7f, -1]);
    format!(
        r#"(module (memory (export "memory") 1 3) (global $g (mut i32) (i32.const 77)) {CALLEES}
        (func (export "grow") (result i32) (memory.grow (i32.const 1)))
        (func (export "run") (param $a i32) (param $b i32) (param $c i32) (param $n i32) (param $m i32)
            (result i32{results}){locals} (local $wide i64)
            (local $frame i32) (local $turns i32) (local $key i32)
            (local.set $best (i32.mul (local.get $m) (i32.const {odd})))
            (block $out {code}) (local.get $a){reads}))"#
    )
}

fn array(random: &mut Random) -> Array {
    let (ty, narrow, size) = random.pick(&[
        ("i32", "8", 1),
        ("i32", "16", 2),
        ("i32", "", 4),
        ("i32", "", 4),
        ("i64", "", 8),
        ("i64", "32", 4),
        ("f32", "", 4),
        ("f64", "", 8),
    ]);
    Array { ty, narrow, size, stride: size * random.pick(&[1, 1, 1, 1, 1, -1, 2, 3]) }
}

fn add(local: &str, amount: impl std::fmt::Display) -> String {
    format!("(local.set {local} (i32.add (local.get {local}) (i32.const {amount})))")
}

impl Writer<'_> {
    fn innermost(&mut self, copies: i32) -> String {
        // A loop that misses its bound ends at the edge of the memory.
        let mut statements = format!("(drop {})", self.load(0));
        if self.random.one_in(4) {
            statements += &self.bounds_check();
        }
        for _ in 0..self.random.pick(&[1, 1, 2, 3]) {
            statements += &self.statement(1);
        }
        let mut body: String =
            (0..copies).map(|copy| statements.replace(COPY, &copy.to_string())).collect();
        body += &(add("$i", copies) + &add("$left", -copies));
        write!(body, "(local.set $wide (i64.add (local.get $wide) (i64.const {copies})))").unwrap();
        if self.addressing == Addressing::Bumped {
            body.extend(
                POINTERS.iter().zip(self.arrays).map(|(name, it)| add(name, it.stride * copies)),
            );
        }

        let stays = match self.random.below(6) {
            0 => "(i32.ne (local.get $i) (local.get $n))".into(),
            1 => "(local.get $left)".into(),
            2 => "(i32.gt_s (local.get $left) (i32.const 0))".into(),
            3 => "(i64.lt_u (local.get $wide) (i64.extend_i32_u (local.get $n)))".into(),
            4 => "(i32.lt_s (local.get $i) (local.get $left))".into(),
            _ => format!(
                "(i32.{} (local.get $i) (local.get $n))",
                self.random.word("lt_s lt_u le_s le_u")
            ),
        };
        let code = match self.random.below(4) {
            0 => format!(
                "(block $done (loop $next (br_if $done (i32.eqz {stays})) {body} (br $next)))"
            ),
            1 => {
                format!("(loop $next {body} (if {stays} (then (br $next))) {})", add("$sum_i32", 5))
            }
            _ => format!("(loop $next {body} (br_if $next {stays}))"),
        };
        // An odd start breaks what `|` relies on.
        let start = self.random.pick(&[
            "(i32.const 0)",
            "(i32.const 0)",
            "(i32.and (local.get $m) (i32.const 5))",
        ]);
        format!(
            "(local.set $i {start}) (local.set $left (local.get $n)) (local.set $wide (i64.const 0)) {code}"
        )
    }

    /// Puts a loop around `inner`.
    fn around(&mut self, inner: &str, level: u32) -> String {
        let mut body = match self.random.below(4) {
            0 => format!("(if (i32.gt_u (local.get $n) (i32.const 7)) (then {inner}))"),
            1 => {
                format!("(if (i32.and (i32.load8_u (local.get $c)) (i32.const 1)) (then {inner}))")
            }
            _ => inner.into(),
        };
        // The rows of an irregular nest differ in length.
        body += self.random.pick(&[
            "",
            "",
            "",
            "(local.set $n (i32.add (local.get $n) (i32.const 24)))",
            "(local.set $n (i32.load8_u offset=1 (local.get $b)))",
        ]);
        if self.random.one_in(2) {
            body += "(i32.store offset=8 (local.get $c) (local.get $sum_i32))";
        }
        for pointer in POINTERS {
            let step = self.random.pick(&[
                "(i32.const 0)",
                "(i32.const -40)",
                "(i32.shl (local.get $n) (i32.const 2))",
            ]);
            write!(body, "(local.set {pointer} (i32.add (local.get {pointer}) {step}))").unwrap();
        }
        let counter = format!("$j{level}");
        format!(
            "(local.set {counter} (i32.const 0))
            (loop $rows {body} {} (br_if $rows (i32.lt_u (local.get {counter}) (local.get $m))))",
            add(&counter, 1)
        )
    }

    fn statement(&mut self, depth: u32) -> String {
        let ty = self.random.pick(&TYPES);
        match self.random.below(if self.is_wild { 12 } else { 8 }) {
            0 | 1 if depth > 0 => {
                let (condition, then) = (self.condition(1), self.statement(depth - 1));
                let otherwise =
                    if self.random.one_in(2) { self.statement(0) } else { String::new() };
                format!("(if {condition} (then {then}) (else {otherwise}))")
            }
            2 if depth > 0 && self.random.one_in(3) => {
                let (index, one, zero) =
                    (self.value("i32", 0), self.statement(0), self.statement(0));
                format!(
                    "(block (block (block (br_table 1 0 2 (i32.and {index} (i32.const 3)))) {one}) {zero})"
                )
            }
            3 => {
                let ty = self.random.pick(&["i32", "i64"]);
                let (term, narrow) = (self.value(ty, 2), self.random.pick(&["", "", "16"]));
                let add = format!("(local.set $sum_{ty} ({ty}.add (local.get $sum_{ty}) {term}))");
                let keep = format!("({ty}.store{narrow} (local.get $c) (local.get $sum_{ty}))");
                if self.random.one_in(3) { add + &keep } else { add }
            }
            5 if depth > 0 && self.random.one_in(2) => self.selection(),
            6 if self.random.one_in(4) => {
                let address = format!("(i32.add (local.get $b) {})", self.counter());
                format!("(call $add_to {address} {})", self.value("i32", 1))
            }
            4 | 7 if self.random.one_in(2) => self.extremum(),
            4 => format!("(local.set $last_{ty} {})", self.value(ty, 1)),
            8 | 9 => {
                let leave = self.random.pick(&["(br $out)", "(unreachable)"]);
                format!(
                    "(if (i32.eq (i32.and {} (i32.const 127)) (i32.const 99)) (then {leave}))",
                    self.value("i32", 0)
                )
            }
            10 => format!("({ty}.store {} {})", self.indexed(), self.value(ty, 1)),
            _ => {
                let which = self.random.pick(&[0, 0, 1]);
                let Array { ty, narrow, .. } = self.arrays[which];
                format!("({ty}.store{narrow} {} {})", self.address(which), self.value(ty, 2))
            }
        }
    }

    /// Keeps the best of some narrow keys, or does something that looks much like it.
    fn extremum(&mut self) -> String {
        let (bits, sign) = (self.random.pick(&[8, 16]), self.random.word("s u"));
        let extend = |value: &str| match sign {
            "s" => format!("(i32.extend{bits}_s {value})"),
            _ => format!("(i32.and {value} (i32.const {}))", (1 << bits) - 1),
        };
        let key = match self.random.below(8) {
            0 => self.value("i32", 0),
            1 => format!("(i32.load8_{} {})", self.random.word("s u"), self.address(1)),
            2 | 3 => extend(&self.value("i32", 1)),
            _ => format!("(i32.load{bits}_{sign} {})", self.address(1)),
        };
        let (new, old, store) = ("(local.get $key)", "(local.get $best)", "(local.get $c)");
        let test = format!("i32.{}_{}", self.random.word("lt gt le ge"), self.random.word("s u"));
        let (extended, in_memory) = (extend(old), format!("(i32.load{bits}_{sign} {store})"));
        let wins = format!("({test} {new} {extended})");
        let update = match self.random.below(6) {
            0 => format!("(local.set $best (select {new} {old} {wins}))"),
            1 => format!(
                "(if {wins} (then (local.set $best {new}) (i32.store{bits} {store} {new})))"
            ),
            2 => format!("(if ({test} {new} {in_memory}) (then (i32.store{bits} {store} {new})))"),
            3 => format!(
                "(local.set $last_i32 (select {} (local.get $last_i32) {wins}))
                (local.set $best (select {new} {extended} {wins}))",
                self.counter()
            ),
            _ => format!("(local.set $best (select {new} {extended} {wins}))"),
        };
        let keep = match self.random.one_in(5) {
            true => format!("(i32.store{} {store} {old})", self.random.pick(&["8", "16", ""])),
            false => String::new(),
        };
        format!("(local.set $key {key}) {update} {keep}")
    }

    fn bounds_check(&mut self) -> String {
        let row = self.random.pick(&["(i32.const 0)", "(local.get $j0)", "(local.get $j1)"]);
        let step = self.random.pick(&["(local.get $n)", "(i32.const 7)", "(i32.const -1)"]);
        let index = format!("(i32.add (i32.mul {row} {step}) {})", self.counter());
        let (test, length) = (self.random.word("eq ge_u gt_u"), self.random.pick(&[77, 400, 9000]));
        format!("(if (i32.{test} {index} (i32.const {length})) (then unreachable))")
    }

    /// Appends some values to a list, with a branch or without.
    fn selection(&mut self) -> String {
        let (keep, value) = (self.condition(0), self.value("i32", 0));
        let (ty, count, index) = self.random.pick(&[
            ("i32", "$kept", "(local.get $kept)"),
            ("i32", "$kept", "(local.get $kept)"),
            ("i64", "$kept_i64", "(i32.wrap_i64 (local.get $kept_i64))"),
        ]);
        let slot = format!("(i32.add (local.get $c) (i32.shl {index} (i32.const 2)))");
        let mut store = format!("(i32.store {slot} {value})");
        if self.random.one_in(2) {
            let length = self.random.pick(&["(local.get $n)", "(local.get $m)", "(global.get $g)"]);
            let test = self.random.word("eq ge_u gt_u ge_s");
            store = format!("(if (i32.{test} {index} {length}) (then unreachable)) {store}");
        }
        let step = |by: &str| format!("(local.set {count} ({ty}.add (local.get {count}) {by}))");
        let (append, other) =
            (store.clone() + &step(&format!("({ty}.const 1)")), self.condition(0));
        match self.random.below(5) {
            0 => format!("(if {keep} (then {append}))"),
            1 => format!("(if {other} (then (if {keep} (then {append}))))"),
            2 => format!("(block (block (br_if 0 {other}) (br_if 1 {keep})) {append})"),
            _ if ty == "i64" => store + &step(&format!("(i64.extend_i32_u {keep})")),
            _ => store + &step(&keep),
        }
    }

    /// The counter in the current copy.
    fn counter(&self) -> String {
        let op = if self.addressing == Addressing::Disjoint { "or" } else { "add" };
        format!("(i32.{op} (local.get $i) (i32.const {COPY}))")
    }

    /// The offset and the operand of an access to an array.
    fn address(&mut self, which: usize) -> String {
        let (Array { size, stride, .. }, pointer) = (self.arrays[which], POINTERS[which]);
        let index = match self.addressing {
            Addressing::Bumped => format!("(i32.const {COPY})"),
            _ => self.counter(),
        };
        let element =
            format!("(i32.add (local.get {pointer}) (i32.mul {index} (i32.const {stride})))");
        match self.random.below(20) {
            // The first array must move, as it is what ends a runaway loop.
            3 if which > 0 => format!("(select (local.get {pointer}) {element} {FLAG})"),
            4 if self.addressing == Addressing::Indexed => {
                let wide = format!("(i64.add (local.get $wide) (i64.const {COPY}))");
                let travel = format!("(i32.wrap_i64 (i64.mul {wide} (i64.const {stride})))");
                format!("(i32.add (local.get {pointer}) {travel})")
            }
            0 => format!("offset={size} {element}"),
            1 => format!("(i32.add {element} (i32.const -{size}))"),
            // The operand wraps where the offset does not.
            2 => format!("offset=64 (i32.add {element} (i32.const -64))"),
            _ => element,
        }
    }

    fn indexed(&mut self) -> String {
        if self.random.one_in(3) {
            let array = format!("(select (local.get $a) (local.get $b) {})", self.condition(0));
            return format!("(i32.add {array} (i32.shl {} (i32.const 3)))", self.counter());
        }
        let (mask, offset) =
            (self.random.pick(&[255, 1023, -1]), self.random.pick(&[0, 0, 12, 70_000]));
        let mut index = format!("(i32.and {} (i32.const {mask}))", self.value("i32", 0));
        if self.random.one_in(3) {
            index = format!("(select {index} {} {FLAG})", self.counter());
        }
        format!("offset={offset} (i32.add (local.get $c) (i32.shl {index} (i32.const 2)))")
    }

    fn load(&mut self, which: usize) -> String {
        let Array { ty, narrow, .. } = self.arrays[which];
        let sign = if narrow.is_empty() { "" } else { self.random.word("_s _u") };
        format!("({ty}.load{narrow}{sign} {})", self.address(which))
    }

    /// A test of a bit in a packed array, or something that looks much like one.
    fn bit(&mut self) -> String {
        let (ty, narrow, size) = self.random.pick(&[
            ("i32", "8_u", 8u32),
            ("i32", "8_s", 8),
            ("i32", "16_u", 16),
            ("i32", "", 32),
            ("i64", "", 64),
        ]);
        let start = self.random.pick(&["(i32.const 0)", "(i32.const 0)", "(local.get $m)"]);
        let index = format!("(i32.add {} {start})", self.counter());
        let shared = format!("(i32.add (local.get $i) {start})");
        let at = self.random.pick(&[&index, &shared]);
        let (shift, bytes) = (self.random.word("shr_u shr_s"), size / 8);
        let offset = match self.random.below(2) {
            0 => format!(
                "(i32.mul (i32.{shift} {at} (i32.const {})) (i32.const {bytes}))",
                size.ilog2()
            ),
            _ => format!("(i32.and (i32.{shift} {at} (i32.const 3)) (i32.const -{bytes}))"),
        };
        let word = format!("({ty}.load{narrow} (i32.add (local.get $b) {offset}))");

        let mask = size - self.random.pick(&[1, 1, 1, 2, 4]);
        let amount = match self.random.below(3) {
            0 => format!("(i32.or (i32.and {shared} (i32.const {mask})) (i32.const {COPY}))"),
            _ => format!("(i32.and {index} (i32.const {mask}))"),
        };
        let amount = if ty == "i64" { format!("(i64.extend_i32_u {amount})") } else { amount };
        let bit = match self.random.below(2) {
            0 => format!("({ty}.and ({ty}.{shift} {word} {amount}) ({ty}.const 1))"),
            _ => format!("({ty}.and {word} ({ty}.shl ({ty}.const 1) {amount}))"),
        };
        format!("({ty}.ne {bit} ({ty}.const 0))")
    }

    fn condition(&mut self, depth: u32) -> String {
        match self.random.below(8) {
            0 if self.is_wild => return self.bit(),
            1 => return FLAG.into(),
            _ => {}
        }
        let ty = self.random.pick(&TYPES);
        let op = match ty {
            "i32" | "i64" => self.random.word("eq ne lt_s lt_u le_s le_u gt_s gt_u ge_s ge_u"),
            _ => self.random.word("eq ne lt le gt ge"),
        };
        format!("({ty}.{op} {} {})", self.value(ty, depth), self.value(ty, 0))
    }

    fn value(&mut self, ty: &'static str, depth: u32) -> String {
        let Some(less) = depth.checked_sub(1) else { return self.leaf(ty) };
        let is_int = ty.starts_with('i');
        match self.random.below(if self.is_wild { 12 } else { 10 }) {
            0 => self.leaf(ty),
            1 => {
                format!("(select {} {} {})", self.value(ty, less), self.leaf(ty), self.condition(0))
            }
            2 => {
                let (condition, then, otherwise) =
                    (self.condition(0), self.value(ty, less), self.leaf(ty));
                format!(
                    "(block (result {ty}) (i32.const 1) (br_if 0 {then} {condition}) (drop) (drop) {otherwise})"
                )
            }
            3 if is_int => format!(
                "({ty}.{} {})",
                self.random.word("clz ctz popcnt extend8_s extend16_s"),
                self.value(ty, less)
            ),
            3 => format!(
                "({ty}.{} {})",
                self.random.word("abs neg ceil floor trunc nearest sqrt"),
                self.value(ty, less)
            ),
            4 if ty == "i32" => {
                format!("(call $choose {} {})", self.value(ty, less), self.leaf(ty))
            }
            5 if ty == "i32" && self.is_wild => format!("(call $checked {})", self.value(ty, less)),
            10 => format!("({ty}.load {})", self.indexed()),
            choice => {
                let op = self.random.word(match choice {
                    11 if is_int => "div_s div_u rem_s rem_u",
                    _ if is_int => "add add sub mul and or xor shl shr_s shr_u rotl rotr",
                    _ => "add sub mul div min max copysign",
                });
                format!("({ty}.{op} {} {})", self.value(ty, less), self.value(ty, less))
            }
        }
    }

    fn leaf(&mut self, ty: &'static str) -> String {
        let (from, value) = match self.random.below(12) {
            0 | 1 => {
                return format!(
                    "({ty}.const {})",
                    self.random.pick(&[0, 1, -1, 3, 33, 255, i32::MIN])
                );
            }
            2 => ("i32", self.counter()),
            3 => (
                "i32",
                self.random
                    .pick(&["(global.get $g)", "(local.get $m)", "(i32.load (local.get $c))"])
                    .into(),
            ),
            _ => {
                let which = self.random.below(3) as usize;
                (self.arrays[which].ty, self.load(which))
            }
        };
        let sign = self.random.word("s u");
        let op = match (from, ty) {
            _ if from == ty => return value,
            ("i64", "i32") => "wrap_i64".into(),
            ("i32", "i64") => format!("extend_i32_{sign}"),
            ("f32", "f64") => "promote_f32".into(),
            ("f64", "f32") => "demote_f64".into(),
            _ if from[1..] == ty[1..] && self.random.one_in(3) => format!("reinterpret_{from}"),
            (_, "f32" | "f64") => format!("convert_{from}_{sign}"),
            _ if self.is_wild && self.random.one_in(3) => format!("trunc_{from}_{sign}"),
            _ => format!("trunc_sat_{from}_{sign}"),
        };
        format!("({ty}.{op} {value})")
    }
}
