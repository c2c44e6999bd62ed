"""One scheduler shared by eight threads."""

import random
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from rackslice import ConflictError, Job, Scheduler
from tests.core.stories import fleet

THREADS = 8


@pytest.fixture
def together():
    """Run a function in every thread at once, switching between them as often as Python will."""
    interval_s = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    barrier = Barrier(THREADS)

    def run(work):
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(lambda n: (barrier.wait(), work(n))[1], range(THREADS)))

    yield run
    sys.setswitchinterval(interval_s)


def test_no_node_is_given_to_two_threads(together):
    scheduler = fleet(50)

    def grab(thread):
        decisions = [scheduler.place(Job(f"{thread}-{number}", 2)) for number in range(100)]
        return [node for decision in decisions if decision for node in decision.actions[0].new]

    taken = [node for nodes in together(grab) for node in nodes]
    assert len(taken) == len(set(taken)) == 50 * 16


def test_one_thread_wins_each_name(together):
    scheduler = fleet(50)

    def wins(name):
        try:
            return bool(scheduler.place(Job(name, 1)))
        except ConflictError:
            return False

    assert sum(together(lambda _: sum(wins(f"job-{number}") for number in range(200)))) == 200


def test_hammering_with_every_call_leaves_it_sound(together):
    scheduler = fleet(12, preempt=True, defrag=True)
    topologies = [scheduler.topology, fleet(13).topology]
    nodes = scheduler.topology.nodes

    def hammer(thread):
        rng, mine = random.Random(thread), []
        for number in range(300):
            fields = {field: rng.random() < 0.4 for field in ("preemptible", "movable")}
            fields["priority"] = rng.randrange(2)
            mine.append(f"{thread}-{number}")
            assert scheduler.submit(Job(mine[-1], rng.choice([1, 4, 16, 32]), **fields))
            node = rng.choice(nodes)
            for decision in scheduler.cycle(0), scheduler.fail(node), scheduler.repair(node):
                assert all(len(action.old) == len(action.new) for action in decision.actions)
            assert str(scheduler.explain(mine[-1]))
            if len(mine) > 3:
                scheduler.release(mine.pop(0))
            if number % 20 == 0:
                scheduler.apply(scheduler.plan_defrag())
                scheduler.set_topology(rng.choice(topologies))
                assert scheduler.occupancy().gpus_protected.max() <= 4
                Scheduler.restore(scheduler.snapshot())
        return mine

    left = {name for names in together(hammer) for name in names}
    scheduler.audit()
    assert set(scheduler.jobs) == left


def test_the_jobs_can_be_read_while_other_threads_release_them(together):
    scheduler = fleet(8)

    def churn_and_read(thread):
        for number in range(300):
            scheduler.place(Job(f"{thread}-{number}", 1))
            assert all(name == status.job.name for name, status in scheduler.jobs.items())
            assert all(status.nodes for status in scheduler.jobs.values())
            scheduler.release(f"{thread}-{number}")

    together(churn_and_read)
    assert not scheduler.jobs
