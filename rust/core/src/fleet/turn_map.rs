//! A map by turn that is ordered, and still finds a key in O(1). A pass looks up each claim often.

use std::collections::BTreeSet;
use std::ops::{Index, RangeBounds};

use super::Turn;

#[derive(Clone, Debug, PartialEq)]
pub struct TurnMap<V> {
    order: BTreeSet<Turn>,
    /// It is never iterated, so its seed decides nothing.
    values: foldhash::HashMap<Turn, Box<V>>,
}

impl<V> Default for TurnMap<V> {
    fn default() -> Self {
        Self { order: BTreeSet::new(), values: Default::default() }
    }
}

impl<V> TurnMap<V> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    /// Whether it has no turn but this one, if that.
    #[inline]
    pub fn has_at_most(&self, turn: Turn) -> bool {
        self.order.is_empty() || self.order.len() == 1 && self.order.contains(&turn)
    }

    /// Whether it has a turn of a borrower, or else of other work.
    #[inline]
    pub fn has_side(&self, borrows: bool) -> bool {
        let end = if borrows { self.order.last() } else { self.order.first() };
        end.is_some_and(|turn| turn.borrows() == borrows)
    }

    #[inline]
    pub fn contains_key(&self, turn: &Turn) -> bool {
        self.values.contains_key(turn)
    }

    #[inline]
    pub fn get(&self, turn: &Turn) -> Option<&V> {
        self.values.get(turn).map(Box::as_ref)
    }

    #[inline]
    pub fn get_mut(&mut self, turn: &Turn) -> Option<&mut V> {
        self.values.get_mut(turn).map(Box::as_mut)
    }

    pub fn get_or_insert_with(&mut self, turn: Turn, new: impl FnOnce() -> V) -> &mut V {
        self.values.entry(turn).or_insert_with(|| {
            self.order.insert(turn);
            Box::new(new())
        })
    }

    pub fn remove(&mut self, turn: &Turn) {
        self.order.remove(turn);
        self.values.remove(turn);
    }

    pub fn range(
        &self,
        turns: impl RangeBounds<Turn>,
    ) -> impl DoubleEndedIterator<Item = (Turn, &V)> + Clone {
        self.order.range(turns).map(|turn| (*turn, &self[turn]))
    }
}

impl<V> Index<&Turn> for TurnMap<V> {
    type Output = V;

    #[inline]
    fn index(&self, turn: &Turn) -> &V {
        &self.values[turn]
    }
}
