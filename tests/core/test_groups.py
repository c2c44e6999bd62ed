"""Jobs that start together."""

import json
import pickle

import pytest

from rackslice import (
    ConflictError,
    Group,
    InvalidTypeError,
    InvalidValueError,
    Job,
    Reason,
    Scheduler,
    UnknownNameError,
)
from tests.core import exact_groups
from tests.core.stories import fleet, nodes, put, racks_of, states, told

ROLLOUT = Job("rollout", 8, slice_size=2, min_nodes=2, preemptible=True)
RL = Group("rl", [Job("train", 32), ROLLOUT])
SERVE = Group("serve", [Job("prefill", 2), Job("decode", 8)], within="rack")


def waiting(scheduler):
    return [f"{claim.kind} {claim.job}" for claim in scheduler.waiting()]


@pytest.mark.parametrize(("rooms", "starts"), [((4, 1, 3), True), ((4, 2, 2), False)])
def test_a_gang_of_1_3_and_4_nodes_all_starts_or_none_does(rooms, starts):
    scheduler = fleet(3)
    for rack, room in enumerate(rooms):
        put(scheduler, rack, f"old-{rack}", 16 - room)
    before = scheduler.snapshot()
    decision = scheduler.place(Group("gang", [Job(f"j{size}", size) for size in (1, 3, 4)]))
    assert len(decision.actions) == (3 if starts else 0)
    assert starts or scheduler.snapshot() == before


def test_a_trainer_whose_rollout_workers_do_not_fit_evicts_nobody():
    scheduler = fleet(1)
    scheduler.place(Job("guest", 18, slice_size=18, preemptible=True))
    refusal = scheduler.place(Group("rl", [Job("train", 16), Job("rollout", 4)])).refusal
    assert 'beside "train", "rollout" needs 1 slice of 4 and 0 fit' in str(refusal)
    assert states(scheduler) == {"guest": "running"}


def test_nested_slices_of_48_go_to_the_blocks_with_4_and_3_racks():
    scheduler = fleet(12, racks_per_block=4)
    scheduler.fail(*(node for rack in (4, 8, 9) for node in nodes(scheduler, rack)))
    stages = [Job(f"stage{i}", 48, within="block") for i in range(2)]
    assert scheduler.place(Group("nested", stages))
    assert [racks_of(scheduler, job.name) for job in stages] == [[5, 6, 7], [0, 1, 2]]


def test_a_group_is_packed_where_the_tightest_racks_first_would_not_do():
    scheduler = fleet(2)
    put(scheduler, 0, "old", 6)
    put(scheduler, 1, "older", 5)
    sizes = (6, 5, 5, 3, 2)
    assert scheduler.place(Group("g", [Job(f"j{at}", size) for at, size in enumerate(sizes)]))
    assert scheduler.capacity(1) == 0


def test_groups_are_placed_wherever_an_exact_solver_places_them():
    found, solvable = exact_groups.compare(500)
    assert found >= 0.99 * solvable


def test_a_borrower_displaces_others_to_start_and_then_comes_and_goes_alone():
    scheduler = fleet(2)
    scheduler.submit(RL.replace(jobs=[Job("train", 32), Job("rollout", 2, preemptible=True)]))
    for rack in range(2):
        scheduler.adopt(Job(f"guest-{rack}", 2, preemptible=True), nodes(scheduler, rack)[16:])
    assert told(scheduler.cycle(0)) == ["start train", "evict guest-0", "start rollout"]
    assert told(scheduler.fail("r0-n00")) == ["evict rollout", "swap train"]
    assert waiting(scheduler) == ["queued rollout"]
    scheduler.release("guest-1")
    assert told(scheduler.cycle(1)) == ["start rollout"]
    assert scheduler.job("rollout").group == "rl"


def test_elastic_members_start_with_what_the_others_leave():
    scheduler = fleet(4)
    assert scheduler.place(Group("g", [Job("wide", 64, min_nodes=16), Job("rigid", 16), ROLLOUT]))
    assert [len(scheduler.nodes_of(name)) for name in scheduler.jobs] == [48, 16, 8]


