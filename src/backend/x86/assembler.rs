//! Puts instructions, branches and constants into a function's code and its listing.

use super::compact::{Filling, Gaps};
use super::constant::Constant;
use super::encode::Instruction;
use super::form::{Form, Size};
use super::frame::Frame;
use super::listing::data_directive;
use super::operand::{Address, Arg, Base, Cc, Masking};
use crate::backend::native::{Label, Sink};
use core::cmp::Reverse;
use cranelift_codegen::MachInst;
use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::ir::{ExternalName, TrapCode};
use cranelift_codegen::isa::x64;
use regalloc2::PReg;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub type Out<'f> = Sink<'f, x64::Inst>;

/// The constants of one function, each with its length in bytes.
#[derive(Default)]
pub struct Pool {
    labels: FxHashMap<(Constant, u8), Label>,
    entries: Vec<(Constant, u8, Label)>,
}

pub struct Assembler<'a, 'f> {
    pub out: &'a mut Out<'f>,
    pub frame: &'a Frame,
    pub pool: &'a mut Pool,
    pub gaps: &'a mut Gaps,
}

/// Emits a row of the table: `emit!(assembler, Add, Size::Qword, RAX, RCX)`.
macro_rules! emit {
    ($assembler:expr, $form:ident, $size:expr $(, $arg:expr)*) => {
        $assembler.form(Form::$form, $size, &[$($arg.into()),*])
    };
}

pub(super) use emit;

impl Assembler<'_, '_> {
    /// Emits `form`, with an argument for each of its slots.
    pub fn form(&mut self, form: Form, size: Size, args: &[Arg]) {
        self.masked_form(form, size, args, None);
    }

    pub fn masked_form(
        &mut self,
        form: Form,
        size: Size,
        args: &[Arg],
        masking: Option<Masking<PReg>>,
    ) {
        if !args.iter().any(|arg| matches!(arg, Arg::Memory(_))) {
            return self
                .put(Instruction { masking, ..Instruction::new(form.row(), size, args) }, None);
        }
        let mut broadcasts = false;
        let mut args = SmallVec::<[Arg; 5]>::from_slice(args);
        let mut target = None;
        for (slot, arg) in form.row().slots.iter().zip(&mut args) {
            let Arg::Memory(address) = arg else { continue };
            self.may_trap(address.trap);
            match address.base {
                Base::Frame(place) => {
                    let (base, offset) = self.frame.locate(place);
                    *address = Address { base: Base::Register(base), ..address.plus(offset) };
                }
                Base::Constant(constant) => {
                    let mut length = slot.kind.memory_bytes(size).unwrap_or(Size::Ymm as u8);
                    if let Some(evex) = form.row().evex.filter(|evex| evex.broadcasts)
                        && size == Size::Zmm
                        && constant.repeats(evex.element_bytes())
                    {
                        (broadcasts, length) = (true, evex.element_bytes());
                    }
                    target = Some(self.constant(constant.truncated(length), length));
                    address.base = Base::Rip;
                }
                Base::Register(_) | Base::Rip => {}
            }
        }
        self.put(Instruction { row: form.row(), size, args: &args, masking, broadcasts }, target);
    }

    /// Puts the address of `label` in `to`.
    pub fn label_address(&mut self, to: PReg, label: Label) {
        let args = &[to.into(), Address::new(Base::Rip, 0).into()];
        self.put(Instruction::new(Form::Lea.row(), Size::Qword, args), Some(label));
    }

    fn put(&mut self, instruction: Instruction, target: Option<Label>) {
        let mut encoding = instruction.encode();
        let start = self.out.offset();
        let reference = encoding.rip_relative.zip(target);
        if let Some((position, _)) = reference {
            // `rip` lies past any immediate, and the fix-up counts from the displacement's end.
            let trailing = (encoding.bytes.len() - position - 4) as i32;
            encoding.bytes[position..][..4].copy_from_slice(&(-trailing).to_le_bytes());
        }
        self.out.buffer.put_data(&encoding.bytes);
        if let Some((position, label)) = reference {
            self.refer(start + position as u32, label);
        }
        if self.out.is_listing() {
            let target = target.map(|label| self.out.label_text(label)).unwrap_or_default();
            self.out.list(instruction.text(&target));
        }
    }

    /// Adds the distance from the end of the 32 bits at `offset` to `label` to those bits.
    fn refer(&mut self, offset: u32, label: Label) {
        self.out.refer(offset, label, <x64::Inst as MachInst>::LabelUse::JmpRel32);
        self.gaps.add_distance(offset, label);
    }

