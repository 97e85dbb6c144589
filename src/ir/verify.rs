//! Checks our operations against the opcode table, and the rest with the stock verifier.

use super::types::{GRANULE_BITS, I1, LANE_COUNTS, LANE_TYPES, MAX_VSCALE};
use super::{
    Access, Addresses, Class, Constraint, Def, Effect, Extension, Node, Op, Origin, Picks, Values,
    VectorType, View, is_carrier, segment_lanes,
};
use crate::error::{Error, Result};
use cranelift_codegen::ir::entities::AnyEntity;
use cranelift_codegen::ir::types::{F16, F32, F64, I8, I8X16, I16, I32, I64};
use cranelift_codegen::ir::{
    ArgumentPurpose, DataFlowGraph, Endianness, Function, Inst, InstructionData, Opcode, Type,
    Value,
};
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::settings::{self, Flags, FlagsOrIsa};

/// How far a function is through the pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Before legalization, when internal operations are errors.
    Source,
    Legalized,
}

/// Checks an imported function, with the stock verifier too. That refuses the instructions that
/// depend on flags or conventions, such as `get_pinned_reg`, unless it has an ISA.
pub(crate) fn verify(func: &Function, stage: Stage, isa: Option<&dyn TargetIsa>) -> Result<()> {
    check_values(func)?;
    for inst in func.layout.blocks().flat_map(|block| func.layout.block_insts(block)) {
        let checked = match func.dfg.vector_def(inst) {
            Some(def) => check_def(&func.dfg, def, stage),
            None => check_stock(&func.dfg, inst),
        };
        checked.map_err(|error| error.at(inst))?;
    }

    let flags = isa.map_or_else(|| Flags::new(settings::builder()), |isa| isa.flags().clone());
    cranelift_codegen::verify_function(func, FlagsOrIsa { flags: &flags, isa }).map_err(|errors| {
        let first = &errors.0[0];
        let cause = respell_types(&first.message);
        match first.location {
            AnyEntity::Inst(inst) => Error::invalid(cause).at(inst),
            AnyEntity::Function => Error::invalid(cause),
            entity => Error::invalid(format_args!("{entity}: {cause}")),
        }
    })
}

/// Checks that there is a body, that its values exist, and that their types are ours or stock.
pub(super) fn check_values(func: &Function) -> Result<()> {
    let dfg = &func.dfg;
    if func.layout.entry_block().is_none() {
        return Err(Error::invalid("the function has no blocks"));
    }
    for signature in dfg.signatures.values().chain([&func.signature]) {
        for param in signature.params.iter().chain(&signature.returns) {
            if param.value_type.is_carrier() && param.purpose != ArgumentPurpose::Normal {
                let (ty, purpose) = (param.value_type.name(), param.purpose);
                return Err(Error::invalid(format_args!("{ty} cannot be passed as `{purpose}`")));
            }
        }
    }
    for block in func.layout.blocks() {
        dfg.block_param_types(block).try_for_each(check_type)?;
        for inst in func.layout.block_insts(block) {
            for value in dfg.inst_values(inst).chain(dfg.inst_results(inst).iter().copied()) {
                if !dfg.value_is_valid(value) {
                    let cause = format_args!("{value} is not a value of this function");
                    return Err(Error::invalid(cause).at(inst));
                }
                check_type(dfg.value_type(value)).map_err(|error| error.at(inst))?;
            }
        }
    }
    let signatures = dfg.signatures.values().chain([&func.signature]);
    let mut params = signatures.flat_map(|sig| sig.params.iter().chain(&sig.returns));
    params.try_for_each(|param| check_type(param.value_type))
}

fn check_type(ty: Type) -> Result<()> {
    if ty.is_dynamic_vector() {
        Err(Error::unsupported(
            "Cranelift's dynamic vector types cannot be mixed with ours: take `I32X4XN` and its \
             kin from `cranelift_scalable::types`, not from `cranelift_codegen::ir::types`",
        ))
    } else if ty.is_lane() || ty.is_known_vector() {
        Ok(())
    } else if ty.is_vector() {
        Err(Error::invalid(format_args!("there is no vector type {ty}")))
    } else {
        Err(Error::invalid("a value has an invalid type"))
    }
}

