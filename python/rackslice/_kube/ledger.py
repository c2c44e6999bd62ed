"""The state while it is being changed, and what must follow each of the scheduler's decisions."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rackslice import Action, ActionKind, Cause, Scheduler
from rackslice._kube.settings import Settings
from rackslice._kube.state import State
from rackslice._service.journal import describe

_REASONS = {
    ActionKind.START: "Placed",
    ActionKind.GROW: "Grown",
    ActionKind.SWAP: "Swapped",
    ActionKind.MOVE: "SliceMoved",
    ActionKind.SHRINK: "Shrunk",
    ActionKind.STALL: "Stalled",
    ActionKind.STOP: "Released",
    ActionKind.EVICT: "Evicted",
}
_WARNINGS = (ActionKind.STALL, ActionKind.EVICT)
_INCIDENT_S = 60


class Notice(NamedTuple):
    """An Event for a workload."""

    workload: str
    reason: str
    message: str
    warning: bool = False
    of_action: bool = False
    """The log has the action itself, and need not repeat this."""


class Ledger:
    """Notices and actions wait here until the state that they speak of has been stored."""

    def __init__(self, state: State, settings: Settings) -> None:
        self.state = state
        self.scheduler: Scheduler = state.scheduler
        self.records = state.records
        self.settings = settings
        self.unsaved = True
        self.actions: list[Action] = []
        self.notices: list[Notice] = []
        self.touched_workloads: set[str] = set(state.records)
        self.touched_nodes: set[str] = set(self.scheduler.topology.nodes)
        self.node_failures: dict[str, str] = {}

    @property
    def now(self) -> float:
        return self.scheduler.now

    def placed(self, key: str) -> bool:
        return key in self.scheduler.jobs

    def apply(self, actions: Iterable[Action]) -> None:
        """Take note of a decision. The actions of someone else's pods are of no interest."""
        self.unsaved = True
        for action in actions:
            self.touched_nodes.update(node for node in action.old if node)
            record = self.records.get(action.job)
            if record is None:
                continue
            self.touched_workloads.add(action.job)
            if action.kind is ActionKind.ADOPT:
                continue
            self.actions.append(action)
            failures = (node for node in action.old if node in self.node_failures)
            why = next((f"; {node}: {self.node_failures[node]}" for node in failures), "")
            reason, warning = _REASONS[action.kind], action.kind in _WARNINGS
            self.notices.append(Notice(action.job, reason, describe(action) + why, warning, True))
            if action.kind is ActionKind.EVICT:
                record.evicted = f"evicted by the scheduler ({action.cause})"
            if action.kind in (ActionKind.STOP, ActionKind.EVICT):
                record.disrupted = None
                continue
            lost_node = action.cause is Cause.FAILURE and any(action.old)
            if lost_node and self.is_new_incident(action.job):
                self.count_swap(action.job)
            record.disrupted = record.disrupted or (action.kind, self.now)

    def tell(self, key: str, reason: str, message: str, warning: bool = False) -> None:
        self.notices.append(Notice(key, reason, message, warning))

    def is_new_incident(self, key: str) -> bool:
        """A dying rack is many failures but one incident: they come before the job is whole."""
        record = self.records[key]
        return record.disrupted is None or self.now - max(record.swaps, default=0) > _INCIDENT_S

    def count_swap(self, key: str) -> None:
        record = self.records[key]
        record.swaps = [*record.recent_swaps(self.now), self.now]
        self.unsaved = True

    def budget_spent(self, key: str) -> bool:
        return len(self.records[key].recent_swaps(self.now)) >= self.settings.swap_budget

    def evict(self, keys: Iterable[str], reason: str, message: str) -> None:
        """Take workloads off the fleet and send them back to Kueue."""
        for key in keys:
            if self.placed(key):
                self.tell(key, reason, message, warning=True)
                self.records[key].evicted = message
                self.apply(self.scheduler.release(key).actions)

    def vacate(self, key: str, nodes: Sequence[str]) -> None:
        """Have the job recover its ranks on these nodes, which the caller has drained."""
        status = self.scheduler.job(key)
        kept = [None if node in nodes else node for node in status.nodes]
        self.apply(self.scheduler.adopt(status.job, kept).actions)
