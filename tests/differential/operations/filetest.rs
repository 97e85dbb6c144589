//! Writes a case as a function and its `; run:` lines.

use crate::cases::{Access, Case, Form, Immediate, Operand};
use crate::common::random::Random;
use crate::opcode_info::Effect;
use crate::opcodes::Op;
use crate::types::{I64, Lane, Ty};
use crate::values::{Range, draw, literal, ones};

/// How many lanes of a scalable argument are written out. They repeat, out of step with any
/// vector length.
const SCALABLE_LANES: usize = 37;

/// How many elements a gather or scatter chooses among.
const TABLE_LEN: usize = 16;

pub fn write(name: &str, case: &Case, random: &mut Random) -> String {
    let mut function = Function { case, random, params: vec![], body: vec![], offset: 0 };
    let mut text = function.write(name);
    // Short vectors need more calls to meet as many values.
    let calls = if case.ty.scalable || case.ty.lanes > 4 { 4 } else { 8 };
    let calls = if function.params.is_empty() { 1 } else { calls };
    for number in 0..calls {
        let call = Call::new(&mut function, number);
        let only = call.vscale.map(|vscale| format!("vscale={vscale} ")).unwrap_or_default();
        let args = call.arguments().join(", ");
        let may_trap = if case.op.info().effect == Effect::Traps { " may trap" } else { "" };
        text += &format!("; run: {only}%{name}({args}){may_trap}\n");
    }
    text + "\n"
}

struct Function<'a> {
    case: &'a Case,
    random: &'a mut Random,
    /// What each parameter is for. An indexed address takes two.
    params: Vec<Operand>,
    body: Vec<String>,
    /// The offset of a plain load or store, in bytes.
    offset: i64,
}

