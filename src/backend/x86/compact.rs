//! Shortens branches and settles padding, once the code is complete.
//!
//! The assembler leaves a gap of the greatest length for each. Closing the gaps moves the code
//! after them, so every offset into it is mapped, and every distance across them corrected.

use super::operand::Cc;
use crate::backend::MachineCode;
use crate::backend::native::Label;
use core::ops::Range;
use cranelift_codegen::binemit::CodeOffset;

/// Processors fetch and cache decoded instructions in lines of this many bytes, or half as many.
const LINE_BYTES: u32 = 64;

const SHORT_BRANCH_BYTES: u32 = 2;

/// What a gap is left for.
#[derive(Clone, Copy)]
pub enum Filling {
    /// A branch on this condition, or on none.
    Branch(Option<Cc>, Label),
    /// Padding up to a multiple of this.
    Alignment(u32),
    /// The padding before a loop, whose directive belongs at this position of the listing.
    Loop { listed_at: usize },
}

impl Filling {
    pub fn most_bytes(self) -> u32 {
        match self {
            Filling::Branch(None, _) => 5,
            Filling::Branch(Some(_), _) => 6,
            Filling::Alignment(alignment) => alignment - 1,
            Filling::Loop { .. } => LINE_BYTES - 1,
        }
    }
}

struct Gap {
    filling: Filling,
    /// Its place in the code as assembled.
    room: Range<CodeOffset>,
    /// The most bytes that it may come to, and at last the bytes that it has.
    length: u32,
    /// How much shorter the code has become, up to its end.
    saved: u32,
    /// For a loop with no other inside, the gap of the branch that ends it.
    back_edge: Option<usize>,
}

/// Padding up to a multiple of `boundary`, unless that takes more than `most` bytes.
#[derive(Clone, Copy)]
struct Padding {
    boundary: u32,
    most: u32,
}

impl Padding {
    /// Pads a loop just if it then touches fewer lines.
    fn for_loop(bytes: u32) -> Self {
        let boundary = if bytes <= LINE_BYTES / 2 { LINE_BYTES / 2 } else { LINE_BYTES };
        Self { boundary, most: (bytes - 1) % boundary }
    }

    fn bytes_at(self, offset: CodeOffset) -> u32 {
        let bytes = offset.next_multiple_of(self.boundary) - offset;
        if bytes <= self.most { bytes } else { 0 }
    }
}

/// The gaps in one function's code.
#[derive(Default)]
pub struct Gaps {
    gaps: Vec<Gap>,
    /// Where 32 bits hold a distance to a label.
    distances: Vec<(CodeOffset, Label)>,
}

impl Gaps {
    /// Notes a gap of [`Filling::most_bytes`].
    pub fn add(&mut self, start: CodeOffset, filling: Filling) {
        let length = filling.most_bytes();
        let room = start..start + length;
        self.gaps.push(Gap { filling, room, length, saved: 0, back_edge: None });
    }

    pub fn add_distance(&mut self, at: CodeOffset, to: Label) {
        self.distances.push((at, to));
    }

    /// Fills and closes the gaps in `code`, in which `place` finds a label.
    pub fn close(mut self, code: &mut MachineCode, place: impl Fn(Label) -> CodeOffset) {
        self.find_loops(&place);
        // Nothing ever grows, so a branch that has once been in reach stays so.
        for _ in 0..2 {
            self.bound_loop_padding();
            self.shorten_branches(&place);
        }
        let paddings = self.settle_padding();
        let boundaries = paddings.iter().map(|(_, padding)| padding.boundary);
        code.alignment = boundaries.fold(code.alignment, u32::max);

        for &(at, to) in &self.distances {
            let change = self.saved_before(at).wrapping_sub(self.saved_before(place(to)));
            let field = code.bytes[at as usize..].first_chunk_mut().expect("it is in the code");
            *field = u32::from_le_bytes(*field).wrapping_add(change).to_le_bytes();
        }
        code.bytes = self.fill(&code.bytes, &place);
        code.move_offsets(|offset| self.moved(offset));
        if let Some(listing) = &mut code.listing {
            *listing = with_loop_directives(listing, &paddings);
        }
    }

    fn find_loops(&mut self, place: impl Fn(Label) -> CodeOffset) {
        let mut latest: Option<usize> = None;
        for index in 0..self.gaps.len() {
            match (self.gaps[index].filling, latest) {
                (Filling::Loop { .. }, _) => latest = Some(index),
                (Filling::Branch(_, to), Some(start)) if place(to) == self.gaps[start].room.end => {
                    // A later branch to here is more likely a cold way in than a second way round.
                    self.gaps[start].back_edge = Some(index);
                    latest = None;
                }
                _ => {}
            }
        }
    }

    /// The present length of the loop that follows a gap, if it is one to align.
    fn loop_bytes(&self, gap: &Gap) -> Option<u32> {
        let last = &self.gaps[gap.back_edge?];
        Some((last.room.end - last.saved) - (gap.room.end - gap.saved))
    }

