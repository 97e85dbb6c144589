//! Puts stubs and versioned loops into the body of a function.

use super::added::{Added, Scratch};
use super::stub::Stubs;
use super::version::{Switch, Version};
use super::{Code, write};
use crate::wasm::analysis::Position;
use crate::wasm::scan::Changed;
use core::ops::Range;
use wasm_encoder::{BlockType, Function, Instruction};

pub(super) struct Patch {
    pub locals: Added,
    /// Each stub, in order, with the position of its `loop`.
    stubs: Vec<(Position, Code)>,
    switches: Vec<Switch>,
}

impl Patch {
    pub fn new(function: &Changed, writer: &mut Stubs) -> Self {
        let mut locals = Scratch::after(function.locals);
        let switches = function.versioned.iter().filter_map(|versioned| {
            let sites = within(&function.sites, &versioned.operators);
            let switch = || Switch::new(versioned, sites, &mut locals, &mut writer.globals);
            (!sites.is_empty()).then(switch)
        });
        let switches = Vec::from_iter(switches);
        let stubs = function.sites.iter().map(|&(at, ref site)| {
            let around = switches.get(switches.partition_point(|it| it.operators.end <= at));
            let credit = around.filter(|it| it.operators.contains(&at)).and_then(|it| it.credit);
            (at, writer.write(site, credit, &mut locals))
        });
        Self { stubs: stubs.collect(), switches, locals: locals.added }
    }

    pub fn apply(&self, original: &[Instruction], function: &mut Function) {
        let mut next = 0;
        for switch in &self.switches {
            self.copy(original, next..switch.operators.start, function);
            self.versions(original, switch, function);
            next = switch.operators.end;
        }
        self.copy(original, next..original.len(), function);
    }

    /// Writes instructions with their stubs.
    fn copy(&self, original: &[Instruction], positions: Range<Position>, function: &mut Function) {
        let mut next = positions.start;
        for (at, stub) in within(&self.stubs, &positions) {
            write(function, original[next..*at].iter().chain(stub));
            next = *at;
        }
        write(function, &original[next..positions.end]);
    }

    /// Writes a loop twice, in the shape that [`Switch`] shows.
    fn versions(&self, original: &[Instruction], switch: &Switch, function: &mut Function) {
        use Instruction::{Block, Br, End, Loop};
        let Loop(ty) = original[switch.operators.start] else { unreachable!("it is a loop") };
        let mut version = |before: &[Instruction], version, head: &[Instruction], blocks| {
            write(function, before);
            let stubs = within(&self.stubs, &switch.operators).iter();
            let mut stubs = stubs.filter(|_| version == Version::WithStubs).peekable();
            let mut depth = 0;
            for at in switch.operators.clone() {
                write(function, stubs.next_if(|stub| stub.0 == at).iter().flat_map(|it| &it.1));
                function.instruction(&enclosed(&original[at], &mut depth, blocks));
                if at == switch.operators.start {
                    write(function, head);
                }
            }
        };
        let opening = [&[Block(ty), Block(BlockType::Empty)], &switch.before[..]].concat();
        version(&opening, switch.first, &switch.at_head, 2);
        version(&[Br(1), End], switch.first.other(), &[], 1);
        function.instruction(&End);
    }
}

/// The items whose positions are in a range. They are in order.
fn within<'a, T>(items: &'a [(Position, T)], positions: &Range<Position>) -> &'a [(Position, T)] {
    let index = |position| items.partition_point(|&(at, _)| at < position);
    &items[index(positions.start)..index(positions.end)]
}

/// The next instruction of a construct, around which this many blocks have been put. `depth` keeps
/// count of the labels that are the construct's own.
fn enclosed<'a>(instruction: &Instruction<'a>, depth: &mut u32, blocks: u32) -> Instruction<'a> {
    use Instruction::{Block, Br, BrIf, BrTable, End, If, Loop};
    let moved = |&label: &u32| if label < *depth { label } else { label + blocks };
    match instruction {
        Br(label) => return Br(moved(label)),
        BrIf(label) => return BrIf(moved(label)),
        BrTable(labels, default) => {
            return BrTable(labels.iter().map(moved).collect(), moved(default));
        }
        Block(_) | Loop(_) | If(_) => *depth += 1,
        End => *depth -= 1,
        _ => {}
    }
    instruction.clone()
}
