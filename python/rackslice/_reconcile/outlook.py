"""Whether a request could be served once the work ahead of it has ended, or ever."""

from functools import cached_property

from rackslice import Group, Job, JobState, Reason, Scheduler, Topology
from rackslice._reconcile.ledger import Ledger
from rackslice._reconcile.work import Standing, Wait, jobs_of, with_jobs

DOUBT_S = 300
"""For so long, a node that is unwell and has not failed is expected back."""


class Outlook:
    """Asks copies of the scheduler, which are made when they are first needed."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def obstacle(self, request: Job | Group) -> Wait | None:
        """None if the request need only wait for its turn."""
        borrows = all(job.preemptible for job in jobs_of(request))
        refusal = (self._without_borrowers if borrows else self._emptied).explain(request).refusal
        if refusal is None:
            return None
        if refusal.reason is Reason.TOO_LARGE:
            # Labels and taints change, and missing nodes are replaced.
            anywhere = [job.replace(avoid=None, racks=None) for job in jobs_of(request)]
            final = self._complete.explain(with_jobs(request, anywhere)).refusal
            if final and final.reason is Reason.TOO_LARGE:
                return Wait(Standing.REFUSED, str(final))
        premise = "beside protected work" if borrows else "even once other workloads have ended"
        return Wait(Standing.BLOCKED, f"it does not fit {premise}: {refusal}")

    @cached_property
    def expected_back(self) -> list[str]:
        """The nodes that have been unwell for less than `DOUBT_S`, and are not cordoned."""
        ledger = self._ledger
        lately = (node for node, it in ledger.unwell.items() if ledger.now < it[1] + DOUBT_S)
        return [node for node in lately if node not in ledger.cordoned]

    @cached_property
    def _without_borrowers(self) -> Scheduler:
        return self._copy(keep_protected=True)

    @cached_property
    def _emptied(self) -> Scheduler:
        return self._copy(keep_protected=False)

    @cached_property
    def _complete(self) -> Scheduler:
        """An empty fleet of the same racks, in which no node is missing."""
        known = self._ledger.scheduler.topology
        tree: dict[str, object] = {}
        for number, (path, size) in enumerate(zip(known.racks, known.rack_sizes, strict=True)):
            *domains, rack = path.split("/", len(known.levels) - 1)
            domain = tree
            for name in domains:
                domain = domain.setdefault(name, {})  # type: ignore[assignment]
            domain[rack] = [f"{number}-{index}" for index in range(size)]
        topology = Topology(
            tree, levels=known.levels, gpus_per_node=known.gpus_per_node, rack_size=known.rack_sizes
        )
        return Scheduler(topology, self._ledger.scheduler.policy)

    def _copy(self, *, keep_protected: bool) -> Scheduler:
        copy = Scheduler.restore(self._ledger.scheduler.snapshot())
        # Those that wait go first, or they would be given the nodes of the others.
        for status in sorted(copy.jobs.values(), key=lambda it: it.state is JobState.RUNNING):
            job = status.job
            stays = keep_protected and not job.preemptible and status.state is not JobState.QUEUED
            if job.managed and not stays and job.name in copy.jobs:
                copy.release(job.name)
        copy.undrain(*self.expected_back)
        return copy
