"""Outcomes that are known to be wrong. Each test states the right one, and moves once it passes."""

import pytest

from rackslice import Job, Policy, Scheduler, Topology

pytestmark = pytest.mark.xfail(strict=True, raises=AssertionError)


def kinds(decision, job):
    return [str(action.kind) for action in decision.actions if action.job == job]


def test_a_cycle_does_not_start_a_job_and_evict_it():
    """A hold is looked at again only once its rack changes, though a job there has overrun."""
    scheduler = Scheduler(Topology.nvl72(racks=2), Policy(preempt=True, defrag=True))
    scheduler.submit(Job("running", 19, priority=2, movable=True, duration_s=5000))
    scheduler.submit(Job("head", 16, priority=2))
    scheduler.submit(Job("overrun", 6, movable=True, duration_s=500))
    scheduler.cycle(700)
    scheduler.submit(Job("urgent", 12, priority=2, movable=True))
    scheduler.submit(Job("backfill", 4, priority=1, duration_s=500))
    assert "evict" not in kinds(scheduler.cycle(1400), "backfill")


def test_an_outage_does_not_move_a_slice_and_drop_it():
    scheduler = Scheduler(Topology.nvl72(racks=4))
    scheduler.fail("r0-n07", "r0-n10", "r0-n13")
    for name, nodes, priority in [("a", 8, 0), ("b", 16, 2), ("c", 8, 0), ("d", 4, 1)]:
        scheduler.submit(Job(name, nodes, priority=priority))
    scheduler.submit(Job("elastic", 19, slice_size=8, min_nodes=8, priority=1))
    scheduler.cycle(0)
    first = [f"r0-n{node:02}" for node in (9, 14, 15, 16, 17)]
    last = [f"r3-n{node:02}" for node in (0, 2, 5, 7, 9, 15)]
    actions = scheduler.fail(*first, *last).actions
    moves = [action for action in actions if (action.kind, action.job) == ("move", "elastic")]
    assert {node for move in moves for node in move.new} <= set(scheduler.nodes_of("elastic"))


def test_a_gang_keeps_its_turn_through_a_rack_that_flaps():
    scheduler, ends = Scheduler(Topology.nvl72(racks=2)), {}
    flapping = ["r1-n15", "r1-n16", "r1-n17"]
    for now in range(0, 20_000, 100):
        scheduler.advance(now)
        for name in ends.pop(now, []):
            scheduler.release(name)
        if now % 1000 == 0:
            scheduler.fail(*flapping)
        elif now % 1000 == 100:
            scheduler.repair(*flapping)
        if now == 2500:
            scheduler.submit(Job("gang", 32))
        scheduler.submit(Job(f"small-{now}", 1, duration_s=1500))
        for action in scheduler.cycle(now).actions:
            if action.kind == "start" and action.job != "gang":
                ends.setdefault(now + 1500, []).append(action.job)
    assert scheduler.job("gang").state != "queued"
