"""Which of the waiting jobs ask the scheduler for nodes, and in what order. Slurm says both."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from rackslice._reconcile.reconciler import Reconciler
from rackslice._reconcile.work import Standing
from rackslice._slurm.jobs import Phase, SlurmJob
from rackslice._slurm.rules import Allowance, Rules, read_rules
from rackslice._slurm.settings import Settings
from rackslice._slurm.survey import ARRIVING, ManagedJob, Survey

# As with Slurm's backfill, only the head of a long queue is tried.
_MOST_JOBS = 500
_MOST_TASKS = 100
# The scheduler's priorities come in bands, one for each value of --priority. A job that has nodes
# is at the top of its band, so that no change of fair share ever preempts it.
_BAND = 2**20
_RULES_S = 30.0
_RULES_FOR_NEWCOMERS_S = 10.0


class Queue:
    """`arrange` completes each survey, before the reconciler sees it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        values = sorted({0, *settings.priorities.values()})
        self._bands = {
            value: (index - values.index(0)) * _BAND for index, value in enumerate(values)
        }
        self._places: dict[str, int] = {}
        self._rules, self._rules_read = Rules(), float("-inf")
        self._known: set[str] = set()

    def arrange(
        self, survey: Survey, reconciler: Reconciler, can_gate: Callable[[SlurmJob], bool]
    ) -> None:
        """Give each job its priority, and withhold those that Slurm would not start now."""
        waiting = {}
        for key, parts in survey.workloads().items():
            if parts[0].ranks or reconciler.ledger.nodes_of(key):
                self._set_priority(survey, parts, 0)
            elif any(can_gate(it.job) and not survey.site.is_gated(it.job) for it in parts):
                # Slurm has no priority for it yet.
                survey.withhold(key, "waiting", ARRIVING)
            else:
                waiting[key] = parts
        if not waiting:
            self._places = {}
            return
        self._refresh_rules(set(waiting))
        allowance, counts, admitted = Allowance(self._rules), Counter[object](), []
        for job in survey.jobs.values():
            managed = survey.managed.get(job.id)
            if job.phase is Phase.RUNNING:
                allowance.charge(job, job.resources)
            elif managed and job.key not in waiting:
                allowance.charge(job, _needs(managed, survey))
        for key in sorted(waiting, key=lambda key: self._order(waiting[key][0])):
            parts, wait = waiting[key], reconciler.waits.get(key)
            lane, array = parts[0].request.preemptible, parts[0].job.array
            reasons = (allowance.why_not(each.job, _needs(each, survey)) for each in parts)
            if array and counts[array] >= _MOST_TASKS:
                survey.withhold(key, "waiting", "earlier tasks of its array go first")
            elif counts[lane] >= _MOST_JOBS:
                survey.withhold(key, "waiting", f"{_MOST_JOBS} or more jobs are ahead of it")
            elif why := next(filter(None, reasons), None):
                survey.withhold(key, "waiting", why)
            else:
                admitted.append(key)
                counts[array] += 1
                # One that needs a repair first, or can never run, keeps nobody else waiting.
                if wait is None or wait.standing is Standing.WAITING:
                    counts[lane] += 1
                    for each in parts:
                        allowance.charge(each.job, _needs(each, survey))
        self._places = _places(admitted, self._places)
        for key, place in self._places.items():
            self._set_priority(survey, waiting[key], place)

    def _order(self, managed: ManagedJob) -> tuple[int, bool, int, int]:
        """Slurm's own, after --priority. Ties stay in order of submission."""
        job = managed.job
        band, tier = self._settings.priority(job), self._rules.tier(job)
        return -band, not managed.terms.reservation, -tier, -job.priority

    def _set_priority(self, survey: Survey, parts: list[ManagedJob], place: int) -> None:
        priority = self._bands[self._settings.priority(parts[0].job)] - place
        for each in parts:
            if priority != each.request.priority:
                request = each.request.replace(priority=priority)
                survey.managed[each.job.id] = replace(each, request=request)

    def _refresh_rules(self, waiting: set[str]) -> None:
        age_s = time.monotonic() - self._rules_read
        if age_s >= (_RULES_S if waiting <= self._known else _RULES_FOR_NEWCOMERS_S):
            self._rules, self._rules_read, self._known = read_rules(), time.monotonic(), waiting


def _places(keys: list[str], earlier: dict[str, int]) -> dict[str, int]:
    """Rising numbers from 1. Jobs keep theirs where they can, since each change costs a call."""
    places, last = {}, 0
    for key in keys:
        last = places[key] = max(last + 1, earlier.get(key, 0))
    return places if last < _BAND else {key: place for place, key in enumerate(keys, 1)}


def _needs(managed: ManagedJob, survey: Survey) -> dict[str, float]:
    """The least that Slurm would charge for the job."""
    job, request = managed.job, managed.request
    nodes = 0 if request.gpus else len(managed.ranks) or request.min_nodes or request.nodes or 0
    needs = {**job.resources, "node": nodes}
    if job.exclusive:
        needs["gres/gpu"] = nodes * survey.site.pool.topology.gpus_per_node
    return needs
