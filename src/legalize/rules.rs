//! The Rust half of the rules in `isle/legalize/`.

use super::Legalizer;
use crate::ir::isle::*;
use crate::ir::segment;
use crate::ir::types::{GRANULE_BITS, MAX_VSCALE};
use crate::target::Backend;
use cranelift_codegen::ir::types::I8X16;
use cranelift_codegen::ir::{InstBuilder, StackSlotData, StackSlotKind};
use smallvec::SmallVec;
use target_lexicon::Architecture;

include_rules!("isle_legalize.rs");
pub(super) use generated::{
    constructor_custom as custom, constructor_divide as divide, constructor_expand as expand,
    constructor_has as has, constructor_promote as promote, constructor_simplify as simplify,
};

const INTEGER_DIVISION_BY_ZERO: TrapCode = TrapCode::INTEGER_DIVISION_BY_ZERO;
const INTEGER_OVERFLOW: TrapCode = TrapCode::INTEGER_OVERFLOW;
const BAD_CONVERSION_TO_INTEGER: TrapCode = TrapCode::BAD_CONVERSION_TO_INTEGER;

impl Legalizer<'_> {
    fn value(&mut self, ty: Type, node: Node) -> Value {
        self.build(Def::new(ty, node))[0]
    }

    /// A value for each field of a group.
    fn map_fields(
        &mut self,
        ty: Type,
        count: usize,
        mut node: impl FnMut(usize) -> Node,
    ) -> Values {
        let values: SmallVec<[_; 4]> = (0..count).map(|k| self.value(ty, node(k))).collect();
        Values::new(&values).expect("there are as many fields as before")
    }
}

