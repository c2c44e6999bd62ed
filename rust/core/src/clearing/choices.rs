//! What a search has chosen, and the plan that this makes. The model holds the choices' effect.

use super::model::Model;
use super::{Plan, Step};
use crate::load::{Lane, Load};

#[derive(Clone, Default)]
pub struct Choices {
    pub lifted: Vec<usize>,
    /// (piece, site), and for the goal's slices (size, site).
    pub landed: Vec<(usize, usize)>,
    pub placed: Vec<(u8, usize)>,
}

impl Choices {
    /// An order in which each move finds its room free. Two jobs cannot simply trade places.
    pub fn order_moves(&self, model: &Model, lane: Lane) -> Option<Vec<(usize, usize)>> {
        let Model { pieces, sites, .. } = model;
        let arriving = |piece: usize| Load::of(pieces[piece].size.into(), pieces[piece].lane);
        let mut waiting = self.landed.clone();
        let mut order = Vec::with_capacity(waiting.len());
        // A site's load now is its load at the end, less all that has yet to happen.
        let load_now = |site: usize, waiting: &[(usize, usize)]| {
            let placed = self.placed.iter().filter(|(_, at)| *at == site);
            let load = placed
                .fold(sites[site].load, |load, (size, _)| load - Load::of((*size).into(), lane));
            waiting.iter().fold(load, |load, &(piece, to)| match site {
                _ if site == to => load - arriving(piece),
                _ if site == pieces[piece].site => load + pieces[piece].load,
                _ => load,
            })
        };
        while !waiting.is_empty() {
            let is_ready = |&(piece, to): &(usize, usize)| {
                model.room_under(to, load_now(to, &waiting), pieces[piece].lane)
                    >= pieces[piece].size
            };
            // Pieces that were lifted last make way for those before them.
            order.push(waiting.remove(waiting.iter().rposition(is_ready)?));
        }
        Some(order)
    }

    pub fn into_plan(self, model: &Model) -> Plan {
        let Model { pieces, sites, evicts, cost, .. } = model;
        let step = |piece: usize, to| Step { spot: pieces[piece].spot, to };
        let stays_nowhere = self.lifted.iter().filter(|piece| *evicts || pieces[**piece].size == 0);
        let mut steps: Vec<_> = stays_nowhere.map(|piece| step(*piece, None)).collect();
        steps.extend(self.landed.iter().map(|&(piece, site)| step(piece, Some(sites[site].rack))));
        // The plan counts on its victims' other pieces, which one that only shrinks would keep.
        let has_gone = |piece: &usize| pieces[*piece].lifts > 0 && !self.lifted.contains(piece);
        let beside = self.placed.iter().flat_map(|(_, site)| sites[*site].pieces.clone());
        steps.extend(beside.filter(has_gone).map(|piece| step(piece, None)));
        let placed = self.placed.iter().map(|&(size, site)| (sites[site].rack, size)).collect();
        Plan { cost: *cost, steps, placed }
    }
}
