//! Choosing the fewest zones, and then the fewest blocks, that hold a request.
//!
//! At each level the largest domains are taken until one more is enough, and that one is the
//! tightest that will do. This is exact for one level. Above the finest, several candidates for
//! the last domain are compared by how many finer domains they lead to.

use std::borrow::Cow;
use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::Request;
use super::racks::Supply;
use crate::index::FitTree;
use crate::topology::RackId;

/// How many zones are compared, and how many exactly full domains are tried for a short last slice
/// before a roomier one is taken.
const CANDIDATES: usize = 32;

/// How many more domains the job spans at each level, coarse to fine. Less is better.
pub type Span = SmallVec<[u32; 4]>;

pub struct Choice {
    /// Domains of the tree's finest level.
    pub domains: Vec<u32>,
    pub span: Span,
}

pub struct Chooser<'a> {
    pub request: &'a Request,
    pub supply: Supply<'a>,
    pub tree: &'a FitTree,
}

impl Chooser<'_> {
    pub fn choose(&self) -> Option<Choice> {
        let Request { within, slices, ref anchors, .. } = *self.request;
        let nowhere = Span::from_elem(0, self.tree.depth());
        if let Some(anchor) = anchors.first() {
            let Some(level) = within else { return self.cover(0, None, nowhere, CANDIDATES) };
            let domain = self.supply.topology.domain_of(level, *anchor);
            let fits = self.tree.fit(level, domain) >= slices;
            return fits.then(|| self.descend(level, vec![domain], nowhere, CANDIDATES))?;
        }
        let mut levels = (within.unwrap_or(0)..self.tree.depth()).rev();
        match levels.find_map(|level| self.single_domain(level)) {
            None if within.is_none() => self.cover(0, None, nowhere, CANDIDATES),
            choice => choice,
        }
    }

    fn is_finest(&self, level: usize) -> bool {
        level + 1 == self.tree.depth()
    }

    /// One domain of the level that holds all of the request.
    fn single_domain(&self, level: usize) -> Option<Choice> {
        let (ranked, slices) = (self.tree.ranked(level), self.request.slices);
        let exact = || ranked.range((slices, 0)..(slices + 1, 0));
        let larger = ranked.range((slices + 1, 0)..);
        let holds_tail = |(_, domain): &&(u32, u32)| self.holds_tail(level, &[*domain]);
        let overflow = exact().skip(CANDIDATES);
        let mut tightest = exact()
            .take(CANDIDATES)
            .filter(holds_tail)
            .chain(larger.clone())
            .chain(overflow.filter(holds_tail));

        let mut span = Span::from_elem(0, self.tree.depth());
        span[..=level].fill(1);
        if self.is_finest(level) {
            return tightest.next().map(|(_, domain)| Choice { domains: vec![*domain], span });
        }
        let candidates = tightest.take(CANDIDATES / 2).chain(larger.rev().take(CANDIDATES / 2));
        let mut seen = BTreeSet::new();
        (candidates.filter(|(_, domain)| seen.insert(*domain)))
            .filter_map(|(_, domain)| self.descend(level, vec![*domain], span.clone(), 1))
            .min_by(|one, other| one.span.cmp(&other.span))
    }

    fn descend(
        &self,
        level: usize,
        domains: Vec<u32>,
        span: Span,
        breadth: usize,
    ) -> Option<Choice> {
        if self.is_finest(level) {
            return Some(Choice { domains, span });
        }
        self.cover(level + 1, Some(&domains), span, breadth)
    }

    /// The fewest domains of the level, under `parents`, that hold the request together with those
    /// that the job spans already.
    fn cover(
        &self,
        level: usize,
        parents: Option<&[u32]>,
        mut span: Span,
        breadth: usize,
    ) -> Option<Choice> {
        let topology = self.supply.topology;
        let ranked = match parents {
            None => Cow::Borrowed(self.tree.ranked(level)),
            Some(parents) => Cow::Owned(self.children(level, parents)),
        };
        // A job that was adopted or recabled may have racks outside its `within` domain.
        let range = self.request.range(topology);
        let is_open = |rack: &RackId| self.request.within.is_none() || range.contains(&rack.0);
        let spanned =
            topology.domains_of(level, self.request.anchors.iter().copied().filter(is_open));
        let is_new = |(_, domain): &&(u32, u32)| spanned.binary_search(domain).is_err();
        let at_hand = spanned.iter().map(|domain| self.tree.fit(level, *domain)).sum();
        let mut missing = self.request.slices.saturating_sub(at_hand);
        let mut domains = spanned.clone();
        if missing == 0 {
            span[level] = u32::from(!self.holds_tail(level, &domains));
            return self.descend(level, domains, span, breadth);
        }

        // Largest first, and among equals the earliest, so that a job's domains lie together.
        let mut bound = (u32::MAX, 0);
        let mut taken = BTreeSet::new();
        'taking: loop {
            let (fit, _) = *ranked.range(..bound).next_back()?;
            for entry in ranked.range((fit, 0)..(fit + 1, 0)).filter(is_new) {
                if fit >= missing {
                    break 'taking;
                }
                missing -= fit;
                taken.insert(*entry);
                domains.push(entry.1);
            }
            bound = (fit, 0);
        }

        let with = |(fit, domain): (u32, u32), breadth| {
            let mut domains = domains.clone();
            domains.push(domain);
            let is_tail_apart = fit == missing && !self.holds_tail(level, &domains);
            let mut span = span.clone();
            span[level] = taken.len() as u32 + 1 + u32::from(is_tail_apart);
            self.descend(level, domains, span, breadth)
        };
        let enough = |least| {
            let entries = ranked.range((least, 0)..(bound.0.saturating_add(1), 0).max((least, 0)));
            entries.filter(is_new).filter(|entry| !taken.contains(entry)).copied()
        };
        let roomier = enough(missing + 1).take(usize::from(self.request.tail > 0));
        let candidates: BTreeSet<_> = if self.is_finest(level) {
            enough(missing).take(if self.request.tail > 0 { 4 } else { 1 }).chain(roomier).collect()
        } else {
            enough(missing)
                .take(breadth / 2)
                .chain(enough(missing).rev().take(breadth.div_ceil(2)))
                .collect()
        };
        let deeper = if candidates.len() > 1 { 1 } else { breadth };
        (candidates.into_iter().filter_map(|entry| with(entry, deeper)))
            .min_by(|one, other| one.span.cmp(&other.span))
    }

    fn children(&self, level: usize, parents: &[u32]) -> BTreeSet<(u32, u32)> {
        let topology = self.supply.topology;
        let domains = parents.iter().flat_map(|parent| {
            let racks = topology.racks_in(level - 1, *parent);
            let [first, last] = [racks.start, racks.end - 1].map(RackId);
            topology.domain_of(level, first)..=topology.domain_of(level, last)
        });
        domains
            .map(|domain| (self.tree.fit(level, domain), domain))
            .filter(|(fit, _)| *fit > 0)
            .collect()
    }

    /// Whether domains that hold the full slices also hold the short last one.
    fn holds_tail(&self, level: usize, domains: &[u32]) -> bool {
        let request = self.request;
        let ranges = domains.iter().map(|domain| self.supply.topology.racks_in(level, *domain));
        request.tail == 0
            || request.fits_rooms(
                ranges.flat_map(|range| self.supply.scan(range)).map(|(_, class)| class.room()),
            )
    }
}
