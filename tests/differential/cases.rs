//! Lists the cases of an operation from its row of the opcode table.

use crate::common::random::Random;
use crate::opcode_info::{Class, Constraint, Effect, Format};
use crate::opcodes::Op;
use crate::shuffles::{groups, picks};
use crate::types::{FLOATS, I64, INTS, Lane, Ty};
use crate::values::ones;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};

/// One operation on particular types.
#[derive(Clone)]
pub struct Case {
    pub op: Op,
    /// The controlling type.
    pub ty: Ty,
    pub operands: Vec<Operand>,
    pub immediate: Immediate,
    pub form: Form,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operand {
    Value(Ty),
    /// A scalar or a vector that counts lanes.
    Index(Ty),
    /// The address of an array.
    Address,
    Pointers,
    Indexed {
        index: Ty,
        signed: bool,
        scaled: bool,
    },
}

#[derive(Clone, Copy)]
pub enum Immediate {
    None,
    IntCondition(IntCC),
    FloatCondition(FloatCC),
    MaskBits,
    SpliceOffset(i64),
    /// Random picks for a group of so many lanes.
    Picks(u32),
    Tables(usize),
    Access(Access),
}

impl Immediate {
    /// An instruction with this immediate, without its results.
    pub fn spell(self, op: Op, ty: Ty, operands: &str, random: &mut Random) -> String {
        let opcode = format!("{}.{ty}", op.info().name);
        match self {
            Self::None if op == Op::Bitcast => format!("{opcode} little {operands}"),
            Self::None | Self::Tables(_) => format!("{opcode} {operands}"),
            Self::Picks(group) => format!("{opcode} {operands}, {}", picks(random, group)),
            Self::IntCondition(cc) => format!("{opcode} {cc} {operands}"),
            Self::FloatCondition(cc) => format!("{opcode} {cc} {operands}"),
            Self::MaskBits => format!("{opcode} {:#x}", random.bits() & ones(ty.lanes)),
            Self::SpliceOffset(offset) => format!("{opcode} {operands}, {offset}"),
            Self::Access(Access { memory, change, .. }) => {
                let flags = random.pick(&["", " notrap"]);
                let change = change.map(|word| format!(" {word}.{memory}")).unwrap_or_default();
                format!("{opcode}{flags}{change} {operands}")
            }
        }
    }
}

#[derive(Clone, Copy)]
pub struct Access {
    pub memory: Lane,
    /// The keyword of an extension or a truncation.
    pub change: Option<&'static str>,
    /// The number of vectors that move.
    pub fields: usize,
}

/// Where the operands come from and where the result goes, which back ends match on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Parameters,
    /// The operand at this position is a constant, or a splat of one.
    Constant(usize),
    /// The last two operands are one value.
    Repeated,
    MaskTrue,
    MaskFalse,
    /// The mask is known, and has lanes both on and off.
    MaskPartial,
    /// The result goes to a `mask_select`, against the first operand that has its type.
    Merged,
    /// The result goes to a `mask_select`, against zero.
    Zeroed,
}

pub fn is_memory(op: Op) -> bool {
    matches!(op.info().effect, Effect::Loads | Effect::Stores)
}

pub fn of(op: Op) -> Vec<Case> {
    let mut cases = Vec::new();
    let has_result = |ty: &Ty| op.info().result != Constraint::Segment || ty.bits() >= 128;
    for ty in Ty::all(op.info().class).into_iter().filter(has_result) {
        for immediate in immediates(op, ty) {
            for operands in operand_lists(op, ty, immediate) {
                let case = Case { op, ty, operands, immediate, form: Form::Parameters };
                cases.extend(forms(&case).into_iter().map(|form| Case { form, ..case.clone() }));
            }
        }
    }
    cases
}

impl Case {
    pub fn results(&self) -> Vec<Ty> {
        match (self.op.info().result, self.immediate) {
            (Constraint::Nothing, _) => vec![],
            (Constraint::Group, Immediate::Access(access)) => vec![self.ty; access.fields],
            (constraint, _) => types(constraint, self.ty),
        }
    }

    /// The type in memory of an access.
    pub fn memory(&self) -> Option<Lane> {
        match self.immediate {
            Immediate::Access(access) => Some(access.memory),
            _ => None,
        }
    }

    /// The position of the first mask among the operands.
    pub fn mask(&self) -> Option<usize> {
        let mask = Operand::Value(self.ty.with_lane(Lane::Mask));
        self.operands.iter().position(|&operand| operand == mask)
    }
}

fn immediates(op: Op, ty: Ty) -> Vec<Immediate> {
    let lanes = i64::from(ty.lanes);
    match op {
        Op::MaskIcmp => IntCC::all().iter().copied().map(Immediate::IntCondition).collect(),
        Op::MaskFcmp => FloatCC::all().iter().copied().map(Immediate::FloatCondition).collect(),
        Op::MaskConst if ty.scalable => vec![],
        Op::MaskConst => vec![Immediate::MaskBits; 8],
        Op::Splice => (-lanes..lanes).map(Immediate::SpliceOffset).collect(),
        Op::ShuffleLanes => groups(ty).flat_map(|group| [Immediate::Picks(group); 4]).collect(),
        Op::Lookup => (1..=4).map(Immediate::Tables).collect(),
        _ if is_memory(op) => accesses(op, ty.lane).map(Immediate::Access).collect(),
        _ => vec![Immediate::None],
    }
}