def test_a_group_stays_in_its_rack_through_recovery():
    scheduler = fleet(2)
    put(scheduler, 0, "old", 7)
    scheduler.place(SERVE)
    assert racks_of(scheduler, "prefill") == racks_of(scheduler, "decode") == [1]
    scheduler.fail(*(node for node in nodes(scheduler, 1) if not scheduler.node(node).jobs))
    assert told(scheduler.fail(scheduler.nodes_of("prefill")[0])) == ["stall prefill"]
    assert "no other rack has room for all of its group" in str(scheduler.explain("serve"))
    assert told(scheduler.release("old")) == ["stop old", "move prefill", "move decode"]
    assert racks_of(scheduler, "prefill") == racks_of(scheduler, "decode") == [0]


def test_a_group_whose_rack_dies_moves_as_one_and_its_tasks_still_share_a_node():
    scheduler = fleet(3)
    tasks = [Job(f"router-{at}", gpus=2) for at in range(2)]
    scheduler.place(Group("serve", [*SERVE.jobs, *tasks], within="rack"))
    put(scheduler, 1, "old", 6)
    decision = scheduler.fail(*nodes(scheduler, 0))
    assert [(a.kind, a.cause, a.by) for a in decision.actions] == [
        ("move", "failure", by) for by in (None, "prefill", "prefill", "prefill")
    ]
    assert {racks_of(scheduler, job.name)[0] for job in (*SERVE.jobs, *tasks)} == {2}
    assert scheduler.nodes_of("router-0") == scheduler.nodes_of("router-1")
    scheduler.audit()


def test_a_group_leaves_a_draining_rack_for_one_that_all_its_jobs_may_use():
    scheduler = fleet(3)
    jobs = [
        Job("prefill", 2),
        Job("decode", 8, avoid=nodes(scheduler, 1)),
        Job("batch", 2, preemptible=True),
    ]
    scheduler.submit(Group("serve", jobs, within="rack"))
    scheduler.cycle(0)
    scheduler.drain(*nodes(scheduler, 0))
    assert told(scheduler.cycle(3600)) == [
        "move prefill",
        "move decode",
        "evict batch",
        "start batch",
    ]
    assert [racks_of(scheduler, job.name) for job in jobs] == [[2]] * 3


def test_a_group_that_has_just_swapped_moves_in_the_next_cycle():
    scheduler = fleet(2)
    scheduler.place(Group("serve", [Job("prefill", 8), Job("decode", 8)], within="rack"))
    lost = (*scheduler.nodes_of("prefill")[:2], scheduler.nodes_of("decode")[0])
    assert told(scheduler.fail(*lost)) == ["swap prefill", "stall decode"]
    assert scheduler.next_due() == 0
    assert told(scheduler.cycle(0)) == ["move decode", "move prefill"]


def test_a_member_that_waits_alone_names_its_groups_bounds():
    scheduler = fleet(2)
    jobs = [Job("train", 16), Job("rollout", 2, preemptible=True)]
    scheduler.submit(Group("rl", jobs, within="rack"))
    scheduler.cycle(0)
    assert told(scheduler.fail(scheduler.nodes_of("train")[0])) == ["evict rollout", "swap train"]
    assert "1 slice of 2 in its group's rack and 0 fit" in str(scheduler.explain("rollout"))


@pytest.mark.parametrize("size", [{"nodes": 16}, {"gpus": 4}])
def test_a_group_preempts_by_its_highest_priority(size):
    scheduler = fleet(2, preempt=True)
    for rack in range(2):
        put(scheduler, rack, f"old-{rack}", 16, priority=5)
    decision = scheduler.place(Group("g", [Job("high", 16, priority=9), Job("low", **size)]))
    assert sorted(told(decision)) == ["evict old-0", "evict old-1", "start high", "start low"]


def test_a_group_that_fits_only_across_racks_says_so():
    scheduler = fleet(2)
    for rack in range(2):
        put(scheduler, rack, f"old-{rack}", 7)
    refusal = scheduler.place(SERVE).refusal
    assert (refusal.reason, str(refusal)) == (
        Reason.NO_DOMAIN,
        "has room for its jobs, but not all in one rack",
    )


