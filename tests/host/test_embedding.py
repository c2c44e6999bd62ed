"""The worked host of docs/embedding.md replaces one process, and follows every kind of action."""

import re
from pathlib import Path

import pytest

from rackslice import Job, Policy, Scheduler, Topology

PAGE = Path(__file__).resolve().parents[2] / "docs" / "embedding.md"


@pytest.fixture
def host():
    page = {}
    exec(re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1], page)
    racks = {rack: [f"{rack}{number}" for number in range(3)] for rack in "abc"}
    host = page["Host"](Scheduler(Topology(racks), Policy(spares=1)))
    yield host
    for job, rank in list(host.workers):
        host.stop(job, rank)


def kill(host, rank):
    """Kill a rank's process, and return the ranks that have another process, or none, after."""
    before = dict(host.workers)
    _, process = host.workers["train", rank]
    process.kill()
    process.wait()
    host.tick(now=1)
    nodes = enumerate(host.scheduler.nodes_of("train"))
    assert {key[1]: node for key, (node, _) in host.workers.items()} == {
        rank: node for rank, node in nodes if node
    }
    return [key[1] for key, worker in sorted(before.items()) if host.workers.get(key) != worker]


def test_only_the_ranks_that_an_action_names_are_restarted(host):
    host.carry_out(host.scheduler.place(Job("train", nodes=4, slice_size=2)))
    assert host.step("train") == [1, 1, 1, 1]
    assert kill(host, 1) == [1]
    assert host.step("train") == [2, 1, 2, 2]
    assert kill(host, 0) == [0, 1]  # The rack has no spare left, so the slice moves.
    assert host.step("train") == [1, 1, 3, 3]


def test_an_elastic_job_that_loses_its_first_slice_shrinks(host):
    host.carry_out(host.scheduler.place(Job("train", nodes=6, slice_size=2, min_nodes=2)))
    host.step("train")
    assert kill(host, 0) == [0]
    assert kill(host, 0) == [0, 1, 4, 5]
    assert host.step("train") == [1, 1, 2, 2]
