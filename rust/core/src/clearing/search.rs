//! Branch and bound over a model: first the goal's slices, then a home for each piece that was
//! lifted for them, which may lift others in turn.
//!
//! Choices are tried cheapest first, so the first plan is the greedy one. The search is exact on a
//! small model, and on a large one stops after a fixed amount of work with the best plan so far.

use smallvec::SmallVec;

use super::Plan;
use super::choices::Choices;
use super::model::Model;
use super::options::Need;
use crate::load::{Lane, Load};
use crate::placement::Request;

/// Steps of work, about a site's read each, for one pass before and after a plan is known.
const WORK_FOR_FEW_SITES: [u64; 2] = [40_000, 40_000];
/// With this many sites to choose from the first plan is nearly always the best, and proving it is dear.
const MANY_SITES: usize = 24;
const WORK_FOR_MANY_SITES: [u64; 2] = [4_000, 2_000];
/// The goal's slices are placed this many at a time, and the depth limited, to bound the stack.
const ROUND: usize = 16;
const MAX_DEPTH: usize = 320;
/// Each pass lets this many lifted pieces lift others. Short chains are by far the likelier.
const CHAINS: [u32; 4] = [0, 1, 3, 64];

/// One more of the goal's slices on a site.
#[derive(Clone, Copy)]
struct Berth {
    price: u64,
    site: usize,
    /// How many berths of the site come before it.
    nth: u32,
}

struct Search<'a, 'm> {
    model: &'a mut Model<'m>,
    request: &'a Request,
    berths: Vec<Berth>,
    /// `berths[..i]` cost at least `floors[i]`.
    floors: Vec<u64>,
    tail: u8,
    /// The goal's slices on each site: in all, and in this round.
    filled: Vec<[u32; 2]>,
    choices: Choices,
    homeless: Vec<usize>,
    chains_left: u32,
    /// Whether this pass left out a chain that a later one could try.
    wants_chains: bool,
    work: u64,
    allowance: u64,
    /// A plan must cost less than this.
    limit: u64,
    best: Option<Choices>,
}

/// The cheapest plan found that fits the request into the model for less than `limit`.
pub fn solve(model: &mut Model, request: &Request, limit: u64) -> Option<Plan> {
    let mut search = Search {
        filled: vec![[0; 2]; model.sites.len()],
        model,
        request,
        berths: Vec::new(),
        floors: Vec::new(),
        tail: 0,
        choices: Choices::default(),
        homeless: Vec::new(),
        chains_left: 0,
        wants_chains: false,
        work: 0,
        allowance: 0,
        limit,
        best: None,
    };
    let mut all = Choices::default();
    let mut left = request.slices as usize - search.take_free_berths(&mut all);
    loop {
        let slices = left.min(ROUND);
        left -= slices;
        let round = search.round(slices, if left == 0 { request.tail } else { 0 }, limit)?;
        search.commit(&round, &mut all);
        if left == 0 {
            return Some(all.into_plan(search.model));
        }
    }
}

impl Search<'_, '_> {
    fn goal_load(&self, size: u8) -> Load {
        Load::of(size.into(), self.request.lane)
    }

    fn is_open(&self, site: usize) -> bool {
        let Model { sites, topology, .. } = &*self.model;
        let has_neighbour = || {
            let near = self.request.kept_apart(topology, sites[site].rack);
            sites
                .iter()
                .zip(&self.filled)
                .any(|(other, filled)| filled[0] > 0 && near.contains(&other.rack.0))
        };
        sites[site].is_target
            && !(self.request.spread && self.filled[site][0] > 0)
            && !(self.request.apart.is_some() && has_neighbour())
    }

    /// A large goal takes the room that is free without searching. A small one is searched whole,
    /// since a free berth is sometimes better left to a piece.
    fn take_free_berths(&mut self, all: &mut Choices) -> usize {
        let (size, mut free) = (self.request.slice_size, Choices::default());
        let wanted = if self.request.slices > 4 && self.request.apart.is_none() {
            self.request.slices as usize
        } else {
            0
        };
        for site in (0..self.model.sites.len()).filter(|site| self.is_open(*site)) {
            let fit = self.request.fit(self.model.room(site, self.request.lane)) as usize;
            free.placed
                .extend(std::iter::repeat_n((size, site), fit.min(wanted - free.placed.len())));
        }
        self.commit(&free, all);
        free.placed.len()
    }

    fn commit(&mut self, round: &Choices, all: &mut Choices) {
        round.lifted.iter().for_each(|piece| self.model.lift(*piece));
        for &(piece, site) in &round.landed {
            let piece = &self.model.pieces[piece];
            self.model.add(site, Load::of(piece.size.into(), piece.lane));
        }
        for &(size, site) in &round.placed {
            self.model.add(site, self.goal_load(size));
            self.filled[site][0] += 1;
        }
        all.lifted.extend(&round.lifted);
        all.landed.extend(&round.landed);
        all.placed.extend(&round.placed);
    }

