"""Rules 3, 4 and 6 on fleets too large for brute force, where the indexes take their short cuts."""

import random
from collections import Counter

import pytest

from rackslice import Job, Policy, Scheduler, Topology
from tests.core.effort import EXAMPLES
from tests.core.referee import protected_outcome
from tests.core.stories import fleet


def worn_fleet(rng):
    """Two hundred racks or so in uneven blocks, partly dead and partly used."""
    tree = {
        f"b{block}": {
            f"r{rack}": [f"{block}-{rack}-{node}" for node in range(18)]
            for rack in range(rng.choice([1, 4, 8, 16, 90]))
        }
        for block in range(rng.randint(2, 16))
    }
    scheduler, load = Scheduler(Topology(tree)), rng.choice([0.3, 0.7, 0.95])
    for path, nodes in scheduler.topology.racks.items():
        scheduler.fail(*nodes[: rng.choice([0, 0, 0, 1, 2, 3])])
        if rng.random() < load:
            size = rng.randint(1, 15)
            scheduler.adopt(Job(path, size, preemptible=rng.random() < 0.2), nodes[-size:])
    return scheduler


def fewest(fits, wanted):
    """How many of the domains, which hold these numbers of slices, it takes. None if too many."""
    fits = sorted(fits, reverse=True)
    return next((n for n in range(1, len(fits) + 1) if sum(fits[:n]) >= wanted), None)


def test_a_job_that_fits_is_placed_on_the_fewest_blocks():
    placed = Counter()
    for seed in range(EXAMPLES or 30):
        rng = random.Random(seed)
        scheduler = worn_fleet(rng)
        for number in range(25):
            size, slices = rng.choice([1, 3, 4, 8, 16, 16]), rng.choice([1, 2, 5, 12, 30, 70])
            spread, within = rng.random() < 0.3, rng.choice([None, None, "block"])
            fits = Counter()
            rooms = scheduler.occupancy().room.tolist()
            for path, room in zip(scheduler.topology.racks, rooms, strict=True):
                fits[path.split("/")[0]] += min(room // size, 1 if spread else room)
            assert spread or scheduler.capacity(size) == fits.total()
            best = fewest(fits.values(), slices)

            job = Job(f"job-{number}", size * slices, slice_size=size, spread=spread, within=within)
            decision = scheduler.place(job)
            assert bool(decision) == (best == 1 if within else best is not None), f"seed {seed}"
            if decision:
                assert len({n.split("-")[0] for n in decision.actions[-1].new}) == best, seed
            placed[best if decision else 0] += 1
        scheduler.audit()
    assert all(placed[blocks] for blocks in (0, 1, 2, 3))


def lent_out(scheduler, rng):
    """A copy with borrowers on much of what is idle."""
    copy = Scheduler.restore(scheduler.snapshot())
    for node in copy.topology.nodes:
        status = copy.node(node)
        if status.gpus_free and not status.failed and rng.random() < 0.5:
            size = {"gpus": 1} if status.jobs or rng.random() < 0.3 else {"nodes": 1}
            copy.adopt(Job(node, preemptible=True, priority=99, **size), [node])
    return copy


def protected_job(rng, name):
    if rng.random() < 0.15:
        return Job(name, gpus=rng.randint(1, 4))
    size, slices = rng.choice([1, 2, 4, 6, 8, 16]), rng.choice([1, 1, 2, 3])
    return Job(
        name,
        size * slices,
        slice_size=size,
        min_nodes=rng.choice([None, None, size]),
        within=rng.choice([None, None, "block"]),
        spread=rng.random() < 0.2,
        priority=rng.randrange(3),
        movable=rng.random() < 0.5,
    )


EVENTS = {
    "place": lambda scheduler, rng: scheduler.place(protected_job(rng, "new")),
    "fail": lambda scheduler, rng: scheduler.fail(*rng.sample(scheduler.topology.nodes, 25)),
    "cycle": lambda scheduler, rng: scheduler.cycle(1e4),
}


@pytest.mark.parametrize("event", EVENTS)
def test_borrowers_change_no_protected_jobs_outcome(event):
    for seed in range(EXAMPLES or 150):
        rng = random.Random(seed)
        scheduler = fleet(6, racks_per_block=2)
        spares, lend = rng.choice([2, "pooled"]), rng.random() < 0.7
        scheduler.set_policy(Policy(spares=spares, lend=lend, preempt=rng.random() < 0.3))
        for number in range(rng.randint(0, 10)):
            scheduler.place(protected_job(rng, f"running-{number}"))
        for number in range(5):
            scheduler.submit(protected_job(rng, f"queued-{number}"))

        pair = scheduler, lent_out(scheduler, rng)
        assert len({bool(EVENTS[event](each, random.Random(seed))) for each in pair}) == 1
        assert protected_outcome(pair[0]) == protected_outcome(pair[1]), f"seed {seed}"
