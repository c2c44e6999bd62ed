"""What the health filter makes of each report."""

import pytest

from rackslice import InvalidTypeError, InvalidValueError, Job, Scheduler, Topology
from rackslice.host import Health, HealthFilter
from tests.host.pool import Pool

OK, DOUBTFUL, UNREADY, SILENT, BROKEN = Health


def one_rack(**options):
    pool = Pool(1, [Job("train", 16)], **options)
    return pool, pool.scheduler.nodes_of("train"), pool.scheduler.spares_of("train")


def kinds(actions):
    return [action.kind for action in actions]


@pytest.mark.parametrize("health", [SILENT, BROKEN, "broken"])
def test_a_sure_signal_is_acted_on_at_once_and_once(health):
    pool, ranks, _ = one_rack()
    (swap,) = pool.see(health, ranks[3])
    assert (swap.kind, swap.cause, swap.ranks) == ("swap", "failure", (3,))
    assert pool.see(health, ranks[3]) == pool.wait(100) == []
    status = pool.scheduler.node(ranks[3])
    assert (status.failed, status.draining, status.failures) == (True, False, 1)


@pytest.mark.parametrize("health", [DOUBTFUL, UNREADY, SILENT, BROKEN])
@pytest.mark.parametrize("wait_s", [0, 100])
def test_any_bad_news_stops_new_work_until_the_node_is_ok(health, wait_s):
    pool, _, spares = one_rack()
    pool.see(health, *spares)
    pool.wait(wait_s)
    assert not pool.scheduler.place(Job("eval", 1, preemptible=True))
    pool.see(OK, *spares)
    assert pool.scheduler.place(Job("eval", 2, preemptible=True))


def test_a_doubtful_node_keeps_its_rank_for_good():
    pool, ranks, _ = one_rack()
    assert pool.see(DOUBTFUL, ranks[0]) == []
    pool.scheduler.advance(10**7)
    assert pool.turn() == list(pool.scheduler.checkpointed("train").actions) == []
    assert not pool.failed()


@pytest.mark.parametrize("patience_s", [1, 60, 300])
def test_an_unready_node_fails_when_patience_runs_out(patience_s):
    pool, ranks, _ = one_rack(patience_s=patience_s)
    assert pool.see(UNREADY, ranks[0]) == pool.wait(patience_s - 1) == []
    assert pool.see(UNREADY, ranks[0]) == []
    assert kinds(pool.wait(1)) == ["swap"]
    assert not pool.was_held


def test_a_node_that_is_unready_on_and_off_never_fails():
    pool, ranks, _ = one_rack()
    for health in [UNREADY, OK, UNREADY, DOUBTFUL] * 5:
        assert pool.see(health, *ranks[:3]) == pool.wait(50) == []


def test_worse_news_does_not_wait_and_only_ok_repairs():
    pool, ranks, _ = one_rack()
    pool.see(UNREADY, ranks[0])
    assert kinds(pool.see(BROKEN, ranks[0])) == ["swap"]
    for health in SILENT, UNREADY, DOUBTFUL:
        pool.see(health, ranks[0])
        assert pool.failed() == {ranks[0]}
    pool.see(OK, ranks[0])
    assert ranks[0] in pool.scheduler.spares_of("train")


def test_a_spare_that_fails_gets_a_mark_against_it():
    pool, _, spares = one_rack()
    pool.see(BROKEN, spares[0])
    pool.see(OK, spares[0])
    assert pool.scheduler.node(spares[0]).on_probation


@pytest.mark.parametrize("health", [DOUBTFUL, UNREADY, SILENT, BROKEN])
@pytest.mark.parametrize("cause", [SILENT, BROKEN])
def test_a_rank_never_lands_on_a_node_that_went_bad_in_the_same_look(cause, health):
    pool, ranks, (first, second) = one_rack()
    for expected in ["stall"], []:
        pool.report(cause, ranks[0], "unknown")
        pool.report(health, first)
        assert kinds(pool.see(OK, second, draining=True)) == expected


def test_a_node_that_came_back_in_the_same_look_is_used():
    pool, ranks, spares = one_rack()
    pool.see(BROKEN, *spares)
    pool.report(BROKEN, ranks[0])
    (action,) = pool.see(OK, spares[1])
    assert (action.kind, action.new) == ("swap", (spares[1],))