    fn round(&mut self, slices: usize, tail: u8, limit: u64) -> Option<Choices> {
        (self.tail, self.limit) = (tail, limit);
        self.list_berths(slices);
        let sites = self.model.sites.len() as u64;
        // A pass must at least be able to reach its first plan, which reads every site for each piece.
        let first_plan = (slices as u64 + 1) * u64::from(self.request.slice_size) * sites;
        for chains in CHAINS {
            (self.chains_left, self.wants_chains, self.work) = (chains, false, 0);
            self.allowance = self.work_allowed() + if self.best.is_some() { 0 } else { first_plan };
            self.place_slices(0, slices, self.model.cost);
            if !(self.wants_chains && self.model.allows_chains) {
                break;
            }
        }
        self.best.take()
    }

    fn list_berths(&mut self, slices: usize) {
        self.berths.clear();
        let Request { slice_size, lane, spread, .. } = *self.request;
        let most = if spread { 1 } else { slices.min(usize::from(128 / slice_size)) };
        for site in 0..self.model.sites.len() {
            let (mut prices, mut before) = (SmallVec::<[u64; 4]>::new(), 0);
            while self.is_open(site) && prices.len() < most.min(slices) {
                let need = Need { site, nodes: (prices.len() as u8 + 1) * slice_size, lane };
                let Some(price) =
                    self.model.price(need, self.limit, self.request.count(), &mut self.work)
                else {
                    break;
                };
                prices.push(price.saturating_sub(before));
                before = before.max(price);
            }
            prices.sort_unstable();
            self.berths.extend((0..).zip(prices).map(|(nth, price)| Berth { price, site, nth }));
        }
        self.berths.sort_by_key(|berth| berth.price);
        self.floors = vec![0];
        self.berths
            .iter()
            .for_each(|berth| self.floors.push(self.floors[self.floors.len() - 1] + berth.price));
    }

    fn work_allowed(&self) -> u64 {
        let work = if self.model.sites.len() < MANY_SITES {
            WORK_FOR_FEW_SITES
        } else {
            WORK_FOR_MANY_SITES
        };
        work[usize::from(self.best.is_some())]
    }

    fn is_spent(&self) -> bool {
        self.work > self.allowance
    }

    /// Places `left` more slices on berths from `from` on. `floor` bounds the cost so far from below.
    fn place_slices(&mut self, from: usize, left: usize, floor: u64) {
        if left == 0 {
            return self.place_tail();
        }
        for at in from..(self.berths.len() + 1).saturating_sub(left) {
            if floor + self.floors[at + left] - self.floors[at] >= self.limit || self.is_spent() {
                return;
            }
            let Berth { price, site, nth } = self.berths[at];
            if self.filled[site][1] == nth && self.is_open(site) {
                self.place_goal(site, self.request.slice_size, &mut |search| {
                    search.place_slices(at + 1, left - 1, floor + price);
                });
            }
        }
    }

    fn place_tail(&mut self) {
        if self.tail == 0 {
            return self.settle();
        }
        for site in self.by_shortfall(self.tail, self.request.lane, |site| self.is_open(site)) {
            self.place_goal(site, self.tail, &mut Self::settle);
        }
    }

    fn place_goal(&mut self, site: usize, size: u8, then: &mut dyn FnMut(&mut Self)) {
        self.occupy(Need { site, nodes: size, lane: self.request.lane }, &mut |search| {
            search.choices.placed.push((size, site));
            search.filled[site] = search.filled[site].map(|count| count + 1);
            then(search);
            search.filled[site] = search.filled[site].map(|count| count - 1);
            search.choices.placed.pop();
        });
    }

    /// Calls `then` for each way of meeting the need, with the room taken.
    fn occupy(&mut self, need: Need, then: &mut dyn FnMut(&mut Self)) {
        let load = Load::of(need.nodes.into(), need.lane);
        self.work += 8;
        for (cost, subset) in self.model.options(need, self.limit, &mut self.work) {
            if cost >= self.limit || self.is_spent() {
                return;
            }
            let marks = (self.choices.lifted.len(), self.homeless.len());
            subset.iter().for_each(|piece| self.model.lift(*piece));
            self.choices.lifted.extend(&subset);
            if !self.model.evicts {
                self.homeless
                    .extend(subset.iter().filter(|piece| self.model.pieces[**piece].size > 0));
            }
            self.model.add(need.site, load);
            then(self);
            self.model.subtract(need.site, load);
            self.choices.lifted.truncate(marks.0);
            self.homeless.truncate(marks.1);
            subset.iter().rev().for_each(|piece| self.model.unlift(*piece));
        }
    }

