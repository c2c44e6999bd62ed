//! From a job's name to its slot.
//!
//! It probes linearly, with each hash beside its slot, so a look-up misses the cache once where
//! hashbrown's would twice. It grows one shard at a time, so no call stalls to move a million names.
//! It is never iterated, so its seed decides nothing.

use std::hash::BuildHasher;

use super::Slot;

const SHARDS: usize = 256;

/// No slot is `Slot::MAX`.
const VACANT: Entry = Entry { hash: 0, slot: Slot::MAX };

#[derive(Clone, Copy, Debug)]
struct Entry {
    hash: u32,
    slot: Slot,
}

#[derive(Clone, Debug)]
struct Shard {
    /// Their number is a power of two, and at least half are vacant.
    entries: Box<[Entry]>,
    used: usize,
}

#[derive(Clone, Debug)]
pub struct SlotTable {
    shards: Box<[Shard; SHARDS]>,
    hasher: foldhash::quality::RandomState,
}

impl Default for SlotTable {
    fn default() -> Self {
        let shard = |_| Shard { entries: Box::new([VACANT; 4]), used: 0 };
        Self { shards: Box::new(std::array::from_fn(shard)), hasher: Default::default() }
    }
}

impl SlotTable {
    pub fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.used).sum()
    }

    #[inline(always)]
    pub fn hash(&self, name: &str) -> u32 {
        self.hasher.hash_one(name) as u32
    }

    #[inline(always)]
    pub fn find(&self, hash: u32, is_it: impl Fn(Slot) -> bool) -> Option<Slot> {
        let shard = &self.shards[hash as usize % SHARDS];
        let at = shard.probe(hash, |entry| entry.hash == hash && is_it(entry.slot));
        Some(shard.entries[at].slot).filter(|slot| *slot != VACANT.slot)
    }

    #[inline(always)]
    pub fn insert(&mut self, hash: u32, slot: Slot) {
        let shard = &mut self.shards[hash as usize % SHARDS];
        shard.entries[shard.probe(hash, |_| false)] = Entry { hash, slot };
        shard.used += 1;
        if 2 * shard.used > shard.entries.len() {
            shard.grow();
        }
    }

    /// Later entries of the run move back into the gap, unless that is before their own place.
    #[inline(always)]
    pub fn remove(&mut self, hash: u32, slot: Slot) {
        let shard = &mut self.shards[hash as usize % SHARDS];
        let mut gap = shard.probe(hash, |entry| entry.slot == slot);
        let (entries, mut at) = (&mut shard.entries[..], gap);
        let mask = entries.len() - 1;
        loop {
            at = (at + 1) & mask;
            if entries[at].slot == VACANT.slot {
                break;
            }
            if at.wrapping_sub(place(entries[at].hash)) & mask >= at.wrapping_sub(gap) & mask {
                (entries[gap], gap) = (entries[at], at);
            }
        }
        entries[gap] = VACANT;
        shard.used -= 1;
    }
}

#[inline(always)]
fn place(hash: u32) -> usize {
    hash as usize / SHARDS
}

impl Shard {
    /// The first position from the hash's place on that is vacant or has the entry.
    #[inline(always)]
    fn probe(&self, hash: u32, is_it: impl Fn(Entry) -> bool) -> usize {
        let mask = self.entries.len() - 1;
        let mut at = place(hash) & mask;
        while self.entries[at].slot != VACANT.slot && !is_it(self.entries[at]) {
            at = (at + 1) & mask;
        }
        at
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![VACANT; 2 * self.entries.len()].into();
        for entry in std::mem::replace(&mut self.entries, larger) {
            if entry.slot != VACANT.slot {
                self.entries[self.probe(entry.hash, |_| false)] = entry;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_agrees_with_a_list_when_hashes_collide() {
        let mut random = fastrand::Rng::with_seed(0);
        let hashes: Vec<u32> = (0..300).map(|_| random.u32(..64) << 8 | random.u32(..2)).collect();
        let (mut table, mut is_in) = (SlotTable::default(), vec![false; hashes.len()]);
        for _ in 0..3000 {
            let slot = random.usize(..hashes.len());
            match is_in[slot] {
                true => table.remove(hashes[slot], slot as Slot),
                false => table.insert(hashes[slot], slot as Slot),
            }
            is_in[slot] ^= true;
            let found = (0..).zip(&hashes).map(|(slot, hash)| table.find(*hash, |it| it == slot));
            assert!(found.map(|found| found.is_some()).eq(is_in.iter().copied()));
            assert_eq!(table.len(), is_in.iter().filter(|is_in| **is_in).count());
        }
    }
}
