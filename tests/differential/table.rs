//! The opcode table, indexed by the type of the result.

use crate::cases::{self, Case, Form, Operand};
use crate::opcode_info::{Format, Origin};
use crate::opcodes::Op;
use crate::types::{Lane, Ty};
use crate::values::Range;
use crate::writer::{Generator, Value, list};
use std::collections::HashMap;
use std::sync::LazyLock;

/// The cases of each operation that gives a type. Stores and groups are under `None`.
type Table = HashMap<Option<Ty>, Vec<Vec<Case>>>;

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let mut table = Table::new();
    // Each math function is as much code as a program, so two stand for them all.
    let is_wanted = |op: &&Op| !op.is_math() || matches!(op, Op::Exp | Op::Log);
    for &op in Op::ALL.iter().filter(|op| op.info().origin != Origin::Internal).filter(is_wanted) {
        let mut cases = cases::of(op);
        cases.retain(|case| case.form == Form::Parameters);
        cases.extend(cases.iter().filter_map(on_scalars).collect::<Vec<_>>());
        for case in cases {
            let result = if let [only] = case.results()[..] { Some(only) } else { None };
            let groups = table.entry(result).or_default();
            match groups.last_mut() {
                Some(group) if group[0].op == op => group.push(case),
                _ => groups.push(vec![case]),
            }
        }
    }
    table
});

/// The case with scalars for vectors, if each stock back end has that.
fn on_scalars(case: &Case) -> Option<Case> {
    let info = case.op.info();
    let is_stock = info.origin == Origin::Stock && info.format == Format::Lanewise;
    let is_missing = match case.op {
        Op::SaddSat | Op::UaddSat | Op::SsubSat | Op::UsubSat => true,
        Op::AvgRound | Op::SqmulRoundSat => true,
        Op::Bitselect => case.ty.lane.is_float(),
        Op::FcvtToSint | Op::FcvtToUint | Op::FcvtToSintSat | Op::FcvtToUintSat => {
            case.ty.lane.bits() < 32
        }
        _ => false,
    };
    if !is_stock || is_missing || case.ty.lanes != 2 || case.ty.scalable {
        return None;
    }
    let scalar = |ty: Ty| (ty.lane != Lane::Float(16)).then_some(ty.lane.scalar());
    let operands = case.operands.iter().map(|operand| match *operand {
        Operand::Value(ty) => scalar(ty).map(Operand::Value),
        _ => None,
    });
    Some(Case { ty: scalar(case.ty)?, operands: operands.collect::<Option<_>>()?, ..case.clone() })
}

/// How often an operation is chosen. The common ones are those that rules combine.
fn weight(op: Op) -> usize {
    match op {
        Op::MaskSelect | Op::MaskIcmp | Op::Iadd => 8,
        Op::Sextend | Op::Uextend | Op::Ireduce | Op::Band | Op::Isub | Op::Imul => 5,
        Op::Ishl | Op::Ushr | Op::Sshr | Op::Bor | Op::Bxor | Op::Bnot | Op::LaneMask => 3,
        Op::Fadd | Op::Fmul | Op::Fma | Op::Fneg | Op::Splat | Op::MaskFcmp => 3,
        Op::Load | Op::MaskedLoad | Op::MaskedGather | Op::Store | Op::MaskedStore => 3,
        _ => 1,
    }
}

/// A case that gives `result`, of an operation whose first case is `wanted`.
pub fn choose(
    generator: &mut impl Generator,
    result: Option<Ty>,
    is_wanted: impl Fn(&Case) -> bool,
    is_preferred: impl Fn(&Case) -> bool,
) -> Option<&'static Case> {
    let groups = TABLE.get(&result)?.iter().filter(|group| is_wanted(&group[0]));
    let groups: Vec<_> = groups.flat_map(|group| vec![group; weight(group[0].op)]).collect();
    let group = (!groups.is_empty()).then(|| generator.pick(&groups))?;
    let tries = (0..30).map(|_| &group[generator.below(group.len())]);
    let tries: Vec<_> = tries.collect();
    tries.iter().find(|case| is_preferred(case)).or(tries.first()).copied()
}

/// Whether the sign or payload of a NaN in this operand can reach a result that is no NaN.
fn shows_bits(op: Op, position: usize) -> bool {
    let is_bitwise = matches!(op, Op::Band | Op::Bor | Op::Bxor | Op::Bnot | Op::Bitselect);
    is_bitwise || op == Op::Bitcast || op == Op::Fcopysign && position == 1
}

/// Whether the operation makes NaNs of its own.
fn computes(op: Op) -> bool {
    use Op::*;
    matches!(op, Fadd | Fsub | Fmul | Fdiv | Fma | Fmin | Fmax | Sqrt | Fpromote | Fdemote)
        || matches!(op, Ceil | Floor | Trunc | Nearest)
        || matches!(op, ReduceFmin | ReduceFmax | ReduceFadd | ReduceFaddOrdered)
        || op.is_math()
}

/// Applies an operation that touches no memory.
pub fn apply(generator: &mut impl Generator, case: &Case, operands: &[Value]) -> Value {
    let Case { op, ty, immediate, .. } = *case;
    let prepare = |(position, &value): (usize, &Value)| match shows_bits(op, position) {
        true => generator.exact(value),
        false => value,
    };
    let operands: Vec<_> = operands.iter().enumerate().map(prepare).collect();
    let text = immediate.spell(op, ty, &list(&operands), &mut generator.writer().random);
    let is_loose = computes(op) || operands.iter().any(|value| value.is_loose);
    generator.define(case.results()[0], text.trim_end()).loose_if(is_loose)
}

/// Changes the last operand of a division or conversion so that it does not trap.
pub fn disarm(generator: &mut impl Generator, case: &Case, operands: &mut [Value]) {
    let last = operands.last_mut().expect("what traps has an operand");
    let ty = last.ty;
    *last = match ty.lane {
        Lane::Float(_) => small_float(generator, *last, case.op == Op::FcvtToSint),
        _ if generator.one_in(2) => generator.any_constant(ty, Range::Tame),
        _ => {
            let even = generator.with_constant("band", *last, !1);
            generator.with_constant("bor", even, 2)
        }
    };
}

/// A whole number made from `value`, which fits in a byte. Sums of such are exact.
pub fn small_float(generator: &mut impl Generator, value: Value, is_signed: bool) -> Value {
    let (ty, ints) = (value.ty, value.ty.with_lane(Lane::Int(32)));
    let whole = generator.define(ints, &format!("fcvt_to_sint_sat.{ints} {value}"));
    let small = generator.with_constant("band", whole, 127);
    let small = if is_signed { generator.with_constant("isub", small, 64) } else { small };
    generator.define(ty, &format!("fcvt_from_sint.{ty} {small}"))
}
