//! The functions that Wasm code calls, in Wasmtime's convention: the instance and its caller's come
//! before the Wasm parameters.
//!
//! An entry takes no stack beyond what any Wasm function takes before its own check. It does no
//! iterations, and so leaves all to the Wasm loop, if the body's frame would pass the stack limit or
//! the processor lacks the body's instructions.

use super::{BUDGET, Backend, emit};
use crate::wasm::image::{Offsets, global_size};
use crate::{Symbol, Target};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{
    AbiParam, Block, ExtFuncData, ExternalName, Function, InstBuilder, MemFlagsData, Signature,
    Type, UserExternalName, UserFuncName, Value,
};
use cranelift_codegen::isa::CallConv;

/// What an entry calls.
#[derive(Clone, Copy)]
pub(super) enum Callee {
    Body,
    FeatureProbe,
}

impl Callee {
    fn name(self) -> UserExternalName {
        UserExternalName::new(0, self as u32)
    }

    pub fn symbol(self) -> Symbol {
        Symbol::Named(UserFuncName::User(self.name()))
    }
}

/// The code of `fn() -> (u64, u64)`, which reads the AArch64 registers that say whether there is SVE,
/// and which version. Linux answers for them on every processor. Other targets need none, because
/// Wasmtime checks their features when it loads an artifact.
pub(super) fn feature_probe(target: Target) -> &'static [u8] {
    const CODE: [[u8; 4]; 3] = [
        0xd538_0400u32.to_le_bytes(), // mrs x0, ID_AA64PFR0_EL1
        0xd538_0481u32.to_le_bytes(), // mrs x1, ID_AA64ZFR0_EL1
        0xd65f_03c0u32.to_le_bytes(), // ret
    ];
    if matches!(target, Target::Sve | Target::Sve2) { CODE.as_flattened() } else { &[] }
}

/// What the first added global says of the processor. It starts as zero, for unknown.
const HAS_FEATURES: i64 = 1;
const LACKS_FEATURES: i64 = 2;

/// The entry of a kernel whose body takes this much stack. The slots follow `offsets.global`.
pub(super) fn entry(backend: &Backend, offsets: &Offsets, stack_size: u64) -> Function {
    let mut func = Function::new();
    let (mut code, params) = Writer::open(&mut func, &[], &[I32]);
    let (instance, decline) = (params[0], code.block());
    if !feature_probe(backend.target()).is_empty() {
        code.check_processor(backend.target(), instance, offsets.global, decline);
    }

    let store = code.load(instance, offsets.store);
    let (limit, top) = (code.load(store, offsets.stack_limit), code.0.ins().get_stack_pointer(I64));
    let size = code.constant(stack_size.cast_signed());
    let bottom = code.0.ins().isub(top, size);
    let overflows = code.0.ins().icmp(IntCC::UnsignedLessThan, bottom, limit);
    code.leave_if(overflows, decline);

    let mut budget = code.constant(BUDGET.cast_signed());
    let counts_fuel = backend.limits().counts_fuel;
    if counts_fuel {
        // Fuel runs out on reaching zero, so all but one unit can be spent without a check failing.
        let (fuel, zero) = (code.load(store, offsets.fuel), code.constant(0));
        let is_spent = code.0.ins().icmp(IntCC::SignedGreaterThanOrEqual, fuel, zero);
        code.leave_if(is_spent, decline);
        let spendable = code.0.ins().bnot(fuel);
        budget = code.0.ins().umin(spendable, budget);
    }

    let memory = code.load(instance, offsets.memory);
    let (base, length) = (code.load(memory, offsets.base), code.load(memory, offsets.length));
    let first_slot = code.constant(i64::from(offsets.global) + global_size() as i64);
    let slots = code.0.ins().iadd(instance, first_slot);
    let [report, spent] =
        code.call(Callee::Body, emit::signature(), &[slots, base, length, budget]);
    if counts_fuel {
        let spent = code.0.ins().uextend(I64, spent);
        code.charge(store, offsets.fuel, spent);
    }
    code.0.ins().return_(&[report]);

    code.enter_cold(decline);
    let nothing = code.0.ins().iconst(I32, 0);
    code.0.ins().return_(&[nothing]);
    func
}

