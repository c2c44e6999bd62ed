//! The table of jobs, running and queued.

use std::ops::{Index, IndexMut};

use smallvec::SmallVec;

use super::slot_table::SlotTable;
use super::{ClaimKind, GroupId, Slice, Turn};
use crate::error::{Error, Result, rarely};
use crate::hazard::Hazard;
use crate::job::Job;
use crate::load::Lane;
use crate::names::{self, Name};

/// Earlier than any time.
pub const NEVER: f64 = f64::NEG_INFINITY;

/// A job's place in the table. Slots are reused and not restored, so no decision may depend on one.
pub type Slot = u32;

/// What has happened to a job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Life {
    /// It came through the queue, and returns there when evicted.
    pub submitted: bool,
    /// Whether its last change of size was growth.
    pub grew: bool,
    /// How many times in a row it has shrunk soon after growing.
    pub flaps: u8,
    pub evictions: u32,
    /// Whether it has ever rejected a node. It then shares its line of the queue with no other job.
    pub has_rejected: bool,
    /// When it last joined the queue.
    pub queued_at: f64,
    pub started_at: f64,
    pub saved_at: f64,
    pub resized_at: f64,
    pub moved_at: f64,
    /// Under `spares="auto"`: what was known of the fleet's failures when it came.
    pub hazard: Option<Hazard>,
}

impl Default for Life {
    fn default() -> Self {
        Self {
            submitted: false,
            grew: false,
            flaps: 0,
            evictions: 0,
            has_rejected: false,
            queued_at: NEVER,
            started_at: NEVER,
            saved_at: NEVER,
            resized_at: NEVER,
            moved_at: NEVER,
            hazard: None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Record {
    pub job: Job,
    pub arrival: u64,
    pub life: Life,
    pub lane: Lane,
    /// Under `spares="auto"`: its stalls cost too little to keep racks for it.
    pub forgoes_standby: bool,
    pub group: Option<GroupId>,
    /// The number of the last call that gave it a node.
    pub seated_in: u64,
    /// Empty while it is queued.
    pub slices: SmallVec<[Slice; 1]>,
    hash: u32,
}

impl Record {
    /// Its ranks now, those that wait for a node included.
    #[inline]
    pub fn ranks(&self) -> u32 {
        let full = self.slices.len().saturating_sub(1) as u32;
        full * self.job.slice_size + self.slices.last().map_or(0, Slice::len)
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        !self.slices.is_empty()
    }

    /// Whether it counts toward the standby.
    #[inline]
    pub fn needs_standby(&self) -> bool {
        self.job.is_rigid_gang() && !self.forgoes_standby
    }

    /// When its `duration_s` runs out.
    pub fn ends_at(&self) -> Option<f64> {
        Some(self.life.started_at + self.job.duration_s?)
    }

    /// The seconds of work that it would lose if it stopped now.
    pub fn unsaved_s(&self, now: f64) -> f64 {
        now - self.life.started_at.max(self.life.saved_at).max(0.0)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Jobs {
    records: Vec<Option<Record>>,
    vacant: Vec<Slot>,
    names: SlotTable,
    pub next_arrival: u64,
}

impl Jobs {
    pub fn len(&self) -> usize {
        self.records.len() - self.vacant.len()
    }

    #[inline(always)]
    pub fn find(&self, name: &str) -> Option<Slot> {
        self.names.find(self.names.hash(name), |slot| self[slot].job.name == name)
    }

    #[inline(always)]
    pub fn slot_of(&self, name: &str) -> Result<Slot> {
        self.find(name).ok_or_else(|| names::unknown("job", name))
    }

    /// Adds a job that holds nothing yet, as the latest arrival.
    #[inline(always)]
    pub fn insert(&mut self, job: &Job) -> Result<Slot> {
        let hash = self.names.hash(&job.name);
        if self.names.find(hash, |slot| self[slot].job.name == job.name).is_some() {
            return Err(rarely(|| {
                Error::Conflict(format!("a job named {:?} exists already", job.name))
            }));
        }
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.records.push(None);
            self.records.len() as Slot - 1
        });
        self.names.insert(hash, slot);
        let record = Record {
            job: job.clone(),
            arrival: self.next_arrival,
            life: Life::default(),
            lane: Lane::GANG,
            forgoes_standby: false,
            group: None,
            seated_in: 0,
            slices: SmallVec::new(),
            hash,
        };
        self.records[slot as usize].get_or_insert(record);
        self.next_arrival += 1;
        Ok(slot)
    }

    /// Forgets a job that holds nothing, and returns its name.
    #[inline(always)]
    pub fn remove(&mut self, slot: Slot) -> Name {
        let record = &mut self[slot];
        assert!(!record.is_running());
        let (name, hash) = (std::mem::take(&mut record.job.name), record.hash);
        self.records[slot as usize] = None;
        self.names.remove(hash, slot);
        self.vacant.push(slot);
        name
    }

    /// Takes back the last `insert`, leaving no trace.
    pub fn withdraw(&mut self, slot: Slot) {
        self.remove(slot);
        self.next_arrival -= 1;
    }

    #[inline]
    pub fn turn(&self, slot: Slot, kind: ClaimKind) -> Turn {
        Turn::new(&self[slot].job, self[slot].arrival, kind, slot)
    }

    /// Every slot in use, in order of arrival.
    pub fn slots(&self) -> Vec<Slot> {
        let arrival =
            |(slot, record): (Slot, &Option<Record>)| Some((record.as_ref()?.arrival, slot));
        let mut slots: Vec<_> = (0..).zip(&self.records).filter_map(arrival).collect();
        slots.sort_unstable();
        slots.into_iter().map(|(_, slot)| slot).collect()
    }

    pub fn is_consistent(&self) -> bool {
        let slots = self.slots();
        slots.len() == self.len()
            && slots.len() == self.names.len()
            && slots.iter().all(|slot| self.find(&self[*slot].job.name) == Some(*slot))
            && slots.is_sorted_by(|one, next| self[*one].arrival < self[*next].arrival)
            && slots.last().is_none_or(|slot| self[*slot].arrival < self.next_arrival)
    }
}

impl Index<Slot> for Jobs {
    type Output = Record;

    #[inline(always)]
    fn index(&self, slot: Slot) -> &Record {
        self.records[slot as usize].as_ref().expect("the slot is in use")
    }
}

impl IndexMut<Slot> for Jobs {
    #[inline(always)]
    fn index_mut(&mut self, slot: Slot) -> &mut Record {
        self.records[slot as usize].as_mut().expect("the slot is in use")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Size;

    #[test]
    fn jobs_whose_names_hash_alike_are_kept_apart() {
        let (mut jobs, mut seen) = (Jobs::default(), std::collections::HashMap::new());
        let twins = (0..).map(|number| format!("job-{number}")).find_map(|name| {
            let hash = jobs.names.hash(&name);
            Some([seen.insert(hash, name.clone())?, name])
        });
        for name in twins.unwrap() {
            assert_eq!(jobs.find(&name), None);
            let slot = jobs.insert(&Job::new(name.as_str(), Size::Nodes(1))).unwrap();
            assert_eq!(jobs.find(&name), Some(slot));
        }
    }
}
