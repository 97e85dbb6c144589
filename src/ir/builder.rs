//! The builder extension.

use super::{Access, Addresses, Def, Node, Op, Picks, Values};
use core::fmt;
use core::marker::PhantomData;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{Inst, InstBuilderBase, Type, Value};

/// Adds [`vector`](Self::vector) to every one of Cranelift's instruction builders.
///
/// ```
/// use cranelift_codegen::ir::{MemFlagsData, Value};
/// use cranelift_frontend::FunctionBuilder;
/// use cranelift_scalable::{VectorInstBuilder, types};
///
/// /// Loads the first `len` elements at `address`, or as many as fit a register.
/// fn load_some(builder: &mut FunctionBuilder, address: Value, zero: Value, len: Value) -> Value {
///     let mask = builder.ins().vector().lane_mask(types::I1X4XN, zero, len);
///     let flags = MemFlagsData::trusted();
///     builder.ins().vector().masked_load(types::I32X4XN, flags, address, mask, None)
/// }
/// ```
pub trait VectorInstBuilder<'f>: InstBuilderBase<'f> {
    /// Builds an operation on scalable vectors, fixed vectors or masks.
    fn vector(self) -> VectorBuilder<'f, Self> {
        VectorBuilder { inner: self, function: PhantomData }
    }
}

impl<'f, B: InstBuilderBase<'f>> VectorInstBuilder<'f> for B {}

/// Builds one vector operation. Each method has the name of its opcode in the text form.
///
/// No method checks types: compiling the function does, and names what is wrong.
/// A lane that is off touches no memory and never traps. Shifts and rotations take their
/// amount modulo the lane width.
#[must_use = "it builds nothing until one of its methods is called"]
pub struct VectorBuilder<'f, B> {
    inner: B,
    function: PhantomData<&'f ()>,
}

impl<B> fmt::Debug for VectorBuilder<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("VectorBuilder").finish_non_exhaustive()
    }
}

// The methods of operations that have nothing but operands, and the `doc!` macro.
include!(concat!(env!("OUT_DIR"), "/builder.rs"));

impl<'f, B: InstBuilderBase<'f>> VectorBuilder<'f, B> {
    /// Builds an operation whose result has the type `ty`.
    fn typed(self, ty: Type, node: Node) -> Value {
        let (inst, dfg) = Def::new(ty, node).build_vector(self.inner);
        dfg.first_result(inst)
    }

    /// Builds an operation whose operands decide its type.
    fn inferred(self, node: Node) -> Value {
        let ty = Def::infer(self.inner.data_flow_graph(), node).ty;
        self.typed(ty, node)
    }

    /// Builds a store of values like `value`.
    fn storing(self, value: Value, access: Access, node: impl FnOnce(Access) -> Node) -> Inst {
        let ty = self.inner.data_flow_graph().value_type(value);
        Def::new(ty, node(access.of_vector(ty))).build_vector(self.inner).0
    }

    #[doc = doc!(load)]
    pub fn load(self, ty: Type, access: impl Into<Access>, address: Value, offset: i32) -> Value {
        let access = access.into().of_vector(ty);
        self.typed(ty, Node::Load { access, address, offset })
    }

    #[doc = doc!(store)]
    pub fn store(
        self,
        access: impl Into<Access>,
        value: Value,
        address: Value,
        offset: i32,
    ) -> Inst {
        self.storing(value, access.into(), |access| Node::Store { access, value, address, offset })
    }

    #[doc = doc!(masked_load)]
    pub fn masked_load(
        self,
        ty: Type,
        access: impl Into<Access>,
        address: Value,
        mask: Value,
        passthru: Option<Value>,
    ) -> Value {
        let (access, passthru) = (access.into().of_vector(ty), passthru.into());
        self.typed(ty, Node::MaskedLoad { access, address, mask, passthru })
    }

    #[doc = doc!(masked_store)]
    pub fn masked_store(
        self,
        access: impl Into<Access>,
        value: Value,
        address: Value,
        mask: Value,
    ) -> Inst {
        self.storing(value, access.into(), |access| Node::MaskedStore {
            access,
            value,
            address,
            mask,
        })
    }

    #[doc = doc!(masked_gather)]
    pub fn masked_gather(
        self,
        ty: Type,
        access: impl Into<Access>,
        addresses: impl Into<Addresses>,
        mask: Value,
        passthru: Option<Value>,
    ) -> Value {
        let access = access.into().of_vector(ty);
        let (addresses, passthru) = (addresses.into(), passthru.into());
        self.typed(ty, Node::Gather { access, addresses, mask, passthru })
    }

    #[doc = doc!(masked_scatter)]
    pub fn masked_scatter(
        self,
        access: impl Into<Access>,
        value: Value,
        addresses: impl Into<Addresses>,
        mask: Value,
    ) -> Inst {
        let addresses = addresses.into();
        self.storing(value, access.into(), |access| Node::Scatter {
            access,
            value,
            addresses,
            mask,
        })
    }

    #[doc = doc!(masked_load_group)]
    pub fn masked_load_group<const N: usize>(
        self,
        ty: Type,
        access: impl Into<Access>,
        address: Value,
        mask: Value,
    ) -> [Value; N] {
        const { assert!(2 <= N && N <= Values::CAPACITY, "a group has 2 to 4 fields") };
        let access = access.into().of_vector(ty);
        let node = Node::LoadGroup { access, count: N as u32, address, mask };
        let (inst, dfg) = Def::new(ty, node).build_vector(self.inner);
        core::array::from_fn(|field| dfg.inst_results(inst)[field])
    }

    #[doc = doc!(masked_store_group)]
    pub fn masked_store_group<const N: usize>(
        self,
        access: impl Into<Access>,
        values: [Value; N],
        address: Value,
        mask: Value,
    ) -> Inst {
        const { assert!(2 <= N && N <= Values::CAPACITY, "a group has 2 to 4 fields") };
        let values = Values::from(values);
        self.storing(values[0], access.into(), |access| Node::StoreGroup {
            access,
            values,
            address,
            mask,
        })
    }

    #[doc = doc!(mask_const)]
    pub fn mask_const(self, ty: Type, bits: u16) -> Value {
        self.typed(ty, Node::MaskConst { bits: bits.into() })
    }

    #[doc = doc!(mask_icmp)]
    pub fn mask_icmp(self, cc: IntCC, a: Value, b: Value) -> Value {
        self.inferred(Node::IntCompare { cc, a, b })
    }

    #[doc = doc!(mask_fcmp)]
    pub fn mask_fcmp(self, cc: FloatCC, a: Value, b: Value) -> Value {
        self.inferred(Node::FloatCompare { cc, a, b })
    }

    #[doc = doc!(shuffle_lanes)]
    pub fn shuffle_lanes(self, a: Value, b: Value, picks: &[u8]) -> Value {
        self.inferred(Node::Shuffle { a, b, picks: Picks::new(picks) })
    }

    #[doc = doc!(lookup)]
    pub fn lookup<const N: usize>(self, indices: Value, tables: [Value; N]) -> Value {
        const { assert!(1 <= N && N <= Values::CAPACITY, "there are 1 to 4 tables") };
        self.inferred(Node::Lookup { indices, tables: tables.into() })
    }

    #[doc = doc!(splice)]
    pub fn splice(self, a: Value, b: Value, offset: i8) -> Value {
        self.inferred(Node::Splice { a, b, offset: offset.into() })
    }
}
