//! Loops over `v128` give the same results, traps and memory as in stock Wasmtime.

use crate::common::random::{Random, seeds};
use crate::loops::{arguments, contents};
use crate::pair::{self, PAGE, Pair};
use cranelift_scalable::Target;

/// Every operator that kernels model, by what it takes.
const UNARY: &str = "v128.not i8x16.popcnt {i}.abs {i}.neg {f}.abs {f}.neg {f}.sqrt {f}.ceil \
    {f}.floor {f}.trunc {f}.nearest {w}.extend_{h}_{n}_{s} f32x4.convert_i32x4_{s} \
    i32x4.trunc_sat_f32x4_{s} i16x8.extadd_pairwise_i8x16_{s} i32x4.extadd_pairwise_i16x8_{s}";
const BINARY: &str = "v128.and v128.or v128.xor v128.andnot {i}.add {i}.sub {w}.mul \
    {b}.add_sat_{s} {b}.sub_sat_{s} {m}.min_{s} {m}.max_{s} {b}.avgr_u i16x8.q15mulr_sat_s \
    i8x16.narrow_i16x8_{s} i16x8.narrow_i32x4_{s} i8x16.swizzle {w}.extmul_{h}_{n}_{s} \
    i32x4.dot_i16x8_s {f}.add {f}.sub {f}.mul {f}.div {f}.min {f}.max {f}.pmin {f}.pmax \
    {i}.eq {i}.ne {i}.{c}_s {m}.{c}_u {f}.eq {f}.ne {f}.{c}";
const SHIFTS: &str = "{i}.shl {i}.shr_{s}";
const LOADS: &str = "load8x8_{s} load16x4_{s} load32x2_{s} load8_splat load16_splat load32_splat \
    load64_splat load32_zero load64_zero";
const SHAPES: [(&str, &str, u32); 6] = [
    ("i8x16", "i32", 16),
    ("i16x8", "i32", 8),
    ("i32x4", "i32", 4),
    ("i64x2", "i64", 2),
    ("f32x4", "f32", 4),
    ("f64x2", "f64", 2),
];

/// Each spelling of a list of patterns.
fn spellings(patterns: &str) -> Vec<String> {
    let choices = [
        ("{i}", "i8x16 i16x8 i32x4 i64x2"),
        ("{b}", "i8x16 i16x8"),
        ("{m}", "i8x16 i16x8 i32x4"),
        ("{w}", "i16x8 i32x4 i64x2"),
        ("{f}", "f32x4 f64x2"),
        ("{h}", "low high"),
        ("{s}", "s u"),
        ("{c}", "lt le gt ge"),
    ];
    let mut names: Vec<_> = patterns.split_whitespace().map(String::from).collect();
    for (key, words) in choices {
        let spell = |name: &String| match name.contains(key) {
            true => words.split(' ').map(|word| name.replace(key, word)).collect(),
            false => vec![name.clone()],
        };
        names = names.iter().flat_map(spell).collect();
    }
    let narrower =
        |name: &str| SHAPES.windows(2).find(|it| name.starts_with(it[1].0)).map(|it| it[0].0);
    names.iter().map(|name| name.replace("{n}", narrower(name).unwrap_or(""))).collect()
}

/// A function that runs `body` for `$n` iterations, with `$i` moving on by `step` bytes. The
/// vectors `$s` and `$t` are carried, and `$v` is invariant.
fn function(name: &str, body: &str, step: u32) -> String {
    format!(
        r#"(func (export "{name}") (param $a i32) (param $b i32) (param $c i32) (param $n i32)
                (param $k i32) (result v128 v128) (local $i i32) (local $s v128) (local $t v128)
                (local $v v128)
            (local.set $v (v128.load (i32.const 64)))
            (local.set $s (v128.load (i32.const 80)))
            (block $out (loop $next
                (br_if $out (i32.eqz (local.get $n)))
                {body}
                (local.set $i (i32.add (local.get $i) (i32.const {step})))
                (local.set $n (i32.sub (local.get $n) (i32.const 1)))
                (br $next)))
            (local.get $s) (local.get $t))"#
    )
}

