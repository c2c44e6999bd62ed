"""A workload's life: it waits or runs while Kueue gives it quota, and is released after."""

from collections.abc import Callable

from rackslice import JobState, RacksliceError
from rackslice._kube import names
from rackslice._kube.cache import Cache
from rackslice._kube.elastic import follow_size
from rackslice._kube.kueue.workloads import Ticket
from rackslice._kube.ledger import Ledger
from rackslice._kube.quota import Quota, Verdict
from rackslice._kube.request import job_for
from rackslice._kube.survey import survey
from rackslice._kube.trouble import Trouble
from rackslice._kube.waiting import Waiting
from rackslice._kube.workload import Workload


class Admission:
    """Decides for one workload at a time. Every call may be repeated."""

    def __init__(
        self,
        cache: Cache,
        ledger: Ledger,
        quota: Quota,
        waiting: Waiting,
        bound: Callable[[str, float], None],
    ) -> None:
        self._cache = cache
        self._ledger = ledger
        self._scheduler = ledger.scheduler
        self._quota = quota
        self._waiting = waiting
        self._bound = bound
        self._trouble = Trouble(cache, ledger)
        self.unsettled: set[str] = set()
        """Workloads with a timer running, which are looked at every second."""

    def follow(self, key: str) -> None:
        """Bring the scheduler in step with one workload, but for placing it."""
        ledger, workload = self._ledger, self._cache.workload(key)
        self._quota.verdicts.pop(key, None)
        self._waiting.keys.discard(key)
        self.unsettled.discard(key)
        ticket = workload.ticket
        if ticket is None:
            self._quota.short_since.pop(key, None)
        if key in ledger.records and not self._retire_record(workload):
            return
        if ticket is None:
            # Whatever pods it still has are now someone else's work.
            ledger.touched_nodes.update(pod.node for pod in workload.all_pods if pod.node)
        elif ledger.placed(key):
            self._follow_placed(workload, ticket)
        else:
            self._waiting.keys.add(key)

    def _retire_record(self, workload: Workload) -> bool:
        """Release and forget what is over. False while the workload's pods have yet to leave."""
        ledger, key, ticket = self._ledger, workload.key, workload.ticket
        record = ledger.records[key]
        holding = workload.holds_nodes(record.uid)
        same = workload.uid == record.uid
        if record.evicted:
            if holding or (same and ticket and not ticket.pending):
                if same and ticket:
                    self._quota.give_back(ticket, record.evicted)
                return False
            record.evicted, ledger.unsaved = None, True
        if ledger.placed(key) and not (same and ticket and self._still_fits(workload, ticket)):
            # Nodes stay held for as long as pods use them, even pods that have been orphaned.
            if holding:
                return False
            ledger.apply(self._scheduler.release(key).actions)
        if not ledger.placed(key):
            self._trouble.forget(key)
            gone = workload.uid is not None or not workload.plain
            if (gone and not same) or not record.recent_swaps(ledger.now):
                del ledger.records[key]
                ledger.unsaved = True
        return True

    def _still_fits(self, workload: Workload, ticket: Ticket) -> bool:
        """Whether a placement serves this ticket, which may be a later one than it was made for."""
        if not ticket.pending or (workload.owner and workload.owner.resizable):
            return True
        status = self._scheduler.job(workload.key)
        gpus = status.job.gpus or self._ledger.settings.gpus_per_node
        return (
            status.state is JobState.RUNNING
            and len(status.nodes) == ticket.size
            and all(pod_set.gpus == gpus and pod_set.gated for pod_set in ticket.pod_sets)
        )

    def _follow_placed(self, workload: Workload, ticket: Ticket) -> None:
        ledger, key, owner = self._ledger, workload.key, workload.owner
        record = ledger.records[key]
        nodes = self._scheduler.nodes_of(key)
        found = survey(workload, nodes)
        if workload.plain and any(pod.live for pod in found.misplaced):
            ledger.evict([key], "GroupEvicted", "plain pods are recovered as a whole group")
            return
        self._quota.verdicts[key] = Verdict("Ready", f"placed on {len(nodes)} nodes")
        if len(found.settled) < len(nodes):
            self.unsettled.add(key)
            self._trouble.check(workload, nodes, found)
        elif record.disrupted:
            self._bound(record.disrupted[0], ledger.now - record.disrupted[1])
            record.disrupted, record.avoided_racks, ledger.unsaved = None, [], True
            self._trouble.forget(key)
        if key in ledger.touched_workloads or not ledger.placed(key):
            return  # The survey is out of date, and this workload's turn comes again.
        try:
            if owner and owner.resizable:
                if owner.size <= ticket.size:
                    self._quota.short_since.pop(key, None)
                if not len(nodes) == owner.size == owner.wanted == ticket.size:
                    self.unsettled.add(key)
                asked_for_s = self._quota.short_for_s(key) if owner.size > ticket.size else 0
                follow_size(ledger, owner, ticket, found, asked_for_s)
            self._follow_terms(workload, ticket)
        except RacksliceError as error:
            ledger.tell(key, "InvalidWorkload", f"{error}; it runs on as before", warning=True)
        checkpoint = owner.annotations.get(names.CHECKPOINT) if owner else None
        if checkpoint and checkpoint != record.checkpoint and ledger.placed(key):
            record.checkpoint = checkpoint
            ledger.apply(self._scheduler.checkpointed(key).actions)

    def _follow_terms(self, workload: Workload, ticket: Ticket) -> None:
        """A running workload follows its queue, its priority and its wish to be movable."""
        queue = self._cache.queues.items.get(ticket.cluster_queue)
        if queue is None or workload.owner is None or not self._ledger.placed(workload.key):
            return
        ledger = self._ledger
        job = job_for(workload, ticket, queue, ledger.state.levels, ledger.settings)
        status = self._scheduler.job(workload.key)
        job = status.job.replace(
            priority=job.priority, preemptible=job.preemptible, movable=job.movable
        )
        if job != status.job and status.state is JobState.RUNNING:
            ledger.apply(self._scheduler.adopt(job, status.nodes, gpus=status.gpus or None).actions)