impl Function<'_> {
    fn write(&mut self, name: &str) -> String {
        let case = self.case;
        let mut operands: Vec<String> = Vec::new();
        for (position, &operand) in case.operands.iter().enumerate() {
            let is_repeat = case.form == Form::Repeated && position + 1 == case.operands.len();
            let text = match operands.last() {
                Some(previous) if is_repeat => previous.clone(),
                _ => self.operand(position, operand),
            };
            operands.push(text);
        }
        let types = case.results();
        let text = self.instruction(&operands);
        let mut results = self.define_all(types.len(), text);
        if let [result] = &mut results[..] {
            *result = self.consume(result, types[0], &operands);
        }

        let params = self.param_types();
        let named: Vec<_> =
            params.iter().enumerate().map(|(i, ty)| format!("v{i}: {ty}")).collect();
        let list = |types: &[Ty]| types.iter().map(Ty::to_string).collect::<Vec<_>>().join(", ");
        let arrow = if types.is_empty() { "" } else { " -> " };
        format!(
            "function %{name}({}){arrow}{} {{\nblock0({}):\n    {}\n    return {}\n}}\n",
            list(&params),
            list(&types),
            named.join(", "),
            self.body.join("\n    "),
            results.join(", "),
        )
    }

    fn param_types(&self) -> Vec<Ty> {
        let types = |param: &Operand| match *param {
            Operand::Value(ty) | Operand::Index(ty) => vec![ty],
            Operand::Address => vec![I64.scalar()],
            Operand::Pointers => vec![self.case.ty.with_lane(I64)],
            Operand::Indexed { index, .. } => vec![I64.scalar(), index],
        };
        self.params.iter().flat_map(types).collect()
    }

    fn param(&mut self, operand: Operand) -> String {
        let number = self.param_types().len();
        self.params.push(operand);
        match operand {
            Operand::Indexed { signed, scaled, .. } => {
                let un = |holds| if holds { "" } else { "un" };
                format!("v{number}[{}signed {}scaled v{}]", un(signed), un(scaled), number + 1)
            }
            _ => format!("v{number}"),
        }
    }

    /// Appends an instruction, and gives its results.
    fn define_all(&mut self, count: usize, text: String) -> Vec<String> {
        let first = 10 * (self.body.len() + 1);
        let results: Vec<_> = (first..first + count).map(|n| format!("v{n}")).collect();
        self.body.push(if count == 0 { text } else { format!("{} = {text}", results.join(", ")) });
        results
    }

    fn define(&mut self, text: String) -> String {
        self.define_all(1, text).remove(0)
    }

    fn constant(&mut self, ty: Ty, bits: u64) -> String {
        let (lane, value) = (ty.lane, literal(ty.lane, bits));
        let scalar = match lane {
            Lane::Mask => return self.define(format!("mask_{}.{ty}", bits != 0)),
            Lane::Int(_) => self.define(format!("iconst.{lane} {value}")),
            Lane::Float(_) => self.define(format!("{lane}const {value}")),
        };
        if ty.is_vector() { self.define(format!("splat.{ty} {scalar}")) } else { scalar }
    }

    fn operand(&mut self, position: usize, operand: Operand) -> String {
        let (Operand::Value(ty) | Operand::Index(ty)) = operand else { return self.param(operand) };
        let is_mask = self.case.mask() == Some(position);
        match self.case.form {
            Form::Constant(constant) if constant == position => {
                let range = self.range(operand, false);
                let bits = draw(self.random, ty.lane, range);
                self.constant(ty, bits)
            }
            Form::MaskTrue if is_mask => self.constant(ty, 1),
            Form::MaskFalse if is_mask => self.constant(ty, 0),
            Form::MaskPartial if is_mask && ty.scalable => {
                let count = 1 + self.random.below(2 * u64::from(ty.lanes));
                let [index, limit] = [0, count].map(|bits| self.constant(I64.scalar(), bits));
                self.define(format!("lane_mask.{ty} {index}, {limit}"))
            }
            Form::MaskPartial if is_mask => {
                let bits = 1 + self.random.below(ones(ty.lanes) - 1);
                self.define(format!("mask_const.{ty} {bits:#x}"))
            }
            _ => self.param(operand),
        }
    }

    fn range(&self, operand: Operand, avoids_traps: bool) -> Range {
        match operand {
            Operand::Index(_) if self.case.op == Op::Lookup => Range::Below(72),
            Operand::Index(ty) if ty.is_vector() => Range::Below(5 * ty.lanes / 2),
            Operand::Index(_) => Range::Index(self.case.ty.lanes),
            _ if avoids_traps || self.case.op == Op::ReduceFadd => Range::Tame,
            _ => Range::Any,
        }
    }

    fn instruction(&mut self, operands: &[String]) -> String {
        let Case { op, ty, immediate, .. } = *self.case;
        let text = immediate.spell(op, ty, &operands.join(", "), self.random);
        if !matches!(op, Op::Load | Op::Store) {
            return text;
        }
        self.offset = self.random.pick(&[0, 0, 1, 16, -32, 4096, 0x7fff_fff8, -0x8000_0000]);
        format!("{text}{:+}", self.offset)
    }

    /// What the function returns, given the operation's result.
    fn consume(&mut self, result: &str, ty: Ty, operands: &[String]) -> String {
        let same = self.case.operands.iter().position(|&operand| operand == Operand::Value(ty));
        let other = match (self.case.form, same) {
            (Form::Merged, Some(position)) => operands[position].clone(),
            (Form::Merged, None) => self.param(Operand::Value(ty)),
            (Form::Zeroed, _) => self.constant(ty, 0),
            // An empty sum may be a zero of either sign.
            _ if self.case.op == Op::ReduceFadd => {
                let zero = self.constant(ty, 0);
                return self.define(format!("fadd {result}, {zero}"));
            }
            _ => return result.to_owned(),
        };
        let mask = self.param(Operand::Value(ty.with_lane(Lane::Mask)));
        self.define(format!("mask_select {mask}, {result}, {other}"))
    }
}

/// The arguments of one `; run:` line.
struct Call<'f, 'a> {
    function: &'f mut Function<'a>,
    avoids_traps: bool,
    /// The one `vscale` that the line is for, where its array fits a vector exactly.
    vscale: Option<usize>,
    /// The lanes of the operation's mask, if that is a parameter.
    mask: Option<Vec<bool>>,
    /// The arguments so far, with the bits of their lanes.
    earlier: Vec<(Ty, Vec<u64>)>,
}

fn written_lanes(ty: Ty) -> usize {
    if ty.scalable { SCALABLE_LANES } else { ty.lanes as usize }
}

fn list(lanes: impl IntoIterator<Item = String>) -> String {
    format!("[{}]", lanes.into_iter().collect::<Vec<_>>().join(" "))
}

impl<'f, 'a> Call<'f, 'a> {
    fn new(function: &'f mut Function<'a>, number: usize) -> Self {
        let Case { op, ty, form, .. } = *function.case;
        let is_constant = matches!(form, Form::MaskTrue | Form::MaskFalse | Form::MaskPartial);
        let random = &mut *function.random;
        let mask = function.case.mask().filter(|_| !is_constant).map(|_| {
            let (most, one) = (ty.most_lanes(), random.below(ty.most_lanes()));
            match (number, random.below(4)) {
                (0, _) => (0..most).map(|i| i < 3 && i != one).collect(),
                (1, 0) => vec![false],
                (1, 1) => vec![true],
                (1, 2) => (0..most).map(|i| i == one).collect(),
                (1, _) => (0..most).map(|i| i != one).collect(),
                _ => (0..written_lanes(ty)).map(|_| random.below(2) == 1).collect(),
            }
        });
        let avoids_traps = op.info().effect == Effect::Traps && number % 4 != 3;
        let fits_exactly =
            ty.scalable && mask.is_none() && function.params.contains(&Operand::Address);
        let vscale = (fits_exactly && number < 3).then_some(number + 1);
        Self { function, avoids_traps, vscale, mask, earlier: Vec::new() }
    }

