"""Telling the scheduler what is really there: adopt, set_topology and set_policy."""

import pytest

from rackslice import ConflictError, Job, Policy, Scheduler, Topology
from tests.core.stories import fleet, nodes, put, racks_of, states, told


def test_adopt_records_a_job_on_the_reserve_or_split_across_racks():
    scheduler = fleet(3)
    split = nodes(scheduler, 1)[:8] + nodes(scheduler, 2)[:8]
    assert told(scheduler.adopt(Job("greedy", 18), nodes(scheduler, 0))) == ["adopt greedy"]
    assert told(scheduler.adopt(Job("split", 16), split)) == ["adopt split"]
    assert scheduler.nodes_of("split") == split
    assert scheduler.fail(split[12]).actions[0].new[0] in nodes(scheduler, 2)
    scheduler.audit()


def test_adopt_replaces_the_earlier_record():
    scheduler = fleet(1)
    scheduler.adopt(Job("train", 3), ["r0-n00", "r0-n01", "r0-n02"])
    (adopt,) = scheduler.adopt(Job("train", 2), ["r0-n01", "r0-n09"]).actions
    assert adopt.old == ("r0-n00", "r0-n01", "r0-n02")
    assert adopt.new == ("r0-n01", "r0-n09", None)
    assert scheduler.capacity(1) == 14


def test_adopt_takes_a_job_out_of_the_queue():
    scheduler = fleet(1)
    scheduler.submit(Job("train", 1))
    scheduler.adopt(Job("train", 1), ["r0-n05"])
    assert told(scheduler.cycle(0)) == []
    assert states(scheduler) == {"train": "running"}


def test_adopt_recovers_ranks_that_are_missing_or_on_failed_nodes():
    scheduler = fleet(2)
    scheduler.fail("r1-n01")
    _, swap = scheduler.adopt(Job("train", 3), ["r1-n00", "r1-n01", None]).actions
    assert (swap.kind, swap.ranks, swap.old) == ("swap", (1, 2), ("r1-n01", None))
    assert racks_of(scheduler, "train") == [1]


@pytest.mark.parametrize("preemptible", [False, True])
def test_adopting_a_held_node_names_its_holder_and_keeps_the_earlier_record(preemptible):
    scheduler = fleet(1)
    scheduler.adopt(Job("holder", 1, preemptible=preemptible), ["r0-n00"])
    scheduler.adopt(Job("train", 2), ["r0-n01", "r0-n02"])
    before = scheduler.snapshot()
    with pytest.raises(ConflictError, match=r"r0-n00.*holder|holder.*r0-n00"):
        scheduler.adopt(Job("train", 2), ["r0-n03", "r0-n00"])
    assert scheduler.snapshot() == before


def test_adopted_tasks_keep_their_own_gpus():
    scheduler = fleet(1)
    scheduler.adopt(Job("a", gpus=2), ["r0-n00"], gpus=[3, 1])
    with pytest.raises(ConflictError):
        scheduler.adopt(Job("b", gpus=1), ["r0-n00"], gpus=[3])
    assert scheduler.place(Job("c", gpus=2)).actions[0].new_gpus == (0, 2)


def small(**racks):
    return Topology({rack: list(names) for rack, names in racks.items()}, rack_size=4)


def running():
    scheduler = Scheduler(small(left="abcd", right="wxyz"), Policy(spares=1))
    scheduler.adopt(Job("train", 3), ["a", "b", "c"])
    return scheduler


@pytest.mark.parametrize(
    "topology",
    [small(left="acd", right="wxyz"), small(left="acd", right="bxyz")],
    ids=["vanished", "changed rack"],
)
def test_a_node_that_leaves_its_rack_counts_as_failed_for_its_job(topology):
    scheduler = running()
    (swap,) = scheduler.set_topology(topology).actions
    assert (swap.kind, swap.ranks, swap.old, swap.new) == ("swap", (1,), ("b",), ("d",))
    assert not scheduler.occupancy().failed.any()


@pytest.mark.parametrize(
    "topology",
    [
        small(right="zyxw", left="dcba"),
        small(renamed="abcd", right="wxyz"),
        small(new="mnop", left="abcd"),
        Topology({"block": {"left": list("abcd"), "right": list("wxyz")}}),
    ],
    ids=["reordered", "renamed", "replaced", "deeper"],
)
def test_other_changes_of_topology_leave_jobs_and_health_alone(topology):
    scheduler = running()
    scheduler.fail("d")
    scheduler.drain("a")
    assert told(scheduler.set_topology(topology)) == []
    assert scheduler.nodes_of("train") == ("a", "b", "c")
    assert (scheduler.node("d").failed, scheduler.node("a").draining) == (True, True)
    assert scheduler.topology == topology
    assert told(scheduler.checkpointed("train")) == ["move train"]


