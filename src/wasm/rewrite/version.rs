//! The Wasm code that chooses between the two versions of a loop.

use super::added::Scratch;
use super::glue::{Code, Glue, Meter};
use super::invariant::Writer;
use super::stub::Stubs;
use crate::wasm::analysis::{Choice, Position, Predicate, Site, Versioned};
use crate::wasm::expr::Expr;
use crate::wasm::plan::Caller;
use core::ops::Range;
use wasm_encoder::{BlockType, Instruction, ValType};

/// The iterations that a loop on trial is given when it is first run.
const FIRST_CREDIT: i64 = 1 << 12;

/// The iterations that it is given each time after it has failed.
const SECOND_CHANCE: i64 = 4;

/// A kernel earns an iteration for each 2^6 units of work that it does. That much gains more than
/// the stubs of an iteration lose.
const WORK_AN_ITERATION_LOG2: i32 = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Version {
    Plain,
    WithStubs,
}

impl Version {
    pub fn other(self) -> Self {
        if self == Self::Plain { Self::WithStubs } else { Self::Plain }
    }
}

/// ```text
/// block $done
///   block $second
///     BEFORE                            ;; may branch to $second
///     loop  AT_HEAD  FIRST VERSION  end ;; and so may this
///     br $done
///   end
///   loop  SECOND VERSION  end
/// end
/// ```
///
/// Where fuel is counted, a `br` would cost some, and the choice is made once:
///
/// ```text
/// BEFORE  if  FIRST VERSION  else  SECOND VERSION  end
/// ```
///
/// The two do the same from their heads on, so no choice can be wrong.
pub(super) struct Switch {
    pub operators: Range<Position>,
    pub is_if: bool,
    pub first: Version,
    pub before: Code,
    pub at_head: Code,
    pub credit: Option<Credit>,
}

impl Switch {
    /// `loops` are those in it that have kernels.
    pub fn new(
        &Versioned { ref operators, choice }: &Versioned,
        loops: &[Caller],
        locals: &mut Scratch,
        stubs: &mut Stubs,
    ) -> Self {
        let (operators, mut before, mut at_head) = (operators.clone(), Vec::new(), Vec::new());
        locals.release_all();
        if let Some(meter) = stubs.meter(locals) {
            let before = are_all_short(loops, meter, locals);
            return Self {
                operators,
                is_if: true,
                first: Version::Plain,
                before,
                at_head,
                credit: None,
            };
        }
        if choice == Choice::OnTrial {
            let credit = Credit(stubs.globals.add(ValType::I64));
            let (first, at_head) = (Version::WithStubs, credit.spend());
            return Self { operators, is_if: false, first, before, at_head, credit: Some(credit) };
        }
        for Caller { site, .. } in loops {
            let Some(Predicate { conditions, drifts }) = &site.predicate else { continue };
            let (code, second) = if *drifts { (&mut at_head, 1) } else { (&mut before, 0) };
            code.extend(branch_if(site, conditions, second, locals));
        }
        Self { operators, is_if: false, first: Version::Plain, before, at_head, credit: None }
    }
}

/// Code that branches to a label if all the conditions hold. It has just one such branch, so that
/// Cranelift comes to the code after it first, and treats that as if the label's were not there.
/// A predicate reads no field, so the writer adds no branch of its own.
fn branch_if(site: &Site, conditions: &[Expr], label: u32, locals: &mut Scratch) -> Code {
    use Instruction::{BrIf, Else, End, I32Const, If};
    locals.release_all();
    let (mut writer, mut glue) = (Writer::new(site, conditions.to_vec(), locals), Glue::default());
    for (index, &condition) in conditions.iter().enumerate() {
        if index > 0 {
            glue.extend([If(BlockType::Result(ValType::I32))]);
        }
        writer.write(condition, &mut glue);
    }
    for _ in 1..conditions.len() {
        glue.extend([Else, I32Const(0), End]);
    }
    glue.extend([BrIf(label)]);
    glue.finish()
}

/// Code that gives whether no predicate holds. It is free, and so is an `if` after it.
fn are_all_short(loops: &[Caller], meter: Meter, locals: &mut Scratch) -> Code {
    use Instruction::{I32And, I32Const, I32Eqz, I32Ne, If};
    let mut glue = Glue::metered(meter);
    glue.extend([I32Const(1)]);
    for Caller { site, .. } in loops {
        let Some(Predicate { conditions, .. }) = &site.predicate else { continue };
        locals.release_all();
        let mut writer = Writer::new(site, conditions.clone(), locals);
        glue.extend([I32Const(1)]);
        for &condition in conditions {
            writer.write(condition, &mut glue);
            glue.extend([I32Const(0), I32Ne, I32And]);
        }
        glue.extend([I32Eqz, I32And]);
    }
    glue.finish_before(If(BlockType::Empty))
}

/// The global that says how many more iterations a loop on trial may run with its stubs. It starts
/// as zero, so it holds that number less [`FIRST_CREDIT`].
#[derive(Clone, Copy)]
pub(super) struct Credit(u32);

impl Credit {
    /// Takes one iteration, or else leaves for the second version.
    fn spend(self) -> Code {
        use Instruction::{Br, End, GlobalGet, GlobalSet, I64Const, I64LtS, I64Sub, If};
        let count_down = [GlobalGet(self.0), I64Const(1), I64Sub, GlobalSet(self.0)];
        let is_spent = [GlobalGet(self.0), I64Const(-FIRST_CREDIT), I64LtS, If(BlockType::Empty)];
        let leave = [I64Const(SECOND_CHANCE - FIRST_CREDIT), GlobalSet(self.0), Br(2), End];
        [count_down, is_spent, leave].concat()
    }

    /// Takes the work of a call from the stack, and adds what that earns.
    pub fn earn(self, glue: &mut Glue) {
        use Instruction::{GlobalGet, GlobalSet, I32Const, I32ShrU, I64Add, I64ExtendI32U};
        glue.extend([I32Const(WORK_AN_ITERATION_LOG2), I32ShrU, I64ExtendI32U]);
        glue.extend([GlobalGet(self.0), I64Add, GlobalSet(self.0)]);
    }
}