/// Keeps from the stock verifier what it would panic on or let through.
pub(super) fn check_stock(dfg: &DataFlowGraph, inst: Inst) -> Result<()> {
    let data = &dfg.insts[inst];
    if let InstructionData::Call { func_ref, .. }
    | InstructionData::TryCall { func_ref, .. }
    | InstructionData::FuncAddr { func_ref, .. } = *data
        && dfg.ext_funcs.get(func_ref).is_some_and(is_carrier)
    {
        return Err(Error::invalid(
            "this is not a well-formed vector operation: names that start with `__scalable_` \
             are reserved, and an alias region must be one of this function's",
        ));
    }

    let opcode = data.opcode();
    if let Some(allowed) = opcode.constraints().ctrl_typeset()
        && !allowed.contains(dfg.ctrl_typevar(inst))
    {
        return Err(no_such_form(opcode, dfg.ctrl_typevar(inst)));
    }
    if opcode.is_call() || opcode.is_terminator() {
        return Ok(());
    }
    match value_types(dfg, inst).find(|ty| ty.is_carrier()) {
        Some(ty) => Err(no_such_form(opcode, ty)),
        None => Ok(()),
    }
}

pub(super) fn no_such_form(opcode: Opcode, ty: Type) -> Error {
    Error::invalid(format_args!("`{opcode}` does not work on {}", ty.name()))
}

/// The types of the operands and results of `inst`.
pub(super) fn value_types(dfg: &DataFlowGraph, inst: Inst) -> impl Iterator<Item = Type> {
    dfg.inst_args(inst).iter().chain(dfg.inst_results(inst)).map(|&value| dfg.value_type(value))
}

/// The type of an operation's results, or of what it stores, given its controlling type.
pub(crate) fn result_type(op: Op, controlling: Type) -> Type {
    match op.info().result {
        Constraint::Lane => controlling.lane_type(),
        Constraint::Segment => controlling.segment(),
        Constraint::Mask => controlling.mask(),
        Constraint::I8 => I8,
        Constraint::I64 => I64,
        _ => controlling,
    }
}

/// Checks one of our operations against its row of the opcode table.
pub(super) fn check_def(dfg: &DataFlowGraph, def: Def, stage: Stage) -> Result<()> {
    let op = def.node.op().expect("every vector operation has a row");
    let info = op.info();
    if info.origin == Origin::Internal && stage == Stage::Source {
        return Err(Error::invalid(format_args!("`{}` is internal to legalization", info.name)));
    }

    let controlling = def.controlling_type(dfg);
    if !info.class.contains(controlling) {
        let (class, ty) = (info.class.description(), controlling.name());
        return Err(Error::invalid(format_args!("`{}` works on {class}, not {ty}", info.name)));
    }
    if info.result == Constraint::Segment && controlling.granule_bits() < GRANULE_BITS {
        return Err(Error::invalid(format_args!("{} may have no 128 bits", controlling.name())));
    }
    let expected = result_type(op, controlling);
    if def.ty != expected {
        let (found, expected) = (def.ty.name(), expected.name());
        return Err(Error::invalid(format_args!("the result is {found}, but must be {expected}")));
    }

    let mut previous = controlling;
    for (name, constraint, value) in named_operands(op, def.node) {
        let ty = dfg.value_type(value);
        if let Err(expected) = constraint.check(ty, controlling, previous) {
            let cause = format_args!("`{name}` ({value}) is {}, but must be {expected}", ty.name());
            return Err(Error::invalid(cause));
        }
        previous = ty;
    }
    if let Some(access) = def.node.access() {
        check_access(access, controlling, info.effect, stage)?;
    }
    check_immediates(def, stage)
}

/// Pairs each operand with its name and constraint. Some entries of a row take several.
fn named_operands(op: Op, node: Node) -> impl Iterator<Item = (&'static str, Constraint, Value)> {
    let entries = op.info().operands.iter().flat_map(move |&(name, constraint)| {
        let (entries, count) = match (constraint, node) {
            (Constraint::Group, Node::StoreGroup { values, .. })
            | (Constraint::Tables, Node::Lookup { tables: values, .. }) => {
                ([(name, constraint); Values::CAPACITY], values.len())
            }
            (
                Constraint::Addresses,
                Node::Gather { addresses: Addresses::Indexed { .. }, .. }
                | Node::Scatter { addresses: Addresses::Indexed { .. }, .. },
            ) => {
                let (base, index) = (("base", Constraint::I64), ("index", Constraint::Ints));
                ([base, index, index, index], 2)
            }
            _ => ([(name, constraint); Values::CAPACITY], 1),
        };
        entries.into_iter().take(count)
    });
    entries.zip(node.operands()).map(|((name, constraint), value)| (name, constraint, value))
}

