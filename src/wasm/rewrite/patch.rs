//! Puts stubs and versioned loops into the body of a function.

use super::added::{Added, Scratch};
use super::glue::Code;
use super::output::Output;
use super::stub::Stubs;
use super::version::{Switch, Version};
use crate::wasm::analysis::Position;
use crate::wasm::plan::Changed;
use crate::wasm::scan;
use core::ops::Range;
use wasm_encoder::reencode::{Reencode, RoundtripReencoder};
use wasm_encoder::{BlockType, Instruction};
use wasmparser::{FunctionBody, Operator};
use wasmtime::Result;

pub(super) struct Patch {
    locals: Added,
    /// Each stub, in order, with the position of its `loop`.
    stubs: Vec<(Position, Code)>,
    switches: Vec<Switch>,
}

/// The operators of the original body.
struct Original<'a> {
    operators: Vec<Operator<'a>>,
    offsets: Vec<usize>,
}

impl Patch {
    pub fn new(function: &Changed, writer: &mut Stubs) -> Self {
        let (mut locals, mut switches) = (Scratch::after(function.locals), Vec::new());
        for versioned in &function.versioned {
            let loops = within(&function.loops, |it| it.position, &versioned.operators);
            if !loops.is_empty() {
                switches.push(Switch::new(versioned, loops, &mut locals, writer));
            }
        }
        let stubs = function.loops.iter().map(|caller| {
            let at = caller.position;
            let around = switches.get(switches.partition_point(|it| it.operators.end <= at));
            let credit = around.filter(|it| it.operators.contains(&at)).and_then(|it| it.credit);
            (at, writer.write(caller, credit, &mut locals))
        });
        Self { stubs: stubs.collect(), switches, locals: locals.added }
    }

    pub fn apply(&self, body: &FunctionBody, out: &mut Output) -> Result<()> {
        let (operators, offsets) = scan::operators(body)?;
        let original = Original { operators, offsets };
        self.write_locals(body, out)?;
        let mut next = 0;
        for switch in &self.switches {
            self.copy(&original, next..switch.operators.start, out);
            self.write_versions(&original, switch, out)?;
            next = switch.operators.end;
        }
        self.copy(&original, next..original.operators.len(), out);
        Ok(())
    }

    fn write_locals(&self, body: &FunctionBody, out: &mut Output) -> Result<()> {
        let mut runs = body.get_locals_reader()?;
        out.encode(body.range().start, &(runs.get_count() as usize + self.locals.types.len()));
        // Wasmtime places the checks on entering a function at its last declaration.
        let (first, mut last) = (runs.original_position(), body.range().start);
        for _ in 0..runs.get_count() {
            last = runs.original_position();
            runs.read()?;
        }
        out.copy(first..runs.original_position());
        for ty in &self.locals.types {
            out.encode(last, &1u32);
            out.encode(last, ty);
        }
        Ok(())
    }

    /// Writes operators with their stubs. What happens in a stub seems to happen at its `loop`.
    fn copy(&self, original: &Original, positions: Range<Position>, out: &mut Output) {
        let mut next = original.offsets[positions.start];
        for (at, stub) in within(&self.stubs, |it| it.0, &positions) {
            out.copy(next..original.offsets[*at]);
            next = original.offsets[*at];
            out.instructions(next, stub);
        }
        out.copy(next..original.offsets[positions.end]);
    }

    /// Writes a loop twice, in the shape that [`Switch`] shows.
    fn write_versions(&self, original: &Original, switch: &Switch, out: &mut Output) -> Result<()> {
        use Instruction::{Block, Br, Else, End, If};
        let (start, origin) = (switch.operators.start, original.offsets[switch.operators.start]);
        let Operator::Loop { blockty } = original.operators[start] else {
            unreachable!("it is a loop")
        };
        let ty = RoundtripReencoder.block_type(blockty)?;
        let version = |out: &mut Output, version, head: &[Instruction], blocks| -> Result<()> {
            let stubs = within(&self.stubs, |it| it.0, &switch.operators).iter();
            let mut stubs = stubs.filter(|_| version == Version::WithStubs).peekable();
            let mut depth = 0;
            for at in switch.operators.clone() {
                let offset = original.offsets[at];
                if let Some((_, stub)) = stubs.next_if(|stub| stub.0 == at) {
                    out.instructions(offset, stub);
                }
                match relabelled(&original.operators[at], &mut depth, blocks)? {
                    Some(branch) => out.encode(offset, &branch),
                    None => out.copy(offset..original.offsets[at + 1]),
                }
                if at == start {
                    out.instructions(offset, head);
                }
            }
            Ok(())
        };
        if switch.is_if {
            out.instructions(origin, &switch.before);
            out.instructions(origin, &[If(ty)]);
            version(out, switch.first, &[], 1)?;
            out.instructions(origin, &[Else]);
        } else {
            out.instructions(origin, &[Block(ty), Block(BlockType::Empty)]);
            out.instructions(origin, &switch.before);
            version(out, switch.first, &switch.at_head, 2)?;
            out.instructions(origin, &[Br(1), End]);
        }
        version(out, switch.first.other(), &[], 1)?;
        out.instructions(origin, &[End]);
        Ok(())
    }
}

/// The items whose positions are in a range. They are in order.
fn within<'a, T>(
    items: &'a [T],
    position: impl Fn(&T) -> Position,
    range: &Range<Position>,
) -> &'a [T] {
    let index = |end| items.partition_point(|item| position(item) < end);
    &items[index(range.start)..index(range.end)]
}

/// The next operator of a construct around which this many blocks have been put, if it is a branch.
/// `depth` keeps count of the labels that are the construct's own.
fn relabelled(
    operator: &Operator,
    depth: &mut u32,
    blocks: u32,
) -> Result<Option<Instruction<'static>>> {
    let moved = |label: u32| if label < *depth { label } else { label + blocks };
    Ok(match operator {
        Operator::Br { relative_depth } => Some(Instruction::Br(moved(*relative_depth))),
        Operator::BrIf { relative_depth } => Some(Instruction::BrIf(moved(*relative_depth))),
        Operator::BrTable { targets } => {
            let labels = targets.targets().map(|label| label.map(moved));
            let labels = labels.collect::<wasmparser::Result<_>>()?;
            Some(Instruction::BrTable(labels, moved(targets.default())))
        }
        Operator::Block { .. } | Operator::Loop { .. } | Operator::If { .. } => {
            *depth += 1;
            None
        }
        Operator::End => {
            *depth -= 1;
            None
        }
        _ => None,
    })
}
