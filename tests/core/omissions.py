"""What the scheduler must not leave undone, asked of the model after a call."""

from tests.core.model import borrows, cut, is_protected, start_sizes

BORROWERS_RESERVE_AFTER_S = 3600


def best_start(model, job):
    """The largest size at which the job is sure to fit, and each way in which it does."""
    has_standby = not borrows(job) and model.policy.standby != 0
    if has_standby and not model.is_exact:
        return 0, []
    rooms = model.rooms(model.most_spares, borrows(job))
    for ranks in start_sizes(job):
        if ways := list(model.placements(job, ranks, rooms, standby=has_standby)):
            return ranks, ways
    may_share = model.policy.lend or not borrows(job)
    return int(may_share and model.shares_a_node(job, job.racks or model.racks)), []


def can_grow(model, job, more):
    has_short_slice = len(model.seats[job.name]) % job.slice_size
    if not model.is_exact or has_short_slice or not model.permits_its_racks(job.name):
        return False
    rooms, others = model.rooms(model.most_spares, borrows(job)), model.other_racks(job.name, ())
    return any(model.placements(job, more, rooms, others, standby=not borrows(job)))


def without_victims_of(model, job):
    """The fleet once the job has displaced all that it may."""
    if not model.policy.preempt or not is_protected(job):
        return model
    model = model.copy()
    for other in model.jobs.values():
        if is_protected(other) and other.priority < job.priority:
            model.seats.pop(other.name, None)
    return model


def check_refusal(model, job):
    # Nobody is evicted only to make standby.
    cleared = without_victims_of(model, job) if model.policy.standby == 0 else model
    assert not best_start(cleared, job)[0], "rule 3: refused, but it fits"


def check_recovery(model, job, reserving, is_settled):
    """Rule 7: no job is left stalled while a rung of the ladder would help.

    The jobs in `reserving` may have reserved room. A neighbour that a call has just given a node
    is moved only by the next, so that rung is judged only if the state `is_settled`.
    """
    name, seats = job.name, model.seats[job.name]
    assert not any(seats[rank] for rank in model.lost(name)), "left on a failed node"
    damaged = [ranks for ranks in cut(job, len(seats)) if model.lost(name, ranks)]
    is_outranked = any(model.jobs[other].priority > job.priority for other in reserving)
    for ranks in damaged:
        assert is_protected(job)
        # Rule 10: nobody is evicted for one slice of several.
        is_split = len({model.homes[name][rank] for rank in ranks}) > 1
        cleared = model if is_split or len(damaged) > 1 else without_victims_of(model, job)
        assert not cleared.can_swap(name, ranks), "stalled though it could swap"
        if not is_outranked:
            assert not cleared.destinations(name, ranks), "stalled though it could move"
            assert not is_settled or not model.can_swap_for_a_neighbour(name, ranks), "a neighbour"
        rest = (len(seats) - len(ranks)) // job.slice_size * job.slice_size
        assert job.min_nodes is None or rest < job.min_nodes, "stalled though it could shrink"


def unbound(claims, kind):
    """The jobs with a claim of this kind that no earlier reservation can bind."""
    return [claim.job for claim in claims[:1] if claim.kind == kind]


def check_queue(model, claims, now):
    borrowers = [claim for claim in claims if borrows(model.jobs[claim.job])]
    for name in unbound([claim for claim in claims if claim not in borrowers], "queued"):
        check_refusal(model, model.jobs[name])
    for claim in borrowers if model.policy.backfill else ():
        if claim.kind == "queued":
            assert not best_start(model, model.jobs[claim.job])[0], "room is idle"
        if now >= claim.since + BORROWERS_RESERVE_AFTER_S:
            break


def check_overdue_drains(model, claims):
    for name, seats in model.seats.items():
        job = model.jobs[name]
        for ranks in cut(job, len(seats)):
            leaving = [seats[rank] for rank in ranks if seats[rank] in model.draining]
            if job.managed and leaving and not model.lost(name, ranks):
                assert not borrows(job), "a borrower stayed on a draining node"
                assert not all(model.available(model.rack_of[node]) for node in leaving), "no swap"
                if name in unbound(claims, "draining"):
                    assert not model.destinations(name, ranks), "it stayed though it could move"


def check_regrowth(model, claims, unchanged):
    """For the jobs whose damper has run out."""
    for job in (model.jobs[name] for name in unbound(claims, "shrunk") if name in unchanged):
        missing = job.nodes - len(model.seats[job.name])
        assert not can_grow(model, job, min(missing, job.slice_size)), "it could regrow"