fn check_access(access: Access, ty: Type, effect: Effect, stage: Stage) -> Result<()> {
    if access.flags.explicit_endianness() == Some(Endianness::Big) {
        return Err(Error::unsupported("vector accesses cannot be big-endian"));
    }
    let (memory, lane) = (access.memory, ty.lane_type());
    let is_narrower = memory.is_int() && lane.is_int() && memory.bits() < lane.bits();
    let (memory_name, extends) = (memory.name(), access.extension != Extension::None);
    let cause = match effect {
        _ if access.extension == Extension::Any && stage == Stage::Source => {
            "`anyext` is internal to legalization".to_owned()
        }
        Effect::Stores if access.flags.readonly() => "a store cannot be `readonly`".to_owned(),
        Effect::Stores if extends => "a store cannot extend".to_owned(),
        Effect::Stores if memory != lane && !is_narrower => {
            format!("{lane} lanes cannot be truncated to {memory_name}")
        }
        Effect::Loads if !extends && memory != lane => "a load cannot truncate".to_owned(),
        Effect::Loads if extends && !is_narrower => {
            format!("{memory_name} cannot be extended to {lane} lanes")
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(cause))
}

fn check_immediates(def: Def, stage: Stage) -> Result<()> {
    let (ty, lanes) = (def.ty.name(), i64::from(def.ty.lanes()));
    let fields = match def.node {
        Node::LoadGroup { count, .. } => count as usize,
        Node::StoreGroup { values, .. } => values.len(),
        _ => Values::CAPACITY,
    };
    let cause = match def.node {
        _ if !(2..=Values::CAPACITY).contains(&fields) => "a group has 2 to 4 fields".to_owned(),
        Node::MaskConst { .. } if def.ty.is_scalable() && stage == Stage::Source => {
            format!("`mask_const` needs a fixed type, not {ty}")
        }
        Node::MaskConst { bits } if !def.ty.is_scalable() && bits >> lanes != 0 => {
            format!("{bits:#x} has bits past the {lanes} lanes of {ty}")
        }
        Node::Splice { offset, .. }
            if stage == Stage::Source && !(-lanes..lanes).contains(&offset) =>
        {
            format!("the offset is {offset}, but must be from -{lanes} to {} for {ty}", lanes - 1)
        }
        Node::Lookup { tables, .. } if tables.is_empty() => "there are 1 to 4 tables".to_owned(),
        Node::Shuffle { picks, .. } => return check_picks(picks, def.ty, stage),
        _ => return Ok(()),
    };
    Err(Error::invalid(cause))
}

fn check_picks(picks: Picks, ty: Type, stage: Stage) -> Result<()> {
    let (group, name) = (picks.group(), ty.name());
    // A back end that knows `vscale` gives fixed vectors scalable types.
    let is_source = stage == Stage::Source;
    let cause = if !LANE_COUNTS.contains(&(group as u32)) {
        "there must be 2, 4, 8 or 16 picks".to_owned()
    } else if is_source && group > ty.lanes() as usize {
        format!("{name} has no group of {group} lanes")
    } else if is_source && ty.is_scalable() && group > segment_lanes(ty) {
        format!("{group} lanes of {name} are over 128 bits: use `permute` to move lanes further")
    } else if let Some(pick) = picks.as_slice().iter().find(|&&pick| usize::from(pick) >= 2 * group)
    {
        format!("{pick} is no lane of two groups of {group}")
    } else {
        return Ok(());
    };
    Err(Error::invalid(cause))
}

impl Class {
    pub(crate) fn contains(self, ty: Type) -> bool {
        let lanes: &[Type] = match self {
            Class::ScalarInt => return [I8, I16, I32, I64].contains(&ty),
            Class::Bytes => return ty.pinned() == I8X16,
            Class::Real => return [F32, F64].contains(&ty.lane_type()),
            Class::Int => &[I8, I16, I32, I64],
            Class::WideInt => &[I16, I32, I64],
            Class::FixedPoint => &[I16, I32],
            Class::Float => &[F32, F64],
            Class::AnyFloat => &[F16, F32, F64],
            Class::Data => &[I8, I16, I32, I64, F16, F32, F64],
            Class::Mask => &[I1],
            Class::Any => &LANE_TYPES,
        };
        ty.is_vector() && lanes.contains(&ty.lane_type())
    }

    pub(crate) fn description(self) -> &'static str {
        match self {
            Class::Int => "vectors of integers",
            Class::WideInt => "vectors of i16, i32 or i64",
            Class::FixedPoint => "vectors of i16 or i32",
            Class::Bytes => "i8x16 and i8x16xN",
            Class::Float => "vectors of f32 or f64",
            Class::Real => "f32, f64 and their vectors",
            Class::AnyFloat => "vectors of floats",
            Class::Data => "vectors of integers or floats",
            Class::Mask => "masks",
            Class::Any => "vectors and masks",
            Class::ScalarInt => "scalar integers of at most 64 bits",
        }
    }
}

