"""Work that the adapter did not place, held in the scheduler by one stand-in job to a node."""

import math

from rackslice import Job
from rackslice._reconcile.ledger import Ledger


class Foreign:
    """A stand-in's name is its node's, after `prefix` or, for borrowers, `borrower_prefix`."""

    def __init__(self, ledger: Ledger, prefix: str, borrower_prefix: str) -> None:
        self._ledger = ledger
        self._scheduler = scheduler = ledger.scheduler
        self._prefixes = {False: prefix, True: borrower_prefix}
        # Those of a stored state go, unless they are seen again.
        self._seen = {
            name.removeprefix(prefix): (0, False)
            for name in scheduler.jobs
            if name.startswith(prefix) and ledger.key_of(name) is None
        }
        ledger.touched_nodes.update(self._seen)

    def see(self, node: str, gpus: int, *, borrows: bool) -> None:
        if (gpus, borrows) != self._seen.get(node, (0, borrows)):
            self._seen[node] = gpus, borrows
            self._ledger.touched_nodes.add(node)

    def forget(self, node: str) -> None:
        if self._seen.pop(node, None):
            self._hold(node, 0, borrows=False)

    def is_on(self, node: str) -> bool:
        return self._seen.get(node, (0, False))[0] > 0

    def make_way(self, node: str, gpus: int) -> None:
        """A workload that is to be adopted runs on so many GPUs of this closed node."""
        self._hold(node, 0, borrows=False)
        self._displace(node, gpus)
        self._ledger.touched_nodes.add(node)

    def follow(self, *, borrowers: bool = True) -> None:
        """Without `borrowers`, their nodes are left for the next call."""
        ledger = self._ledger
        nodes = sorted(node for node in ledger.touched_nodes if node in self._seen)
        ledger.touched_nodes.clear()
        for node in nodes:
            gpus, borrows = self._seen[node]
            if gpus and borrows and not borrowers:
                ledger.touched_nodes.add(node)
            else:
                with ledger.guarding(node):
                    self._follow(node, gpus, borrows=borrows)

    def _follow(self, node: str, gpus: int, *, borrows: bool) -> None:
        ledger, scheduler = self._ledger, self._scheduler
        if not gpus:
            self.forget(node)
            return
        status = scheduler.node(node)
        gpus = min(gpus, scheduler.topology.gpus_per_node)
        if status.failed or (borrows and status.draining):
            return
        must_close = not borrows and not status.draining and self._room(node) < gpus
        if must_close:
            # Or those who make way would be given the same node again.
            ledger.apply(scheduler.drain(node, at=math.inf).actions)
        if not borrows:
            self._displace(node, gpus)
        self._hold(node, min(gpus, self._room(node)), borrows=borrows)
        if must_close:
            ledger.apply(scheduler.undrain(node).actions)

    def _displace(self, node: str, gpus: int) -> None:
        """Free so many GPUs, if jobs that do not run on them yet can be sent elsewhere."""
        ledger = self._ledger
        for job in self._scheduler.node(node).jobs:
            if self._room(node) < gpus and (key := self._yet_to_start(job, node)):
                ledger.tell(key, "NodeTaken", f"other work has taken GPUs of {node}", warning=True)
                ledger.vacate(job, [node])

    def _yet_to_start(self, job: str, node: str) -> str | None:
        """The job's workload, if it has the node and does not run there."""
        ledger = self._ledger
        if (key := ledger.key_of(job)) and job in self._scheduler.node(node).jobs:
            work = ledger.seen.get(key)
            if work and all(node != used for _, used in work.running):
                return key
        return None

    def _room(self, node: str) -> int:
        scheduler, whole = self._scheduler, self._scheduler.topology.gpus_per_node
        ours = filter(self._ledger.key_of, scheduler.node(node).jobs)
        return whole - sum(scheduler.job(name).job.gpus or whole for name in ours)

    def _hold(self, node: str, gpus: int, *, borrows: bool) -> None:
        ledger, scheduler = self._ledger, self._scheduler
        name, other = self._prefixes[borrows] + node, self._prefixes[not borrows] + node
        for stale in (other,) if gpus else (other, name):
            if stale in scheduler.jobs:
                ledger.apply(scheduler.release(stale).actions)
        gpus = min(gpus, self._room(node)) if gpus else 0
        if not gpus:
            return
        job = Job(name, 1) if gpus == scheduler.topology.gpus_per_node else Job(name, gpus=gpus)
        job = job.replace(preemptible=True) if borrows else job.replace(managed=False)
        if name not in scheduler.node(node).jobs or scheduler.job(name).job != job:
            ledger.apply(scheduler.adopt(job, [node]).actions)
