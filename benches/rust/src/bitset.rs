//! The floor: the least that any scheduler must do to release and place a slice.
//!
//! It has no names, jobs, blocks, health or actions: only a mask of the free nodes of each rack,
//! and a bitmap of three levels to find a rack that has room.

const WHOLE_RACK: u32 = (1 << 18) - 1;
const SLICE_SIZE: u32 = 16;

/// What a slice holds: its rack, and a mask of its nodes there.
#[derive(Clone, Copy)]
pub struct Slice {
    pub rack: usize,
    pub nodes: u32,
}

pub struct Bitset {
    free: Vec<u32>,
    /// A set bit is a rack with room for a slice; above that, a word that is not zero.
    open: [Vec<u64>; 3],
}

impl Bitset {
    pub fn new(racks: usize) -> Self {
        let level = |depth| vec![0; racks.div_ceil(64usize.pow(depth))];
        let mut bitset = Self { free: vec![0; racks], open: [level(1), level(2), level(3)] };
        for rack in 0..racks {
            bitset.release(Slice { rack, nodes: WHOLE_RACK });
        }
        bitset
    }

    #[inline]
    pub fn release(&mut self, slice: Slice) {
        self.free[slice.rack] |= slice.nodes;
        if self.free[slice.rack].count_ones() >= SLICE_SIZE {
            let mut index = slice.rack;
            for level in &mut self.open {
                level[index / 64] |= 1 << (index % 64);
                index /= 64;
            }
        }
    }

    /// The lowest free nodes of the first rack with room.
    #[inline]
    pub fn place(&mut self) -> Option<Slice> {
        let mut rack = self.open[2].iter().position(|&word| word != 0)?;
        for level in self.open.iter().rev() {
            rack = rack * 64 + level[rack].trailing_zeros() as usize;
        }
        let mut nodes = self.free[rack];
        for _ in SLICE_SIZE..nodes.count_ones() {
            nodes ^= 1 << nodes.ilog2();
        }
        self.free[rack] ^= nodes;
        let mut index = rack;
        for level in &mut self.open {
            level[index / 64] &= !(1 << (index % 64));
            if level[index / 64] != 0 {
                break;
            }
            index /= 64;
        }
        Some(Slice { rack, nodes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rack_takes_one_slice_and_a_released_rack_takes_another() {
        let mut bitset = Bitset::new(5_600);
        let slices: Vec<Slice> = std::iter::from_fn(|| bitset.place()).collect();
        assert!(slices.iter().map(|slice| slice.rack).eq(0..5_600));
        assert!(slices.iter().all(|slice| slice.nodes.count_ones() == SLICE_SIZE));
        bitset.release(slices[4_999]);
        assert_eq!(bitset.place().map(|slice| slice.rack), Some(4_999));
        assert!(bitset.place().is_none());
    }
}