fn module(functions: &str) -> String {
    format!(r#"(module (memory (export "memory") 1) {functions})"#)
}

fn at(array: char) -> String {
    format!("(i32.add (local.get ${array}) (local.get $i))")
}

/// A vector that has each operator at its root.
fn each_operator() -> Vec<String> {
    let [b, c] = ['b', 'c'].map(|array| format!("(v128.load {})", at(array)));
    let mut values = vec![
        format!("(v128.bitselect {b} (local.get $v) {c})"),
        format!("(i8x16.shuffle 1 0 31 16 4 4 4 20 9 8 7 6 30 2 17 15 {b} {c})"),
        format!("(i16x8.add {b} (v128.const i16x8 1 2 3 4 5 6 7 -8))"),
    ];
    values.extend(spellings(UNARY).iter().map(|op| format!("({op} {b})")));
    values.extend(spellings(BINARY).iter().map(|op| format!("({op} {b} {c})")));
    values.extend(spellings(SHIFTS).iter().map(|op| format!("({op} {b} (local.get $k))")));
    values.extend(spellings(LOADS).iter().map(|op| format!("(v128.{op} {})", at('b'))));
    for (shape, _, lanes) in SHAPES {
        let sign = if lanes > 4 { "_s" } else { "" };
        let lane = format!("({shape}.extract_lane{sign} {} {b})", lanes - 1);
        values.push(format!("({shape}.splat {lane})"));
        values.push(format!("({shape}.replace_lane 1 {c} {lane})"));
        values.push(format!("(v128.load{}_lane 1 {} {c})", 128 / lanes, at('b')));
    }
    values
}

#[test]
fn each_operator_agrees() {
    let values = each_operator();
    // One loop takes several, to save time.
    let bodies = values.chunks(8).map(|chunk| {
        let store = |(k, value)| format!("(v128.store offset={} {} {value})", 1024 * k, at('a'));
        chunk.iter().enumerate().map(store).collect::<String>()
    });
    let lanes = [8, 16, 32, 64].map(|bits| {
        format!("(v128.store{bits}_lane offset={} 1 {} (v128.load {}))", bits / 8, at('a'), at('b'))
    });
    // Compilers spell loads that widen more than once like this.
    let narrow = spellings(
        "i32x4.extend_low_i16x8_{s}(i16x8.extend_low_i8x16_{s}(v128.load32_zero \
         i64x2.extend_low_i32x4_{s}(i32x4.extend_low_i16x8_{s}(v128.load32_splat",
    );
    let narrow = narrow.iter().map(|load| {
        let address = "(i32.add (local.get $a) (i32.shl (local.get $i) (i32.const 2)))";
        (format!("(v128.store {address} ({load} {}))))", at('b')), 4)
    });
    let bodies: Vec<_> = bodies.chain(lanes).map(|body| (body, 16)).chain(narrow).collect();
    let functions: String = (bodies.iter().enumerate())
        .map(|(k, (body, step))| function(&format!("f{k}"), body, *step))
        .collect();
    let mut pair = Pair::new(&pair::config(), module(&functions), &pair::forced());
    assert!(pair.failures().is_empty(), "{:#?}", pair.failures());
    let is_wider = [Target::Avx2, Target::Sve].into_iter().any(Target::runs_on_host);
    assert_eq!(
        pair.taken(),
        if is_wider { bodies.len() } else { 0 },
        "{:#?}",
        pair.prepared.remarks()
    );
    for seed in 0..4 {
        pair.write(0, &contents(&mut Random(seed)));
        for k in 0..bodies.len() {
            pair.call(&format!("f{k}"), &[40_000, 1000, 9003, 37, 3 + 20 * seed as u32]).unwrap();
        }
    }
}

#[test]
fn loops_that_move_lanes_are_taken_apart() {
    const ONE: &str = "v128.not i8x16.popcnt i16x8.neg f32x4.sqrt f32x4.convert_i32x4_u \
        i32x4.trunc_sat_f32x4_s {w}.extend_high_{n}_s {w}.extend_low_{n}_u";
    const TWO: &str = "v128.xor i8x16.sub i64x2.mul i8x16.min_{s} i16x8.max_{s} f32x4.pmin f64x2.min \
        i8x16.narrow_i16x8_{s} i16x8.narrow_i32x4_{s} i16x8.lt_{s} f64x2.ge";
    let [b, c] = ['b', 'c'].map(|array| format!("(v128.load {})", at(array)));
    let mut values = Vec::from_iter(spellings(ONE).iter().map(|op| format!("({op} {b})")));
    values.extend(spellings(TWO).iter().map(|op| format!("({op} {b} {c})")));
    let shifts = spellings("i8x16.shr_{s} i16x8.shl i64x2.shr_s");
    values.extend(shifts.iter().map(|op| format!("({op} {b} (local.get $k))")));
    values.push(format!("(v128.bitselect {b} (local.get $v) (i32x4.gt_u {b} {c}))"));

    // Each lane is stored on its own, or else under a test of itself.
    let body = |value: &String| {
        let own = SHAPES.iter().find(|shape| value[1..].starts_with(shape.0));
        let &(mut shape, mut scalar, lanes) = own.unwrap_or(&SHAPES[2]);
        if value.contains(".ge ") {
            (shape, scalar) = ("i64x2", "i64");
        }
        let (sign, bits) =
            if lanes > 4 { ("_u", (128 / lanes).to_string()) } else { Default::default() };
        let store = |lane| {
            let value = format!("({shape}.extract_lane{sign} {lane} (local.get $t))");
            let store =
                format!("({scalar}.store{bits} offset={} {} {value})", lane * 16 / lanes, at('a'));
            if scalar == "i32" { format!("(if {value} (then {store}))") } else { store }
        };
        let stores: String = (0..lanes).map(store).collect();
        format!("(local.set $t {value}) {stores}")
    };
    let mut bodies = Vec::from_iter(values.iter().map(body));
    let indices = "(i32x4.mul (local.get $s) (v128.const i32x4 3 3 3 3))";
    let copy = |lane| {
        let from = format!("(i32.add (local.get $b) (i32x4.extract_lane {lane} {indices}))");
        format!("(i32.store offset={} {} (i32.load8_s {from}))", 4 * lane, at('a'))
    };
    let step = "(local.set $s (i32x4.add (local.get $s) (v128.const i32x4 4 4 4 4)))";
    bodies.push((0..4).map(copy).collect::<String>() + step);
    let functions: String =
        bodies.iter().enumerate().map(|(k, body)| function(&format!("f{k}"), body, 16)).collect();
    let functions = functions.replace("(v128.load (i32.const 80))", "(v128.const i32x4 0 1 2 3)");
    let functions =
        functions.replace("(local.get $s) (local.get $t))", "(local.get $s) (local.get $v))");

    let mut pair = Pair::new(&pair::config(), module(&functions), &pair::forced());
    assert!(pair.failures().is_empty(), "{:#?}", pair.failures());
    let remarks = pair.prepared.remarks().iter();
    let rolled = Vec::from_iter(
        remarks.map(|it| it.outcome.as_ref().is_ok_and(|it| it.vectorization.rerolled > 1)),
    );
    let (count, last) = (rolled.iter().filter(|&&it| it).count(), rolled[rolled.len() - 1]);
    assert!(last && 3 * count > 2 * bodies.len(), "{rolled:?}");
    for seed in 0..4 {
        pair.write(0, &contents(&mut Random(seed)));
        for k in 0..bodies.len() {
            for b in [1000, 40_004, PAGE - 300] {
                _ = pair.call(&format!("f{k}"), &[40_000, b, 9003, 37, 3 + 20 * seed as u32]);
            }
        }
    }
}

#[test]
fn relaxed_operators_give_what_the_engine_does() {
    const TWO: &str =
        "{f}.relaxed_min {f}.relaxed_max i8x16.relaxed_swizzle i16x8.relaxed_q15mulr_s";
    const THREE: &str = "{f}.relaxed_madd {f}.relaxed_nmadd {i}.relaxed_laneselect";
    let [b, c, v] = [
        format!("(v128.load {})", at('b')),
        format!("(v128.load {})", at('c')),
        "(local.get $v)".into(),
    ];
    let apply = |patterns, operands: &[&String]| {
        let operands: String = operands.iter().map(|operand| operand.as_str()).collect();
        Vec::from_iter(spellings(patterns).iter().map(|op| format!("({op} {operands})")))
    };
    let dots = [
        apply("i16x8.relaxed_dot_i8x16_i7x16_s", &[&b, &c]),
        apply("i32x4.relaxed_dot_i8x16_i7x16_add_s", &[&b, &c, &v]),
    ];
    let others = [apply("i32x4.relaxed_trunc_f32x4_{s}", &[&b]), apply(TWO, &[&b, &c])];
    let groups = [others.concat(), apply(THREE, &[&b, &v, &c]), dots.concat()];
    let function = |(k, values): (usize, &Vec<String>)| {
        let store = |(k, value)| format!("(v128.store offset={} {} {value})", 1024 * k, at('a'));
        function(&format!("f{k}"), &values.iter().enumerate().map(store).collect::<String>(), 16)
    };
    let source = module(&groups.iter().enumerate().map(function).collect::<String>());
    let is_wider = [Target::Avx2, Target::Sve].into_iter().any(Target::runs_on_host);
    for is_exact in [false, true] {
        let mut config = pair::config();
        let mut pair =
            Pair::new(config.relaxed_simd_deterministic(is_exact), &source, &pair::forced());
        let expected = if is_exact || !cfg!(target_arch = "x86_64") { 3 } else { 2 };
        assert!(!is_wider || pair.taken() == expected, "{:#?}", pair.prepared.remarks());
        for seed in 0..6 {
            pair.write(0, &contents(&mut Random(seed)));
            // The least `i16`, then 2^31, its negative, a NaN and a negative zero as `f32`s.
            let edges = [0x8000_8000_u32, 0x4f00_0000, 0xcf00_0000, 0x7fc0_0000, 1 << 31];
            pair.write(1000, &edges.map(u32::to_le_bytes).concat());
            pair.write(9003, &[0, 0x80, 0, 0x80]);
            for k in 0..groups.len() {
                pair.call(&format!("f{k}"), &[40_000, 1000, 9003, 37, 0]).unwrap();
            }
        }
    }
}

struct Generator {
    random: Random,
    /// The offset of the copy of the body that is being written.
    offset: u32,
}

impl Generator {
    fn pick(&mut self, patterns: &str) -> String {
        let mut names = spellings(patterns);
        names.swap_remove(self.random.below(names.len()))
    }

    fn value(&mut self, depth: u32) -> String {
        let (array, offset) = (at(self.random.pick(&['b', 'b', 'c', 'c', 'a'])), self.offset);
        match (depth.checked_sub(1), self.random.below(10)) {
            (None, 0) => "(local.get $v)".into(),
            (None, 1) => format!("(v128.{} offset={offset} {array})", self.pick(LOADS)),
            (None, 2) => "(v128.load (local.get $c))".into(),
            (None, _) => format!("(v128.load offset={offset} {array})"),
            (Some(depth), 0 | 1) => format!("({} {})", self.pick(UNARY), self.value(depth)),
            (Some(depth), 2) => {
                format!("({} {} (local.get $k))", self.pick(SHIFTS), self.value(depth))
            }
            (Some(depth), 3) => {
                format!("(select {} {} (local.get $k))", self.value(depth), self.value(0))
            }
            (Some(depth), _) => {
                format!("({} {} {})", self.pick(BINARY), self.value(depth), self.value(0))
            }
        }
    }

    fn statement(&mut self, copy: u32) -> String {
        let depth = self.random.below(3);
        let (value, sum) = (self.value(depth), if copy == 0 { "$s" } else { "$t" });
        if !self.random.one_in(3) {
            return format!("(v128.store offset={} {} {value})", self.offset, at('a'));
        }
        let op = self.pick("{i}.add {f}.add v128.xor {m}.max_s {f}.min");
        format!("(local.set {sum} ({op} (local.get {sum}) {value}))")
    }
}

#[test]
fn generated_loops_agree() {
    let mut taken = 0;
    for seed in seeds(24) {
        let mut generator = Generator { random: Random(seed), offset: 0 };
        let (copies, stream) = (generator.random.pick(&[1, 1, 2]), generator.random);
        let mut body = String::new();
        for copy in 0..copies {
            (generator.random, generator.offset) = (stream, 16 * copy);
            body += &generator.statement(copy);
        }
        let (random, source) = (&mut generator.random, module(&function("f", &body, 16 * copies)));
        let mut config = pair::config();
        config.consume_fuel(random.one_in(2));
        let mut pair = Pair::new(&config, &source, &pair::forced());
        assert!(pair.failures().is_empty(), "seed {seed}: {:#?}\n{source}", pair.failures());
        taken += pair.taken();
        for _ in 0..20 * pair.taken() {
            pair.write(0, &contents(random));
            let mut arguments = arguments(random, PAGE);
            arguments[3] = arguments[3].min(5000);
            if let Err(difference) = pair.compare("f", &arguments) {
                panic!("seed {seed}: {difference}\n{source}");
            }
        }
    }
    let is_wider = [Target::Avx2, Target::Sve].into_iter().any(Target::runs_on_host);
    assert!(!is_wider || 2 * taken > seeds(24).count(), "only {taken} loops were taken");
}
