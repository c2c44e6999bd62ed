"""Taking over workloads that have nodes already, as after a loss of state or of contact."""

import math
from collections.abc import Collection, Iterable, Mapping

from rackslice import ClaimKind, Job, RacksliceError, UnknownNameError
from rackslice._reconcile.foreign import Foreign
from rackslice._reconcile.ledger import Ledger
from rackslice._reconcile.work import Ranks, jobs_of
from rackslice.host import Health


class Adoption:
    """For one turn. Lost ranks are recovered only once every node's holder is known."""

    def __init__(self, ledger: Ledger, foreign: Foreign) -> None:
        self._ledger = ledger
        self._foreign = foreign
        self._scheduler = ledger.scheduler
        self._closed: list[str] = []
        self._damaged: list[tuple[str, Job, Ranks]] = []

    def close_nodes(self) -> None:
        """Close the nodes that may change holders in this turn, so that no third job takes one."""
        ledger, scheduler = self._ledger, self._scheduler
        noted = {node for key in self._orphans() for node in self._noted(key)}
        shared = filter(ledger.workloads_on, filter(self._foreign.is_on, ledger.touched_nodes))
        back = []
        for status in map(scheduler.node, sorted(noted.union(shared))):
            # A stored failure may have ended, and the workload may run there again.
            is_well = ledger.health.get(status.name) in (Health.OK, Health.DOUBTFUL)
            if is_back := status.failed and is_well and status.name in noted:
                back.append(status.name)
            if not status.draining and (is_back or not status.failed):
                self._closed.append(status.name)
        if self._closed or back:
            ledger.apply(scheduler.drain(*self._closed, at=math.inf).actions)
            ledger.apply(scheduler.repair(*back).actions)

    def hold(self) -> None:
        """Adopt in order: what runs, others' work, what has yet to start, and others' borrowers."""
        ledger, orphans = self._ledger, self._orphans()
        for key in orphans:
            self._make_way(key)
        self._hold_all(key for key in orphans if ledger.seen[key].running)
        self._foreign.follow(borrowers=False)
        self._hold_all(key for key in orphans if not ledger.seen[key].running)
        if reopened := list(filter(ledger.is_open, self._closed)):
            ledger.apply(self._scheduler.undrain(*reopened).actions)
            ledger.touched_nodes.update(reopened)
        self._foreign.follow()

    def recover(self) -> None:
        """Adopt the jobs that have lost nodes, now that their ranks can safely be given others."""
        ledger, damaged, self._damaged = self._ledger, self._damaged, []
        # Borrowers go first, as they would otherwise stand in the way.
        damaged.sort(key=lambda each: (not each[1].preemptible, -each[1].priority))
        for key, job, ranks in damaged:
            try:
                if ledger.key_of(job.name):
                    held = self._scheduler.nodes_of(job.name) if any(ranks) else ()
                    kept = [node if node in held else None for node in ranks]
                    ledger.apply(self._scheduler.adopt(job, kept).actions)
            except RacksliceError as error:
                ledger.send_back(key, "Evicted", f"its nodes cannot be kept: {error}")

    def _orphans(self) -> list[str]:
        """Those that have nodes, and of which the scheduler knows nothing."""
        ledger, orphans = self._ledger, []
        for key in ledger.to_follow:
            work, record = ledger.seen.get(key), ledger.records.get(key)
            if work and work.noted and not (record and (record.jobs or record.evicted)):
                orphans.append(key)
        return orphans

    def _noted(self, key: str) -> list[str]:
        ledger = self._ledger
        return [node for node in ledger.seen[key].noted if node and node in ledger.health]

    def _make_way(self, key: str) -> None:
        """Clear its nodes. Until now it may have counted as other people's work, or not at all."""
        work = self._ledger.seen[key]
        if work.request:
            gpus = jobs_of(work.request)[0].gpus or self._scheduler.topology.gpus_per_node
            running = {node for _, node in work.running}
            for node in self._noted(key):
                if self._scheduler.node(node).jobs:
                    self._foreign.make_way(node, gpus if node in running else 0)

    def _hold_all(self, keys: Iterable[str]) -> None:
        """Where two disagree, protected work keeps the node, and then the higher priority."""
        ledger = self._ledger
        requests = {key: jobs_of(it) for key in keys if (it := ledger.seen[key].request)}
        for key in sorted(requests, key=lambda key: _order(requests[key][0])):
            work, start = ledger.seen[key], 0
            ledger.enter(key, work, (job.name for job in requests[key]))
            try:
                for job in requests[key]:
                    self._hold(key, job, work.noted[start : start + (job.nodes or 1)])
                    start += job.nodes or 1
                ledger.tell(key, "Adopted", "its record was rebuilt from what runs")
            except RacksliceError as error:
                ledger.send_back(key, "Evicted", f"its nodes cannot be kept: {error}")

    def _hold(self, key: str, job: Job, noted: Ranks) -> None:
        ranks = tuple(node if self._has_room(node, job) else None for node in noted)
        kept = [node for node in ranks if node]
        if len(kept) < len(ranks):
            self._damaged.append((key, job, ranks))
            # An unmanaged job holds its other nodes until `recover`.
            job = Job(job.name, max(len(kept), 1), slice_size=1, managed=False)
        if kept:
            self._ledger.apply(self._scheduler.adopt(job, kept).actions)

    def _has_room(self, node: str | None, job: Job) -> bool:
        try:
            status = self._scheduler.node(node) if node else None
        except UnknownNameError:
            return False
        wanted = job.gpus or self._scheduler.topology.gpus_per_node
        return status is not None and not status.failed and status.gpus_free >= wanted


def take_back(ledger: Ledger, returned: Collection[str]) -> None:
    """A stalled rank that has run on all the while gets its own node, and not just any."""
    claims = ledger.scheduler.waiting() if returned else ()
    stalled = (ledger.key_of(claim.job) for claim in claims if claim.kind is ClaimKind.STALLED)
    for key in dict.fromkeys(key for key in stalled if key and key in ledger.seen):
        nodes = ledger.nodes_of(key)
        back = {
            rank: node
            for rank, node in sorted(ledger.seen[key].running)
            if node in returned and nodes[rank : rank + 1] == (None,)
        }
        if back:
            with ledger.guarding(key):
                _resume(ledger, key, back)


def _resume(ledger: Ledger, key: str, back: Mapping[int, str]) -> None:
    scheduler, nodes, start = ledger.scheduler, set(back.values()), 0
    # The health filter opens them again.
    scheduler.drain(*sorted(nodes - ledger.cordoned), at=math.inf)
    scheduler.drain(*sorted(nodes & ledger.cordoned))
    ledger.apply(scheduler.repair(*sorted(nodes)).actions)
    for status in [scheduler.jobs.get(name) for name in ledger.records[key].jobs]:
        held = status.nodes if status else ()
        ranks = [node or back.get(rank) for rank, node in enumerate(held, start)]
        start += len(held) or 1
        if status and tuple(ranks) != held:
            ledger.apply(scheduler.adopt(status.job, ranks).actions)
    ledger.tell(key, "Resumed", f"{min(nodes)} is back, and its rank runs on")


def _order(job: Job) -> tuple[bool, int]:
    return job.preemptible, -job.priority