@pytest.mark.parametrize("health", [OK, DOUBTFUL])
def test_a_drain_moves_the_rank_at_a_checkpoint_unless_it_is_called_off(health):
    pool, ranks, _ = one_rack()
    assert pool.see(health, *ranks[:2], draining=True) == pool.see(health, ranks[0]) == []
    (swap,) = pool.scheduler.checkpointed("train").actions
    assert (swap.cause, swap.ranks) == ("drain", (1,))


def test_a_drain_outlasts_a_failure():
    pool, _, (spare, _) = one_rack()
    pool.see(BROKEN, spare)
    pool.see(BROKEN, spare, draining=True)
    pool.wait(100)
    pool.see(OK, spare, draining=True)
    assert pool.scheduler.node(spare).draining
    assert not pool.failed()


def test_good_news_does_not_end_a_rejection():
    pool, ranks, _ = one_rack()
    pool.scheduler.reject("train", ranks[0])
    pool.see(DOUBTFUL, ranks[0])
    pool.see(OK, ranks[0])
    assert ranks[0] not in pool.scheduler.spares_of("train")


def test_a_job_that_is_given_up_spends_no_spare():
    pool, ranks, _ = one_rack()
    pool.scheduler.place(Job("eval", 2, preemptible=True))
    pool.report(BROKEN, ranks[0])
    (stop,) = pool.filter.apply(give_up=lambda name: name == "train")
    assert (stop.kind, stop.job, list(pool.scheduler.jobs)) == ("stop", "train", ["eval"])


def test_a_restart_repeats_nothing_and_catches_up():
    pool = Pool(3, [Job("train", 48)])
    first, second, third = pool.racks
    pool.see(BROKEN, first[0])
    pool.see(DOUBTFUL, first[1], second[1])
    pool.see(OK, third[1], draining=True)
    pool.wait(100)
    before = [pool.scheduler.node(node) for node in pool.nodes]
    assert pool.restart() == []
    assert [pool.scheduler.node(node) for node in pool.nodes] == before

    pool.reports |= dict.fromkeys([first[0], first[1], third[1]], (OK, False))
    pool.reports[second[1]] = SILENT, False
    assert kinds(pool.restart()) == ["swap"]
    pool.wait(100)
    assert pool.failed() == {second[1]}
    assert not any(pool.scheduler.node(node).draining for node in pool.nodes)


def test_nodes_may_leave_the_topology_and_return():
    whole = Topology({"a": ["a0", "a1", "a2"], "b": ["b0", "b1", "b2"]})
    pool = Pool(whole)
    pool.see(UNREADY, "a0")
    pool.see(SILENT, "a1")
    pool.scheduler.set_topology(Topology({"renamed": ["a2"], "b": ["b0", "b1", "b2"]}))
    pool.see(BROKEN, "a0")
    pool.wait(100)
    pool.scheduler.set_topology(whole)
    pool.report(SILENT, "a0")
    pool.see(OK, "a1")
    assert pool.failed() == {"a0"}
    assert not pool.scheduler.node("a1").draining


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda pool: pool.filter.report("r0-n00", "fine"), InvalidValueError),
        (lambda pool: pool.filter.report("r0-n00", []), InvalidValueError),
        (lambda pool: pool.filter.report(None, OK), InvalidTypeError),
        # A date in nanoseconds, which `drain` would refuse in the middle of `apply`.
        (lambda pool: pool.filter.report("r0-n00", OK, window=1.8e18), InvalidValueError),
        (lambda pool: HealthFilter(pool.scheduler, patience_s=float("nan")), InvalidValueError),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(call, error):
    pool = Pool(1)
    with pytest.raises(error):
        call(pool)
    assert pool.turn() == []


def test_a_window_takes_short_work_and_outlasts_a_failure():
    scheduler = Scheduler(Topology.nvl72(racks=1))
    health, nodes = HealthFilter(scheduler), scheduler.topology.nodes
    short, long = Job("short", 16, duration_s=3600), Job("long", 16)

    def see(state, window, nodes=nodes):
        for node in nodes:
            health.report(node, state, window=window)
        health.apply()
        return bool(scheduler.explain(short)), bool(scheduler.explain(long))

    assert see(Health.OK, 7200) == (True, False)
    assert see(Health.DOUBTFUL, 7200) == (False, False)
    assert see(Health.OK, 1800) == (False, False)
    assert see(Health.OK, None) == (True, True)
    see(Health.BROKEN, 7200, nodes[:1])
    see(Health.OK, 7200, nodes[:1])
    assert scheduler.node(nodes[0]).draining
    assert not scheduler.node(nodes[0]).failed
