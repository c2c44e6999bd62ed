//! A request that fits is granted, in full, and without disturbing protected work (rule 3).

use rackslice_core::{Action, Cause, Decision, Job, Reason, Size, Standby};

use super::{groups, quality, thrift};
use crate::call::Call;
use crate::model::{Kind, Mirror, Record};

/// `mirror` is as it was before the call.
pub fn check_outcome(mirror: &mut Mirror, call: &Call, decision: &Decision, standby: u32) {
    let is_refused = decision.refusal().is_some();
    let known = call.subject().and_then(|name| mirror.position(name)).map(|at| &mirror.jobs[at]);
    let is_judged =
        mirror.is_exact() && known.is_none_or(|it| it.group.is_none() || !it.is_queued());
    match call {
        Call::PlaceGroup(group) => groups::check_request(mirror, group, decision, false),
        Call::SubmitGroup(group) => groups::check_request(mirror, group, decision, true),
        Call::Place(job) | Call::Update(job) if !is_judged || mirror.hides_ask(job) => {}
        Call::Resize(name, nodes)
            if !is_judged
                || mirror.hides_ask(&Job {
                    size: Size::Nodes(*nodes),
                    ..mirror.job(name).job.clone()
                }) => {}
        Call::Place(job) => check_place(mirror, job, decision, standby),
        Call::Submit(job) => assert_eq!(is_refused, !mirror.could_ever_fit(job), "submit is wrong"),
        Call::Resize(name, nodes) => check_resize(mirror, name, *nodes, decision, standby),
        Call::Update(job) => {
            let record = mirror.job(&job.name);
            let changes_side = record.borrows() != (Kind::of(job) == Kind::Borrower);
            let is_new_shape = changes_side || record.job.avoid() != job.avoid();
            let is_hopeless = record.is_queued() && is_new_shape && !mirror.could_ever_fit(job);
            assert_eq!(is_refused, is_hopeless, "update is wrong");
        }
        Call::Apply(_) => {}
        _ => assert!(!is_refused, "this call cannot be refused"),
    }
}

fn check_place(mirror: &Mirror, job: &Job, decision: &Decision, standby: u32) {
    let at_most = mirror.standby_at_most(job, standby);
    let fit = mirror.ranks_that_fit(job, at_most);
    let Some(refusal) = decision.refusal() else {
        let position = decision.actions().iter().position(|action| action.job == job.name);
        let (earlier, rest) = decision.actions().split_at(position.expect("the job did not start"));
        assert!(rest[0].transfers().len() as u32 >= fit, "rule 1: {fit} ranks fit");
        if earlier.iter().any(|action| action.cause == Cause::Preemption) {
            assert_eq!(fit, 0, "it preempted, and would have fitted");
            thrift::check_preemption(mirror, job, earlier);
        } else {
            quality::check(mirror, job, &rest[0], at_most);
        }
        return;
    };
    assert_eq!(fit, 0, "rule 3: it fits");
    let want = mirror.start_want(job, at_most);
    assert_eq!(refusal.needed, want.slices + u32::from(want.tail > 0), "{refusal}");
    if matches!(job.size, Size::Nodes(_)) && mirror.policy.standby != Standby::Auto {
        assert_eq!(refusal.fit, mirror.fit(&want).0.min(refusal.needed - 1), "{refusal}");
    }
    assert_eq!(refusal.reason == Reason::TooLarge, !mirror.could_ever_fit(job), "{refusal}");
    let is_standby = at_most > 0 && mirror.ranks_that_fit(job, 0) > 0;
    assert_eq!(refusal.reason == Reason::Standby, is_standby, "{refusal}");

    let is_lower = |other: &Record| mirror.is_below(other, job.priority);
    let may_preempt = mirror.policy.preempt && job.managed && !job.preemptible;
    if may_preempt
        && !mirror.may_be_kept_from_nodes(job)
        && at_most == 0
        && mirror.jobs.iter().any(is_lower)
    {
        let cleared = mirror.without_victims(job, is_lower);
        assert_eq!(cleared.ranks_that_fit(job, 0), 0, "rule 3: it fits if it preempts");
    }
}

fn check_resize(mirror: &Mirror, name: &str, nodes: u32, decision: &Decision, standby: u32) {
    let at = mirror.position(name).unwrap();
    let record = &mirror.jobs[at];
    let job = Job { size: Size::Nodes(nodes), ..record.job.clone() };
    let (ranks, is_refused) = (record.seats.len() as u32, decision.refusal().is_some());
    if ranks == 0 {
        assert_eq!(is_refused, !mirror.could_ever_fit(&job), "resizing a queued job is wrong");
    } else if !is_refused {
        let is_own = |action: &&Action| action.job == name && action.cause == Cause::Request;
        let changed = decision.actions().iter().find(is_own).map_or(0, |own| own.transfers().len());
        assert_eq!(
            changed as u32,
            nodes.abs_diff(ranks),
            "the job is not the size that it asked for"
        );
    } else {
        assert!(nodes > ranks, "shrinking was refused");
        let mut mirror = mirror.clone();
        mirror.set_nodes(at, nodes);
        mirror.recount();
        let standby = match mirror.policy.standby {
            Standby::Count(slices) => slices.min(mirror.whole_racks()),
            Standby::Auto => mirror.standby_at_most(&job, standby),
        };
        assert!(!can_grow(&mut mirror, at, nodes, standby), "rule 3: the growth fits");
    }
}

/// Whether the job could fill up its last slice, in that slice's rack, and then add the rest.
/// It leaves the census changed.
pub fn can_grow(mirror: &mut Mirror, at: usize, nodes: u32, standby: u32) -> bool {
    let record = &mirror.jobs[at];
    let (ranks, terms) = (record.seats.len() as u32, mirror.terms(&record.job));
    let filled = ranks.next_multiple_of(record.job.slice_size).min(nodes);
    if filled > ranks {
        let home = record.slices().last().unwrap().iter().find_map(|seat| seat.home);
        let Some(home) = home.filter(|rack| mirror.room_for(&record.job, *rack) >= filled - ranks)
        else {
            return false;
        };
        let (rack, more) = (&mut mirror.census.racks[home], (filled - ranks) as i32);
        if terms.kind == Kind::Borrower {
            (rack.idle, rack.lent) = (rack.idle - more, rack.lent + more);
        } else {
            *rack = rack.with(more, terms);
            if mirror.whole_racks() < standby {
                return false;
            }
        }
    }
    let anchors = mirror.anchors(record, None);
    filled == nodes || mirror.fit(&mirror.want(&record.job, nodes - filled, &anchors, standby)).1
}
