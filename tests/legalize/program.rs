//! Writes a random function whose vectors all have one lane count, with lines that run it.

const STEPS: usize = 24;
const RESULTS: usize = 6;
const RUNS: usize = 2;

/// The bytes of the longest vector.
const SLOT_BYTES: usize = 2048;

const WIDTHS: [u32; 4] = [8, 16, 32, 64];
const SHAPES: [&str; 8] = ["2", "4", "8", "16", "2xN", "4xN", "8xN", "16xN"];
const UNARY: [&str; 8] = ["ineg", "iabs", "bnot", "popcnt", "clz", "ctz", "cls", "reverse"];
const BINARY: &str = "iadd isub imul band bor bxor smin smax umin umax ishl ushr sshr rotl \
    smulhi umulhi sadd_sat usub_sat avg_round interleave_high deinterleave_odd";
const WITH_CONSTANT: &str = "iadd imul band bor umin smax ishl ushr sshr rotr";
const CONDITIONS: &str = "eq ne slt sle sgt sge ult ule ugt uge";

/// A value's number, and the width of its integer lanes.
#[derive(Clone, Copy)]
struct Vector {
    value: usize,
    width: u32,
}

struct Generator {
    state: u64,
    shape: &'static str,
    text: String,
    next_value: usize,
    blocks: usize,
    vectors: Vec<Vector>,
    masks: Vec<usize>,
}

/// The function reads random bytes at `v0`, and writes some of its values at `v1`.
pub fn generate(seed: u64) -> String {
    let mut generator = Generator {
        state: seed,
        shape: SHAPES[seed as usize % SHAPES.len()],
        text: format!(
            "\nfunction %chain{seed}(i64, i64, i64) {{\nblock0(v0: i64, v1: i64, v2: i64):\n"
        ),
        next_value: 3,
        blocks: 1,
        vectors: Vec::new(),
        masks: Vec::new(),
    };
    generator.body();
    let words = SLOT_BYTES / 8;
    for _ in 0..RUNS {
        let (lanes, skipped) = (generator.below(20), generator.below(50));
        let (input, output) = (2 * words + skipped, RESULTS * words);
        generator.text +=
            &format!("; run: %chain{seed}(i64[?*{input}], i64[0*{output}], {lanes})\n");
    }
    generator.text
}