def test_a_new_rack_rescues_a_stalled_job_and_admits_a_queued_one():
    scheduler = running()
    scheduler.submit(Job("queued", 3))
    assert told(scheduler.set_topology(small(right="wx"))) == ["stall train"]
    assert told(scheduler.set_topology(small(right="wxyz", new="mnop"))) == ["move train"]
    assert told(scheduler.cycle(0)) == ["start queued"]


def test_an_earlier_decision_still_reads_right_after_the_topology_changes():
    scheduler = running()
    decision = scheduler.fail("a")
    scheduler.set_topology(small(other="mnop"))
    assert (decision.actions[0].old, decision.actions[0].new) == (("a",), ("d",))


def test_a_stricter_policy_leaves_running_jobs_alone_and_binds_new_ones():
    scheduler = fleet(2, spares=0)
    scheduler.place(Job("train", 18, slice_size=18))
    scheduler.place(Job("eval", 18, slice_size=18, preemptible=True))
    assert told(scheduler.set_policy(Policy(spares=4))) == []
    assert scheduler.capacity(1) == 14


def test_a_looser_policy_rescues_a_stalled_job_at_once():
    scheduler = fleet(2, move_slices=False)
    scheduler.place(Job("train", 16))
    assert told(scheduler.fail(*nodes(scheduler, 0))) == ["stall train"]
    assert told(scheduler.set_policy(Policy())) == ["move train"]


def test_jobs_follow_their_racks_and_their_level_to_new_names():
    scheduler = fleet(4, racks_per_block=2)
    put(scheduler, 2, "other", 16)
    scheduler.place(Job("train", 16, racks=["block-0/rack-0", "block-1/rack-3"]))
    scheduler.fail(*nodes(scheduler, 1))
    scheduler.submit(Job("wide", 32, within="block"))
    tree = {
        "east": {"a": nodes(scheduler, 0), "b": nodes(scheduler, 1)},
        "west": {"c": nodes(scheduler, 2), "d": nodes(scheduler, 3)},
    }
    assert told(scheduler.set_topology(Topology(tree, levels=["spine", "rack"]))) == []
    assert scheduler.job("train").job.racks == ("east/a", "west/d")
    assert told(scheduler.fail(*nodes(scheduler, 0)[:3])) == ["move train"]

    scheduler.release("other")
    scheduler.repair(*nodes(scheduler, 1))
    assert told(scheduler.cycle(0)) == []
    assert "in one spine" in str(scheduler.explain("wide"))
    scheduler.audit()


def test_a_node_that_changes_rack_is_vacated_before_a_stalled_job_there_takes_it():
    scheduler = Scheduler(Topology({"a": ["a0", "a1"], "b": ["b0", "b1"]}), Policy(spares=0))
    scheduler.adopt(Job("low", 1), ["a0"])
    scheduler.adopt(Job("high", 2, priority=1), ["b0", "b1"])
    assert told(scheduler.fail("b0")) == ["stall high"]
    decision = scheduler.set_topology(Topology({"a": ["a1"], "b": ["b0", "b1", "a0"]}))
    assert told(decision) == ["swap low", "swap high"]
    assert scheduler.nodes_of("high") == ("a0", "b1")


def test_a_rack_that_is_merged_into_another_is_not_taken_for_renamed():
    scheduler = Scheduler(Topology({"a": ["a0", "a1"], "b": ["b0", "b1"]}), Policy(spares=0))
    scheduler.adopt(Job("train", 1), ["b0"])
    merged = Topology({"a": ["a0", "a1", "b0", "b1"]})
    assert told(scheduler.set_topology(merged)) == ["move train"]


def test_a_slice_of_128_nodes_is_adopted_and_restored():
    names = tuple(f"n{number}" for number in range(128))
    scheduler = Scheduler(Topology({"rack": names}))
    assert scheduler.adopt(Job("train", 128, slice_size=128), names)
    assert Scheduler.restore(scheduler.snapshot()).nodes_of("train") == names


def test_nodes_that_are_added_closed_take_no_stalled_job_until_they_are_opened():
    scheduler = Scheduler(small(left="abc"), Policy(spares=0))
    scheduler.place(Job("train", 3))
    scheduler.fail("a")
    assert not scheduler.set_topology(small(left="abc", right="xyz"), closed=True).actions
    assert [node for node in "bcxyz" if scheduler.node(node).draining] == list("xyz")
    assert not Scheduler.restore(scheduler.snapshot()).cycle(10**6).actions
    (move,) = scheduler.undrain(*"xyz").actions
    assert move.new == tuple("xyz")
