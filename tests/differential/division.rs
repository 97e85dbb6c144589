//! Division by a constant agrees with Rust's: for every pair of bytes, and where wider
//! reciprocals come closest to being wrong.

use cranelift_codegen::{isa, settings};
use cranelift_scalable::interpret::{Datum, Interpreter, Outcome};
use cranelift_scalable::{Compiler, Options, Target, text};

/// What `i<width>x16xN` holds at the greatest `vscale`.
const LANES: usize = 256;

fn compiler() -> Compiler {
    let flags = settings::Flags::new(settings::builder());
    let isa = isa::lookup_by_name("aarch64").unwrap().finish(flags).unwrap();
    let mut options = Options::default();
    options.target = Target::Sve;
    Compiler::new(isa, options).unwrap()
}

fn unsigned(number: i128, width: u32) -> i128 {
    number.rem_euclid(1 << width)
}

fn signed(number: i128, width: u32) -> i128 {
    number << (128 - width) >> (128 - width)
}

/// Checks all four operations, on the first dividends.
fn check(width: u32, divisor: i128, dividends: impl Iterator<Item = i128> + Clone) {
    let ty = format!("i{width}x16xN");
    let (unsigned_divisor, signed_divisor) = (unsigned(divisor, width), signed(divisor, width));
    let source = format!(
        "function %f({ty}) -> {ty}, {ty}, {ty}, {ty} {{
         block0(v0: {ty}):
             v1 = iconst.i{width} {signed_divisor}
             v2 = splat.{ty} v1
             v3 = udiv v0, v2
             v4 = urem v0, v2
             v5 = sdiv v0, v2
             v6 = srem v0, v2
             return v3, v4, v5, v6
         }}"
    );
    let func = &text::parse_functions(&source).unwrap()[0];
    let folded = compiler().optimize(func).unwrap().function;
    let listing = text::display(&folded).to_string();
    assert!(!listing.contains("div") && !listing.contains("rem"), "{listing}");

    let lanes = |operation: &dyn Fn(i128) -> i128| {
        let results = dividends.clone().cycle().take(LANES).map(operation);
        Datum::Lanes(results.map(|result| unsigned(result, width) as u64).collect())
    };
    let expected = vec![
        lanes(&|x| unsigned(x, width) / unsigned_divisor),
        lanes(&|x| unsigned(x, width) % unsigned_divisor),
        lanes(&|x| signed(x, width) / signed_divisor),
        lanes(&|x| signed(x, width) % signed_divisor),
    ];
    let mut interpreter = Interpreter::new(16).unwrap();
    interpreter.add_function(&folded).unwrap();
    let outcome = interpreter.call(&folded.name, &[lanes(&|x| x)]).unwrap();
    assert_eq!(outcome, Outcome::Return(expected), "{listing}");
}

#[test]
fn every_pair_of_bytes() {
    // 0 and -1 may trap.
    for divisor in 1..255 {
        check(8, divisor, 0..256);
    }
}

#[test]
fn around_the_largest_multiples() {
    for width in [16, 32, 64] {
        let (end, half) = (1 << width, 1 << (width - 1));
        let near_powers = (2..width).step_by(3).flat_map(|k| [(1 << k) - 1, (1 << k) + 1]);
        let sizes = [3, 5, 6, 7, 10, 14, 19, 641, 1000, half - 1, half].into_iter();
        for size in sizes.chain(near_powers) {
            for divisor in [size, end - size] {
                let multiples = [half / size * size, end / divisor * divisor, divisor, half, 0];
                let around = multiples.into_iter().flat_map(|x| [x - 1, x, x + 1]);
                check(width, divisor, around.flat_map(|x| [x, -x]));
            }
        }
    }
}
