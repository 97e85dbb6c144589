//! Runs random loops in the interpreter, as they are and vectorized.
//!
//! `SCLIF_SEEDS=FIRST..END` tries other seeds.

use crate::build::build;
use crate::program::{ARRAYS, Program, TABLE};
use crate::random::{Random, seeds};
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_scalable::interpret::{Datum, Interpreter, Outcome};
use cranelift_scalable::{Compiler, Options, Target, VectorizeOptions, text};

fn compiler(random: &mut Random, vectorize: Option<VectorizeOptions>) -> Compiler {
    let target = random.pick(&[Target::Sve, Target::Sve, Target::Avx2, Target::Portable]);
    let mut flags = settings::builder();
    flags.set("opt_level", random.pick(&["none", "none", "speed"])).unwrap();
    let mut isa =
        isa::lookup_by_name(if target == Target::Sve { "aarch64" } else { "x86_64" }).unwrap();
    if target != Target::Sve {
        isa.enable("x86-64-v3").unwrap();
    }
    let mut options = Options::default();
    (options.target, options.vectorize) = (target, vectorize);
    Compiler::new(isa.finish(settings::Flags::new(flags)).unwrap(), options).unwrap()
}

/// The memory and the arguments of one call.
#[derive(Debug)]
struct Call {
    /// Each array's allocation, and its offset there.
    places: [(usize, u64); ARRAYS],
    lengths: [usize; ARRAYS],
    iterations: u64,
    parameter: u64,
    seed: u64,
}

impl Call {
    fn new(random: &mut Random, program: &Program) -> Self {
        let iterations = random.pick(&[0, 1, 2, 3, 8, 17, 32, 70, 150]) / program.copies as u64;
        let overlaps = random.one_in(3);
        let mut lengths = [0; ARRAYS];
        let places = std::array::from_fn(|array| {
            let size = u64::from(program.elements[array].bytes());
            let (home, offset) = match overlaps {
                true => {
                    (random.below(2), random.pick(&[0, 0, 1, size, 2 * size, 5 * size, 40 * size]))
                }
                false => (array, 0),
            };
            let records = iterations * program.copies as u64 + 1;
            let elements = (records * program.strides[array] as u64 + 9).max(TABLE as u64);
            lengths[home] = lengths[home].max((offset + elements * size) as usize);
            (home, offset)
        });
        let parameter = [random.bits(), random.below(100) as u64][random.below(2)];
        Self { places, lengths, iterations, parameter, seed: random.bits() }
    }

    fn run(&self, func: &Function, vscale: u32) -> Result<(Outcome, Vec<Vec<u8>>), String> {
        let mut interpreter = Interpreter::new(vscale).unwrap();
        interpreter.add_function(func).map_err(|error| error.to_string())?;
        let mut random = Random(self.seed);
        let is_sparse = random.one_in(3);
        let mut byte = |_| {
            if is_sparse {
                random.pick(&[0, 0, 0, 0, 1, 127, 128, 255])
            } else {
                random.bits() as u8
            }
        };
        let homes = self
            .lengths
            .map(|length| interpreter.allocate(&Vec::from_iter((0..length).map(&mut byte))));
        let arrays = self.places.map(|(home, offset)| homes[home] + offset);
        let arguments = arrays.into_iter().chain([self.iterations, self.parameter]);
        let arguments: Vec<_> = arguments.map(|bits| Datum::Scalar(bits.into())).collect();
        let outcome =
            interpreter.call(&func.name, &arguments).map_err(|error| error.to_string())?;
        let memory =
            homes.into_iter().zip(self.lengths).filter_map(|(at, len)| interpreter.memory(at, len));
        Ok((outcome, memory.map(<[u8]>::to_vec).collect()))
    }
}

/// Checks one loop, and says whether it was vectorized.
fn check(seed: u64) -> bool {
    let mut random = Random(seed);
    let program = Program::new(&mut random);
    let mut options = VectorizeOptions::default();
    (options.force, options.fold_tail) = (!random.one_in(8), random.one_in(3));
    let compiler = compiler(&mut random, Some(options));
    let scalar = build(&program, compiler.isa());
    let optimized = compiler.optimize(&scalar);
    let optimized = optimized.unwrap_or_else(|error| panic!("seed {seed}: {error}\n{scalar}"));
    let remark = &optimized.remarks[0];
    if remark.outcome.is_err() {
        return false;
    }
    for _ in 0..5 {
        let call = Call::new(&mut random, &program);
        let vscale = compiler.vscale().unwrap_or(random.pick(&[1, 1, 2, 3]));
        let [wanted, got] = [&scalar, &optimized.function].map(|func| call.run(func, vscale));
        assert!(
            wanted == got && wanted.is_ok(),
            "{scalar}\n{}\nseed {seed}, vscale {vscale}: {remark}\n{call:?}\nwanted {:?}\ngot {:?}",
            text::display(&optimized.function),
            wanted.map(|(outcome, _)| outcome),
            got.map(|(outcome, _)| outcome),
        );
    }
    true
}

#[test]
fn random_loops_keep_their_results() {
    let seeds = seeds(300);
    let taken = seeds.clone().filter(|&seed| check(seed)).count();
    println!("{taken} of {} loops were vectorized", seeds.clone().count());
    assert!(taken >= seeds.count() / 3);
}
