"""The note that each job should have, by the scheduler's latest word."""

from dataclasses import replace

from rackslice._reconcile.reconciler import Reconciler
from rackslice._reconcile.work import Ranks, Standing
from rackslice._slurm.jobs import Phase
from rackslice._slurm.notes import Note
from rackslice._slurm.survey import ManagedJob, Survey

# The reason why a job waits quotes free capacity, which changes far more often than is of use.
_EXPLANATION_S = 30.0


class Goals:
    def __init__(self, reconciler: Reconciler) -> None:
        self._reconciler = reconciler
        self._explained: dict[str, tuple[float, str]] = {}

    def of(self, survey: Survey, now: float) -> dict[str, Note]:
        """By id, for every job that has opted in."""
        self._explained = {name: old for name, old in self._explained.items() if now < old[0]}
        goals = dict(survey.withheld)
        for key, parts in survey.workloads().items():
            ranks = self._reconciler.ledger.nodes_of(key)
            goal = self._placed(parts, ranks, survey) if ranks else self._waiting(key, parts, now)
            for each in parts:
                own = self._reconciler.scheduler.nodes_of(each.job.id) if ranks else ()
                goals[each.job.id] = replace(goal, ranks=own, terms=each.terms)
        # An array's waiting tasks share the first one's note, and so a command and Slurm's record.
        first: dict[str, str] = {}
        for job in survey.jobs.values():
            if (
                job.array
                and not job.held
                and (note := goals.get(job.id))
                and note.kind == "waiting"
            ):
                goals[job.id] = replace(note, message=first.setdefault(job.array, note.message))
        return goals

    def _placed(self, parts: list[ManagedJob], ranks: Ranks, survey: Survey) -> Note:
        nodes = [node for node in ranks if node]
        if held := [node for node in nodes if node in self._reconciler.held]:
            why = f"{held[0]} went down with many others, so the brake holds its repair"
            return Note("stalled", why)
        if len(nodes) < len(ranks):
            return Note("stalled", f"it lost a node, and there is no other yet{_reserved(parts)}")
        closed = [node for node in nodes if not self._reconciler.ledger.is_open(node)]
        if closed and all(each.job.phase is Phase.PENDING for each in parts):
            state = "drained" if closed[0] in survey.drained else "not responding or failing"
            return Note("stalled", f"{closed[0]} is {state}, with no other yet")
        return Note("placed")

    def _waiting(self, key: str, parts: list[ManagedJob], now: float) -> Note:
        wait = self._reconciler.waits.get(key)
        if wait is None:
            return Note("waiting", "it gave up its nodes")
        # The queue takes any job that would fit its partitions, were they empty and healthy.
        is_queued = parts[0].job.id in self._reconciler.scheduler.jobs
        is_reserved = any(each.barred.nodes for each in parts)
        is_final = wait.standing is Standing.REFUSED or not (is_queued or is_reserved)
        if is_final and wait.standing is not Standing.WAITING:
            return Note("refused", wait.why)
        if key not in self._explained:
            self._explained[key] = now + _EXPLANATION_S, wait.why + _reserved(parts)
        return Note("waiting", self._explained[key][1])


def _reserved(parts: list[ManagedJob]) -> str:
    return next((f"; {each.barred}" for each in parts if each.barred.by), "")
