//! The most that earlier claims may have reserved. A host cannot see which racks they chose.
//!
//! A claim must be served if it fits in racks that none of them may use, or if enough room is left
//! wherever they put their slices. A claim that would not fit with all other managed work gone
//! counts for nothing, and neither does a queued job behind another of its shape. So a core that
//! holds whole racks, or holds room for a claim that waits for repairs, fails these checks.

use rackslice_core::{ClaimKind, Spares, Standby};

use super::{Claim, Mirror, Record, Want};

/// Slices that one claim may hold room for.
struct Reservation {
    size: u32,
    slices: u32,
    racks: Vec<usize>,
}

impl Mirror {
    /// The claims whose reservations bind this one. A stalled slice yields only to higher priorities.
    pub fn claims_ahead(&self, claim: Claim) -> Vec<Claim> {
        let own = self.turn(claim);
        let mut claims = self.claims();
        claims.retain(|other| {
            let turn = self.turn(*other);
            turn.0 == own.0
                && if claim.kind == ClaimKind::Stalled { turn.1 < own.1 } else { turn < own }
        });
        claims
    }

    /// For a request that fits: whether it does so wherever the claims ahead have reserved.
    pub fn is_unreserved(&self, claim: Claim, want: &Want) -> bool {
        let mut claims = self.claims_ahead(claim);
        claims.retain(|claim| self.has_hope(*claim, false));
        self.fits_beside(&claims, want)
    }

    /// The same for any claims. One that has lost its hope keeps its holds until its turn comes.
    pub fn fits_beside(&self, claims: &[Claim], want: &Want) -> bool {
        let held: Vec<_> = claims.iter().flat_map(|claim| self.reservations(*claim)).collect();
        if held.is_empty() {
            return true;
        }
        // What is reserved is no part of the standby, which may then be anywhere.
        if want.standby > 0 {
            return false;
        }
        let is_contested = |rack: &usize| held.iter().any(|held| held.racks.contains(rack));
        let racks = want.racks.iter().copied().filter(|rack| !is_contested(rack)).collect();
        self.fit(&Want { racks, ..want.clone() }).1 || self.has_plenty(&held, want)
    }

    /// Whether enough slices fit, though each reserved slice spoils as many as it can.
    fn has_plenty(&self, held: &[Reservation], want: &Want) -> bool {
        let spoiled_by = |held: &Reservation| match self.policy.spares {
            _ if want.spread.is_some() => 1,
            Spares::Count(_) if !self.has_askers() => held.size.div_ceil(want.size),
            // A rack's reserve grows with its gangs, or with what they ask for.
            _ => held
                .racks
                .iter()
                .map(|rack| {
                    self.room_in(&self.rack_seen(*rack, &want.sight), want.terms) / want.size
                })
                .max()
                .unwrap_or(0),
        };
        let spoiled: u32 = held.iter().map(|held| held.slices * spoiled_by(held)).sum();
        self.fit(want).0 >= want.slices + u32::from(want.tail > 0) + spoiled
    }

    fn reservations(&self, claim: Claim) -> Vec<Reservation> {
        let (record, borrows) = (&self.jobs[claim.at], self.jobs[claim.at].borrows());
        if claim.kind == ClaimKind::Queued && !self.leads_line(claim) {
            return Vec::new();
        }
        let members = self.waiting_group(record).into_iter().flat_map(|group| self.members(group));
        let others = members.filter(|other| other.job.name != record.job.name);
        others
            .chain([record])
            .flat_map(|record| self.reservations_of(record, claim.kind, borrows))
            .collect()
    }

    fn reservations_of(&self, record: &Record, kind: ClaimKind, borrows: bool) -> Vec<Reservation> {
        let (job, size) = (&record.job, record.job.slice_size.min(record.job.ranks()));
        let slices = match kind {
            ClaimKind::Stalled => self.damaged_slices(record).count() as u32,
            ClaimKind::Draining => self.draining_slices(record).count() as u32,
            ClaimKind::Shrunk => (job.ranks() - record.seats.len() as u32).div_ceil(size),
            ClaimKind::Queued => job.min_nodes.unwrap_or(job.ranks()).div_ceil(size),
        };
        let mut racks = record.racks();
        racks.extend(self.racks().filter(|rack| self.permits(job, &[], *rack)));
        // A hold keeps the avoided nodes of its rack as well.
        let avoided = self.avoided(job).len() as u32;
        let mut reservations = vec![Reservation { size: size + avoided, slices, racks }];
        // A group that must stay in one rack reserves another for all of it.
        if kind < ClaimKind::Shrunk && self.is_bound_to_a_rack(job) {
            let nodes: usize = self.siblings(record).chain([record]).map(|it| it.seats.len()).sum();
            reservations.push(Reservation {
                size: nodes as u32 + avoided,
                slices: 1,
                racks: self.racks().collect(),
            });
        }
        if kind >= ClaimKind::Shrunk && !borrows && self.policy.standby != Standby::Count(0) {
            let racks: Vec<_> = self.racks().collect();
            let slices = match self.policy.standby {
                Standby::Count(slices) => slices,
                Standby::Auto => racks.len() as u32,
            };
            reservations.push(Reservation { size: self.standby_size, slices, racks });
        }
        reservations
    }

    /// Whether the claim would get anything if the other managed jobs of its side left. One that
    /// waits for repairs or for unmanaged work would not, and holds nothing.
    pub fn has_hope(&self, claim: Claim, keeps_standby: bool) -> bool {
        let record = &self.jobs[claim.at];
        if self.waiting_group(record).is_some() || record.group.is_some() && !keeps_standby {
            return true;
        }
        // A task may join a node in use in a rack that would have no room for it if it were empty.
        let has_node = || match claim.kind {
            ClaimKind::Queued => self.ranks_that_fit(&record.job, 0) > 0,
            _ => !record.borrows() && self.has_place(record, 0),
        };
        if record.is_task() && !keeps_standby && has_node() {
            return true;
        }
        let mut emptied = self.shell();
        emptied.health.clone_from(&self.health);
        let stays = |other: &&Record| !other.job.managed || record.borrows() && !other.borrows();
        let others =
            self.jobs.iter().filter(stays).filter(|other| other.job.name != record.job.name);
        emptied.jobs = others.chain([record]).cloned().collect();
        emptied.recount();
        let standby = if keeps_standby { emptied.standby_bound() } else { 0 };
        let has_place = |index| emptied.has_place(record, index);
        match claim.kind {
            // A job that was adopted across domains reserves in the one that binds its first slice.
            ClaimKind::Stalled if record.job.within().is_some() && !keeps_standby => {
                emptied.damaged_slices(record).take(1).all(has_place)
            }
            ClaimKind::Stalled => emptied.damaged_slices(record).all(has_place),
            // A borrower leaves a draining node by giving it up.
            ClaimKind::Draining => {
                !record.borrows() && emptied.draining_slices(record).any(has_place)
            }
            ClaimKind::Shrunk => {
                !self.census.damaged.contains(&claim.at)
                    && emptied.fit(&emptied.growth_want(record, standby)).1
            }
            ClaimKind::Queued => emptied.ranks_that_fit(&record.job, standby) > 0,
        }
    }
}
