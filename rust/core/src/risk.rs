//! The failure model: how many nodes a rack keeps back, and how many slices the fleet does.
//!
//! Only +, −, × and ÷ are used. They round alike on every processor, which `exp` and `ln` do not.
//!
//! A pooled reserve for `n` nodes of multi-node slices is the least `s` for which more than `s` of
//! the `n + s` nodes are down with a chance of at most `risk`.
//!
//! An automatic standby is the `1 - risk` quantile of a Poisson number of displaced slices. Each
//! slice of a job that cannot shrink counts with the chance that its rack is short of nodes, and
//! one whose rack has no spare left counts with the chance that the next failure comes before a
//! repair.

use std::cell::Cell;

use crate::load::{Lane, Load};
use crate::policy::{Policy, Spares};
use crate::topology::MAX_RACK_SIZE;

const SIZES: usize = MAX_RACK_SIZE as usize + 1;

/// Under `spares="auto"`: the reserve of the racks that are kept on standby. Only the jobs that are
/// given as much count toward the standby.
pub const FULL_RESERVE: u8 = 2;

/// The policy's `spares`, compiled.
#[derive(Clone, Debug)]
pub enum Reserve {
    Count(i32),
    Pooled {
        /// By gang nodes in a rack: the spares that they need.
        spares: Box<[i32; SIZES]>,
        /// By nodes to spend: the most gang nodes that fit in them with their spares.
        most: Box<[i32; SIZES]>,
    },
}

impl Reserve {
    pub fn new(policy: &Policy) -> Self {
        match policy.spares {
            Spares::Count(spares) => return Self::Count(spares.into()),
            Spares::Auto => return Self::Count(FULL_RESERVE.into()),
            Spares::Pooled => {}
        }
        let (mut spares, mut most) = (Box::new([0; SIZES]), Box::new([0; SIZES]));
        let mut needed = 0;
        for gang in 1..SIZES as u32 {
            while needed < SIZES as u32
                && chance_of_more(needed, gang + needed, policy.unavailability) > policy.risk
            {
                needed += 1;
            }
            spares[gang as usize] = needed as i32;
            most.iter_mut().skip((gang + needed) as usize).for_each(|most| *most = gang as i32);
        }
        Self::Pooled { spares, most }
    }

    pub fn is_pooled(&self) -> bool {
        matches!(self, Self::Pooled { .. })
    }

    /// How many nodes a rack with this load keeps back.
    #[inline]
    pub fn spares(&self, load: &Load) -> i32 {
        match self {
            Self::Count(spares) => *spares,
            Self::Pooled { spares, .. } => spares[clamp(load.gang)],
        }
    }

    /// On how many more nodes of a rack of `size` it allows protected work, or how far that is over.
    /// The reserve is taken from the size when whole, so dead nodes spend it before they cost room.
    #[inline(always)]
    pub fn allowance(&self, size: u8, load: &Load, is_gang: bool) -> i32 {
        let size = i32::from(size);
        match self {
            Self::Pooled { most, .. } if is_gang => most[clamp(size - load.single)] - load.gang,
            _ => size - self.spares(load) - load.nodes(),
        }
    }
}

fn clamp(nodes: i32) -> usize {
    nodes.clamp(0, MAX_RACK_SIZE.into()) as usize
}

/// The chance that more than `down` of `nodes` independent nodes are down.
pub fn chance_of_more(down: u32, nodes: u32, unavailability: f64) -> f64 {
    let mut exactly = (0..nodes).fold(1.0, |chance, _| chance * (1.0 - unavailability));
    let mut more = 0.0;
    for count in 1..=nodes {
        exactly *= f64::from(nodes - count + 1) / f64::from(count);
        exactly *= unavailability / (1.0 - unavailability);
        if count > down {
            more += exactly;
        }
    }
    more
}

type Answer = ([u32; 2], u32);
const REMEMBERED: usize = 256;

/// Sizes `standby="auto"`: how many slices may have to leave their racks before repairs catch up.
#[derive(Clone, Debug)]
pub struct StandbyModel {
    /// The chance that a slice is displaced: in general, and once its rack is out of spares.
    usual: f64,
    exposed: f64,
    risk: f64,
    /// Recent questions and their answers, since most calls repeat one.
    recent: Box<[Cell<Answer>; REMEMBERED]>,
}

impl StandbyModel {
    pub fn new(policy: &Policy, reserve: &Reserve, slice_size: u8) -> Self {
        let spares = reserve.spares(&Load::of(slice_size.into(), Lane::GANG)) as u32;
        let usual = chance_of_more(spares, u32::from(slice_size) + spares, policy.unavailability);
        // Out of spares, it is a race between the next failure and the first of the repairs.
        let failures = f64::from(slice_size) * policy.unavailability;
        let exposed = usual.max(failures / (failures + f64::from(spares.max(1))));
        Self {
            usual,
            exposed,
            risk: policy.risk,
            recent: Box::new([const { Cell::new(([0; 2], 0)) }; _]),
        }
    }

    /// For `slices` of protected work, of which `exposed` are in racks with no spare left.
    pub fn slices(&self, slices: u32, exposed: u32) -> u32 {
        let place = &self.recent[(slices as usize + 37 * exposed as usize) % REMEMBERED];
        if place.get().0 != [slices, exposed] {
            let mean = f64::from(slices.saturating_sub(exposed)) * self.usual
                + f64::from(exposed) * self.exposed;
            place.set(([slices, exposed], poisson_quantile(mean, self.risk).min(slices)));
        }
        place.get().1
    }
}

/// The least count that a Poisson variable exceeds with a chance of at most `risk`. Weights are
/// relative to the mode's, so that a large mean cannot underflow.
fn poisson_quantile(mean: f64, risk: f64) -> u32 {
    const NEGLIGIBLE: f64 = 1e-20;
    if mean < NEGLIGIBLE {
        return 0;
    }
    let mode = mean as u32;
    let (mut total, mut weight, mut count) = (1.0, 1.0, mode);
    while count > 0 && weight > NEGLIGIBLE {
        weight *= f64::from(count) / mean;
        count -= 1;
        total += weight;
    }
    (weight, count) = (1.0, mode);
    while weight > NEGLIGIBLE {
        count += 1;
        weight *= mean / f64::from(count);
        total += weight;
    }
    let mut beyond = 0.0;
    while count > 0 && beyond + weight <= risk * total {
        beyond += weight;
        weight *= f64::from(count) / mean;
        count -= 1;
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pooled_spares_follow_the_binomial() {
        let reserve = Reserve::new(&Policy { spares: Spares::Pooled, ..Policy::default() });
        let spares = [0, 2, 4, 6, 7, 16].map(|gang| reserve.spares(&Load::of(gang, Lane::GANG)));
        assert_eq!(spares, [0, 1, 1, 1, 2, 2]);
        let empty = Load { available: 18, ..Load::default() };
        assert_eq!([true, false].map(|is_gang| reserve.allowance(18, &empty, is_gang)), [16, 18]);
        assert_eq!(reserve.allowance(18, &(empty + Load::of(13, Lane::SINGLE)), true), 4);
        assert!((chance_of_more(2, 18, 0.02) - 0.005_212).abs() < 1e-5);
    }

    #[test]
    fn poisson_quantiles_match_the_tables() {
        let quantiles =
            [0.0, 0.005, 0.1, 1.0, 10.0, 1000.0].map(|mean| poisson_quantile(mean, 0.01));
        assert_eq!(quantiles, [0, 0, 1, 4, 18, 1074]);
    }
}