    fn bound_loop_padding(&mut self) {
        for index in 0..self.gaps.len() {
            let gap = &self.gaps[index];
            if let Filling::Loop { .. } = gap.filling {
                let most = self.loop_bytes(gap).map_or(0, |bytes| bytes.min(LINE_BYTES) - 1);
                self.gaps[index].length = most;
            }
        }
        self.add_up();
    }

    fn shorten_branches(&mut self, place: impl Fn(Label) -> CodeOffset) {
        for index in 0..self.gaps.len() {
            let gap = &self.gaps[index];
            if let Filling::Branch(_, to) = gap.filling
                && i8::try_from(self.distance(gap, place(to))).is_ok()
            {
                self.gaps[index].length = SHORT_BRANCH_BYTES;
            }
        }
        self.add_up();
    }

    fn add_up(&mut self) {
        let mut saved = 0;
        for gap in &mut self.gaps {
            saved += gap.filling.most_bytes() - gap.length;
            gap.saved = saved;
        }
    }

    /// Gives each padding its length, first to last. Tells which paddings there are.
    fn settle_padding(&mut self) -> Vec<(Filling, Padding)> {
        let (mut saved, mut paddings) = (0, Vec::new());
        for index in 0..self.gaps.len() {
            let padding = match self.gaps[index].filling {
                Filling::Alignment(boundary) => Some(Padding { boundary, most: boundary - 1 }),
                _ => self.loop_bytes(&self.gaps[index]).map(Padding::for_loop),
            };
            let gap = &mut self.gaps[index];
            if let Some(padding) = padding {
                gap.length = padding.bytes_at(gap.room.start - saved);
                paddings.push((gap.filling, padding));
            }
            saved += gap.filling.most_bytes() - gap.length;
            gap.saved = saved;
        }
        paddings
    }

    fn saved_before(&self, offset: CodeOffset) -> u32 {
        let passed = self.gaps.partition_point(|gap| gap.room.end <= offset);
        self.gaps[..passed].last().map_or(0, |gap| gap.saved)
    }

    fn moved(&self, offset: CodeOffset) -> CodeOffset {
        offset - self.saved_before(offset)
    }

    /// How far `target` now lies from the end of `gap`.
    fn distance(&self, gap: &Gap, target: CodeOffset) -> i32 {
        self.moved(target).wrapping_sub(gap.room.end - gap.saved) as i32
    }

    fn fill(&self, assembled: &[u8], place: impl Fn(Label) -> CodeOffset) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.moved(assembled.len() as u32) as usize);
        let mut copied = 0;
        for gap in &self.gaps {
            bytes.extend_from_slice(&assembled[copied..gap.room.start as usize]);
            copied = gap.room.end as usize;
            match gap.filling {
                Filling::Branch(condition, to) => {
                    put_branch(&mut bytes, condition, gap.length, self.distance(gap, place(to)));
                }
                Filling::Alignment(_) | Filling::Loop { .. } => put_nops(&mut bytes, gap.length),
            }
        }
        bytes.extend_from_slice(&assembled[copied..]);
        bytes
    }
}

fn put_branch(bytes: &mut Vec<u8>, condition: Option<Cc>, length: u32, distance: i32) {
    if length == SHORT_BRANCH_BYTES {
        let distance = i8::try_from(distance).expect("a short branch stays in reach");
        return bytes.extend([condition.map_or(0xeb, |cc| 0x70 + cc as u8), distance as u8]);
    }
    match condition {
        Some(cc) => bytes.extend([0x0f, 0x80 + cc as u8]),
        None => bytes.push(0xe9),
    }
    bytes.extend(distance.to_le_bytes());
}

/// Pads with as few instructions as possible.
fn put_nops(bytes: &mut Vec<u8>, length: u32) {
    const NOPS: [&[u8]; 10] = [
        &[0x90],
        &[0x66, 0x90],
        &[0x0f, 0x1f, 0x00],
        &[0x0f, 0x1f, 0x40, 0],
        &[0x0f, 0x1f, 0x44, 0, 0],
        &[0x66, 0x0f, 0x1f, 0x44, 0, 0],
        &[0x0f, 0x1f, 0x80, 0, 0, 0, 0],
        &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
        &[0x66, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
        &[0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
    ];
    let end = bytes.len() + length as usize;
    while let left @ 1.. = end - bytes.len() {
        bytes.extend_from_slice(NOPS[left.min(NOPS.len()) - 1]);
    }
}

fn with_loop_directives(listing: &str, paddings: &[(Filling, Padding)]) -> String {
    let (mut text, mut copied) = (String::new(), 0);
    for &(filling, Padding { boundary, most }) in paddings {
        // To an assembler, a limit of zero is no limit.
        if let (Filling::Loop { listed_at }, 1..) = (filling, most) {
            text += &listing[copied..listed_at];
            text += &format!("    .p2align {},,{most}\n", boundary.ilog2());
            copied = listed_at;
        }
    }
    text + &listing[copied..]
}
