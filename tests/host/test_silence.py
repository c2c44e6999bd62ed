"""Silent ranks are replaced, and a rank that is cut off cannot have the healthy ones replaced."""

import json
import random

import pytest

from rackslice import Job, Policy, Scheduler, Topology
from rackslice.host import Layouts


class Ranks:
    """One job, each of whose ranks watches all others and reports twice a second."""

    def __init__(self, size, **options):
        topology = Topology({"rack": [f"n{number}" for number in range(2 * size + 1)]})
        self.scheduler = Scheduler(topology, Policy(spares=0))
        self.scheduler.place(Job("train", size, slice_size=size))
        self.size, self.options, self.beat = size, options, 0
        self.layouts = Layouts(self.scheduler, lambda job, node: f"{node}:1", **options)
        self.wait(5)

    def wait(self, seconds, *, apart=(), mute=(), accusing=None):
        """`apart` cannot reach the rest, and `mute` not the host. Returns the ranks rejected."""
        for _ in range(int(2 * seconds)):
            self.scheduler.advance(self.scheduler.now + 0.5)
            layout = self.layouts.layout("train")
            self.beat += 1
            ranks = set(range(self.size))
            for rank in ranks - set(mute):
                silent = {peer for peer in ranks if (peer in apart) != (rank in apart)}
                silent = (accusing or {}).get(rank, silent)
                report = {
                    **{key: layout[key] for key in ("version", "job", "generation")},
                    "beat": self.beat,
                    "heard": sorted(ranks - set(silent) - {rank}),
                    "silent": sorted(silent),
                }
                node = layout["ranks"][rank]["node"]
                self.layouts.report("train", node, json.dumps(report).encode())
            if actions := self.layouts.apply():
                assert {action.cause for action in actions} == {"rejection"}
                return {rank for action in actions for rank in action.ranks}
        return set()

    def restart(self):
        state = json.loads(json.dumps(self.layouts.state()))
        self.layouts = Layouts(
            self.scheduler, lambda job, node: f"{node}:1", state=state, **self.options
        )


@pytest.mark.parametrize(("size", "dead"), [(2, {0}), (2, {1}), (3, {0}), (4, {2, 3}), (16, {5})])
def test_dead_ranks_are_replaced(size, dead):
    assert Ranks(size).wait(5, apart=dead, mute=dead) == dead


@pytest.mark.parametrize(("size", "apart"), [(3, {0}), (4, {3}), (5, {0, 1})])
def test_a_minority_that_is_cut_off_is_replaced_whatever_it_says(size, apart):
    assert Ranks(size).wait(5, apart=apart) == apart


@pytest.mark.parametrize("size", [2, 4])
def test_two_halves_that_accuse_each_other_are_left_alone(size):
    assert Ranks(size).wait(60, apart=set(range(size // 2))) == set()


@pytest.mark.parametrize("size", [2, 3, 8])
def test_one_rank_that_accuses_all_others_harms_none(size):
    assert Ranks(size).wait(60, accusing={0: range(-5, 100)}) == set()


def test_a_minority_is_not_believed_even_if_only_its_reports_arrive():
    assert Ranks(3).wait(60, apart={0}, mute={1, 2}) == set()


def test_a_rank_whose_reports_are_lost_stays_while_most_peers_hear_it():
    assert Ranks(4).wait(60, mute={3}, accusing={0: {3}}) == set()


@pytest.mark.parametrize("restarts", [False, True])
def test_the_first_report_after_an_outage_of_the_host_does_not_win(restarts):
    ranks = Ranks(2)
    ranks.wait(30, mute={0, 1})
    if restarts:
        ranks.restart()
    assert ranks.wait(2, apart={0}, mute={1}) == set()
    assert ranks.wait(30, apart={0}) == set()


def test_a_report_of_an_earlier_generation_does_not_hit_the_replacement():
    ranks = Ranks(3)
    assert ranks.wait(5, apart={2}, mute={2}) == {2}
    ranks.scheduler.advance(ranks.scheduler.now + 0.5)
    assert ranks.layouts.apply() == ()


def test_the_budget_bounds_what_a_job_can_reject_in_an_hour():
    ranks = Ranks(4, swap_budget=2)
    assert [ranks.wait(5, apart={1}) for _ in range(3)] == [{1}, {1}, set()]
    ranks.restart()
    ranks.scheduler.advance(3590)
    assert ranks.wait(10, apart={1}) == set()
    assert ranks.wait(10, apart={1}) == {1}


def test_no_content_of_a_report_raises_or_moves_a_rank():
    ranks, chance = Ranks(3), random.Random(0)
    sound = {"version": 1, "job": "train", "generation": 1, "beat": 0, "heard": [], "silent": [1]}
    values = [None, True, -1, 10**30, 1.5, float("nan"), "x" * 99, [], [[]], [None], {}, [0, 1, 2]]
    contents = [b"", b"\xff\xfe\x00", b"[]", b"[" * 4000, b"9" * 4000, b" " * 10**6]
    for _ in range(1000):
        changed = {key: chance.choice(values) for key in chance.sample([*sound, "checkpoint"], 2)}
        contents.append(json.dumps(sound | changed).encode())
    for data in contents:
        for job, node in ("train", "n0"), ("train", "elsewhere"), ("other", "n1"):
            ranks.layouts.report(job, node, data)
        assert ranks.layouts.apply() == ()
