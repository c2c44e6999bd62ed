"""What the scheduler must not leave undone, asked of the model after a call."""

from tests.core.model import borrows, cut, is_protected, start_sizes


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


def check_recovery(model, job):
    """Rule 7: no job is left stalled while a rung of the ladder would help."""
    name, seats = job.name, model.seats[job.name]
    assert not any(seats[rank] for rank in model.lost(name)), "left on a failed node"
    for ranks in cut(job, len(seats)):
        if model.lost(name, ranks):
            assert is_protected(job)
            is_split = len({model.homes[name][rank] for rank in ranks}) > 1
            cleared = model if is_split else without_victims_of(model, job)
            assert not cleared.can_swap(name, ranks), "stalled though it could swap"
            assert not cleared.destinations(name, ranks), "stalled though it could move"
            assert not model.can_swap_for_a_neighbour(name, ranks), "a neighbour could move"
            rest = (len(seats) - len(ranks)) // job.slice_size * job.slice_size
            assert job.min_nodes is None or rest < job.min_nodes, "stalled though it could shrink"


def check_queue(model, queued):
    """`queued` is in order of arrival."""
    protected = [job for job in queued if not borrows(job)]
    if protected and not model.has_stalls():
        check_refusal(model, max(protected, key=lambda job: job.priority))
    if model.policy.backfill:
        assert not any(best_start(model, job)[0] for job in queued if borrows(job)), "room is idle"


def check_overdue_drains(model):
    for name, seats in model.seats.items():
        job = model.jobs[name]
        for ranks in cut(job, len(seats)):
            leaving = [seats[rank] for rank in ranks if seats[rank] in model.draining]
            if job.managed and leaving and not model.lost(name, ranks):
                assert not borrows(job), "a borrower stayed on a draining node"
                assert not all(model.available(model.rack_of[node]) for node in leaving), "no swap"
                assert not model.destinations(name, ranks), "it stayed though it could move"


def check_regrowth(model, unchanged):
    """For the jobs whose damper has run out, when nobody else waits."""
    if model.has_stalls() or model.jobs.keys() - model.seats.keys():
        return
    for job in (job for job in model.jobs.values() if job.name in unchanged and job.managed):
        if job.min_nodes and (missing := job.nodes - len(model.seats[job.name])):
            assert not can_grow(model, job, min(missing, job.slice_size)), "it could regrow"