    /// Says what a fault in the next instruction means.
    pub fn may_trap(&mut self, code: Option<TrapCode>) {
        if let Some(code) = code {
            self.out.buffer.add_trap(code);
        }
    }

    /// Goes to `to` if `condition` holds, or without one always.
    pub fn branch(&mut self, condition: Option<Cc>, to: Label) {
        self.gap(Filling::Branch(condition, to));
        if self.out.is_listing() {
            let suffix = condition.map_or("mp".into(), Cc::suffix);
            self.out.list(format!("j{suffix} {}", self.out.label_text(to)));
        }
    }

    /// Emits a table of the distances from its start to each of `targets`.
    pub fn jump_table(&mut self, start: Label, targets: &[Label]) {
        self.out.bind(start);
        for (index, &target) in targets.iter().enumerate() {
            self.out.buffer.put4(4 * (index as u32 + 1));
            self.refer(self.out.offset() - 4, target);
            if self.out.is_listing() {
                let [target, start] = [target, start].map(|label| self.out.label_text(label));
                self.out.list(format!(".long {target} - {start}"));
            }
        }
    }

    pub fn call(&mut self, callee: &ExternalName) {
        self.out.buffer.put_data(&[0xe8, 0, 0, 0, 0]);
        self.out.relocate(self.out.offset() - 4, Reloc::X86CallPCRel4, callee, -4);
        if self.out.is_listing() {
            self.out.list(format!("call {}", self.symbol_text(callee)));
        }
    }

    /// Puts the address of `name`, plus `offset`, in `to`, by way of a relocation of this kind.
    pub fn symbol(&mut self, to: PReg, kind: Reloc, name: &ExternalName, offset: i64) {
        let relative = Arg::Memory(Address::new(Base::Rip, 0));
        let (form, source, length, addend) = match kind {
            Reloc::Abs8 => (Form::Movabs, Arg::Number(0), 8, offset),
            Reloc::X86GOTPCRel4 => (Form::Mov, relative, 4, offset - 4),
            _ => (Form::Lea, relative, 4, offset - 4),
        };
        let args = &[to.into(), source];
        let instruction = Instruction::new(form.row(), Size::Qword, args);
        self.out.buffer.put_data(&instruction.encode().bytes);
        self.out.relocate(self.out.offset() - length, kind, name, addend);

        if self.out.is_listing() {
            let suffix = match offset {
                _ if kind == Reloc::X86GOTPCRel4 => "@GOTPCREL".into(),
                0 => String::new(),
                _ => format!("{offset:+}"),
            };
            let target = self.symbol_text(name) + &suffix;
            self.out.list(instruction.text(&target).replace(", 0", &format!(", offset {target}")));
        }
    }

    /// Without quotes, a name such as `double` or `rax` would be a keyword.
    fn symbol_text(&self, name: &ExternalName) -> String {
        format!("\"{}\"", self.out.symbol_text(name))
    }

    /// Leaves room for what is settled once the code is complete.
    fn gap(&mut self, filling: Filling) {
        self.gaps.add(self.out.offset(), filling);
        self.out.buffer.get_appended_space(filling.most_bytes() as usize);
    }

    /// Pads the code if the loop that starts here gains by it.
    pub fn align_loop(&mut self) {
        self.gap(Filling::Loop { listed_at: self.out.listed() });
    }

    fn constant(&mut self, constant: Constant, length: u8) -> Label {
        *self.pool.labels.entry((constant, length)).or_insert_with(|| {
            let label = self.out.new_label();
            self.pool.entries.push((constant, length, label));
            label
        })
    }

    /// Emits the constants, longest first so that each is aligned.
    pub fn flush_pool(&mut self) {
        let mut entries = core::mem::take(&mut self.pool.entries);
        entries.sort_by_key(|&(_, length, _)| Reverse(length));
        if let Some(&(_, longest, _)) = entries.first() {
            self.gap(Filling::Alignment(longest.into()));
            self.out.list(format_args!(".p2align {}", longest.ilog2()));
        }
        for (Constant(bytes), length, label) in entries {
            let bytes = &bytes[..length.into()];
            self.out.bind(label);
            self.out.buffer.put_data(bytes);
            if self.out.is_listing() {
                self.out.list(data_directive(bytes));
            }
        }
    }
}
