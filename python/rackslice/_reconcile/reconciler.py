"""One turn of deciding. All news is taken in before any rank is given a node."""

from collections.abc import Mapping
from typing import Any

from rackslice import ActionKind, Scheduler, Topology
from rackslice._reconcile.adoption import Adoption, take_back
from rackslice._reconcile.foreign import Foreign
from rackslice._reconcile.ledger import Ledger
from rackslice._reconcile.training import Training
from rackslice._reconcile.waiting import Waiting
from rackslice._reconcile.work import Record, Wait, Work
from rackslice._reconcile.workloads import Workloads
from rackslice.host import Health, HealthFilter

# One decision leads to another. What is left after this many rounds waits for the next turn.
_ROUNDS = 20


class Reconciler:
    """An adapter calls the `see_` methods with what has changed, and then `decide`.

    `ledger.nodes_of(key)` then says where a workload's ranks should be, and `waits` why it has no
    nodes. The adapter sees the workloads in `ledger.changed` again, and makes the cluster match.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        records: dict[str, Record],
        *,
        stand_ins: tuple[str, str],
        patience_s: float = 0,
        swap_budget: int | None = None,
        layouts: dict[str, Any] | None = None,
    ) -> None:
        """`stand_ins` begin the names of other people's protected work and of their borrowers.

        A workload waits for `patience_s` before it is told that it cannot be served.
        `layouts` is stored with `records`, and is empty at first.
        """
        self.scheduler = scheduler
        self.ledger = ledger = Ledger(scheduler, records, swap_budget)
        self.waiting = Waiting(ledger, patience_s)
        self.training = Training(ledger, {} if layouts is None else layouts)
        self._health = HealthFilter(scheduler)
        self._foreign = Foreign(ledger, *stand_ins)
        self._workloads = Workloads(ledger, self.waiting)
        self._nodes = frozenset(scheduler.topology.nodes)
        self._returned: set[str] = set()
        self._windows: dict[str, float | None] = {}

    @property
    def waits(self) -> Mapping[str, Wait]:
        return self.waiting.waits

    @property
    def held(self) -> frozenset[str]:
        """The nodes whose failure the brake holds back."""
        return self._health.held

    def knows(self, node: str) -> bool:
        return node in self._nodes

    def may_be_alive(self, node: str) -> bool:
        """Whether it has failed without being known to be broken. Its rank may still run."""
        unsure = node in self.ledger.unwell and self.ledger.health[node] is not Health.BROKEN
        return unsure and self.scheduler.node(node).failed

    def see_node(
        self,
        node: str,
        health: Health,
        why: str = "",
        *,
        cordoned: bool = False,
        window: float | None = None,
    ) -> None:
        """`window` is the time by which it must be empty for maintenance."""
        ledger = self.ledger
        known = ledger.health.get(node), node in ledger.cordoned, self._windows.get(node)
        if known == (health, cordoned, window) or node not in self._nodes:
            return
        ledger.health[node], self._windows[node] = health, window
        self._health.report(node, health, draining=cordoned, window=window)
        if health is not Health.OK:
            ledger.unwell[node] = why, ledger.unwell.get(node, (why, ledger.now))[1]
            self._returned.discard(node)
        elif self.scheduler.node(node).failed:
            self._returned.add(node)
        if health is Health.OK:
            ledger.unwell.pop(node, None)
        (ledger.cordoned.add if cordoned else ledger.cordoned.discard)(node)
        ledger.revision += 1
        ledger.touched_nodes.add(node)
        for key in ledger.workloads_on(node):
            ledger.touch(key)

    def see_foreign(self, node: str, gpus: int, *, borrows: bool = False) -> None:
        """Work that the adapter did not place uses so many of the node's GPUs."""
        if node in self._nodes:
            self._foreign.see(node, gpus, borrows=borrows)

    def see_work(self, key: str, work: Work | None) -> None:
        """None for a workload that has gone."""
        ledger = self.ledger
        if work is None:
            ledger.seen.pop(key, None)
        else:
            ledger.seen[key] = work
        ledger.changed.discard(key)
        ledger.to_follow[key] = None

    def see_topology(self, topology: Topology) -> None:
        """The nodes that it adds are closed until they have been seen."""
        ledger, nodes = self.ledger, frozenset(topology.nodes)
        for node in self._nodes - nodes:
            self._foreign.forget(node)
        ledger.apply(self.scheduler.set_topology(topology, closed=True).actions)
        for node in self._nodes - nodes:
            ledger.health.pop(node, None)
            self._windows.pop(node, None)
            self._returned.discard(node)
            ledger.unwell.pop(node, None)
            ledger.cordoned.discard(node)
        self._nodes = nodes
        for key, record in ledger.records.items():
            record.rejected = {node: it for node, it in record.rejected.items() if node in nodes}
            ledger.changed.add(key)
        ledger.changed.update(self.waits)

    def decide(self, now: float) -> None:
        ledger, scheduler = self.ledger, self.scheduler
        # A clock that steps back, or a new leader's that is behind, must not undo time.
        scheduler.advance(max(now, ledger.now))
        ledger.ring_alarms()
        adoption = Adoption(ledger, self._foreign)
        adoption.close_nodes()
        for key in list(ledger.to_follow):
            with ledger.guarding(key):
                self._workloads.end_if_over(key)
                self._workloads.keep_off_unfit_nodes(key)
        # A failed or closed node gets no stand-in. The health filter may be about to open it, so
        # these nodes are looked at again afterwards.
        touched = set(ledger.touched_nodes)
        adoption.hold()
        take_back(ledger, self._returned)
        self._returned.clear()
        self._follow_health()
        ledger.touched_nodes |= touched
        adoption.recover()
        with ledger.guarding("the ranks' reports"):
            self.training.decide()
        for _ in range(_ROUNDS):
            self._foreign.follow()
            self._follow_workloads()
            if actions := scheduler.cycle(ledger.now).actions:
                ledger.apply(actions)
                self.training.ask_first(actions)
            if not ledger.to_follow and not ledger.touched_nodes:
                break
        self.waiting.judge()

    def _follow_health(self) -> None:
        ledger, was_held = self.ledger, self.held
        actions = self._health.apply(give_up=self._is_beyond_repair)
        given_up = {ledger.key_of(it.job): it for it in actions if it.kind is ActionKind.STOP}
        if actions or was_held != self.held:
            ledger.apply(actions)
        for key, action in given_up.items():
            assert key is not None
            failed = (node for node in action.old if node in ledger.unwell)
            why = next((f"{node}: {ledger.unwell[node][0]}" for node in failed), "it lost a node")
            if key in ledger.seen and ledger.seen[key].is_fragile:
                ledger.send_back(key, "GroupEvicted", f"{why}; it can only be recovered as a whole")
            else:
                count = len(ledger.records[key].recent_swaps(ledger.now))
                why += f"; it has been repaired {count} times in an hour"
                ledger.send_back(key, "SwapBudgetSpent", why)
        for key in {key for node in self.held - was_held for key in ledger.workloads_on(node)}:
            why = "nodes are going bad faster than hardware does, so the brake holds its repair"
            ledger.tell(key, "Braked", why, warning=True)

    def _is_beyond_repair(self, job: str) -> bool:
        ledger = self.ledger
        if (key := ledger.key_of(job)) is None:
            return False
        work = ledger.seen.get(key)
        if work and work.is_fragile and work.running:
            return True
        return ledger.is_new_incident(key) and ledger.budget_spent(key)

    def _follow_workloads(self) -> None:
        ledger, followed = self.ledger, set[str]()
        # Each at most once, so that the queue is served between two looks at one workload.
        while keys := [key for key in ledger.to_follow if key not in followed]:
            for key in keys:
                followed.add(key)
                del ledger.to_follow[key]
                with ledger.guarding(key):
                    self._workloads.follow(key, self.held)
