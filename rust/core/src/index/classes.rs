//! Racks, or nodes, by their exact room and a grade. Every operation is O(1).

use std::ops::Range;

use crate::bits::{self, BitTree, Words};
use crate::error::rarely;

const GRADES: usize = 128;

/// A room of up to 128 and a grade below 128. Whatever has no room is in no class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class(u16);

impl Class {
    pub const NONE: Self = Self(0);

    #[inline]
    pub fn new(room: u8, grade: u8) -> Self {
        if room == 0 { Self::NONE } else { Self(u16::from(room) << 7 | u16::from(grade)) }
    }

    #[inline]
    pub fn room(self) -> u8 {
        (self.0 >> 7) as u8
    }

    #[inline]
    pub fn grade(self) -> u8 {
        (self.0 & 127) as u8
    }

    #[inline]
    pub fn is(self, flag: u8) -> bool {
        self.grade() & flag != 0
    }
}

#[derive(Clone, Debug)]
pub struct ClassIndex {
    /// Each member's class. Plain integers, so that untouched pages cost no memory.
    classes: Vec<u16>,
    /// By class, made on first use.
    members: Vec<Option<Box<BitTree>>>,
    /// By grade: bit `room - 1` is set if that class has members.
    rooms: Box<[Words; GRADES]>,
    /// The grades that have members.
    grades: Words,
}

impl ClassIndex {
    pub fn new(members: u32, most_room: u8) -> Self {
        Self {
            classes: vec![0; members as usize],
            members: vec![None; (usize::from(most_room) + 1) * GRADES],
            rooms: Box::new([Words::default(); GRADES]),
            grades: Words::default(),
        }
    }

    #[inline]
    pub fn class_of(&self, member: u32) -> Class {
        Class(self.classes[member as usize])
    }

    /// Returns whether the class changed.
    #[inline]
    pub fn set(&mut self, member: u32, class: Class) -> bool {
        let old = self.class_of(member);
        if old != class {
            self.reclass(member, old, class);
        }
        old != class
    }

    fn reclass(&mut self, member: u32, old: Class, new: Class) {
        self.classes[member as usize] = new.0;
        if let Some(set) = &mut self.members[usize::from(old.0)] {
            set.remove(member);
            if set.len() == 0 {
                self.flip(old);
            }
        }
        if new != Class::NONE {
            let limit = self.classes.len();
            let set = self.members[usize::from(new.0)]
                .get_or_insert_with(|| rarely(|| Box::new(BitTree::new(limit))));
            set.insert(member);
            if set.len() == 1 {
                self.flip(new);
            }
        }
    }

    /// Notes that a class has gained its first member, or lost its last.
    #[inline(always)]
    fn flip(&mut self, class: Class) {
        let rooms = &mut self.rooms[usize::from(class.grade())];
        let was_empty = rooms.mask() == 0;
        rooms.flip(class.room() - 1);
        if was_empty || rooms.mask() == 0 {
            self.grades.flip(class.grade());
        }
    }

    #[inline]
    pub fn has_members(&self) -> bool {
        self.grades.mask() != 0
    }

    /// The sum of the members' rooms. O(classes).
    pub fn total_room(&self) -> u32 {
        self.classes(1).map(|class| u32::from(class.room()) * self.len_of(class)).sum()
    }

    pub fn len_of(&self, class: Class) -> u32 {
        self.members[usize::from(class.0)].as_ref().map_or(0, |set| set.len())
    }

    /// The lowest member of a class that has one.
    #[inline]
    pub fn first(&self, class: Class) -> u32 {
        self.members[usize::from(class.0)].as_ref().expect("the class has members").first()
    }

    pub fn last(&self, class: Class) -> u32 {
        self.members[usize::from(class.0)].as_ref().expect("the class has members").last()
    }

    /// Whether any member's grade has this bit.
    pub fn has_flag(&self, flag: u8) -> bool {
        bits::ones(self.grades.mask()).any(|grade| grade as u8 & flag != 0)
    }

    /// A class's members in `range`, ascending.
    pub fn members(&self, class: Class, range: Range<u32>) -> impl Iterator<Item = u32> + '_ {
        self.members[usize::from(class.0)].iter().flat_map(move |set| set.within(range.clone()))
    }

    /// All of a class's members, ascending.
    pub fn all(&self, class: Class) -> impl Iterator<Item = u32> + '_ {
        self.members(class, 0..self.classes.len() as u32)
    }

    /// The classes with members and at least this room, which is from 1 to 128.
    #[inline]
    pub fn classes(&self, least_room: u8) -> impl Iterator<Item = Class> + '_ {
        bits::ones(self.grades.mask()).flat_map(move |grade| {
            bits::ones(self.rooms[grade as usize].mask() >> (least_room - 1))
                .map(move |extra| Class::new(least_room + extra as u8, grade as u8))
        })
    }

    /// The class of least `rank` among those with this much room. Within a grade only the two
    /// tightest and the loosest are ranked, so a rank must favour one of these.
    #[inline(always)]
    pub fn best(&self, least_room: u8, rank: impl Fn(Class) -> u32) -> Option<Class> {
        let mut best = u64::MAX;
        for grade in bits::ones(self.grades.mask()) {
            let mut rooms = self.rooms[grade as usize].mask() >> (least_room - 1);
            let mut ranked = 0;
            while rooms != 0 {
                let extra = if ranked < 2 { rooms.trailing_zeros() } else { rooms.ilog2() };
                let class = Class::new(least_room + extra as u8, grade as u8);
                best = best.min(u64::from(rank(class)) << 16 | u64::from(class.0));
                rooms = if ranked < 2 { rooms & (rooms - 1) } else { 0 };
                ranked += 1;
            }
        }
        (best != u64::MAX).then_some(Class(best as u16))
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        self.classes == other.classes
    }

    /// Whether the sets and their summaries say just what the members' classes do.
    pub fn is_consistent(&self) -> bool {
        let classed = self.classes.iter().filter(|class| **class != 0).count();
        let listed: usize = self.classes(1).map(|class| self.all(class).count()).sum();
        let counted: u32 = self.members.iter().flatten().map(|set| set.len()).sum();
        classed == listed
            && classed == counted as usize
            && self.classes(1).all(|class| {
                self.len_of(class) > 0
                    && self.all(class).count() == self.len_of(class) as usize
                    && self.all(class).all(|member| self.class_of(member) == class)
            })
    }
}
