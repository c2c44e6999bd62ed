//! What a search has chosen, and the plan that this makes. The model holds the choices' effect.

use super::model::Model;
use super::{Plan, Step};
use crate::risk::Load;

#[derive(Clone, Default)]
pub struct Choices {
    pub lifted: Vec<usize>,
    /// (piece, site), and for the goal's slices (size, site).
    pub landed: Vec<(usize, usize)>,
    pub placed: Vec<(u8, usize)>,
}

impl Choices {
    /// An order in which each move finds its room free. Two jobs cannot simply trade places.
    pub fn order_moves(&self, model: &Model, is_gang: bool) -> Option<Vec<(usize, usize)>> {
        let Model { pieces, sites, .. } = model;
        let arriving = |piece: usize| Load::of(pieces[piece].size.into(), pieces[piece].is_gang);
        let mut waiting = self.landed.clone();
        let mut order = Vec::with_capacity(waiting.len());
        // A site's load now is its load at the end, less all that has yet to happen.
        let load_now = |site: usize, waiting: &[(usize, usize)]| {
            let placed = self.placed.iter().filter(|(_, at)| *at == site);
            let load = placed
                .fold(sites[site].load, |load, (size, _)| load - Load::of((*size).into(), is_gang));
            waiting.iter().fold(load, |load, &(piece, to)| match site {
                _ if site == to => load - arriving(piece),
                _ if site == pieces[piece].site => load + pieces[piece].load,
                _ => load,
            })
        };
        while !waiting.is_empty() {
            let is_ready = |&(piece, to): &(usize, usize)| {
                model.room_under(to, load_now(to, &waiting), pieces[piece].is_gang)
                    >= pieces[piece].size
            };
            // Pieces that were lifted last make way for those before them.
            order.push(waiting.remove(waiting.iter().rposition(is_ready)?));
        }
        Some(order)
    }

    pub fn into_plan(mut self, model: &mut Model, is_gang: bool) -> Plan {
        if model.evicts {
            self.reprieve(model, is_gang);
        }
        let Model { pieces, sites, evicts, cost, .. } = &*model;
        let stays_nowhere = self.lifted.iter().filter(|piece| *evicts || pieces[**piece].size == 0);
        let mut steps: Vec<_> =
            stays_nowhere.map(|piece| Step { node: pieces[*piece].node, to: None }).collect();
        let moves = self
            .landed
            .iter()
            .map(|(piece, site)| Step { node: pieces[*piece].node, to: Some(sites[*site].rack) });
        steps.extend(moves);
        let cleared = self.lifted.iter().map(|piece| sites[pieces[*piece].site].rack).collect();
        let mut filled: Vec<_> =
            self.placed.iter().filter(|_| *evicts).map(|(_, site)| *site).collect();
        filled.sort_unstable();
        filled.dedup();
        let also_freed = (filled.into_iter().flat_map(|site| sites[site].pieces.clone()))
            .filter(|piece| pieces[*piece].lifts > 0 && !self.lifted.contains(piece))
            .map(|piece| pieces[piece].node)
            .collect();
        Plan { cost: *cost, steps, also_freed, cleared, evicts: *evicts }
    }

    /// Spares each victim that the eviction of a later, larger job made needless.
    fn reprieve(&mut self, model: &mut Model, is_gang: bool) {
        for position in (0..self.lifted.len()).rev() {
            let piece = self.lifted[position];
            let (site, tenant) = (model.pieces[piece].site, model.pieces[piece].tenant);
            if model.tenants[tenant].pieces.len() > 1 {
                continue;
            }
            let placed: u8 =
                self.placed.iter().filter(|(_, at)| *at == site).map(|(size, _)| size).sum();
            let before = model.sites[site].load - Load::of(placed.into(), is_gang)
                + model.pieces[piece].load;
            if model.room_under(site, before, is_gang) >= placed {
                model.unlift(piece);
                self.lifted.remove(position);
            }
        }
    }
}
