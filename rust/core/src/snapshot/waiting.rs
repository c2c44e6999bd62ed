//! The claims and their reservations, to and from the current format.

use std::collections::BTreeMap;

use super::load::{past, rack};
use super::v1::{self, copy};
use super::v2;
use crate::claims::{Change, Changes, Claims, Retry};
use crate::error::{Error, Result, ensure};
use crate::fleet::{ClaimKind, Fleet, Hold, Part, Prospect, Turn, Wait};
use crate::load::{Asks, Load};
use crate::topology::MAX_RACK_SIZE;

const KINDS: [ClaimKind; 4] =
    [ClaimKind::Stalled, ClaimKind::Draining, ClaimKind::Shrunk, ClaimKind::Queued];
const CHANGES: [Change; 3] = [Change::Touched, Change::Freed, Change::Enlarged];
const PARTS: [Part; 3] = [Part::Full, Part::Tail, Part::Standby];
const PROSPECTS: [Prospect; 5] =
    [Prospect::Ready, Prospect::Soon, Prospect::Recent, Prospect::Distant, Prospect::Unknown];

fn code<T: PartialEq>(all: &[T], one: T) -> u8 {
    all.iter().position(|other| *other == one).expect("every member has a code") as u8
}

fn member<T: Copy>(all: &[T], code: u8) -> Result<T> {
    all.get(usize::from(code))
        .copied()
        .ok_or_else(|| Error::Invalid(format!("{code} is not a code")))
}

pub fn save(fleet: &Fleet, claims: &Claims) -> v2::Waiting {
    let turn = |turn: &Turn| (turn.arrival, code(&KINDS, turn.kind));
    let changes = |changes: &Changes| {
        changes
            .each_ref()
            .map(|racks| racks.iter().map(|(rack, it)| (rack.0, code(&CHANGES, *it))).collect())
    };
    let load = |load: Load| [load.single, load.gang, load.available].map(|nodes| nodes as i16);
    let open = claims.open.range(..).map(|(key, claim)| {
        copy!(claim => v2::Claim {
            since, period, is_untried, is_unplanned, wake_at;
            turn: turn(&key),
            retry: claim.retry.map(|it| copy!(it => v1::Retry { nodes_free, failed_at, doublings, is_owed; arrival: 0 })),
            untried_slices: claim.damage.untried.iter().copied().collect(),
        })
    });
    let holds = fleet.topology().racks().flat_map(|rack| {
        fleet.holds().in_rack(rack).iter().map(move |hold| {
            copy!(hold => v2::Hold {
                home, nodes, closed;
                rack: rack.0,
                turn: turn(&hold.turn),
                part: code(&PARTS, hold.part),
                prospect: code(&PROSPECTS, hold.wait.prospect),
                until: f64::from_bits(hold.wait.until),
                first_end: f64::from_bits(hold.first_end),
                gpus: hold.wait.gpus,
                load: load(hold.load),
                kept: load(hold.kept),
                member: fleet.record(hold.slot).arrival,
                asks: Some([hold.load.asks, hold.kept.asks])
                    .filter(|asks| *asks != [Asks::default(); 2])
                    .map(|asks| asks.map(|it| copy!(it => v2::Asks { spares, own, exclusive, owners; }))),
            })
        })
    });
    v2::Waiting {
        claims: open.collect(),
        holds: holds.collect(),
        woken: claims.woken.iter().map(turn).collect(),
        deferred: claims.deferred.iter().map(turn).collect(),
        changes: changes(&claims.changes),
        deferred_changes: changes(&claims.deferred_changes),
    }
}

