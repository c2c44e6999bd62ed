"""Small tight fleets, and the cheapest defragmentation of each by OR-Tools' CP-SAT.

python -m tests.core.exact 5000     compares on that many solvable instances
"""

import random
import sys
from collections import Counter
from itertools import count
from typing import NamedTuple

from ortools.sat.python import cp_model

from rackslice import Cause, Job
from tests.core.mirror import Mirror
from tests.core.model import cut
from tests.core.stories import fleet

# Each is (nodes, slice_size).
RUNNING = [(1, 16)] * 3 + [(2, 16)] * 2 + [(n, 16) for n in (3, 4, 4, 5, 6, 8, 12)]
RUNNING += [(4, 2), (6, 3), (8, 4), (6, 2)]
WAITING = [(16, 16), (16, 16), (12, 16), (8, 16), (6, 16), (32, 16), (24, 16), (16, 8), (18, 6)]


class Instance(NamedTuple):
    scheduler: object
    mirror: Mirror
    job: Job
    budget: int


def draw(seed):
    """Fill a fleet at random, then free it at random until the job's nodes are just there."""
    rng = random.Random(seed)
    size, slice_size = rng.choice(WAITING)
    scheduler = fleet(rng.randint(3 + size // 16, 8), racks_per_block=4)
    mirror = Mirror(scheduler.topology, scheduler.policy)
    for nodes in mirror.racks.values():
        mirror.failed.update(nodes[: rng.choice([0, 0, 0, 1, 2, 3, 4])])
    scheduler.fail(*mirror.failed)

    free = {rack: sorted(mirror.healthy(rack))[:16] for rack in mirror.racks}
    pinned, running = rng.choice([0, 0.15, 0.3]), []
    for number in range(12 * len(free)):
        ranks, step = rng.choice(RUNNING)
        movable, spread = rng.random() >= pinned, rng.random() < 0.2
        job = Job(f"job-{number}", ranks, slice_size=step, movable=movable, spread=spread)
        fits = {rack: len(free[rack]) // min(ranks, step) for rack in free}
        berths = [rack for rack, fit in fits.items() for _ in range(min(fit, 1 if spread else fit))]
        if len(berths) >= len(slices := cut(job, ranks)):
            homes = zip(rng.sample(berths, len(slices)), slices, strict=True)
            running.append((job, [free[rack].pop() for rack, part in homes for _ in part]))
    missing = size + rng.randint(0, 4) - sum(map(len, free.values()))
    rng.shuffle(running)
    for job, seats in running:
        if missing > 0 and job.nodes <= missing + 2:
            missing -= job.nodes
        else:
            mirror.expect_adoption(job, seats)
            mirror.follow(scheduler.adopt(job, seats).actions)
    within = "block" if rng.random() < 0.15 else None
    job = Job("waiting", size, slice_size=slice_size, within=within)
    return Instance(scheduler, mirror, job, 2 * size)


def cheapest(instance, in_turn):
    """The fewest restarted nodes, or None. Any slice may move, once, to any other rack.

    With `in_turn`, each move must find its room free when it is made, so a plan may be a chain but
    two jobs cannot simply trade places.
    """
    mirror, model = instance.mirror, cp_model.CpModel()
    rooms = mirror.rooms(mirror.policy.spares)
    # By rack: (time, nodes, whether it happens) of each arrival and departure.
    events = {rack: [] for rack in rooms}
    movers = [job for job in mirror.jobs.values() if job.movable and job.nodes <= instance.budget]
    last = 2 * sum(len(cut(job, job.nodes)) for job in movers)
    cost = 0
    for job in movers:
        restarts = model.new_bool_var("")
        cost += job.nodes * restarts
        own_events = {rack: [] for rack in rooms}
        for ranks in cut(job, job.nodes):
            home, time = mirror.homes[job.name][ranks[0]], model.new_int_var(0, last // 2, "")
            moves = model.new_bool_var("")
            goes = {rack: model.new_bool_var("") for rack in rooms if rack != home}
            model.add(sum(goes.values()) == moves)
            model.add_implication(moves, restarts)
            # A slice holds its old nodes until it has the new ones.
            own_events[home].append((2 * time + 1, -len(ranks), moves))
            for rack, chosen in goes.items():
                own_events[rack].append((2 * time, len(ranks), chosen))
        for rack, own in own_events.items():
            events[rack] += own
            if job.spread:
                held = mirror.homes[job.name].count(rack)
                keep_within(model, own, min(job.slice_size, job.nodes) - held, in_turn)

    blocks = {mirror.domain(rack, "block"): model.new_bool_var("") for rack in rooms}
    if instance.job.within:
        model.add_exactly_one(blocks.values())
    for ranks in cut(instance.job, instance.job.nodes):
        goes = {rack: model.new_bool_var("") for rack in rooms}
        model.add_exactly_one(goes.values())
        for rack, chosen in goes.items():
            model.add_implication(chosen, blocks[mirror.domain(rack, "block")])
            events[rack].append((last + 2, len(ranks), chosen))
    for rack, room in rooms.items():
        keep_within(model, events[rack], room, in_turn)
    model.add(cost <= instance.budget)
    model.minimize(cost)

    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.cp_model_presolve = in_turn
    solver.parameters.cp_model_probing_level = 0
    solver.parameters.symmetry_level = 0
    status = solver.solve(model)
    assert status in (cp_model.OPTIMAL, cp_model.INFEASIBLE)
    return round(solver.objective_value) if status == cp_model.OPTIMAL else None


def keep_within(model, events, room, in_turn):
    model.add(sum(change * happens for _, change, happens in events) <= room)
    if in_turn and events:
        times, changes, happen = zip(*events, strict=True)
        model.add_reservoir_constraint_with_active(times, changes, happen, -128, room)


def planned(instance):
    """What rackslice's plan restarts, counted from actions that the mirror has checked."""
    scheduler, mirror, job, _ = instance
    plan = scheduler.plan_defrag(job)
    if not plan:
        return None, None
    actions = scheduler.apply(plan).actions
    after = mirror.copy()
    after.jobs[job.name] = job
    after.follow(actions)
    assert len(after.seats[job.name]) == job.nodes
    moves = [action for action in actions if action.cause is Cause.DEFRAG]
    assert len({(move.job, move.ranks) for move in moves}) == len(moves), "a slice moved twice"
    cost = sum(mirror.jobs[name].nodes for name in {move.job for move in moves})
    assert cost == plan.restarted_nodes <= instance.budget
    sources = {mirror.rack_of[move.old[0]] for move in moves}
    return cost, any(mirror.rack_of[move.new[0]] in sources for move in moves)


def compare(solvable):
    """Counts, and the seeds of the instances on which rackslice did worse."""
    counts, misses = Counter(), []
    for seed in count():
        if counts["solvable"] == solvable:
            break
        instance = draw(seed)
        if instance.scheduler.explain(instance.job):
            continue
        cost, is_chain = planned(instance)
        # Ignoring the order of moves gives a lower bound, and a checked plan that meets it is best.
        best = cheapest(instance, in_turn=False)
        if best != cost:
            best = cheapest(instance, in_turn=True)
        assert cost is None or best <= cost, f"seed {seed}: the exact solver was beaten"
        counts["blocked"] += 1
        if best is not None:
            counts.update(solvable=1, found=int(cost is not None), cheapest=int(cost == best))
            counts.update(chains=int(bool(is_chain)))
            if cost != best:
                misses.append((seed, cost, best))
    return counts, misses


if __name__ == "__main__":
    print(*compare(int(sys.argv[1])), sep="\n")