def test_replicas_stay_in_blocks_of_their_own_through_recovery():
    scheduler = fleet(3, racks_per_block=1)
    scheduler.place(Group("replicas", [Job("a", 4), Job("b", 4)], spread="block"))
    assert told(scheduler.fail(*nodes(scheduler, 0))) == ["move a"]
    assert racks_of(scheduler, "a") == [2]
    assert told(scheduler.fail(*nodes(scheduler, 2))) == ["stall a"]
    assert told(scheduler.release("b")) == ["stop b", "move a"]


@pytest.mark.parametrize(
    "group",
    [
        Group("g", [Job("a", 9), Job("b", 9)], within="rack"),
        Group("g", [Job(name, 9) for name in "abc"]),
        Group("g", [Job(name, 1) for name in "abc"], spread="rack"),
    ],
)
def test_a_group_that_could_never_run_is_not_queued(group):
    scheduler = fleet(2)
    assert scheduler.submit(group).refusal.reason is Reason.TOO_LARGE
    assert not scheduler.jobs


@pytest.mark.parametrize("racks", [3, 200])
def test_a_queued_group_reserves_for_all_its_jobs_and_starts_as_one(racks):
    scheduler = fleet(racks)
    for rack in range(racks):
        put(scheduler, rack, f"old-{rack}", 16, duration_s=100 * (rack + 1))
    scheduler.submit(Group("g", [Job("a", 16), Job("b", 8), Job("c", 8)]))
    scheduler.submit(Job("later", 8))
    scheduler.submit(Job("short", 16, duration_s=50))
    assert waiting(scheduler)[:4] == ["queued a", "queued b", "queued c", "queued later"]
    scheduler.cycle(0)
    scheduler.release("old-0")
    assert told(scheduler.cycle(100)) == ["start short"]
    scheduler = Scheduler.restore(scheduler.snapshot())
    assert 'it starts with its group "g"' in str(scheduler.explain("b"))
    scheduler.release("short")
    scheduler.release("old-1")
    assert told(scheduler.cycle(200)) == ["start a", "start b", "start c"]


def test_a_group_that_waits_for_a_repair_holds_nothing_idle():
    scheduler = fleet(2)
    scheduler.fail(*nodes(scheduler, 1))
    scheduler.submit(Group("g", [Job("a", 16), Job("b", 16)]))
    scheduler.submit(Job("later", 8))
    assert told(scheduler.cycle(0)) == ["start later"]


def test_a_group_preempts_only_if_all_of_it_then_starts():
    scheduler = fleet(2, preempt=True)
    put(scheduler, 0, "low", 16)
    put(scheduler, 1, "high", 16, priority=9)
    group = Group("g", [Job("a", 16, priority=5), Job("b", 16, priority=5)])
    assert not scheduler.place(group)
    scheduler.update(Job("high", 16))
    assert scheduler.explain(group).evicted == ("high", "low")
    assert told(scheduler.place(group)) == ["evict high", "evict low", "start a", "start b"]


def test_evicting_a_protected_member_evicts_the_group_which_returns_as_one():
    scheduler = fleet(2, preempt=True)
    scheduler.submit(Group("g", [Job("a", 16), Job("b", 16), ROLLOUT]))
    scheduler.cycle(0)
    decision = scheduler.place(Job("urgent", 16, priority=1))
    assert sorted(told(decision)) == ["evict a", "evict b", "evict rollout", "start urgent"]
    assert told(scheduler.cycle(1)) == []
    scheduler.audit()
    scheduler.release("urgent")
    assert told(scheduler.cycle(2)) == ["start a", "start b", "start rollout"]


def test_a_group_is_as_dear_a_victim_as_all_its_jobs_and_as_high_as_its_highest():
    scheduler = fleet(4, preempt=True)
    scheduler.place(Group("g", [Job("a", 16), Job("b", 16, priority=1)]))
    scheduler.place(Job("lone", 16, priority=1))
    scheduler.place(Job("top", 16, priority=9))
    assert not scheduler.explain(Job("equal", 16, priority=1))
    assert scheduler.explain(Job("urgent", 16, priority=2)).evicted == ("lone",)


def test_defragmentation_makes_room_for_a_group():
    scheduler = fleet(3)
    for rack in range(3):
        put(scheduler, rack, f"small-{rack}", 1, movable=True)
    group = Group("g", [Job("a", 16), Job("b", 16)])
    plan = pickle.loads(pickle.dumps(scheduler.plan_defrag(group)))
    assert (plan.job, plan.restarted_nodes) == (group, 2)
    assert told(scheduler.apply(plan))[-1] == "start b"
    assert set(states(scheduler).values()) == {"running"}


