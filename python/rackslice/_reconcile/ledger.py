"""The scheduler and the records while they change, and what must follow each decision."""

import heapq
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain

from rackslice import Action, ActionKind, Cause, Scheduler
from rackslice._reconcile.wording import REASONS, describe
from rackslice._reconcile.work import Notice, Ranks, Record, Work, keys_by_job
from rackslice.host import Health

_WARNINGS = (ActionKind.STALL, ActionKind.EVICT)
_REPAIRS = (ActionKind.SWAP, ActionKind.MOVE, ActionKind.SHRINK)
_INCIDENT_S = 60
_MOST_CHARACTERS = 300


class Ledger:
    """The adapter empties `actions`, `notices`, `errors`, `recoveries` and `changed`."""

    def __init__(
        self, scheduler: Scheduler, records: dict[str, Record], swap_budget: int | None
    ) -> None:
        self.scheduler = scheduler
        self.records = records
        self.seen: dict[str, Work] = {}
        self.health: dict[str, Health] = {}
        self.cordoned: set[str] = set()
        self.unwell: dict[str, tuple[str, float]] = {}
        """What is amiss with each node, and since when."""
        self.actions: list[Action] = []
        self.notices: list[Notice] = []
        self.errors: list[str] = []
        self.recoveries: list[tuple[str, float]] = []
        """For each workload that runs whole again: its first action's kind, and the time since."""
        self.changed: set[str] = set(records)
        """Workloads that the adapter should look at again, and then act on."""
        self.to_follow: dict[str, None] = {}
        """Workloads to decide on again, in order."""
        self.touched_nodes: set[str] = set()
        """Nodes whose stand-ins may have to change."""
        self.revision = 0
        """It rises whenever there is something new to store."""
        self._swap_budget = swap_budget
        self._keys = keys_by_job(records)
        self._alarms: dict[str, float] = {}
        self._next_alarms: list[tuple[float, str]] = []

    @property
    def now(self) -> float:
        return self.scheduler.now

    @contextmanager
    def guarding(self, name: str) -> Iterator[None]:
        """Log an error, so that it stops nothing else. A workload is tried again in a second."""
        try:
            yield
        except Exception as error:
            self.errors.append(f"{name}: {error!r}"[:1000])
            self.wake(name, self.now + 1)

    def key_of(self, job: str) -> str | None:
        """The job's workload. None for a stand-in of other people's work."""
        return self._keys.get(job)

    def is_open(self, node: str) -> bool:
        """Whether a rank may be started there."""
        return node not in self.unwell and node not in self.cordoned

    def workloads_on(self, node: str) -> list[str]:
        return [key for job in self.scheduler.node(node).jobs if (key := self.key_of(job))]

    def nodes_of(self, key: str) -> Ranks:
        """By rank. Empty until all its jobs have started or, if it is loose, any of them."""
        names = self.records[key].jobs if key in self.records else ()
        known = self.scheduler.jobs
        parts = [self.scheduler.nodes_of(name) if name in known else () for name in names]
        if any(parts) and self.records[key].is_loose:
            return tuple(part[0] if part else None for part in parts)
        return tuple(chain.from_iterable(parts)) if all(parts) else ()

    def enter(self, key: str, work: Work, jobs: Iterable[str]) -> None:
        """The scheduler is being given these jobs for the workload."""
        record = self.records.setdefault(key, Record(work.uid))
        record.jobs, record.checkpoint, record.is_loose = list(jobs), work.checkpoint, work.is_loose
        self._keys.update(dict.fromkeys(record.jobs, key))
        self.touch(key)

    def release(self, key: str) -> None:
        """Take its jobs out of the scheduler, and keep its record."""
        record, known = self.records[key], self.scheduler.jobs
        if not record.jobs:
            return
        # Those that wait go first, or they would be given the nodes of the others.
        for name in sorted(record.jobs, key=self._is_whole):
            if name in known:
                self.apply(self.scheduler.release(name).actions)
        for name in record.jobs:
            del self._keys[name]
        record.jobs, record.disrupted = [], None
        self.touch(key)

    def send_back(self, key: str, reason: str, message: str) -> None:
        """Take its nodes away. It asks anew once its ranks have stopped."""
        self.tell(key, reason, message, warning=True)
        self.records[key].evicted = message[:_MOST_CHARACTERS]
        self.release(key)

    def vacate(self, job: str, nodes: Collection[str]) -> None:
        """Have the job recover its ranks on these nodes, which must be closed to new work."""
        status = self.scheduler.job(job)
        kept = [None if node in nodes else node for node in status.nodes]
        self.apply(self.scheduler.adopt(status.job, kept).actions)

    def apply(self, actions: Iterable[Action]) -> None:
        """Take note of a decision."""
        self.revision += 1
        for action in actions:
            self.touched_nodes.update(filter(None, action.old))
            key = self.key_of(action.job)
            if key is not None:
                self.touch(key)
            is_work = any(action.old) or any(action.new)
            if key is not None and is_work and action.kind is not ActionKind.ADOPT:
                self._note(key, action)
            elif action.kind is ActionKind.EVICT:
                self.actions.append(action)

    def touch(self, key: str) -> None:
        self.changed.add(key)
        self.to_follow[key] = None
        self.revision += 1

    def tell(self, key: str, reason: str, message: str, *, warning: bool = False) -> None:
        self.notices.append(Notice(key, reason, message, warning))

    def wake(self, key: str, at: float) -> None:
        """Have the workload followed again by this time."""
        if at < self._alarms.get(key, float("inf")):
            self._alarms[key] = at
            heapq.heappush(self._next_alarms, (at, key))

    def ring_alarms(self) -> None:
        while self._next_alarms and self._next_alarms[0][0] <= self.now:
            at, key = heapq.heappop(self._next_alarms)
            if self._alarms.get(key) == at:
                del self._alarms[key]
                self.to_follow[key] = None

    def is_new_incident(self, key: str) -> bool:
        """A dying rack is many failures but one incident: they come before the job is whole."""
        record = self.records[key]
        return record.disrupted is None or self.now - max(record.swaps, default=0) > _INCIDENT_S

    def count_swap(self, key: str) -> None:
        record = self.records[key]
        record.swaps = [*record.recent_swaps(self.now), self.now]

    def budget_spent(self, key: str) -> bool:
        swaps = self.records[key].recent_swaps(self.now)
        return self._swap_budget is not None and len(swaps) >= self._swap_budget

    def _is_whole(self, job: str) -> bool:
        return job in self.scheduler.jobs and all(self.scheduler.nodes_of(job) or [None])

    def _note(self, key: str, action: Action) -> None:
        self.actions.append(action)
        unwell = (node for node in action.old if node in self.unwell)
        why = next((f"; {node}: {self.unwell[node][0]}" for node in unwell), "")
        message, warning = describe(action) + why, action.kind in _WARNINGS
        self.notices.append(Notice(key, REASONS[action.kind], message, warning, of_action=True))
        record = self.records[key]
        if action.kind in (ActionKind.STOP, ActionKind.EVICT):
            record.disrupted = None
            if action.kind is ActionKind.EVICT and key in self.seen and self.seen[key].is_fragile:
                record.evicted = f"evicted by the scheduler ({action.cause})"
            return
        if action.cause is Cause.FAILURE and action.kind in _REPAIRS and self.is_new_incident(key):
            self.count_swap(key)
        record.disrupted = record.disrupted or (action.kind, self.now)
