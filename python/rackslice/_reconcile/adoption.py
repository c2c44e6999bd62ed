"""Taking over workloads that have nodes already, as after the loss of the stored state."""

from collections.abc import Iterable

from rackslice import Job, RacksliceError, UnknownNameError
from rackslice._reconcile.ledger import Ledger
from rackslice._reconcile.work import Ranks, jobs_of


class Adoption:
    """In two steps: lost ranks are recovered only once every node's holder is known."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._scheduler = ledger.scheduler
        self._damaged: list[tuple[str, Job, Ranks]] = []

    def hold(self, keys: Iterable[str]) -> None:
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

    def recover(self) -> None:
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

    def _hold(self, key: str, job: Job, noted: Ranks) -> None:
        ranks = tuple(node if self._has_room(node, job) else None for node in noted)
        kept = [node for node in ranks if node]
        if len(kept) < len(ranks):
            self._damaged.append((key, job, ranks))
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


def _order(job: Job) -> tuple[bool, int]:
    return job.preemptible, -job.priority
