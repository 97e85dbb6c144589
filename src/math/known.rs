//! Turns calls of functions that the user says are libm's into operations.

use crate::error::{Error, Result};
use crate::ir::{Def, Node, Op, View};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::types::{F32, F64};
use cranelift_codegen::ir::{
    AbiParam, ExternalName, FuncRef, Function, Inst, InstBuilder, InstructionData, Opcode, Type,
    UserFuncName, Value,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// Which calls become [math operations](crate::VectorBuilder::exp). By default none does, because
/// the last bits of a result may change and `errno` is no longer set.
///
/// ```
/// use cranelift_codegen::ir::UserFuncName;
/// use cranelift_scalable::{KnownFunction, Options};
///
/// let mut options = Options::default();
/// options.math.libm_names = true;
/// options.math.functions.push(KnownFunction::new(UserFuncName::user(0, 7), "expf")?);
/// # Ok::<(), cranelift_scalable::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MathOptions {
    /// Whether a callee that has the name and the signature of one of libm's functions is that
    /// function. The name is the one in the module, or a `%name` of the text form.
    pub libm_names: bool,
    /// Callees that are libm's functions under other names.
    pub functions: Vec<KnownFunction>,
}

/// A promise that a callee computes one of libm's functions, and does nothing else.
#[derive(Clone, Debug)]
pub struct KnownFunction {
    name: UserFuncName,
    libm: Libm,
}

impl KnownFunction {
    /// Declares that the callee `name` is libm's `function`, such as `exp` or `atan2f`. In a
    /// module, the name of the function `id` is `UserFuncName::user(0, id.as_u32())`.
    ///
    /// # Errors
    ///
    /// Fails unless `function` is a math operation, `sqrt`, `fabs`, `fmin`, `fmax`, `floor`,
    /// `ceil`, `trunc`, `round`, `copysign` or `fma`, with an `f` after it for `f32`.
    pub fn new(name: UserFuncName, function: &str) -> Result<Self> {
        match Libm::named(function) {
            Some(libm) => Ok(Self { name, libm }),
            None => {
                Err(Error::unsupported(format_args!("`{function}` is no known function of libm")))
            }
        }
    }
}

/// One of libm's functions.
#[derive(Clone, Copy, Debug)]
struct Libm {
    meaning: Meaning,
    ty: Type,
}

#[derive(Clone, Copy, Debug)]
enum Meaning {
    Op(Op),
    /// To the nearest integer, ties away from zero.
    Round,
    /// The operand that has this relation to the other, or the one that is no NaN.
    Extreme(FloatCC),
}

impl Libm {
    fn named(name: &str) -> Option<Self> {
        // The double form comes first, because `erf` ends as the others' float forms do.
        if let Some(meaning) = Meaning::named(name) {
            return Some(Self { meaning, ty: F64 });
        }
        Some(Self { meaning: Meaning::named(name.strip_suffix('f')?)?, ty: F32 })
    }

    fn fits(self, func: &Function, callee: FuncRef) -> bool {
        let count = match self.meaning {
            Meaning::Op(op) => op.info().operands.len(),
            Meaning::Round => 1,
            Meaning::Extreme(_) => 2,
        };
        let floats = |params: &[AbiParam], count| params == vec![AbiParam::new(self.ty); count];
        let signature = func.dfg.signatures.get(func.dfg.ext_funcs[callee].signature);
        signature.is_some_and(|it| floats(&it.params, count) && floats(&it.returns, 1))
    }
}

impl Meaning {
    fn named(name: &str) -> Option<Self> {
        let is_named = |op: &Op| op.is_math() && op.info().name == name;
        Some(match name {
            "round" => Self::Round,
            "fmin" => Self::Extreme(FloatCC::LessThan),
            "fmax" => Self::Extreme(FloatCC::GreaterThan),
            "sqrt" => Self::Op(Op::Sqrt),
            "fabs" => Self::Op(Op::Fabs),
            "floor" => Self::Op(Op::Floor),
            "ceil" => Self::Op(Op::Ceil),
            "trunc" => Self::Op(Op::Trunc),
            "copysign" => Self::Op(Op::Fcopysign),
            "fma" => Self::Op(Op::Fma),
            _ => Self::Op(Op::ALL.iter().copied().find(is_named)?),
        })
    }
}

impl MathOptions {
    /// The callees of `func` that [`Self::libm_names`] covers, given the name that a module has
    /// for each of its functions.
    pub(crate) fn named_in_module<'m>(
        &self,
        func: &Function,
        symbol: impl Fn(u32) -> Option<&'m str>,
    ) -> Vec<KnownFunction> {
        let known = |callee| {
            let name = callee_name(func, callee)?;
            let user = name.get_user().filter(|user| user.namespace == 0)?;
            let libm = Libm::named(symbol(user.index)?)?;
            libm.fits(func, callee).then_some(KnownFunction { name, libm })
        };
        if self.libm_names {
            func.dfg.ext_funcs.keys().filter_map(known).collect()
        } else {
            Vec::new()
        }
    }

    fn function(&self, func: &Function, callee: FuncRef) -> Result<Option<Libm>> {
        let Some(name) = callee_name(func, callee) else { return Ok(None) };
        if let Some(&KnownFunction { libm, .. }) = self.functions.iter().find(|it| it.name == name)
        {
            if !libm.fits(func, callee) {
                let cause = format_args!(
                    "{name} lacks the signature of the function that it is said to be"
                );
                return Err(Error::invalid(cause));
            }
            return Ok(Some(libm));
        }
        Ok(match &name {
            UserFuncName::Testcase(text) if self.libm_names => {
                let libm = str::from_utf8(text.raw()).ok().and_then(Libm::named);
                libm.filter(|libm| libm.fits(func, callee))
            }
            _ => None,
        })
    }

    /// The calls that are to become operations.
    pub(crate) fn calls(&self, func: &Function) -> Result<KnownCalls> {
        let mut calls = Vec::new();
        if !self.libm_names && self.functions.is_empty() {
            return Ok(KnownCalls(calls));
        }
        for inst in func.layout.blocks().flat_map(|block| func.layout.block_insts(block)) {
            if let InstructionData::Call { opcode: Opcode::Call, func_ref, .. } =
                func.dfg.insts[inst]
                && let Some(libm) = self.function(func, func_ref).map_err(|error| error.at(inst))?
            {
                calls.push((inst, libm));
            }
        }
        Ok(KnownCalls(calls))
    }
}

