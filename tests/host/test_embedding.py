"""The host of docs/embedding.md follows every action, and survives crashes and failed starts."""

import asyncio
import re
from pathlib import Path

import pytest

from rackslice import Job, Policy, Topology
from rackslice.host import Health

PAGE = Path(__file__).resolve().parents[2] / "docs" / "embedding.md"
TOPOLOGY = Topology({rack: [f"{rack}{number}" for number in range(3)] for rack in "abc"})


class Crash(Exception):
    pass


class Site:
    """A cluster, and the page's host on it. The host is started again whenever it crashes."""

    def __init__(self, path, crash_at=None):
        page = {}
        exec(re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1], page)
        page["write_snapshot"] = self.store
        self.host_class, self.host, self.path = page["Host"], None, path
        self.nodes = dict.fromkeys(TOPOLOGY.nodes, Health.OK)
        self.ranks, self.started, self.twice = set(), [], []
        self.refusing, self.hanging, self.unreachable = set(), set(), set()
        self.now, self.steps, self.crash_at = 0, 0, crash_at
        self.is_down, self.maintenance = False, {}

    def step(self):
        """A point at which the host may die. It then does nothing more until it is restarted."""
        self.steps += 1
        self.is_down |= self.steps == self.crash_at
        if self.is_down:
            raise Crash

    def store(self, path, scheduler):
        if not path.exists() or path.read_bytes() != scheduler.snapshot():
            self.step()
            path.write_bytes(scheduler.snapshot())
            self.step()

    async def health(self):
        return self.nodes

    async def windows(self):
        return self.maintenance

    async def running(self):
        return set(self.ranks)

    async def start(self, job, rank, node):
        self.step()
        if node in self.refusing:
            raise OSError("refused")
        self.twice += [it for it in self.ranks if it[2] == node or it[:2] == (job, rank)]
        self.ranks.add((job, rank, node))
        self.started.append((job, rank, node))
        if node in self.hanging:
            await asyncio.Event().wait()
        self.step()

    async def stop(self, job, rank, node):
        self.step()
        await asyncio.sleep(0)
        if node in self.unreachable:
            raise OSError("no answer")
        self.ranks.discard((job, rank, node))
        self.step()

    def settle(self, request=lambda scheduler: None, turns=100):
        """Make a request, again if the host crashes, and return the started ranks of train."""
        self.started = []
        self.now += 100
        try:
            asyncio.run(self._serve(request, turns))
        except Crash:
            self.host, self.is_down = None, False
            asyncio.run(self._serve(request, turns))
        assert not self.twice
        return sorted(rank for job, rank, _ in self.started if job == "train")

    async def _serve(self, request, turns):
        # Nobody is left to hear of the tasks that die with the host.
        asyncio.get_running_loop().set_exception_handler(lambda loop, context: None)
        if self.host is None:
            self.host = self.host_class(self, self.path, TOPOLOGY, Policy(spares=1))
            self.host.start_timeout_s = 0
            await self.host.recover(self.now)
        if decision := request(self.host.scheduler):
            self.host.record(decision.actions)
        for _ in range(turns):
            await self.host.turn(self.now)
            if self.is_down:
                raise Crash
            if not self.host.queue:
                assert self.ranks == {
                    (name, rank, node)
                    for name, status in self.host.scheduler.jobs.items()
                    for rank, node in enumerate(status.nodes)
                    if node
                }
                return
            for _ in range(10):
                await asyncio.sleep(0)
            self.now += 1
        pytest.fail("the host never finished")

    def submit(self, job):
        return self.settle(
            lambda scheduler: job.name not in scheduler.jobs and scheduler.submit(job)
        )

    def kill(self, rank):
        (node,) = (node for *it, node in self.ranks if it == ["train", rank])
        self.nodes[node] = Health.BROKEN
        self.ranks.discard(("train", rank, node))
        return self.settle()


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "state.bin")


def test_only_the_ranks_that_an_action_names_are_restarted(site):
    assert site.submit(Job("train", nodes=4, slice_size=2)) == [0, 1, 2, 3]
    assert site.kill(1) == [1]
    assert site.kill(0) == [0, 1]  # The rack has no spare left, so the slice moves.


def test_an_elastic_job_that_loses_its_first_slice_shrinks(site):
    site.submit(Job("train", nodes=6, slice_size=2, min_nodes=2))
    assert site.kill(0) == [0]
    assert site.kill(0) == [0, 1]
    assert len(site.ranks) == 4


@pytest.mark.parametrize("fault", ["refusing", "hanging"])
def test_a_rank_that_does_not_start_gets_a_spare_at_once(site, fault):
    getattr(site, fault).add("a1")
    site.submit(Job("train", nodes=2, slice_size=2, racks=["a"]))
    assert site.ranks == {("train", 0, "a0"), ("train", 1, "a2")}
    getattr(site, fault).clear()
    site.submit(Job("eval", nodes=1, preemptible=True, racks=["a"]))
    assert ("eval", 0, "a1") in site.ranks


def test_a_job_that_starts_nowhere_stalls_and_holds_up_nothing(site):
    site.refusing.update(TOPOLOGY.nodes)
    site.submit(Job("train", nodes=2, slice_size=2))
    assert site.host.scheduler.job("train").state == "stalled"


def test_a_stop_that_fails_is_tried_again_before_its_node_is_given_away(site, monkeypatch):
    site.submit(Job("train", nodes=2, slice_size=2, racks=["a"]))
    site.submit(Job("eval", nodes=1, preemptible=True, racks=["a"]))
    site.unreachable.add("a2")
    monkeypatch.setattr("builtins.print", lambda message: site.unreachable.clear())
    assert site.kill(0) == [0]
    assert not site.unreachable


def test_a_maintenance_window_outlives_a_restart(site):
    site.submit(Job("train", nodes=2, slice_size=2))
    (node,) = (node for _, rank, node in site.ranks if rank == 0)
    site.maintenance[node] = site.now + 250
    assert site.settle() == []
    site.host = None
    assert site.settle() == []
    assert site.settle() == [0]


def story(site):
    """Starts, one of which fails, an eviction, a swap, a move and a stop."""
    site.refusing.add("b1")
    site.submit(Job("train", nodes=4, slice_size=2))
    site.submit(Job("eval", nodes=1, preemptible=True, racks=["a"]))
    restarted = site.kill(0), site.kill(1)
    ranks = set(site.ranks)
    site.settle(lambda scheduler: "train" in scheduler.jobs and scheduler.release("train"))
    return restarted, ranks, site.ranks


def test_a_crash_at_any_step_changes_nothing(site, tmp_path):
    expected = story(site)
    assert expected[0] == ([0], [0, 1])
    assert site.steps > 50
    for step in range(1, site.steps + 1):
        assert story(Site(tmp_path / f"{step}.bin", crash_at=step)) == expected, step