/// `claims` are those of the fleet as it is, all awake.
pub fn load(fleet: &mut Fleet, claims: &mut Claims, saved: v2::Waiting) -> Result<()> {
    let known: BTreeMap<_, _> =
        claims.woken.iter().map(|turn| ((turn.arrival, turn.kind), *turn)).collect();
    let turn = |&(arrival, kind): &v2::Turn| {
        let found = known.get(&(arrival, member(&KINDS, kind)?)).copied();
        found.ok_or_else(|| Error::Invalid("a claim is of no job that waits".into()))
    };
    let mut timers = Vec::new();
    for saved in &saved.claims {
        let turn = turn(&saved.turn)?;
        ensure!(saved.wake_at.is_none_or(|time| time > 0.0), Invalid, "a claim wakes at no time");
        let retry = saved.retry.as_ref().map(|retry| {
            let failed_at = past(fleet, retry.failed_at)?;
            Ok(copy!(retry => Retry { nodes_free, doublings, is_owed; failed_at }))
        });
        let claim = claims.open_claim(fleet, turn);
        (claim.since, claim.period, claim.retry) =
            (past(fleet, saved.since)?, saved.period, retry.transpose()?);
        (claim.is_untried, claim.is_unplanned) = (saved.is_untried, saved.is_unplanned);
        claim.damage.untried = saved.untried_slices.iter().copied().collect();
        timers.push((turn, saved.wake_at));
    }
    for together in saved.holds.chunk_by(|one, next| one.rack == next.rack) {
        let holds = together
            .iter()
            .map(|saved| hold(fleet, saved, turn(&saved.turn)?))
            .collect::<Result<Vec<_>>>()?;
        ensure!(
            holds.is_sorted_by_key(|hold| hold.turn),
            Invalid,
            "a rack's holds are out of order"
        );
        ensure!(
            holds.iter().all(|hold| claims.open.contains_key(&hold.turn)),
            Invalid,
            "a hold has no claim"
        );
        fleet.set_holds(rack(fleet, together[0].rack)?, holds);
    }
    claims.resume(fleet, timers);
    claims.woken = saved.woken.iter().map(turn).collect::<Result<_>>()?;
    claims.deferred = saved.deferred.iter().map(turn).collect::<Result<_>>()?;
    let changes = |saved: &[(u32, u8)]| {
        saved
            .iter()
            .map(|&(id, change)| Ok((rack(fleet, id)?, member(&CHANGES, change)?)))
            .collect::<Result<_>>()
    };
    claims.changes = [changes(&saved.changes[0])?, changes(&saved.changes[1])?];
    claims.deferred_changes =
        [changes(&saved.deferred_changes[0])?, changes(&saved.deferred_changes[1])?];
    Ok(())
}

fn hold(fleet: &Fleet, saved: &v2::Hold, turn: Turn) -> Result<Hold> {
    let load = |nodes: [i16; 3]| {
        let [single, gang, available] = nodes.map(i32::from);
        Load { single, gang, available, asks: Asks::default() }
    };
    let asks = saved
        .asks
        .iter()
        .flatten()
        .map(|it| copy!(it => Asks { spares, own, exclusive, owners; tolerated: 0 }));
    let asks = |at: usize| asks.clone().nth(at).unwrap_or_default();
    let others = fleet.siblings(turn.slot).take_while(|_| fleet.waiting_group(turn.slot).is_some());
    let slot = others.chain([turn.slot]).find(|slot| fleet.record(*slot).arrival == saved.member);
    let slot = slot.ok_or_else(|| Error::Invalid("a hold is for no job of its claim".into()))?;
    let is_sound = (1..=MAX_RACK_SIZE).contains(&saved.nodes)
        && (0.0..=saved.until).contains(&saved.first_end)
        && load(saved.load).nodes() >= 0
        && load(saved.load).available <= 0;
    ensure!(is_sound, Invalid, "a hold is out of range");
    let prospect = member(&PROSPECTS, saved.prospect)?;
    Ok(copy!(saved => Hold {
        home, nodes, closed;
        turn,
        part: member(&PARTS, saved.part)?,
        wait: Wait { prospect, until: saved.until.abs().to_bits(), gpus: saved.gpus },
        first_end: saved.first_end.abs().to_bits(),
        slot,
        load: Load { asks: asks(0), ..load(saved.load) },
        kept: Load { asks: asks(1), ..load(saved.kept) },
    }))
}
