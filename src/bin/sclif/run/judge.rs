//! What came of a call, and whether that is right.

use super::call::{Call, Expected};
use super::value::{Lane, Lanes, Shape};
use crate::Result;
use cranelift_codegen::ir::{Signature, TrapCode, types};

/// How many lanes a message shows.
const LANES_SHOWN: usize = 16;

/// What came of a call.
pub struct Observed {
    pub ending: Ending,
    /// The contents of each buffer afterwards.
    pub buffers: Vec<Vec<u8>>,
    /// Where each buffer lay.
    pub addresses: Vec<u64>,
}

pub enum Ending {
    Returned(Vec<Lanes>),
    Trapped {
        code: TrapCode,
        /// Whether memory is sure to be as the function's own order of stores leaves it.
        is_precise: bool,
    },
}

impl Observed {
    /// The results or the trap, as a line would write them.
    pub fn show(&self, signature: &Signature) -> String {
        self.show_at_most(signature, usize::MAX)
    }

    fn show_at_most(&self, signature: &Signature, most: usize) -> String {
        let results = match &self.ending {
            Ending::Returned(results) => results,
            Ending::Trapped { code, .. } => return format!("trap {code}"),
        };
        let shapes = signature.returns.iter().map(|result| Shape::of(result.value_type));
        let show = |(shape, lanes): (Shape, &Lanes)| match lanes[..] {
            [bits] if !shape.is_vector() => shape.lane.show(bits),
            _ => show_lanes(shape.lane, lanes, most),
        };
        let shown: Vec<_> = shapes.zip(results).map(show).collect();
        if let [only] = &shown[..] { only.clone() } else { format!("[{}]", shown.join(", ")) }
    }

    /// Checks what the line itself expects.
    pub fn check(&self, call: &Call, signature: &Signature) -> Result<()> {
        let got = || self.show_at_most(signature, LANES_SHOWN);
        match (&call.expected, &self.ending) {
            (Expected::Equal(expected), Ending::Returned(results)) => {
                for (number, (literal, actual)) in expected.iter().zip(results).enumerate() {
                    if let Some((index, bits)) = literal.mismatch(actual, &self.addresses) {
                        let place = result_place(signature, number, index);
                        let expected = literal.lane.show(bits);
                        return Err(format!("got {}, but expected {expected}{place}", got()));
                    }
                }
            }
            (Expected::Unequal(unwanted), Ending::Returned(results)) => {
                let mut pairs = unwanted.iter().zip(results);
                if pairs
                    .all(|(literal, actual)| literal.mismatch(actual, &self.addresses).is_none())
                {
                    return Err(format!("got {}, but expected anything else", got()));
                }
            }
            (Expected::Traps(expected), Ending::Trapped { code, .. }) => {
                if let Some(expected) = expected.filter(|expected| expected != code) {
                    return Err(format!("got trap {code}, but expected trap {expected}"));
                }
            }
            (Expected::Traps(_), _) => return Err(format!("got {}, but expected a trap", got())),
            (Expected::MayTrap, _) | (Expected::Returns, Ending::Returned(_)) => {}
            (_, Ending::Trapped { code, .. }) => return Err(format!("got trap {code}")),
        }
        for (buffer, literal) in &call.contents {
            let actual = &call.buffers[*buffer].elements(&self.buffers[*buffer]);
            if let Some((index, bits)) = literal.mismatch(actual, &self.addresses) {
                let (place, lane) = (element_place(call, *buffer, index), literal.lane);
                let (actual, expected) = (lane.show(actual[index]), lane.show(bits));
                return Err(format!("{place} is {actual}, but expected {expected}"));
            }
        }
        Ok(())
    }

    /// Checks that the same came of the call in the interpreter.
    pub fn compare(&self, reference: &Self, call: &Call, signature: &Signature) -> Result<()> {
        let difference = |lane, ours: &Lanes, theirs: &Lanes| {
            let agree = |(&a, &b): (&u128, &u128)| self.agrees(a, reference, b, lane, call);
            ours.iter().zip(theirs).position(|pair| !agree(pair))
        };
        let disagreement = |detail: String| {
            let [ours, theirs] = [self, reference].map(|o| o.show_at_most(signature, LANES_SHOWN));
            format!("got {ours}, but the interpreter gives {theirs}{detail}")
        };
        match (&self.ending, &reference.ending) {
            (Ending::Returned(ours), Ending::Returned(theirs)) => {
                for (number, (ours, theirs)) in ours.iter().zip(theirs).enumerate() {
                    let lane = Shape::of(signature.returns[number].value_type).lane;
                    if let Some(index) = difference(lane, ours, theirs) {
                        let (ours, theirs) = (lane.show(ours[index]), lane.show(theirs[index]));
                        return Err(disagreement(match result_place(signature, number, index) {
                            place if place.is_empty() => place,
                            place => format!(" ({ours} against {theirs}{place})"),
                        }));
                    }
                }
            }
            (Ending::Trapped { code, is_precise }, Ending::Trapped { code: theirs, .. })
                if code == theirs =>
            {
                if !is_precise {
                    return Ok(());
                }
            }
            _ => return Err(disagreement(String::new())),
        }
        for (buffer, (ours, theirs)) in self.buffers.iter().zip(&reference.buffers).enumerate() {
            if ours == theirs {
                continue;
            }
            let [ours, theirs] = [ours, theirs].map(|bytes| call.buffers[buffer].elements(bytes));
            let lane = call.buffers[buffer].contents.lane;
            if let Some(index) = difference(lane, &ours, &theirs) {
                let place = element_place(call, buffer, index);
                let (ours, theirs) = (lane.show(ours[index]), lane.show(theirs[index]));
                return Err(format!("{place} is {ours}, but the interpreter gives {theirs}"));
            }
        }
        Ok(())
    }

    /// Whether two lanes are equal, or both NaN, or point to the same place in a buffer.
    ///
    /// Arithmetic gives only quiet NaNs. So none has touched a signalling one, which keeps its bits.
    fn agrees(&self, ours: u128, other: &Self, theirs: u128, lane: Lane, call: &Call) -> bool {
        let same_place = |index: usize| {
            let offset = (ours as u64).wrapping_sub(self.addresses[index]);
            offset <= call.buffers[index].size() as u64
                && offset == (theirs as u64).wrapping_sub(other.addresses[index])
        };
        ours == theirs
            || lane.is_nan(ours) && lane.is_quiet_nan(theirs)
            || lane == Lane::Scalar(types::I64) && (0..call.buffers.len()).any(same_place)
    }
}

pub fn show_lanes(lane: Lane, lanes: &[u128], most: usize) -> String {
    let mut shown: Vec<_> = lanes.iter().take(most).map(|&bits| lane.show(bits)).collect();
    shown.extend((lanes.len() > most).then(|| "...".into()));
    format!("[{}]", shown.join(" "))
}

fn result_place(signature: &Signature, number: usize, index: usize) -> String {
    let is_vector = signature.returns[number].value_type.is_vector();
    let lane = if is_vector { format!(" in lane {index}") } else { String::new() };
    if signature.returns.len() > 1 { format!("{lane} of result {number}") } else { lane }
}

fn element_place(call: &Call, buffer: usize, index: usize) -> String {
    match call.buffers[buffer].name {
        Some(name) => format!("{name}[{index}]"),
        None => format!("element {index} of buffer {buffer}"),
    }
}