def test_release_takes_the_groups_name_whether_it_runs_or_waits():
    scheduler = fleet(2)
    scheduler.place(RL)
    scheduler.submit(SERVE)
    scheduler.release("prefill")
    assert waiting(scheduler) == ["queued decode", "shrunk rollout"]
    assert told(scheduler.release("serve")) == []
    assert told(scheduler.release("rl")) == ["stop train", "stop rollout"]
    assert not scheduler.jobs
    assert scheduler.place(Job("rl", 1))


def test_groups_and_jobs_share_their_names():
    scheduler = fleet(2)
    scheduler.place(SERVE)
    before = scheduler.snapshot()
    for work in (Job("serve", 1), Group("decode", [Job("x", 1)]), Group("g", SERVE.jobs)):
        with pytest.raises(ConflictError, match="exists already"):
            scheduler.place(work)
    with pytest.raises(UnknownNameError, match='no level is named "hall"'):
        scheduler.submit(Group("g", [Job("x", 1)], within="hall"))
    assert scheduler.snapshot() == before


@pytest.mark.parametrize(
    ("jobs", "error", "words"),
    [
        ([], InvalidValueError, "has no jobs"),
        ([Job("a", 1)] * 2, InvalidValueError, 'the name "a" twice'),
        ([Job("g", 1)], InvalidValueError, 'the name "g" twice'),
        ([Job("a", 1, managed=False)], InvalidValueError, "unmanaged"),
        ([SERVE], InvalidTypeError, "each of jobs must be a Job"),
    ],
)
def test_a_bad_group_is_an_error(jobs, error, words):
    with pytest.raises(error, match=words):
        Group("g", jobs)


def test_a_group_is_a_value():
    assert {SERVE, pickle.loads(pickle.dumps(SERVE)), eval(repr(SERVE))} == {SERVE}
    data = json.loads(json.dumps(SERVE.to_dict()))
    assert Group(**data | {"jobs": [Job(**job) for job in data["jobs"]]}) == SERVE


@pytest.mark.parametrize("bounds", [{"within": "block"}, {"spread": "block"}])
def test_a_groups_borrowers_do_not_keep_its_trainer_from_moving(bounds):
    scheduler = fleet(2, racks_per_block=1)
    scheduler.place(Group("rl", [Job("train", 8), Job("rollout", 2, preemptible=True)], **bounds))
    kept = scheduler.nodes_of("rollout")
    home = nodes(scheduler, racks_of(scheduler, "train")[0])
    decision = scheduler.fail(*(node for node in home if node not in kept))
    assert told(decision) == ["evict rollout", "move train"]


def serving_beside_a_backlog(**policy):
    scheduler = fleet(3, **policy)
    jobs = [job.replace(priority=9) for job in SERVE.jobs]
    scheduler.place(Group("serve", jobs, within="rack"))
    put(scheduler, 0, "neighbour", 6, managed=False)
    for at in range(40):
        scheduler.submit(Job(f"pair-{at}", 2))
    scheduler.cycle(0)
    return scheduler


@pytest.mark.parametrize("event", ["fail", "drain"])
def test_a_group_that_must_leave_its_rack_reserves_one_other(event):
    scheduler = serving_beside_a_backlog(drain_deadline_s=0)
    getattr(scheduler, event)(*nodes(scheduler, 0))
    scheduler.cycle(0)
    actions = []
    for at in range(10):
        actions += told(scheduler.release(f"pair-{at // 2 + 8 * (at % 2)}"))
        actions += told(scheduler.cycle(0))
    assert [action for action in actions if "pair" not in action] == ["move prefill", "move decode"]
    assert sum(action.startswith("start") for action in actions) == 5
    scheduler.audit()


def test_it_preempts_for_all_its_jobs():
    scheduler = serving_beside_a_backlog(preempt=True)
    kinds = [action.kind for action in scheduler.fail(*nodes(scheduler, 0)).actions]
    assert kinds == ["evict"] * 5 + ["move"] * 2
