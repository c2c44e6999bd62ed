//! The ways to make room on one site.

use smallvec::SmallVec;

use super::model::Model;
use crate::load::Lane;

/// A site of very many unlike pieces has too many subsets to list them all.
const MAX_TRIES: u32 = 400;

pub type Subset = SmallVec<[usize; 8]>;

/// So many nodes of room on a site.
#[derive(Clone, Copy)]
pub struct Need {
    pub site: usize,
    pub nodes: u8,
    pub lane: Lane,
}

impl Model<'_> {
    /// The sets of pieces whose leaving meets the need for less than `limit` in all, cheapest first,
    /// each with the total cost that it leads to. Adds the steps taken to `work`.
    pub fn options(&mut self, need: Need, limit: u64, work: &mut u64) -> Vec<(u64, Subset)> {
        let mut options = Vec::new();
        self.each_option(need, limit, work, &mut |model, subset| {
            options.push((model.cost, Subset::from_slice(subset)));
        });
        options.sort_by_key(|(cost, _)| *cost);
        options
    }

    /// A lower bound on what the need costs, where a job that spans sites is charged to each of
    /// up to `sharers` slices in equal parts.
    pub fn price(&mut self, need: Need, limit: u64, sharers: u32, work: &mut u64) -> Option<u64> {
        let mut best = None;
        self.each_option(need, limit, work, &mut |model, subset| {
            let share = |(at, piece): (usize, &usize)| {
                let id = model.pieces[*piece].tenant;
                let is_first = subset[..at].iter().all(|other| model.pieces[*other].tenant != id);
                let tenant = &model.tenants[id];
                let parts = u64::from(sharers).min(tenant.pieces.len() as u64);
                let evicted = tenant.lifted > tenant.slack;
                u64::from(is_first) * tenant.cost_at(tenant.lifted)
                    / if evicted { parts } else { 1 }
            };
            let price = subset.iter().enumerate().map(share).sum();
            best = Some(best.map_or(price, |best: u64| best.min(price)));
        });
        best
    }

    fn each_option(
        &mut self,
        need: Need,
        limit: u64,
        work: &mut u64,
        found: &mut dyn FnMut(&Self, &[usize]),
    ) {
        let (mut tries, mut is_found) = (0, false);
        let first = self.sites[need.site].pieces.start;
        self.extend(need, limit, first, &mut Subset::new(), &mut tries, &mut |model, subset| {
            is_found = true;
            found(model, subset);
        });
        *work += u64::from(tries) * 4;
        if self.evicts && !is_found && tries >= MAX_TRIES {
            self.plain_option(need, limit, found);
        }
    }

    /// The cheapest pieces in turn, until they are enough. Some may be needless, but whether a job
    /// can preempt must not depend on how many subsets were tried.
    fn plain_option(&mut self, need: Need, limit: u64, found: &mut dyn FnMut(&Self, &[usize])) {
        let mut subset = Subset::new();
        for piece in self.sites[need.site].pieces.clone() {
            if self.pieces[piece].lifts == 0 && self.room(need.site, need.lane) < need.nodes {
                self.lift(piece);
                subset.push(piece);
            }
        }
        if self.room(need.site, need.lane) >= need.nodes && self.cost < limit {
            found(self, &subset);
        }
        subset.iter().rev().for_each(|piece| self.unlift(*piece));
    }

    fn extend(
        &mut self,
        need: Need,
        limit: u64,
        from: usize,
        subset: &mut Subset,
        tries: &mut u32,
        found: &mut dyn FnMut(&Self, &[usize]),
    ) {
        let load = self.sites[need.site].load;
        let meets = |model: &Self, load| model.room_under(need.site, load, need.lane) >= need.nodes;
        if meets(self, load) {
            if subset.iter().all(|piece| !meets(self, load + self.freed_by(*piece))) {
                found(self, subset);
            }
            return;
        }
        let end = self.sites[need.site].pieces.end;
        let present = |model: &Self, piece: usize| model.pieces[piece].lifts == 0;
        let mut at_best = (from..end)
            .filter(|piece| present(self, *piece))
            .fold(load, |load, piece| load - self.pieces[piece].load);
        let mut tried = SmallVec::<[_; 8]>::new();
        for piece in from..end {
            if !present(self, piece) {
                continue;
            }
            if *tries >= MAX_TRIES || !meets(self, at_best) {
                return;
            }
            let candidate = &self.pieces[piece];
            at_best = at_best + candidate.load;
            // Of two like pieces the earlier is no dearer, so skipping it for the later gains nothing.
            if candidate.may_go_anywhere() && self.tenants[candidate.tenant].pieces.len() == 1 {
                if tried.contains(&(candidate.load, candidate.size)) {
                    continue;
                }
                tried.push((candidate.load, candidate.size));
            }
            *tries += 1;
            self.lift(piece);
            if self.cost < limit {
                subset.push(piece);
                self.extend(need, limit, piece + 1, subset, tries, found);
                subset.pop();
            }
            self.unlift(piece);
        }
    }
}
