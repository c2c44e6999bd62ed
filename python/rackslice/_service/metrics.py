"""Prometheus metrics, and the HTTP endpoints that serve them and the health probes."""

from collections import Counter as Tally
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from rackslice._reconcile.ledger import Ledger
from rackslice._reconcile.status import Idle, in_queue
from rackslice._service.web import Handler, served


class Metrics:
    """No label names a workload or a node, so the number of series is fixed."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._states = {"running", "stalled", "failed", "waiting", "parked", "rejected"}

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"rackslice_{name}", text, labels, registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"rackslice_{name}", text, labels, registry=registry)

        self.leader = gauge("leader", "1 if this process leads")
        self.blackout = gauge("blackout", "1 while the brake holds failures back")
        self.state_bytes = gauge("state_bytes", "Size of the stored state")
        self.workloads = gauge("workloads", "The pool's workloads", "state")
        self._since = gauge(
            "since_timestamp_seconds", "When the oldest workload came into the state", "state"
        )
        self.last_turn = gauge(
            "last_turn_timestamp_seconds", "When the leader last decided, and stored the outcome"
        )
        self._nodes = gauge("nodes", "Nodes of the pool", "state")
        self._gpus = gauge("gpus", "GPUs that are held", "holder")
        self._free_slices = gauge("free_slices", "Protected slices of 16 nodes that would fit now")
        self.actions = counter("actions", "The scheduler's actions", "kind", "cause")
        self.events = counter("events", "Events sent to workloads", "reason")
        self.errors = counter("errors", "Failures, by what was being done", "source")
        self._bound_s = Histogram(
            "rackslice_bound_seconds",
            "From an action until every rank of its workload is bound",
            ["kind"],
            buckets=(0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 1800),
            registry=registry,
        )

    def note_bound(self, kind: str, seconds: float) -> None:
        self._bound_s.labels(kind).observe(seconds)

    def measure(
        self, ledger: Ledger, waits: Collection[str], outside: Collection[Idle] = ()
    ) -> None:
        """Read the gauges that take a walk over the whole fleet.

        `outside` are the workloads that only the adapter knows to be held up.
        """
        scheduler = ledger.scheduler
        now = scheduler.occupancy()
        healthy, held = ~(now.failed | now.draining), (now.gpus_protected | now.gpus_borrowed) > 0
        masks = {"failed": now.failed, "draining": now.draining & ~now.failed}
        masks |= {"held": healthy & held, "idle": healthy & ~held}
        nodes = {state: int(mask.sum()) for state, mask in masks.items()}
        whole = scheduler.topology.gpus_per_node
        stand_ins = [scheduler.job(name) for name in scheduler.jobs if not ledger.key_of(name)]
        other = sum(status.job.gpus or whole for status in stand_ins if all(status.nodes))
        gpus = {"protected": int(now.gpus_protected.sum()) - other, "other": other}
        gpus["borrower"] = int(now.gpus_borrowed.sum())
        idle = {it.name: it for it in outside} | in_queue(scheduler, ledger.records)
        waiting = {key for key in waits if ledger.seen[key].may_start}
        states = {
            key: "failed" if record.failed else "running"
            for key, record in ledger.records.items()
            if record.jobs
        }
        states |= dict.fromkeys(waiting, "waiting") | {key: it.state for key, it in idle.items()}
        self._states.update(states.values())
        workloads = dict.fromkeys(self._states, 0) | Tally(states.values())
        self._since.clear()
        for state in {it.state for it in idle.values()}:
            self._since.labels(state).set(
                min(it.since for it in idle.values() if it.state == state)
            )
        for gauge, counts in (
            (self._nodes, nodes),
            (self._gpus, gpus),
            (self.workloads, workloads),
        ):
            for label, count in counts.items():
                gauge.labels(label).set(count)
        self._free_slices.set(scheduler.capacity())


def serving(
    address: tuple[str, int], metrics: Metrics, probes: dict[str, Callable[[], bool]]
) -> AbstractContextManager[int]:
    """Serve /metrics and the probes' paths, and give the port."""

    class Pages(Handler):
        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                self.reply(200, generate_latest(metrics.registry), CONTENT_TYPE_LATEST)
            elif path not in probes:
                self.reply(404, b"not found\n")
            elif probes[path]():
                self.reply(200, b"ok\n")
            else:
                self.reply(503, b"not ok\n")

    return served(address, Pages)