fn callee_name(func: &Function, callee: FuncRef) -> Option<UserFuncName> {
    match &func.dfg.ext_funcs.get(callee)?.name {
        ExternalName::User(name) => {
            Some(UserFuncName::User(func.params.user_named_funcs().get(*name)?.clone()))
        }
        ExternalName::TestCase(name) => Some(UserFuncName::Testcase(name.clone())),
        _ => None,
    }
}

/// The calls of known functions in one function.
pub(crate) struct KnownCalls(Vec<(Inst, Libm)>);

impl KnownCalls {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Replaces them in a verified function.
    pub fn replace(&self, func: &mut Function) {
        if self.is_empty() {
            return;
        }
        func.dfg.resolve_all_aliases();
        let numbers = self.never_nan(func);
        for &(inst, Libm { meaning, ty }) in &self.0 {
            let args = func.dfg.inst_args(inst).to_vec();
            let mut cursor = FuncCursor::new(func).at_inst(inst);
            cursor.use_srcloc(inst);
            let node = match meaning {
                Meaning::Op(op) => Node::plain(op, &args).expect("it has at most three operands"),
                Meaning::Round => {
                    // Adding a whole half would carry the float just below it up to 1.
                    let half = match ty {
                        F32 => cursor.ins().f32const(0.5f32.next_down()),
                        _ => cursor.ins().f64const(0.5f64.next_down()),
                    };
                    let half = cursor.ins().fcopysign(half, args[0]);
                    Node::Unary { op: Op::Trunc, a: cursor.ins().fadd(args[0], half) }
                }
                Meaning::Extreme(cc) => {
                    let is_swapped = numbers.contains(&args[1]);
                    let (kept, rival) =
                        if is_swapped { (args[1], args[0]) } else { (args[0], args[1]) };
                    let mut wins = cursor.ins().fcmp(cc, rival, kept);
                    if !numbers.contains(&kept) {
                        let is_nan = cursor.ins().fcmp(FloatCC::Unordered, kept, kept);
                        wins = cursor.ins().bor(wins, is_nan);
                    }
                    Node::Ternary { op: Op::Select, a: wins, b: rival, c: kept }
                }
            };
            Def::new(ty, node).build(func.replace(inst));
        }
    }

    /// Some values that cannot be NaN. With one, `fmax` is a plain comparison and a choice, which
    /// is one instruction on x86, and in a loop a maximum that the vectorizer knows.
    fn never_nan(&self, func: &Function) -> FxHashSet<Value> {
        let dfg = &func.dfg;
        // For each candidate, how many of its sources must be doubted before it is.
        let mut margins = FxHashMap::<Value, u32>::default();
        let mut users = FxHashMap::<Value, Vec<Value>>::default();
        let mut doubted = Vec::new();
        for &(inst, _) in self.0.iter().filter(|(_, it)| matches!(it.meaning, Meaning::Extreme(_)))
        {
            let result = dfg.first_result(inst);
            margins.insert(result, 2);
            dfg.inst_args(inst).iter().for_each(|&arg| users.entry(arg).or_default().push(result));
        }
        for branch in func.layout.blocks().filter_map(|block| func.layout.last_inst(block)) {
            for edge in
                dfg.insts[branch].branch_destination(&dfg.jump_tables, &dfg.exception_tables)
            {
                let params = dfg.block_params(edge.block(&dfg.value_lists));
                for (&param, argument) in params.iter().zip(edge.args(&dfg.value_lists)) {
                    margins.insert(param, 1);
                    match argument.as_value() {
                        Some(value) => users.entry(value).or_default().push(param),
                        None => doubted.push(param),
                    }
                }
            }
        }
        for value in &doubted {
            margins.remove(value);
        }
        for &source in users.keys() {
            let is_number = match (dfg.value_type(source), dfg.constant(source)) {
                (F32, Some(bits)) => !f32::from_bits(bits as u32).is_nan(),
                (F64, Some(bits)) => !f64::from_bits(bits).is_nan(),
                _ => false,
            };
            if is_number {
                margins.insert(source, 1);
            } else if !margins.contains_key(&source) {
                doubted.push(source);
            }
        }

        while let Some(value) = doubted.pop() {
            for user in users.remove(&value).unwrap_or_default() {
                let Some(margin) = margins.get_mut(&user) else { continue };
                *margin -= 1;
                if *margin == 0 {
                    margins.remove(&user);
                    doubted.push(user);
                }
            }
        }
        margins.into_keys().collect()
    }
}
