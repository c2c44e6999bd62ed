//! Names, stored compactly: a million of them must not be a million allocations.

use std::hash::BuildHasher;

use hashbrown::{HashTable, hash_table::Entry};

use crate::error::{Error, Result, ensure};

/// A job's name. Up to 24 bytes are stored inline.
pub type Name = compact_str::CompactString;

const MAX_NAME_BYTES: usize = 1024;

#[inline]
pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    ensure!(!name.is_empty(), Invalid, "a {what} name is empty");
    ensure!(
        name.len() <= MAX_NAME_BYTES,
        Invalid,
        "the {what} name that starts {:?} has {} bytes; the limit is {MAX_NAME_BYTES}",
        name.chars().take(40).collect::<String>(),
        name.len()
    );
    Ok(())
}

/// The error for a name that nothing has. One too long to be a name is not repeated in full.
#[cold]
pub(crate) fn unknown(what: &str, name: &str) -> Error {
    let shown = &name[..(0..=MAX_NAME_BYTES).rfind(|end| name.is_char_boundary(*end)).unwrap_or(0)];
    let more = if shown.len() < name.len() { "..." } else { "" };
    Error::Unknown(format!("no {what} is named {shown:?}{more}"))
}

/// A list of names in one buffer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Names {
    text: String,
    ends: Vec<u32>,
}

impl Names {
    pub fn push(&mut self, name: &str) {
        self.text.push_str(name);
        self.ends.push(u32::try_from(self.text.len()).expect("the names fit in 4 GiB"));
    }

    pub(crate) fn check_space(&self, name: &str) -> Result<()> {
        let fits = u32::try_from(self.text.len() + name.len()).is_ok();
        ensure!(fits, Invalid, "the topology's names take over 4 GiB, which is the limit");
        Ok(())
    }

    pub(crate) fn push_checked(&mut self, what: &str, name: &str) -> Result<()> {
        check_name(what, name)?;
        self.check_space(name).map(|()| self.push(name))
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    #[inline]
    pub fn get(&self, index: usize) -> &str {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.text[start as usize..self.ends[index] as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.len()).map(|index| self.get(index))
    }
}

impl<T: AsRef<str>> FromIterator<T> for Names {
    fn from_iter<I: IntoIterator<Item = T>>(names: I) -> Self {
        let mut all = Self::default();
        names.into_iter().for_each(|name| all.push(name.as_ref()));
        all
    }
}

/// Distinct names that can be looked up. The tables are never iterated, so their seed decides nothing.
#[derive(Clone, Debug)]
pub(crate) struct Directory {
    pub names: Names,
    shards: Vec<HashTable<u32>>,
    hasher: foldhash::fast::RandomState,
}

/// A table's size is a power of two, so one table may be half empty. This many names nearly fill 4,096.
const SHARD_NAMES: usize = 3400;

/// It goes by the middle bits, since a table reads both ends of the hash.
#[inline]
fn shard_of(hash: u64, shards: usize) -> usize {
    ((u64::from((hash >> 20) as u32) * shards as u64) >> 32) as usize
}

impl Directory {
    /// Fails with a name that repeats, and its two positions.
    pub fn new(mut names: Names) -> std::result::Result<Self, (String, [u32; 2])> {
        names.text.shrink_to_fit();
        names.ends.shrink_to_fit();
        let hasher = foldhash::fast::RandomState::default();
        let count = names.len().div_ceil(SHARD_NAMES).max(1);
        let mut shards: Vec<_> =
            (0..count).map(|_| HashTable::with_capacity(names.len() / count)).collect();
        for (position, name) in (0..).zip(names.iter()) {
            let hash = hasher.hash_one(name);
            let entry = shards[shard_of(hash, count)].entry(
                hash,
                |other| names.get(*other as usize) == name,
                |other| hasher.hash_one(names.get(*other as usize)),
            );
            match entry {
                Entry::Occupied(earlier) => {
                    return Err((name.to_owned(), [*earlier.get(), position]));
                }
                Entry::Vacant(vacant) => vacant.insert(position),
            };
        }
        Ok(Self { names, shards, hasher })
    }

    pub fn find(&self, name: &str) -> Option<u32> {
        let matches = |position: &u32| self.names.get(*position as usize) == name;
        let hash = self.hasher.hash_one(name);
        self.shards[shard_of(hash, self.shards.len())].find(hash, matches).copied()
    }
}
