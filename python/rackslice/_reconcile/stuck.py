"""Ranks that have a node and do not run there: it is cordoned or unwell, or will not start them."""

from collections import defaultdict
from collections.abc import Collection

from rackslice._reconcile.ledger import Ledger
from rackslice._reconcile.work import Seat, Work

# Long enough for a device plugin or a kubelet to restart.
_UNWELL_S = 30
_REJECTION_S = 600
_MOST_REJECTIONS = 128
_MOST_REASONS = 4


class StuckRanks:
    """Its timers live in memory: a restart only lengthens a wait."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._scheduler = ledger.scheduler
        self._since: dict[str, dict[tuple[Seat, str], float]] = {}

    def forget(self, key: str) -> None:
        self._since.pop(key, None)

    def follow(self, key: str, work: Work, idle: Collection[Seat], held: Collection[str]) -> None:
        """`idle` are the ranks that do not run, and `held` the nodes that the brake holds."""
        ledger, now = self._ledger, self._ledger.now
        earlier, since = self._since.pop(key, {}), {}
        cordoned, unwell, refusing = [], [], {}
        given = ledger.nodes_of(key) if work.stuck else ()
        slow = [
            seat
            for seat in work.stuck
            if seat in work.running and seat[1] in given[seat[0] : seat[0] + 1]
        ]
        for seat in (*idle, *(seat for seat in slow if seat[1] not in ledger.unwell)):
            node, stuck = seat[1], work.stuck.get(seat)
            if node in ledger.cordoned and seat not in work.running:
                cordoned.append(node)
                continue
            if node in ledger.unwell:
                wait, patience_s = (seat, ""), float(_UNWELL_S)
            elif stuck:
                wait, patience_s = (seat, stuck.attempt), stuck.patience_s
            else:
                continue
            since[wait] = earlier.get(wait, now)
            if node in held or now < since[wait] + patience_s:
                ledger.wake(key, max(since[wait] + patience_s, now + 1))
            elif node in ledger.unwell:
                unwell.append(node)
            elif stuck:
                refusing[node] = f"rank {seat[0]} does not start on {node}: {stuck.why}"
        if since:
            self._since[key] = since
        if cordoned:
            # A running rank may wait for a checkpoint. These have nothing to wait for.
            self._leave_now(key, cordoned)
        for job, nodes in _by_job(ledger, key, unwell).items():
            ledger.vacate(job, nodes)
        if refusing:
            reject(ledger, key, "Unschedulable", refusing, _REJECTION_S)

    def expire_rejections(self, key: str) -> None:
        """For a workload that lacks nodes: let it try again those that it rejected long ago."""
        ledger, rejected = self._ledger, self._ledger.records[key].rejected
        for node in [node for node, until in rejected.items() if until <= ledger.now]:
            del rejected[node]
            ledger.touch(key)
            if node in self._scheduler.topology.nodes and not self._scheduler.node(node).failed:
                ledger.apply(self._scheduler.repair(node).actions)
        if rejected:
            ledger.wake(key, min(rejected.values()))

    def _leave_now(self, key: str, nodes: list[str]) -> None:
        """Move its ranks off these cordoned nodes, without waiting for the drain's deadline."""
        ledger = self._ledger
        # A node's deadline is that of every job on it, and the others may be running.
        own = _by_job(ledger, key, nodes)
        others = {node: set(self._scheduler.node(node).jobs) - own.keys() for node in nodes}
        shared = [node for node in nodes if any(map(ledger.key_of, others[node]))]
        for job in _by_job(ledger, key, shared):
            ledger.apply(self._scheduler.checkpointed(job).actions)
            ledger.wake(key, ledger.now + 1)
        ledger.apply(self._scheduler.drain(*(it for it in nodes if it not in shared), at=0).actions)
        ledger.apply(self._scheduler.cycle(ledger.now).actions)
        for node, *_ in _by_job(ledger, key, nodes).values():
            why = f"{node} is being drained, and its rank has nowhere to go yet"
            ledger.tell(key, "Waiting", why, warning=True)


def reject(ledger: Ledger, key: str, reason: str, nodes: dict[str, str], retry_s: float) -> None:
    """The workload cannot use these nodes, each for the reason given.

    After `retry_s` it tries them again, if it lacks nodes.
    """
    record, why = ledger.records[key], "; ".join(sorted(nodes.values())[:_MOST_REASONS])
    rejected = record.rejected | dict.fromkeys(nodes, ledger.now + retry_s)
    record.rejected = dict(list(rejected.items())[-_MOST_REJECTIONS:])
    is_spent = ledger.budget_spent(key)
    ledger.count_swap(key)
    ledger.tell(key, reason, why, warning=True)
    if is_spent or ledger.seen[key].is_fragile:
        ledger.send_back(key, "SwapBudgetSpent" if is_spent else "GroupEvicted", why)
        return
    for job, its_nodes in _by_job(ledger, key, nodes).items():
        if job in ledger.scheduler.jobs:
            ledger.apply(ledger.scheduler.reject(job, *its_nodes).actions)


def _by_job(ledger: Ledger, key: str, nodes: Collection[str]) -> dict[str, list[str]]:
    """Its jobs on these nodes, each with its nodes. A loose workload's that run are left out."""
    found, record, work = defaultdict(list), ledger.records[key], ledger.seen[key]
    running = (seat[0] for seat in work.running if seat not in work.stuck)
    spared = {job for it in running for job in record.jobs[it : it + 1]} if record.is_loose else ()
    for node in nodes:
        for job in ledger.scheduler.node(node).jobs:
            if ledger.key_of(job) == key and job not in spared:
                found[job].append(node)
    return found
