"""A scheduler that has some of everything in it, and its visible state as plain data.

python -m tests.core.rich_state tests/core/snapshot-v3     writes a new format's fixture
"""

import json
import sys
from pathlib import Path

from rackslice import Job, Policy, Scheduler, Topology

NODE_FIELDS = "rack failed draining jobs gpus_free failures on_probation repeat_offender"


def rich_scheduler():
    def rack(name, listed=6):
        return [f"{name}{number}" for number in range(listed)]

    tree = {
        "east": {"e1": {"a": rack("a"), "b": rack("b")}, "e2": {"c": rack("c"), "d": rack("d", 5)}},
        "west": {"w1": {"e": rack("e"), "f": rack("f"), "g": rack("g", 4)}},
    }
    topology = Topology(
        tree, levels=["hall", "row", "rack"], gpus_per_node=8, rack_size=[6] * 6 + [4]
    )
    policy = Policy(
        spares=1,
        standby="auto",
        standby_slice_size=5,
        preempt=True,
        defrag=True,
        defrag_max_nodes=7,
        stall_timeout_s=5000,
        drain_deadline_s=2000,
        regrow_after_s=3000,
        repeat_failures=2,
    )
    scheduler = Scheduler(topology, policy)
    for now in (10, 20):
        scheduler.advance(now)
        scheduler.fail("f5")
        scheduler.repair("f5")

    scheduler.advance(100)
    scheduler.adopt(Job("stalled", 5, racks=["east/e1/a"], priority=3), rack("a", 5))
    scheduler.adopt(
        Job("elastic", 10, slice_size=5, min_nodes=5, within="hall", priority=4),
        rack("b", 5) + rack("c", 5),
    )
    scheduler.adopt(Job("draining", 2, movable=True, priority=2, duration_s=9000), rack("d", 2))
    scheduler.adopt(Job("split", 3, priority=2), ["e1", "g0", "e0"])
    scheduler.adopt(Job("foreign", 1, managed=False), ["f0"])
    scheduler.adopt(Job("tâche", gpus=3, priority=2), ["e2"], gpus=[0, 2, 7])
    scheduler.adopt(Job("loan", gpus=2, preemptible=True), ["e2"], gpus=[1, 3])
    scheduler.submit(Job("requeued", 1, preemptible=True, racks=["east/e1/a"]))
    scheduler.cycle(200)

    scheduler.advance(300)
    scheduler.checkpointed("elastic")
    scheduler.fail("a0", "a1", "a5", "c0", "c1", "f0")
    scheduler.drain("d0", "g3")
    scheduler.submit(Job("head", 10, slice_size=5, spread=True, priority=1))
    scheduler.submit(Job("behind", 4, duration_s=1e6, racks=["west/w1/f"]))
    scheduler.cycle(400)
    return scheduler


def fields(value, names):
    return {name: getattr(value, name) for name in names.split()}


def described(scheduler):
    topology = scheduler.topology
    state = {
        "now": scheduler.now,
        "policy": scheduler.policy.to_dict(),
        "topology": {
            "racks": dict(topology.racks),
            "levels": topology.levels,
            "rack_sizes": topology.rack_sizes,
            "gpus_per_node": topology.gpus_per_node,
        },
        "order": list(scheduler.jobs),
        "jobs": {
            name: fields(status, "state nodes gpus evictions") | {"job": status.job.to_dict()}
            for name, status in scheduler.jobs.items()
        },
        "nodes": {name: fields(scheduler.node(name), NODE_FIELDS) for name in topology.nodes},
    }
    return json.loads(json.dumps(state))


if __name__ == "__main__":
    scheduler = rich_scheduler()
    Path(f"{sys.argv[1]}.bin").write_bytes(scheduler.snapshot())
    Path(f"{sys.argv[1]}.json").write_text(json.dumps(described(scheduler), indent=1) + "\n")