impl Generator {
    fn random(&mut self) -> u64 {
        self.state = self.state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x9e37_79b9);
        (self.state ^ self.state >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93).rotate_left(32)
    }

    fn below(&mut self, bound: usize) -> usize {
        self.random() as usize % bound
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn word(&mut self, words: &'static str) -> &'static str {
        self.pick(&words.split_whitespace().collect::<Vec<_>>())
    }

    fn ty(&self, width: u32) -> String {
        format!("i{width}x{}", self.shape)
    }

    fn emit(&mut self, instruction: String) -> usize {
        self.text += &format!("    v{} = {instruction}\n", self.next_value);
        self.next_value += 1;
        self.next_value - 1
    }

    fn body(&mut self) {
        let zero = self.emit("iconst.i64 0".into());
        let mask = self.emit(format!("lane_mask.{} v{zero}, v2", self.ty(1)));
        self.masks.push(mask);
        for step in 0..STEPS {
            let width = self.pick(&WIDTHS);
            let value = if step < 2 { self.load(width) } else { self.step(width) };
            self.vectors.push(Vector { value, width });
        }
        for slot in 0..RESULTS {
            let Vector { value, .. } = self.vectors[STEPS - 1 - 2 * slot];
            self.text += &format!("    store notrap v{value}, v1+{}\n", slot * SLOT_BYTES);
        }
        self.text += "    return\n}\n";
    }

    /// One of the latest vectors, brought to a width.
    fn operand(&mut self, width: u32) -> usize {
        let age = self.below(self.vectors.len().min(5));
        let vector = self.vectors[self.vectors.len() - 1 - age];
        let opcode = match vector.width.cmp(&width) {
            std::cmp::Ordering::Equal => return vector.value,
            std::cmp::Ordering::Less => self.word("sextend uextend"),
            std::cmp::Ordering::Greater => {
                self.word("ireduce ireduce ireduce snarrow_sat unarrow_sat uunarrow_sat")
            }
        };
        self.emit(format!("{opcode}.{} v{}", self.ty(width), vector.value))
    }

    /// A splat that is neither 0 nor -1, and is often near a power of two.
    fn constant(&mut self, width: u32) -> usize {
        let power = 1u64 << self.below(width as usize);
        let choices =
            [power, power - 1, power + 1, power.wrapping_neg(), self.random() % 40, self.random()];
        let ones = u64::MAX >> (64 - width);
        let bits = (self.pick(&choices) & ones).clamp(1, ones - 1);
        let scalar = self.emit(format!("iconst.i{width} {bits:#x}"));
        self.emit(format!("splat.{} v{scalar}", self.ty(width)))
    }

    fn load(&mut self, width: u32) -> usize {
        let (ty, offset) = (self.ty(width), 8 * self.below(64));
        if self.below(3) > 0 {
            return self.emit(format!("load.{ty} notrap v0+{offset}"));
        }
        let mask = self.pick(&self.masks.clone());
        let passthru = match self.vectors.len() {
            0 => String::new(),
            _ => format!(", v{}", self.operand(width)),
        };
        self.emit(format!("masked_load.{ty} notrap v0, v{mask}{passthru}"))
    }

    fn mask(&mut self) -> usize {
        let (width, condition) = (self.pick(&WIDTHS), self.word(CONDITIONS));
        let a = self.operand(width);
        let b = if self.below(3) == 0 { self.constant(width) } else { self.operand(width) };
        let mut mask = self.emit(format!("mask_icmp {condition} v{a}, v{b}"));
        if self.below(2) == 0 {
            let (logic, other) = (self.word("band bor bxor"), self.pick(&self.masks.clone()));
            mask = self.emit(format!("{logic} v{other}, v{mask}"));
        }
        if self.below(4) == 0 {
            mask = self.emit(format!("bnot v{mask}"));
        }
        self.masks.push(mask);
        mask
    }

    fn step(&mut self, width: u32) -> usize {
        let (ty, a) = (self.ty(width), self.operand(width));
        let instruction = match self.below(18) {
            0 => return self.load(width),
            1 => return self.through_block(a, &ty),
            2 => format!("{} v{a}", self.pick(&UNARY)),
            3..6 => format!("{} v{a}, v{}", self.word(BINARY), self.operand(width)),
            6..9 => format!("{} v{a}, v{}", self.word(WITH_CONSTANT), self.constant(width)),
            9 => format!("{} v{a}, v{}", self.word("sdiv udiv srem urem"), self.constant(width)),
            10 => format!("{} v{a}, v{}", self.word("sdiv udiv srem urem"), self.divisor(width)),
            11 | 12 => format!("mask_select v{}, v{a}, v{}", self.mask(), self.operand(width)),
            13 => {
                let reduce = self.word("reduce_add reduce_smin reduce_smax reduce_umin reduce_xor");
                let mask = self.mask();
                let scalar = self.emit(format!("{reduce} v{a}, v{mask}"));
                let splat = self.emit(format!("splat.{ty} v{scalar}"));
                format!("bxor v{a}, v{splat}")
            }
            14 => {
                let from = self.word("fcvt_from_sint fcvt_from_uint");
                let (float, source) = (self.pick(&[32, 64]), self.pick(&WIDTHS));
                let source = self.operand(source);
                let float = self.emit(format!("{from}.f{float}x{} v{source}", self.shape));
                format!("{}.{ty} v{float}", self.word("fcvt_to_sint_sat fcvt_to_uint_sat"))
            }
            15 => return self.constant(width),
            16 => {
                let offset = self.below(256);
                let scalar = self.emit(format!("load.i{width} notrap v0+{offset}"));
                format!("splat.{ty} v{scalar}")
            }
            _ => {
                let lanes = self.word("step_vector mask_to_int");
                let operand = if lanes == "step_vector" {
                    String::new()
                } else {
                    format!(" v{}", self.mask())
                };
                let lanes = self.emit(format!("{lanes}.{ty}{operand}"));
                format!("{} v{lanes}, v{a}", self.word(BINARY))
            }
        };
        self.emit(instruction)
    }

    /// A vector with no lane of 0 or -1.
    fn divisor(&mut self, width: u32) -> usize {
        let (ty, a) = (self.ty(width), self.operand(width));
        let one = self.emit(format!("iconst.i{width} 1"));
        let ones = self.emit(format!("splat.{ty} v{one}"));
        let odd = self.emit(format!("bor v{a}, v{ones}"));
        self.emit(format!("ishl v{odd}, v{ones}"))
    }

    fn through_block(&mut self, value: usize, ty: &str) -> usize {
        let (block, parameter) = (self.blocks, self.next_value);
        let other = parameter + 1;
        self.text += &format!("    v{other} = bnot v{value}\n");
        self.text += &format!("    brif v2, block{block}(v{value}), block{block}(v{other})\n");
        self.text += &format!("block{block}(v{parameter}: {ty}):\n");
        self.blocks += 1;
        self.next_value += 2;
        parameter
    }
}