    /// The accepted sites: first those with the room, tightest first, then those nearest to having it.
    fn by_shortfall(&self, size: u8, lane: Lane, accept: impl Fn(usize) -> bool) -> Vec<usize> {
        let mut keys = Vec::with_capacity(self.model.sites.len());
        for (at, site) in self.model.sites.iter().enumerate() {
            let room = self.model.room(at, lane);
            if (room >= size || !site.pieces.is_empty()) && accept(at) {
                let order = u64::from(size.saturating_sub(room)) << 8 | u64::from(room);
                keys.push(order << 32 | at as u64);
            }
        }
        keys.sort_unstable();
        keys.into_iter().map(|key| key as u32 as usize).collect()
    }

    #[inline]
    fn may_land(&self, piece: usize, site: usize) -> bool {
        let (Model { pieces, sites, topology, .. }, piece) =
            (&*self.model, &self.model.pieces[piece]);
        let has_sibling = |limit: &Request| {
            let near = limit.kept_apart(topology, sites[site].rack);
            let mut landed = self.choices.landed.iter();
            landed.any(|(other, at)| {
                near.contains(&sites[*at].rack.0) && pieces[*other].tenant == piece.tenant
            })
        };
        site != piece.site
            && !sites[site].is_swap
            && piece.barred.binary_search(&sites[site].rack).is_err()
            && piece.limits.iter().all(|limit| {
                limit.permits(topology, sites[site].rack) && !(limit.spread && has_sibling(limit))
            })
    }

    /// Finds a home for the largest homeless piece, and so on until there is none.
    fn settle(&mut self) {
        if self.model.cost >= self.limit || self.is_spent() || self.choices.landed.len() > MAX_DEPTH
        {
            return;
        }
        let largest =
            (0..self.homeless.len()).max_by_key(|at| self.model.pieces[self.homeless[*at]].size);
        let Some(position) = largest else { return self.keep() };
        let piece = self.homeless.remove(position);
        let (size, lane) = (self.model.pieces[piece].size, self.model.pieces[piece].lane);
        self.work += self.model.sites.len() as u64;
        let mut sites = self.by_shortfall(size, lane, |site| self.may_land(piece, site));
        let direct = sites.partition_point(|site| self.model.room(*site, lane) >= size);
        self.prefer_near(piece, &mut sites[..direct]);

        let mut tried = SmallVec::<[(u8, Load); 16]>::new();
        let is_plain = |piece: &usize| self.model.pieces[*piece].may_go_anywhere();
        let all_plain = is_plain(&piece) && self.homeless.iter().all(is_plain);
        for (at, site) in sites.into_iter().enumerate() {
            if self.model.cost >= self.limit || self.is_spent() {
                break;
            }
            let is_chain = at >= direct;
            if is_chain && self.chains_left == 0 {
                self.wants_chains = true;
                break;
            }
            // Without chains, sites of equal load are alike to pieces that may go anywhere.
            if all_plain && self.chains_left == 0 {
                let kind = (self.model.sites[site].size, self.model.sites[site].load);
                if tried.contains(&kind) {
                    continue;
                }
                tried.push(kind);
            }
            self.chains_left -= u32::from(is_chain);
            self.occupy(Need { site, nodes: size, lane }, &mut |search| {
                search.choices.landed.push((piece, site));
                search.settle();
                search.choices.landed.pop();
            });
            self.chains_left += u32::from(is_chain);
        }
        self.homeless.insert(position, piece);
    }

    /// Puts first the sites in blocks that the piece's job spans already.
    fn prefer_near(&self, piece: usize, sites: &mut [usize]) {
        let Model { topology, pieces, .. } = &*self.model;
        if let (Some(limit), Some(level)) =
            (pieces[piece].limits.first(), topology.rack_level().checked_sub(1))
        {
            let spanned = topology.domains_of(level, limit.anchors.iter().copied());
            let domain = |site: &usize| topology.domain_of(level, self.model.sites[*site].rack);
            sites.sort_by_key(|site| spanned.binary_search(&domain(site)).is_err());
        }
    }

    /// Keeps the choices as the best so far, if their moves can be made one after another.
    fn keep(&mut self) {
        self.work += self.choices.landed.len() as u64 * 4;
        if let Some(landed) = self.choices.order_moves(self.model, self.request.lane) {
            self.best = Some(Choices { landed, ..self.choices.clone() });
            self.limit = self.model.cost;
            self.allowance = self.allowance.min(self.work + self.work_allowed());
        }
    }
}
