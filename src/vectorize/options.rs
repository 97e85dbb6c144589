//! What the user tells the vectorizer.

use cranelift_codegen::ir::{ExternalName, FuncRef, Function, UserFuncName};

/// How loops are vectorized.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct VectorizeOptions {
    /// Vectorize every loop where that is legal, whatever it costs.
    pub force: bool,
    /// Emit a single loop under a lane mask, with no unmasked main loop.
    pub fold_tail: bool,
    /// Let float sums be added in another order.
    pub reassociate: bool,
    /// Let a multiplication and an addition in a vector loop become one `fma`, which rounds once.
    pub contract: bool,
    /// Leave memory at a fault exactly as the scalar loop would, and trap with the same code. This
    /// is the default. Turn it off if a fault is fatal anyway.
    pub strict_faults: bool,
    /// The functions that a loop may call and still be vectorized.
    pub pure_functions: Vec<PureFunction>,
    /// Whether every load's bytes exist in all the iterations that a loop's counter allows, even
    /// in those that a side exit cuts off.
    pub(crate) addresses_are_valid: bool,
}

impl Default for VectorizeOptions {
    fn default() -> Self {
        Self {
            force: false,
            fold_tail: false,
            reassociate: false,
            contract: false,
            strict_faults: true,
            pure_functions: Vec::new(),
            addresses_are_valid: false,
        }
    }
}

/// A promise that a function's results depend only on its arguments, and that it may be called
/// with any arguments, any number of times.
///
/// A loop that calls it is vectorized only if it has one result and at most three arguments.
#[derive(Clone, Debug)]
pub struct PureFunction {
    name: UserFuncName,
    pub(super) variant: Option<Variant>,
}

#[derive(Clone, Debug)]
pub(super) struct Variant {
    pub name: UserFuncName,
    pub lanes: u32,
}

impl PureFunction {
    /// Declares the function that calls refer to by this name. In a module, the name of the
    /// function `id` is `UserFuncName::user(0, id.as_u32())`.
    ///
    /// Without a variant, a vector loop calls it lane by lane.
    pub fn new(name: UserFuncName) -> Self {
        Self { name, variant: None }
    }

    /// Names a function that does the same to each lane of vectors with `lanes * vscale` lanes.
    /// It has the same calling convention. A loop has 2, 4, 8 or 16 lanes, so a variant with any
    /// other count is never called.
    pub fn with_variant(self, name: UserFuncName, lanes: u32) -> Self {
        Self { variant: Some(Variant { name, lanes }), ..self }
    }

    pub(super) fn name(&self) -> &UserFuncName {
        &self.name
    }
}

impl VectorizeOptions {
    /// The declaration of what `func` calls as `callee`.
    pub(super) fn pure_function(&self, func: &Function, callee: FuncRef) -> Option<&PureFunction> {
        let name = match &func.dfg.ext_funcs[callee].name {
            ExternalName::User(name) => {
                UserFuncName::User(func.params.user_named_funcs()[*name].clone())
            }
            ExternalName::TestCase(name) => UserFuncName::Testcase(name.clone()),
            _ => return None,
        };
        self.pure_functions.iter().find(|declared| declared.name == name)
    }
}