/// `fn(fuel: i32)`, which gives the guest back what a stub has cost it.
pub(super) fn refund(offsets: &Offsets) -> Function {
    let mut func = Function::new();
    let (mut code, params) = Writer::open(&mut func, &[I32], &[]);
    let (store, amount) =
        (code.load(params[0], offsets.store), code.0.ins().uextend(I64, params[2]));
    let negative = code.0.ins().ineg(amount);
    code.charge(store, offsets.fuel, negative);
    code.0.ins().return_(&[]);
    func
}

struct Writer<'a>(FuncCursor<'a>);

impl<'a> Writer<'a> {
    /// Starts a function with these Wasm parameters and results, and gives all its parameters.
    fn open(func: &'a mut Function, params: &[Type], results: &[Type]) -> (Self, Vec<Value>) {
        let types = [&[I64, I64], params].concat();
        func.signature.call_conv = CallConv::Tail;
        func.signature.params.extend(types.iter().copied().map(AbiParam::new));
        func.signature.returns.extend(results.iter().copied().map(AbiParam::new));
        let mut writer = Self(FuncCursor::new(func));
        let block = writer.block();
        writer.0.insert_block(block);
        let dfg = &mut writer.0.func.dfg;
        let params = types.into_iter().map(|ty| dfg.append_block_param(block, ty)).collect();
        (writer, params)
    }

    /// Goes to `decline` unless the processor has the target's instructions. The answer takes a trap
    /// into the operating system, so an instance keeps it in a global.
    fn check_processor(&mut self, target: Target, instance: Value, global: i32, decline: Block) {
        let (unsure, able) = (self.block(), self.block());
        let (known, has) = (self.load(instance, global), self.constant(HAS_FEATURES));
        let is_able = self.0.ins().icmp(IntCC::Equal, known, has);
        self.0.ins().brif(is_able, able, &[], unsure, &[]);

        self.enter_cold(unsure);
        self.leave_if(known, decline);
        let mut signature = Signature::new(CallConv::SystemV);
        signature.returns = vec![AbiParam::new(I64); 2];
        let [processor, version] = self.call(Callee::FeatureProbe, signature, &[]);
        // The fields `SVE` and `SVEver`.
        let (sve, sve2) = (self.constant(0xf << 32), self.constant(0xf));
        let mut features = self.0.ins().band(processor, sve);
        if target == Target::Sve2 {
            let version = self.0.ins().band(version, sve2);
            features = self.0.ins().umin(features, version);
        }
        let lacks = self.constant(LACKS_FEATURES);
        let answer = self.0.ins().select(features, has, lacks);
        self.0.ins().store(MemFlagsData::trusted(), answer, instance, global);
        self.0.ins().brif(features, able, &[], decline, &[]);
        self.0.insert_block(able);
    }

    fn charge(&mut self, store: Value, fuel: i32, amount: Value) {
        let before = self.load(store, fuel);
        let after = self.0.ins().iadd(before, amount);
        self.0.ins().store(MemFlagsData::trusted(), after, store, fuel);
    }

    fn call(&mut self, callee: Callee, signature: Signature, arguments: &[Value]) -> [Value; 2] {
        let func = &mut *self.0.func;
        let name = ExternalName::User(func.declare_imported_user_function(callee.name()));
        let signature = func.import_signature(signature);
        let callee = func.import_function(ExtFuncData {
            name,
            signature,
            colocated: true,
            patchable: false,
        });
        let call = self.0.ins().call(callee, arguments);
        self.0.func.dfg.inst_results(call).try_into().expect("both callees have two results")
    }

    fn leave_if(&mut self, condition: Value, to: Block) {
        let next = self.block();
        self.0.ins().brif(condition, to, &[], next, &[]);
        self.0.insert_block(next);
    }

    fn load(&mut self, address: Value, offset: i32) -> Value {
        self.0.ins().load(I64, MemFlagsData::trusted(), address, offset)
    }

    fn constant(&mut self, value: i64) -> Value {
        self.0.ins().iconst(I64, value)
    }

    fn block(&mut self) -> Block {
        self.0.func.dfg.make_block()
    }

    fn enter_cold(&mut self, block: Block) {
        self.0.insert_block(block);
        self.0.func.layout.set_cold(block);
    }
}