    fn arguments(mut self) -> Vec<String> {
        let params = self.function.params.clone();
        params.into_iter().map(|param| self.argument(param)).collect()
    }

    fn is_on(&self, lane: usize) -> bool {
        self.mask.as_ref().is_none_or(|mask| mask[lane % mask.len()])
    }

    /// Whether a lane is off, and so is each that repeats it.
    fn is_never_on(&self, lane: usize) -> bool {
        let ty = self.function.case.ty;
        (lane..ty.most_lanes()).step_by(written_lanes(ty)).all(|lane| !self.is_on(lane))
    }

    fn argument(&mut self, param: Operand) -> String {
        let (ty, immediate) = (self.function.case.ty, self.function.case.immediate);
        match (param, immediate) {
            (Operand::Value(ty) | Operand::Index(ty), _) => self.value(param, ty),
            // The array ends with the last active lane, at an unmapped page.
            (Operand::Address, Immediate::Access(Access { memory, fields, .. })) => {
                let lanes =
                    self.vscale.map_or(ty.most_lanes(), |vscale| vscale * ty.lanes as usize);
                let last = (0..lanes).rfind(|&lane| self.is_on(lane));
                let len = last.map_or(1, |last| (last + 1) * fields);
                let past_the_end = if last.is_none() { memory.bytes() } else { 0 };
                format!("{memory}[?*{len}]{:+}", past_the_end - self.function.offset)
            }
            (Operand::Pointers, Immediate::Access(Access { memory, .. })) => {
                list((0..written_lanes(ty)).map(|lane| {
                    let offset = self.element() * memory.bytes();
                    match lane {
                        0 => format!("a={memory}[?*{TABLE_LEN}]+{offset}"),
                        _ if self.is_never_on(lane) => offset.to_string(),
                        _ => format!("a+{offset}"),
                    }
                }))
            }
            (Operand::Indexed { index, signed, scaled }, Immediate::Access(access)) => {
                self.indexed(access.memory, index, signed, scaled)
            }
            _ => unreachable!("only memory operations take addresses"),
        }
    }

    fn element(&mut self) -> i64 {
        self.function.random.below(TABLE_LEN) as i64
    }

    /// A base and indices, which have their top bit set so that the wrong extension faults.
    fn indexed(&mut self, memory: Lane, index: Ty, signed: bool, scaled: bool) -> String {
        let (step, scale) = if scaled { (1, memory.bytes()) } else { (memory.bytes(), 1) };
        let width = index.lane.bits();
        let lowest = if signed || width == 64 { -8 * step } else { 1 << (width - 1) };
        let indices = (0..written_lanes(index)).map(|lane| {
            let bits = match self.is_never_on(lane) {
                true => self.function.random.bits(),
                false => (lowest + self.element() * step) as u64,
            };
            literal(index.lane, bits & ones(width))
        });
        format!("{memory}[?*{TABLE_LEN}]{:+}, {}", -lowest * scale, list(indices))
    }

    fn value(&mut self, param: Operand, ty: Ty) -> String {
        let twin =
            self.earlier.iter().rfind(|(other, _)| *other == ty).map(|(_, bits)| bits.clone());
        let range = self.function.range(param, self.avoids_traps);
        let random = &mut *self.function.random;
        let bits: Vec<u64> = match (&self.mask, twin) {
            (Some(mask), None) if ty.lane == Lane::Mask => {
                mask.iter().map(|&on| on.into()).collect()
            }
            // Equal operands would be rare by chance.
            (_, twin) => (0..written_lanes(ty))
                .map(|lane| match &twin {
                    Some(twin) if random.below(6) == 0 => twin[lane % twin.len()],
                    _ => draw(random, ty.lane, range),
                })
                .collect(),
        };
        let runs = bits.chunk_by(|a, b| a == b).map(|run| match run.len() {
            1 => literal(ty.lane, run[0]),
            len => format!("{}*{len}", literal(ty.lane, run[0])),
        });
        let text = if ty.is_vector() { list(runs) } else { runs.collect() };
        self.earlier.push((ty, bits));
        text
    }
}