impl Constraint {
    /// Says what the operand must be, if it is not. `previous` is the type of the one before it.
    fn check(
        self,
        ty: Type,
        controlling: Type,
        previous: Type,
    ) -> core::result::Result<(), String> {
        let exactly = |wanted: Type| match ty == wanted {
            true => Ok(()),
            false => Err(wanted.name().to_string()),
        };
        let like = |holds: bool, what: &str| match holds {
            true => Ok(()),
            false => Err(format!("{what} {}", controlling.name())),
        };
        let lanes_of =
            |class: Class| class.contains(ty) && ty.lane_count() == controlling.lane_count();
        let widens = |narrow: Type, wide: Type| match controlling.has_float_lanes() {
            true => lanes_of(Class::AnyFloat) && 2 * narrow.lane_bits() == wide.lane_bits(),
            false => lanes_of(Class::Int) && narrow.lane_bits() < wide.lane_bits(),
        };
        let same_bits =
            || ty.bits() == controlling.bits() && ty.is_scalable() == controlling.is_scalable();

        match self {
            Self::Same | Self::Passthru | Self::Group => exactly(controlling),
            Self::Lane => exactly(controlling.lane_type()),
            Self::Mask => exactly(controlling.mask()),
            Self::Addresses => exactly(controlling.with_lane(I64)),
            Self::Previous => exactly(previous),
            Self::Indices => exactly(controlling.as_int()),
            Self::Tables => exactly(I8X16),
            Self::Segment if controlling.granule_bits() < GRANULE_BITS => {
                Err(format!("128 bits, which do not fit in {}", controlling.name()))
            }
            Self::Segment => exactly(controlling.segment()),
            Self::I8 => exactly(I8),
            Self::I64 => exactly(I64),
            // Import has made a splat of each scalar amount.
            Self::Amount => like(ty == controlling, "a scalar integer or"),
            Self::Ints => like(lanes_of(Class::Int), "integers, in as many lanes as"),
            Self::Floats => like(lanes_of(Class::Float), "f32 or f64, in as many lanes as"),
            Self::Narrower if controlling.has_float_lanes() => {
                like(widens(ty, controlling), "floats of half the width, in as many lanes as")
            }
            Self::Wider if controlling.has_float_lanes() => {
                like(widens(controlling, ty), "floats of twice the width, in as many lanes as")
            }
            Self::Narrower => {
                like(widens(ty, controlling), "narrower integers, in as many lanes as")
            }
            Self::Wider => like(widens(controlling, ty), "wider integers, in as many lanes as"),
            Self::SameBits => {
                like(Class::Data.contains(ty) && same_bits(), "a vector with as many bits as")
            }
            Self::Subdivided => {
                let ratio = ty.lane_count() / controlling.lane_count();
                let holds = Class::Int.contains(ty) && same_bits() && matches!(ratio, 2 | 4);
                like(holds, "integers in 2 or 4 times the lanes, with as many bits as")
            }
            Self::ScalarInt if Class::ScalarInt.contains(ty) => Ok(()),
            Self::ScalarInt => Err("a scalar integer of at most 64 bits".to_owned()),
            Self::Unchecked | Self::Nothing => Ok(()),
        }
    }
}

/// Replaces each carrier type in a text that Cranelift wrote by our name for it.
pub(crate) fn respell_types(text: &str) -> String {
    let carrier = |word: &str| {
        let (lane, count) = word.split_once('x')?;
        let count = count.parse().ok()?;
        let is_ours = LANE_COUNTS.iter().any(|&n| count == n || count == n * MAX_VSCALE);
        LANE_TYPES.into_iter().find(|ty| is_ours && ty.to_string() == lane)?.by(count)
    };
    let is_separator = |c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '%';

    let mut out = String::with_capacity(text.len());
    let mut in_string = false;
    for piece in text.split_inclusive(is_separator) {
        let word = piece.strip_suffix(is_separator).unwrap_or(piece);
        match carrier(word).filter(|_| !in_string) {
            Some(ty) => out += &format!("{}{}", ty.name(), &piece[word.len()..]),
            None => out += piece,
        }
        in_string ^= piece.ends_with('"');
    }
    out
}
