"""The layouts of workloads that have asked for theirs, and what comes of their reports."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rackslice import Action
from rackslice._reconcile.ledger import Ledger
from rackslice._reconcile.stuck import reject
from rackslice.host import Layouts
from rackslice.host._reports import read_report

# A silent node may only have been paused. One that is dead has usually been marked by then.
_RETRY_S = 60
_LAUNCHER_PORT = 29400


def launcher_address(host: str, port_offset: int = 0) -> str:
    """The "host:port" on which a rank's launcher listens, as its layout gives it."""
    port = _LAUNCHER_PORT + port_offset
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Training:
    """Each job of a group has a layout of its own."""

    def __init__(self, ledger: Ledger, stored: dict[str, Any]) -> None:
        """`stored` is kept current, for the adapter to store with its records."""
        self._ledger = ledger
        self._stored = stored
        self._addresses: dict[str, Mapping[str, str]] = {}
        self._layouts: Layouts | None = None
        self._wanting: set[str] = set()
        self._stale: set[str] = set()
        self._saving: set[str] = set()
        self._has_reports = False
        self._due = 0.0

    def see_addresses(self, key: str, addresses: Mapping[str, str]) -> None:
        if not self.is_saving(key):
            self._addresses[key] = addresses

    def is_saving(self, key: str) -> bool:
        """Whether it has other nodes, and its old ranks must be left to save its state first."""
        record, layouts = self._ledger.records.get(key), self._layouts
        return bool(record and layouts and any(map(layouts.is_saving, record.jobs)))

    def ask_first(self, actions: Sequence[Action]) -> None:
        if self._layouts:
            self._layouts.ask_first(actions)
            keys = filter(None, {self._ledger.key_of(action.job) for action in actions})
            self._saving.update(filter(self.is_saving, keys))

    def forget(self, key: str) -> None:
        self._addresses.pop(key, None)

    def job_of(self, key: str, uid: str, rank: int) -> str | None:
        """The job that has this rank of the workload, or had it before it shrank."""
        record, known = self._ledger.records.get(key), self._ledger.scheduler.jobs
        if not (record and record.uid == uid and record.jobs):
            return None
        for name in record.jobs:
            if name not in known:
                return None
            rank -= known[name].job.nodes or 1
            if rank < 0:
                break
        return name

    def layout(self, job: str) -> dict[str, Any]:
        if self._layouts is None:
            # If the state was lost, running launchers know generations that must not come again.
            fresh = {"version": 1, "generation": int(1000 * self._ledger.now), "jobs": {}}
            self._layouts = _Layouts(self._ledger, self._address, self._stored or fresh)
        layout = self._layouts.layout(job)
        if layout["checkpoint_wanted"]:
            self._wanting.add(job)
        self._keep(self._layouts)
        return layout

    def report(self, key: str, uid: str, rank: int, node: str, address: str, data: bytes) -> bool:
        """Whether it accuses a rank. One that has been replaced has no say."""
        job = self.job_of(key, uid, rank)
        if not (self._layouts and job and self._address(job, node) == address):
            return False
        self._layouts.report(job, node, data)
        self._has_reports = True
        report = read_report(data, job)
        return bool(report and report.silent)

    def decide(self) -> None:
        ledger = self._ledger
        if self._layouts is None or not (self._has_reports or ledger.now >= self._due):
            return
        if actions := self._layouts.apply():
            ledger.apply(actions)
        self._keep(self._layouts)
        for key in [key for key in self._saving if not self.is_saving(key)]:
            self._saving.remove(key)
            ledger.touch(key)
        # Whether a checkpoint is wanted can change with time alone.
        jobs = self._wanting.union(claim.job for claim in ledger.scheduler.waiting())
        self._stale.update(filter(None, map(ledger.key_of, jobs)))
        self._wanting, self._has_reports, self._due = set(), False, ledger.now + 1

    def take_stale(self) -> set[str]:
        """The workloads whose layouts may have changed, though their ranks have not."""
        stale, self._stale = self._stale, set()
        return stale

    def _address(self, job: str, node: str) -> str | None:
        return self._addresses.get(self._ledger.key_of(job) or "", {}).get(node)

    def _keep(self, layouts: Layouts) -> None:
        if (state := layouts.state()) != self._stored:
            self._stored.update(state)
            self._ledger.revision += 1


class _Layouts(Layouts):
    """A silent rank is rejected as one that does not start is, and on the same budget."""

    def __init__(
        self, ledger: Ledger, address: Callable[[str, str], str | None], state: Mapping[str, Any]
    ) -> None:
        super().__init__(ledger.scheduler, address, state=state)
        self._ledger = ledger

    def _may_reject(self, name: str, nodes: Sequence[str]) -> bool:
        ledger, key = self._ledger, self._ledger.key_of(name)
        if key is None:
            return False
        if ledger.budget_spent(key):
            why = "its swap budget is spent"
        elif super()._may_reject(name, nodes):
            return True
        else:
            why = "there is nowhere else to go"
        ledger.tell(key, "Unanswered", f"{_silence(nodes[0])}, and stays: {why}", warning=True)
        return False

    def _reject(self, name: str, nodes: Sequence[str]) -> tuple[Action, ...]:
        if key := self._ledger.key_of(name):
            reject(self._ledger, key, "Silent", {node: _silence(node) for node in nodes}, _RETRY_S)
        return ()


def _silence(node: str) -> str:
    return f"the rank on {node} does not answer its peers"
