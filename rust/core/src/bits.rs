//! Bit sets: a mask for the nodes of one rack, and a tree of words for the whole fleet.

use std::ops::Range;

/// Bit `i` is the rack's `i`-th node.
pub type Mask = u128;

#[inline]
pub fn count(mask: Mask) -> u8 {
    mask.count_ones() as u8
}

/// The mask of the first `length` nodes.
pub fn first(length: u32) -> Mask {
    Mask::MAX.checked_shr(Mask::BITS - length).unwrap_or(0)
}

/// The positions of the set bits, ascending.
#[inline]
pub fn ones(mut mask: Mask) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        (mask != 0).then(|| {
            let position = mask.trailing_zeros();
            mask &= mask - 1;
            position
        })
    })
}

/// The same as ranges. A slice's nodes mostly come in one or two.
#[inline]
pub fn runs(mut mask: Mask) -> impl Iterator<Item = Range<u32>> {
    std::iter::from_fn(move || {
        (mask != 0).then(|| {
            // Adding the lowest bit carries through its run, and leaves a bit just past it.
            let carried = mask.wrapping_add(mask & mask.wrapping_neg());
            let run = mask.trailing_zeros()..carried.trailing_zeros();
            mask &= carried;
            run
        })
    })
}

/// The lowest `wanted` set bits, or all if there are fewer. Works from the nearer end.
#[inline(always)]
pub fn lowest(mask: Mask, wanted: u8) -> Mask {
    let (mut rest, extra) = (mask, count(mask).saturating_sub(wanted));
    if extra > wanted {
        for _ in 0..wanted {
            rest &= rest - 1;
        }
        return mask ^ rest;
    }
    // Most racks fit one word, where this takes a third of the steps.
    if let Ok(mut word) = u64::try_from(mask) {
        for _ in 0..extra {
            word ^= 1 << word.ilog2();
        }
        return word.into();
    }
    (0..extra).fold(mask, |rest, _| rest ^ (1 << rest.ilog2()))
}

/// A mask kept as two words. It needs less alignment, and changing one bit touches only one word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Words([u64; 2]);

impl Words {
    #[inline]
    pub fn of(mask: Mask) -> Self {
        Self([mask as u64, (mask >> 64) as u64])
    }

    #[inline]
    pub fn flip(&mut self, bit: u8) {
        self.0[usize::from(bit / 64 % 2)] ^= 1 << (bit % 64);
    }

    #[inline]
    pub fn mask(self) -> Mask {
        Mask::from(self.0[1]) << 64 | Mask::from(self.0[0])
    }
}

/// A set of small integers. Each level has a bit for every non-empty word of the level below, so
/// that every operation touches at most four words.
#[derive(Clone, Debug)]
pub struct BitTree {
    root: u64,
    /// The levels under the root, leaves first.
    levels: Box<[Box<[u64]>]>,
    length: u32,
}

impl BitTree {
    /// An empty set for members below `limit`.
    pub fn new(limit: usize) -> Self {
        let widths = std::iter::successors(Some(limit), |width| Some(width.div_ceil(64)));
        let levels = widths.skip(1).take_while(|width| *width > 1);
        Self { root: 0, levels: levels.map(|width| vec![0; width].into()).collect(), length: 0 }
    }

    pub fn len(&self) -> u32 {
        self.length
    }

    /// Adds a member that is absent.
    #[inline]
    pub fn insert(&mut self, mut member: u32) {
        self.length += 1;
        for level in &mut self.levels {
            let word = &mut level[member as usize / 64];
            let was_empty = *word == 0;
            *word |= 1 << (member % 64);
            if !was_empty {
                return;
            }
            member /= 64;
        }
        self.root |= 1 << member;
    }

    /// Removes a member that is present.
    #[inline]
    pub fn remove(&mut self, mut member: u32) {
        self.length -= 1;
        for level in &mut self.levels {
            let word = &mut level[member as usize / 64];
            *word &= !(1 << (member % 64));
            if *word != 0 {
                return;
            }
            member /= 64;
        }
        self.root &= !(1 << member);
    }

    /// The least member of a set that is not empty.
    #[inline]
    pub fn first(&self) -> u32 {
        self.descend(self.levels.len(), self.root.trailing_zeros())
    }

    /// The greatest member of a set that is not empty.
    pub fn last(&self) -> u32 {
        let levels = self.levels.iter().rev();
        levels.fold(self.root.ilog2(), |bit, level| bit * 64 + level[bit as usize].ilog2())
    }

    /// The least member that is at least `from`.
    fn next(&self, mut from: u32) -> Option<u32> {
        let levels = self.levels.iter().map(|level| &level[..]);
        for (height, level) in levels.chain([std::slice::from_ref(&self.root)]).enumerate() {
            let above = level.get(from as usize / 64)? >> (from % 64);
            if above != 0 {
                return Some(self.descend(height, from + above.trailing_zeros()));
            }
            from = from / 64 + 1;
        }
        None
    }

    /// The least member under a set bit of the level at this height.
    #[inline]
    fn descend(&self, height: usize, bit: u32) -> u32 {
        let levels = self.levels[..height].iter().rev();
        levels.fold(bit, |bit, level| bit * 64 + level[bit as usize].trailing_zeros())
    }

    /// The members in `range`, ascending.
    pub fn within(&self, mut range: Range<u32>) -> impl Iterator<Item = u32> + '_ {
        std::iter::from_fn(move || {
            let member = self.next(range.start).filter(|member| *member < range.end)?;
            range.start = member + 1;
            Some(member)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    fn scramble(state: &mut u64) -> u64 {
        *state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        *state >> 24
    }

    #[test]
    fn masks_agree_with_a_list_of_positions() {
        let mut state = 1;
        for _ in 0..2000 {
            let mask =
                (0..4).fold(0, |mask: Mask, _| mask << 32 ^ Mask::from(scramble(&mut state)));
            let positions: Vec<u32> = (0..128).filter(|bit| mask >> bit & 1 == 1).collect();
            assert!(ones(mask).eq(positions.iter().copied()));
            assert!(runs(mask).flatten().eq(ones(mask)));
            let wanted = (scramble(&mut state) % 129) as u8;
            let (word, few) = (mask >> 64, wanted / 2);
            assert!(ones(lowest(word, few)).eq(ones(word).take(few.into())));
            assert!(ones(lowest(mask, wanted)).eq(positions.into_iter().take(wanted.into())));
        }
        assert_eq!([first(0), first(3), first(128)], [0, 7, Mask::MAX]);
    }

    #[test]
    fn the_tree_agrees_with_an_ordered_set() {
        for limit in [1, 64, 65, 4096, 4097, 300_000] {
            let (mut tree, mut plain, mut state) = (BitTree::new(limit), BTreeSet::new(), 7);
            for _ in 0..1500 {
                let member = (scramble(&mut state) % limit as u64) as u32;
                match plain.range(member..).next().copied() {
                    Some(held) if held == member || scramble(&mut state).is_multiple_of(3) => {
                        plain.remove(&held);
                        tree.remove(held);
                    }
                    _ => {
                        plain.insert(member);
                        tree.insert(member);
                    }
                }
                let range = member / 2..member + 1;
                assert!(tree.within(range.clone()).eq(plain.range(range).copied()));
                assert_eq!(tree.len() as usize, plain.len());
                assert!(plain.first().is_none_or(|first| *first == tree.first()));
                assert!(plain.last().is_none_or(|last| *last == tree.last()));
            }
        }
    }
}