impl generated::Context for Legalizer<'_> {
    prelude_methods!();

    fn defined(&mut self, def: &Def) -> Value {
        self.build(*def)[0]
    }

    fn results_of(&mut self, def: &Def) -> Values {
        self.build(*def)
    }

    fn stand_in(&mut self, def: &Def) -> Value {
        match self.known.get(def) {
            Some(&value) => value,
            None => self.stand_ins(*def)[0],
        }
    }

    fn backend(&mut self) -> Backend {
        self.machine.backend
    }

    fn has_sve2(&mut self) -> bool {
        self.machine.has_sve2
    }

    fn is_x86(&mut self) -> bool {
        self.machine.architecture == Architecture::X86_64
    }

    fn known_vscale(&mut self) -> Option<u64> {
        self.machine.vscale().map(u64::from)
    }

    fn exactly(&mut self, ty: Type) -> Option<u64> {
        let vscale = if ty.is_scalable() { self.machine.vscale()? } else { 1 };
        Some(ty.lanes_at(vscale).into())
    }

    fn double_type(&mut self, ty: Type) -> Type {
        ty.with_lanes(ty.lanes() * 2)
    }

    fn wider_type(&mut self, ty: Type) -> Type {
        ty.as_int().double_width().unwrap_or(ty)
    }

    fn narrower_type(&mut self, ty: Type) -> Type {
        ty.as_int().half_width().unwrap_or(ty)
    }

    fn filled_with(&mut self, ty: Type, lane: Type) -> Type {
        ty.with_lane(lane.lane_type()).with_lanes(GRANULE_BITS / lane.lane_bits())
    }

    fn ones(&mut self, count: u64) -> u64 {
        low_bits(count as u32)
    }

    fn every(&mut self, stride: u64) -> u64 {
        (0..64).step_by(stride as usize).map(|bit| 1 << bit).sum()
    }

    fn float_of(&mut self, ty: Type, integer: u64) -> u64 {
        match ty.lane_type() {
            F32 => (integer as i64 as f32).to_bits().into(),
            _ => (integer as i64 as f64).to_bits(),
        }
    }

    fn fits(&mut self, extension: &Extension, value: Value, bits: u64) -> bool {
        self.widths.fits(self.dfg(), value, *extension, bits as u32)
    }

    fn redefine(&mut self, value: Value, def: &Def) -> Value {
        let inst = self.dfg().value_def(value).unwrap_inst();
        def.build(self.cursor.func.replace(inst));
        self.remember(*def, [value].into());
        value
    }

    fn field(&mut self, values: Values, index: u64) -> Value {
        values[index as usize]
    }

    fn field_count(&mut self, values: Values) -> u64 {
        values.len() as u64
    }

    fn u32_as_u64(&mut self, n: u32) -> u64 {
        n.into()
    }

    fn each(&mut self, ty: Type, op: &Op, values: Values) -> Values {
        self.map_fields(ty, values.len(), |k| Node::Unary { op: *op, a: values[k] })
    }

    fn concat_each(&mut self, ty: Type, low: Values, high: Values) -> Values {
        self.map_fields(ty, low.len(), |k| Node::Binary { op: Op::Concat, a: low[k], b: high[k] })
    }

    fn in_smaller_groups(&mut self, picks: Picks) -> Option<Picks> {
        picks.in_smaller_groups()
    }

    fn in_wider_lanes(&mut self, picks: Picks) -> Option<Picks> {
        picks.in_wider_lanes()
    }

    fn picks_of_first(&mut self, picks: Picks) -> Picks {
        picks.of_first()
    }

    fn picks_among_halves(&mut self, picks: Picks, half: u64, &side: &Side) -> Picks {
        let count = picks.group() / 2;
        let first = half as usize * count;
        let source = |i: usize| (picks.side(first + i) == side).then(|| picks.lane(first + i));
        // A lane that nothing wants stays in place, in a half that is read anyway.
        let spare = (0..count).find_map(source).map_or(0, |lane| lane - lane % count);
        Picks::from_fn(count, |i| source(i).unwrap_or(spare + i))
    }

    fn picks_joining_half(&mut self, picks: Picks, half: u64) -> Picks {
        let count = picks.group() / 2;
        Picks::from_sides(count, |i| (picks.side(half as usize * count + i), i))
    }

    fn picks_of_low_byte(&mut self, ty: Type) -> Picks {
        Picks::from_fn(ty.lane_type().bytes() as usize, |_| 0)
    }

    fn picks_from_byte(&mut self, first: u64) -> Picks {
        Picks::from_fn(16, |i| first as usize + i)
    }

    fn byte_sources(&mut self, ty: Type, picks: Picks) -> Value {
        let width = ty.lane_type().bytes() as usize;
        let bytes: [u64; 16] = core::array::from_fn(|at| picks.byte(width, at) as u64);
        segment(&mut self.cursor, I8, &bytes)
    }

    fn bytes_of_first(&mut self, ty: Type, picks: Picks) -> Value {
        let width = ty.lane_type().bytes() as usize;
        let byte = |at| if picks.side(at / width) == Side::First { 0xff } else { 0 };
        segment(&mut self.cursor, I8, &core::array::from_fn::<_, 16, _>(byte))
    }

    fn reload_segments(&mut self, address: Value, bytes: u64) -> Values {
        let access = self.scratch_access(I8X16);
        let load = |k| Node::Load { access, address, offset: 16 * k as i32 };
        self.map_fields(I8X16, bytes as usize / 16, load)
    }

    fn scalarized(&mut self, def: &Def) -> Value {
        let Some(count) = self.exactly(def.ty) else {
            return self.fail(*def, "there is no count of lanes to scalarize")[0];
        };
        let mut vector = None;
        for index in 0..count {
            let index = self.value(I64, Node::Const { bits: index });
            let node = def.node.map_operands(|a| {
                let lane = self.dfg().value_type(a).lane_type();
                self.value(lane, Node::Binary { op: Op::ExtractLane, a, b: index })
            });
            let scalar = self.value(def.ty.lane_type(), node);
            let node = match vector {
                None => Node::Unary { op: Op::Splat, a: scalar },
                Some(a) => Node::Ternary { op: Op::InsertLane, a, b: scalar, c: index },
            };
            vector = Some(self.value(def.ty, node));
        }
        vector.expect("a vector has lanes")
    }

    fn trap_if(&mut self, condition: Value, code: TrapCode) -> Values {
        self.cursor.ins().trapnz(condition, code);
        [].into()
    }

    fn scratch(&mut self, ty: Type, count: u64) -> Value {
        let lanes = ty.lanes_at(self.machine.vscale().unwrap_or(MAX_VSCALE));
        let size = count as u32 * lanes * ty.lane_bits() / 8;
        let slots = &mut self.cursor.func.sized_stack_slots;
        let empty = || slots.push(StackSlotData::new(StackSlotKind::ExplicitSlot, 0, 4));
        let slot = *self.scratch.get_or_insert_with(empty);
        slots[slot].size = slots[slot].size.max(size);
        self.cursor.ins().stack_addr(I64, slot, 0)
    }

    fn scratch_access(&mut self, ty: Type) -> Access {
        Access::from(MemFlagsData::new().with_notrap()).of_vector(ty)
    }
}