fn accesses(op: Op, lane: Lane) -> impl Iterator<Item = Access> {
    let changes: &[_] =
        if op.info().effect == Effect::Loads { &["sext", "uext"] } else { &["trunc"] };
    let narrower = INTS.into_iter().filter(move |int| !lane.is_float() && int.bits() < lane.bits());
    let changed = narrower.flat_map(move |int| changes.iter().map(move |&word| (int, Some(word))));
    let is_group = matches!(op, Op::MaskedLoadGroup | Op::MaskedStoreGroup);
    changed.chain([(lane, None)]).flat_map(move |(memory, change)| {
        (if is_group { 2..=4 } else { 1..=1 }).map(move |fields| Access { memory, change, fields })
    })
}

/// The types that satisfy a constraint on one value.
fn types(constraint: Constraint, ty: Ty) -> Vec<Ty> {
    let with_lanes =
        |lanes: &[Lane]| lanes.iter().map(|&lane| ty.with_lane(lane)).collect::<Vec<_>>();
    let kin = with_lanes(if ty.lane.is_float() { &FLOATS } else { &INTS }).into_iter();
    let widens = |narrow: Ty, wide: Ty| match ty.lane.is_float() {
        true => 2 * narrow.bits() == wide.bits(),
        false => narrow.bits() < wide.bits(),
    };
    let as_large = |class| {
        let all = Ty::all(class).into_iter();
        all.filter(|other| other.bits() == ty.bits() && other.scalable == ty.scalable)
    };
    match constraint {
        Constraint::Same => vec![ty],
        Constraint::Lane => vec![ty.lane.scalar()],
        Constraint::Mask => vec![ty.with_lane(Lane::Mask)],
        Constraint::Ints => with_lanes(&INTS),
        Constraint::Floats => with_lanes(&FLOATS[1..]),
        Constraint::Narrower => kin.filter(|&other| widens(other, ty)).collect(),
        Constraint::Wider => kin.filter(|&other| widens(ty, other)).collect(),
        Constraint::SameBits => as_large(Class::Data).filter(|&other| other != ty).collect(),
        Constraint::Subdivided => {
            as_large(Class::Int).filter(|other| matches!(other.lanes / ty.lanes, 2 | 4)).collect()
        }
        Constraint::Indices => vec![ty.with_lane(Lane::Int(ty.lane.bits()))],
        Constraint::Segment if ty.bits() < 128 => vec![],
        Constraint::Segment => vec![Ty { lanes: 128 / ty.lane.bits(), scalable: false, ..ty }],
        Constraint::Amount => vec![ty, ty.lane.scalar(), Lane::Int(32).scalar()],
        Constraint::ScalarInt => Ty::all(Class::ScalarInt),
        Constraint::I8 => vec![Lane::Int(8).scalar()],
        Constraint::I64 => vec![I64.scalar()],
        _ => unreachable!("{constraint:?} does not give the type of one value"),
    }
}

fn operand_lists(op: Op, ty: Ty, immediate: Immediate) -> Vec<Vec<Operand>> {
    let mut lists = vec![vec![]];
    for &(name, constraint) in op.info().operands {
        let extended = |list: &Vec<Operand>| -> Vec<Vec<Operand>> {
            let choices = match (name, constraint, immediate) {
                ("address", ..) => vec![vec![Operand::Address]],
                (_, Constraint::Addresses, _) => addresses(ty).map(|form| vec![form]).collect(),
                (_, Constraint::Previous, _) => vec![list[list.len() - 1..].to_vec()],
                (_, Constraint::Passthru, _) => vec![vec![], vec![Operand::Value(ty)]],
                (_, Constraint::Group, Immediate::Access(access)) => {
                    vec![vec![Operand::Value(ty); access.fields]]
                }
                (_, Constraint::Tables, Immediate::Tables(count)) => {
                    vec![vec![Operand::Value(Ty::bytes_of_segments(false)); count]]
                }
                ("index" | "indices" | "first", ..) => {
                    types(constraint, ty).into_iter().map(|ty| vec![Operand::Index(ty)]).collect()
                }
                _ => types(constraint, ty).into_iter().map(|ty| vec![Operand::Value(ty)]).collect(),
            };
            choices.into_iter().map(|choice| [&list[..], &choice].concat()).collect()
        };
        lists = lists.iter().flat_map(extended).collect();
    }
    lists
}

fn addresses(ty: Ty) -> impl Iterator<Item = Operand> {
    let modes = [(true, true), (true, false), (false, true), (false, false)];
    let indexed = types(Constraint::Ints, ty).into_iter().flat_map(move |index| {
        modes.map(|(signed, scaled)| Operand::Indexed { index, signed, scaled })
    });
    // As often as each type of index.
    indexed.chain([Operand::Pointers; 4])
}

fn forms(case: &Case) -> Vec<Form> {
    let mut forms = vec![Form::Parameters; 2];
    for (position, operand) in case.operands.iter().enumerate() {
        if matches!(operand, Operand::Value(ty) | Operand::Index(ty) if ty.lane != Lane::Mask) {
            // Immediate forms are mostly of the last operand, and each depends on its value.
            let is_last = position > 0 && position + 1 == case.operands.len();
            let tries = if is_last && !is_memory(case.op) { 3 } else { 1 };
            forms.extend(vec![Form::Constant(position); tries]);
        }
    }
    if let [.., a, b] = case.operands[..]
        && a == b
    {
        forms.push(Form::Repeated);
    }
    if case.mask().is_some() {
        forms.extend([Form::MaskTrue, Form::MaskFalse, Form::MaskPartial]);
    }
    if case.op.info().format == Format::Lanewise {
        forms.extend([Form::Merged, Form::Zeroed]);
    }
    forms
}
