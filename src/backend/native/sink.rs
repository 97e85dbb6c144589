//! Where code goes: Cranelift's `MachBuffer`, with a listing and unwind data beside it.
//!
//! Branches are never registered with the buffer, so it rewrites none and the listing is exact.

use crate::backend::{MachineCode, Relocation};
use core::fmt::{self, Write};
use core::ops::Range;
use cranelift_codegen::binemit::{Addend, CodeOffset, Reloc};
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{ExternalName, Function, SourceLoc};
use cranelift_codegen::{MachBuffer, MachLabel, VCodeConstants, VCodeInst};
use gimli::write::CallFrameInstruction;

/// A place in the code. It displays as a label that is local to its function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Label(MachLabel);

/// A rare way through an instruction, whose code lies after the function's.
#[derive(Clone, Copy)]
pub(crate) struct SlowPath {
    pub start: Label,
    /// Where it goes on, in the instruction's own code.
    pub resume: Label,
}

/// The code of one function. `I` is stock Cranelift's instruction type for the architecture.
pub(crate) struct Sink<'a, I: VCodeInst> {
    pub buffer: MachBuffer<I>,
    func: &'a Function,
    /// Where each label is, once it is bound.
    labels: SecondaryMap<MachLabel, CodeOffset>,
    listing: Option<String>,
    relocations: Vec<Relocation>,
    unwind: Vec<(CodeOffset, CallFrameInstruction)>,
    source_locations: Vec<(Range<CodeOffset>, SourceLoc)>,
    /// The one that the current instruction has asked for.
    pub(super) slow_path: Option<SlowPath>,
}

impl<'a, I: VCodeInst> Sink<'a, I> {
    pub(super) fn new(func: &'a Function, listing: bool) -> Self {
        Self {
            buffer: MachBuffer::new(),
            func,
            labels: SecondaryMap::new(),
            listing: listing.then(String::new),
            relocations: Vec::new(),
            unwind: Vec::new(),
            source_locations: Vec::new(),
            slow_path: None,
        }
    }

    pub fn offset(&self) -> CodeOffset {
        self.buffer.cur_offset()
    }

    pub fn new_label(&mut self) -> Label {
        Label(self.buffer.get_label())
    }

    /// Gives the current instruction a slow path, for `Emitter::slow_path` to fill.
    pub fn new_slow_path(&mut self) -> SlowPath {
        let path = SlowPath { start: self.new_label(), resume: self.new_label() };
        self.slow_path = Some(path);
        path
    }

    /// Tells where each label is. All must be bound by now.
    pub fn take_places(&mut self) -> impl Fn(Label) -> CodeOffset + use<I> {
        let places = core::mem::take(&mut self.labels);
        move |label| places[label.0]
    }

    /// Puts `label` here.
    pub fn bind(&mut self, label: Label) {
        self.labels[label.0] = self.offset();
        self.buffer.bind_label(label.0, &mut ControlPlane::default());
        if self.is_listing() {
            let line = format!("{}:\n", self.label_text(label));
            self.listing.get_or_insert_default().push_str(&line);
        }
    }

    /// Has the bytes at `offset` patched to reach `label`.
    pub fn refer(&mut self, offset: CodeOffset, label: Label, kind: I::LabelUse) {
        self.buffer.use_label_at_offset(offset, label.0, kind);
    }

    /// Has the bytes at `offset` patched to reach a symbol.
    pub fn relocate(
        &mut self,
        offset: CodeOffset,
        kind: Reloc,
        name: &ExternalName,
        addend: Addend,
    ) {
        self.relocations.push(Relocation { offset, kind, name: name.clone(), addend });
    }

    /// Says how the frame has changed, as of here.
    pub fn describe_frame(&mut self, change: CallFrameInstruction) {
        self.unwind.push((self.offset(), change));
    }

    pub fn is_listing(&self) -> bool {
        self.listing.is_some()
    }

    /// The length of the listing so far.
    pub fn listed(&self) -> usize {
        self.listing.as_ref().map_or(0, String::len)
    }

    /// Adds a line to the listing, if one is kept.
    pub fn list(&mut self, line: impl fmt::Display) {
        if let Some(listing) = &mut self.listing {
            writeln!(listing, "    {line}").expect("a string takes any text");
        }
    }

    /// A label as the listing spells it, which differs between the functions of a file.
    pub fn label_text(&self, label: Label) -> String {
        format!(".L{}_{}", identifier(&self.func.name.to_string()), label.0.as_u32())
    }

    /// A symbol as the listing spells it.
    pub fn symbol_text(&self, name: &ExternalName) -> String {
        identifier(&name.display(Some(&self.func.params)).to_string())
    }

    /// Attributes the code since `start` to `source`.
    pub(super) fn attribute(&mut self, start: CodeOffset, source: SourceLoc) {
        let end = self.offset();
        match self.source_locations.last_mut() {
            _ if source.is_default() || start == end => {}
            Some((range, last)) if *last == source && range.end == start => range.end = end,
            _ => self.source_locations.push((start..end, source)),
        }
    }

    /// Gives the code, whose address must be a multiple of `alignment`.
    pub fn finish(self, alignment: u32) -> MachineCode {
        let buffer = self.buffer.finish(&VCodeConstants::default(), &mut ControlPlane::default());
        MachineCode {
            bytes: buffer.data().to_vec(),
            alignment,
            frame_size: 0,
            relocations: self.relocations,
            traps: buffer.traps().to_vec(),
            source_locations: self.source_locations,
            unwind: self.unwind,
            windows_unwind: None,
            listing: self.listing,
            helpers: Vec::new(),
        }
    }
}

/// Spells a CLIF name as assemblers take it.
fn identifier(name: &str) -> String {
    name.trim_start_matches('%').replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}
