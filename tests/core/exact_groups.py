"""Small tight fleets with a group to place, and whether it fits by OR-Tools' CP-SAT.

python -m tests.core.exact_groups 5000     compares on that many instances in which it does
"""

import random
import sys
from itertools import combinations, count

from ortools.sat.python import cp_model

from rackslice import Group, Job
from tests.core.model import cut
from tests.core.stories import fleet, nodes, put

RACKS_PER_BLOCK = 3


def draw_job(rng, name):
    slice_size = rng.choice([1, 2, 3, 4, 5, 6, 7, 8, 9, 12])
    return Job(
        name,
        rng.choice([slice_size] * 3 + [2 * slice_size, slice_size + rng.randint(1, 4)]),
        slice_size=slice_size,
        spares=rng.choice([None] * 4 + [0, 0, 3]),
        within=rng.choice([None] * 5 + ["block"]),
        spread=rng.choice([False] * 8 + [True, "block"]),
    )


def draw(seed):
    """A group, and racks with hardly more room than it needs. Each is (healthy, taken)."""
    rng = random.Random(seed)
    jobs = [draw_job(rng, f"j{at}") for at in range(rng.randint(2, 8))]
    level = rng.choice([{}] * 3 + [{"within": "block"}, {"spread": "rack"}, {"spread": "block"}])
    racks = [[18 - rng.choice([0, 0, 0, 1, 3]), 0] for _ in range(rng.randint(3, 9))]
    wanted = sum(job.nodes for job in jobs) * (2 if level else 1) + rng.randint(0, 4)
    while sum(min(healthy, 16) - taken for healthy, taken in racks) > wanted:
        rack = rng.choice(racks)
        rack[1] = min(rack[1] + 1, rack[0], 16)
    return Group("group", jobs, **level), racks


def fits(group, racks):
    model, ids = cp_model.CpModel(), range(len(racks))
    domains = {
        "rack": [[rack] for rack in ids],
        "block": [ids[first : first + RACKS_PER_BLOCK] for first in ids[::RACKS_PER_BLOCK]],
    }
    slices = [(job, len(ranks)) for job in group.jobs for ranks in cut(job, job.nodes)]
    on = [[model.new_bool_var("") for _ in ids] for _ in slices]
    for row in on:
        model.add_exactly_one(row)
    for rack, (healthy, taken) in enumerate(racks):
        used = taken + sum(size * row[rack] for (_, size), row in zip(slices, on, strict=True))
        model.add(used <= healthy)
        for (job, _), row in zip(slices, on, strict=True):
            spares = max(2 if job.spares is None else job.spares, 2 if taken else 0)
            model.add(used <= 18 - spares).only_enforce_if(row[rack])
    for ((job, _), row), ((other, _), others) in combinations(zip(slices, on, strict=True), 2):
        spread = {True: "rack", False: None}.get(job.spread, job.spread)
        together = [group.within, job.within if job is other else None]
        apart = spread if job is other else group.spread
        for level in filter(None, together):
            for domain in domains[level]:
                model.add(sum(row[r] for r in domain) == sum(others[r] for r in domain))
        for domain in domains.get(apart, ()):
            model.add(sum(row[r] + others[r] for r in domain) <= 1)
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    return solver.solve(model) == cp_model.OPTIMAL


def is_placed(group, racks):
    scheduler = fleet(len(racks), racks_per_block=RACKS_PER_BLOCK)
    for rack, (healthy, taken) in enumerate(racks):
        scheduler.fail(*nodes(scheduler, rack)[healthy:])
        if taken:
            put(scheduler, rack, f"old-{rack}", taken)
    return bool(scheduler.place(group))


def compare(instances):
    """In how many of so many instances in which the group fits it is placed."""
    found = solvable = 0
    for seed in count():
        group, racks = draw(seed)
        expected, placed = fits(group, racks), is_placed(group, racks)
        assert expected or not placed, f"seed {seed}: a group was placed against the rules"
        found, solvable = found + placed, solvable + expected
        if solvable == instances:
            return found, solvable


if __name__ == "__main__":
    print("{} of {} placed".format(*compare(int(sys.argv[1]))))
