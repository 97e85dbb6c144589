//! The picks of `shuffle_lanes`, in the shapes that back ends have instructions for and near them.

use crate::common::random::Random;
use crate::types::Ty;

/// The sizes of group that `ty` may be shuffled in.
pub fn groups(ty: Ty) -> impl Iterator<Item = u32> {
    let fits = move |group: &u32| !ty.scalable || group * ty.lane.bits() <= 128;
    [2, 4, 8, 16].into_iter().filter(move |&group| group <= ty.lanes).filter(fits)
}

/// The picks for a group of so many lanes, as text.
pub fn picks(random: &mut Random, group: u32) -> String {
    let mut picks = shape(random, group);
    if random.one_in(5) {
        picks[random.below(group as usize)] = random.below(2 * group);
    }
    format!("[{}]", picks.iter().map(u32::to_string).collect::<Vec<_>>().join(" "))
}

fn shape(random: &mut Random, n: u32) -> Vec<u32> {
    let (start, half, side) = (random.below(n), random.pick(&[0, n / 2]), random.pick(&[0, n]));
    let lanes = 0..n;
    match random.below(10) {
        0 => lanes.map(|i| start + i).collect(),
        1 => lanes.map(|i| half + i / 2 + i % 2 * n).collect(),
        2 => lanes.map(|i| i + random.pick(&[0, n])).collect(),
        3 => lanes.map(|_| side + random.below(n)).collect(),
        4 => lanes.map(|i| random.below(n) + if i < n / 2 { 0 } else { n }).collect(),
        5 => lanes.map(|i| side + (i ^ start)).collect(),
        // Pairs that stay together.
        6 | 7 if n > 2 => shape(random, n / 2).iter().flat_map(|&i| [2 * i, 2 * i + 1]).collect(),
        // Both halves alike.
        8 if n > 2 => {
            let low = shape(random, n / 2).into_iter().map(|i| i % (n / 2) + i / (n / 2) * n);
            low.clone().chain(low.map(|i| i + n / 2)).collect()
        }
        _ => lanes.map(|_| random.below(2 * n)).collect(),
    }
}
