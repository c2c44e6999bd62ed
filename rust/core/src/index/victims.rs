//! How much room preemption could make, for a job of any priority, without reading the racks.

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use crate::topology::RackId;

/// A rack's room once all its work of this priority and below is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    /// `i64::MIN` for the room that it has now.
    pub priority: i64,
    /// For gangs under the policy's reserve, and the most that any other work has.
    pub rooms: [u8; 2],
    /// The nodes of the jobs that would go, in all their racks.
    pub nodes: u32,
}

/// By ascending priority, each with more room than the one before.
pub type Steps = SmallVec<[Step; 2]>;

#[derive(Clone, Debug, Default)]
pub struct VictimIndex {
    /// One more than the most room. A row of counts is this wide for each of the two lanes.
    width: usize,
    steps: Vec<Steps>,
    /// By priority: its steps, and how they change the number of racks with each room.
    changes: BTreeMap<i64, (u32, Box<[i32]>)>,
    /// The running sums of `changes`, row by row. Empty when out of date.
    priorities: Vec<i64>,
    sums: Vec<i32>,
    /// (room, priority, nodes, rack) for every step that has victims.
    by_room: BTreeSet<(u8, i64, u32, RackId)>,
}

impl VictimIndex {
    pub fn new(racks: u32, most_room: u8) -> Self {
        let (width, steps) = (usize::from(most_room) + 1, vec![Steps::new(); racks as usize]);
        Self { width, steps, ..Self::default() }
    }

    pub fn set(&mut self, rack: RackId, steps: Steps) {
        if self.steps[rack.0 as usize] != steps {
            let old = std::mem::take(&mut self.steps[rack.0 as usize]);
            self.count(&steps, 1);
            self.count(&old, -1);
            let listed = |step: &Step| {
                (step.nodes > 0).then_some((step.rooms[1], step.priority, step.nodes, rack))
            };
            for entry in old.iter().filter_map(listed) {
                self.by_room.remove(&entry);
            }
            self.by_room.extend(steps.iter().filter_map(listed));
            self.steps[rack.0 as usize] = steps;
            self.priorities.clear();
        }
    }

    fn count(&mut self, steps: &[Step], sign: i32) {
        let mut before = [0; 2];
        for step in steps {
            let empty = || (0, vec![0; 2 * self.width].into());
            let (users, row) = self.changes.entry(step.priority).or_insert_with(empty);
            for lane in 0..2 {
                row[lane * self.width + usize::from(before[lane])] -= sign;
                row[lane * self.width + usize::from(step.rooms[lane])] += sign;
            }
            *users = users.wrapping_add_signed(sign);
            if *users == 0 {
                self.changes.remove(&step.priority);
            }
            before = step.rooms;
        }
    }

    /// Must follow `set` before counts are read. O(priorities).
    pub fn sum_up(&mut self) {
        if !self.priorities.is_empty() {
            return;
        }
        let row_length = 2 * self.width;
        self.sums.clear();
        self.sums.resize(row_length, 0);
        for (priority, (_, row)) in &self.changes {
            self.priorities.push(*priority);
            let start = self.sums.len();
            self.sums.extend_from_within(start - row_length..);
            self.sums[start..].iter_mut().zip(row).for_each(|(sum, change)| *sum += change);
        }
    }

    /// (room, racks), for rooms from `least` up, once the work below `priority` is gone.
    pub fn counts(
        &self,
        priority: i32,
        is_gang: bool,
        least: u8,
    ) -> impl Iterator<Item = (u8, u32)> + '_ {
        let row = self.priorities.partition_point(|other| *other < priority.into());
        let racks = &self.sums[(2 * row + usize::from(!is_gang)) * self.width..][..self.width];
        (0..=u8::MAX).zip(racks).skip(least.into()).map(|(room, racks)| (room, *racks as u32))
    }

    /// The priorities at which any rack gains room, ascending.
    pub fn priorities(&self) -> impl Iterator<Item = i32> + '_ {
        self.priorities.iter().filter_map(|priority| i32::try_from(*priority).ok())
    }

    /// A rack's room once the work below `priority` is gone.
    pub fn room(&self, rack: RackId, priority: i32, is_gang: bool) -> u8 {
        let steps = &self.steps[rack.0 as usize];
        let step = steps.iter().rfind(|step| step.priority < priority.into());
        step.map_or(0, |step| step.rooms[usize::from(!is_gang)])
    }

    /// (nodes, rack) for the racks in which victims below `priority` leave exactly this room.
    pub fn racks(&self, room: u8, priority: i32) -> impl Iterator<Item = (u32, RackId)> + '_ {
        let range = (room, i64::MIN, 0, RackId(0))..(room, priority.into(), 0, RackId(0));
        self.by_room.range(range).map(|(_, _, nodes, rack)| (*nodes, *rack))
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        (&self.steps, &self.changes, &self.by_room)
            == (&other.steps, &other.changes, &other.by_room)
    }
}
