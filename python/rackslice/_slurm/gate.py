"""Where jobs without nodes wait: in a reservation that never begins.

A held job has no priority and gains no age. One that waits for a reservation has both, so Slurm
orders it as it would any other, and a hold that is then put on it can only be its owner's.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from rackslice._slurm import fence, steering
from rackslice._slurm.commands import Command, SlurmRefusedError
from rackslice._slurm.jobs import Phase, SlurmJob
from rackslice._slurm.notes import Note, is_newer, parse_note
from rackslice._slurm.requests import terms_of
from rackslice._slurm.survey import ARRIVING, Site, Survey

# ANY_NODES lets a job of any size name it. Slurm wants it to have one node all the same.
_SETTINGS = ("StartTime=now+3650days", "Duration=1", "Flags=ANY_NODES,OVERLAP")
_RETRY_S = 60.0
_ARRIVED = "it has joined the queue"
# After this much of a turn, the reasons for waiting are left to the next.
_UNHURRIED_S = 1.0


class Change(NamedTuple):
    """What to do with a job: set these fields, perhaps `release` or `uhold` it, and set more."""

    fields: tuple[str, ...] = ()
    then: str = ""
    afterwards: tuple[str, ...] = ()


class Gate:
    """While the reservation is missing, jobs stay held, and are served in order of submission."""

    def __init__(self, execute: Callable[[Command], None]) -> None:
        self._execute = execute
        self._stands = False
        self._retry_due = float("-inf")
        self._refused: set[str] = set()
        """The keys of the jobs that Slurm would not put in it."""

    def takes(self, job: SlurmJob) -> bool:
        return self._stands and job.key not in self._refused

    def keep(self, site: Site) -> None:
        self._stands = site.settings.gate in site.reservations.by_name
        if not self._stands and time.monotonic() >= self._retry_due:
            self._retry_due = time.monotonic() + _RETRY_S
            node = f"Nodes={site.pool.topology.nodes[0]}"
            fence.create(self._execute, site.settings.gate, *_SETTINGS, node)
            self._stands, self._retry_due = True, float("-inf")

    def tend(self, goals: Mapping[str, Note], survey: Survey) -> list[str]:
        """Bring the jobs that are to have no nodes to their notes, and return what failed."""
        site, batches = survey.site, defaultdict[Change, list[SlurmJob]](list)
        self._refused &= survey.parts.keys()
        # Before 26.05, a change to only some of an array's waiting tasks makes a record of each.
        placed = (survey.jobs[name] for name, goal in goals.items() if goal.ranks)
        starting = {job.array for job in placed if job.array and site.is_gated(job)}
        for job in survey.jobs.values():
            goal = goals.get(job.id)
            if goal and not goal.ranks and job.phase is Phase.PENDING:
                change = self._to_wait(job, goal, site)
                if change.then or not site.is_gated(job) or job.array not in starting:
                    batches[change].append(job)
            elif goal and job.id in survey.withheld and job.admin_comment != str(goal):
                batches[Change((f"AdminComment={goal}",))].append(job)
            elif _has_strayed(job, site):
                batches[Change(to_let_go(job, site, ""))].append(job)
        batches.pop(Change(), None)
        deadline, failures = time.monotonic() + _UNHURRIED_S, []
        # A change of the note alone can wait.
        for change in sorted(batches, key=lambda it: len(it.fields) == 1 and not it.then):
            if time.monotonic() < deadline or change.then or len(change.fields) > 1:
                for key, error in carry_out(change, batches[change], self._execute):
                    failures.append(f"job {key}: {error}")
                    if f"Reservation={site.settings.gate}" in change.fields:
                        self._refused.add(key)
        return failures

    def _to_wait(self, job: SlurmJob, goal: Note, site: Site) -> Change:
        is_gated = site.is_gated(job)
        if goal.kind == "refused" and goal.terms.by_site:
            # Its owner asked nothing of rackslice, so it must not be worse off.
            note = Note("refused", f"Slurm places it, since {goal.message}")
            return Change(to_let_go(job, site, str(note)), "" if is_gated else "release")
        fields = steering.to_unpin(job, site.pool)
        arrived = (f"AdminComment={replace(goal, message=_ARRIVED)}",)
        if goal.kind == "waiting" and not is_gated and self.takes(job):
            note = replace(goal, message=ARRIVING)
            fields += (f"Reservation={site.settings.gate}", f"AdminComment={note}")
            # It may have been held earlier in this turn.
            return Change(fields + _to_gain_age(job, site), "release", arrived)
        if is_gated and goal.message == ARRIVING:
            return Change((), "release", arrived) if job.held else Change()
        if job.admin_comment != str(goal):
            fields += (f"AdminComment={goal}",)
            if is_gated and not job.gains_age and not job.held:
                fields += _to_gain_age(job, site)
        return Change(fields, "" if is_gated or job.held else "uhold")


def carry_out(
    change: Change, jobs: list[SlurmJob], execute: Callable[[Command], None]
) -> list[tuple[str, SlurmRefusedError]]:
    """Change many jobs with few commands, and return the keys of those that Slurm refused."""
    commands = steering.updates(jobs, change.fields)
    if change.then:
        then = [("scontrol", change.then, names) for names in steering.lists(jobs, whole=True)]
        # No job may be free to start while it has neither a pin nor a place in the gate.
        commands = then + commands if change.then == "uhold" else commands + then
    try:
        for command in commands + steering.updates(jobs, change.afterwards):
            execute(command)
    except SlurmRefusedError as error:
        keys = list(dict.fromkeys(job.key for job in jobs))
        if len(keys) == 1:
            return [(keys[0], error)]
        early = set(keys[: len(keys) // 2])
        halves = ([job for job in jobs if (job.key in early) == it] for it in (True, False))
        return [failure for half in halves for failure in carry_out(change, half, execute)]
    return []


def to_let_go(job: SlurmJob, site: Site, note: str) -> tuple[str, ...]:
    """The fields that make a pending job an ordinary one of Slurm's again."""
    fields = (*steering.to_unpin(job, site.pool), f"Reservation={terms_of(job).reservation}")
    return (*fields, f"AdminComment={note}") if note or parse_note(job.admin_comment) else fields


def _has_strayed(job: SlurmJob, site: Site) -> bool:
    """It has opted out or left the pool, or it named one of the adapter's reservations itself."""
    is_inside = job.reservation in (site.settings.gate, site.settings.fence)
    is_ours = site.is_ours(job) or is_newer(job.admin_comment)
    return is_inside and job.phase is Phase.PENDING and not is_ours


def _to_gain_age(job: SlurmJob, site: Site) -> tuple[str, ...]:
    """Age counts from the begin time, which Slurm sets only for a job that could start."""
    return ("StartTime=now",) if job.restarts or job.begin_time <= site.now else ()
