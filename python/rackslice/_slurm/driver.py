"""Carrying out the scheduler's actions on Slurm.

On Slurm every change to a job is a restart. So an action says when a job may be touched, and the
scheduler's latest word says where it goes: several actions in a row cost one restart.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from rackslice import Action, JobState, Scheduler
from rackslice._slurm import steering
from rackslice._slurm.commands import Command, SlurmError, SlurmRefusedError
from rackslice._slurm.fleet import Fleet
from rackslice._slurm.jobs import Phase, SlurmJob
from rackslice._slurm.mirror import GUESTS
from rackslice._slurm.notes import Note, parse_note
from rackslice._slurm.patience import Patience
from rackslice._slurm.survey import Survey
from rackslice.host._ordering import ActionQueue, Step

# After this much of a turn, borrowers' starts and the reasons for waiting are left to the next,
# so that a large array cannot delay a recovery.
_UNHURRIED_S = 1.0
# The reason why a job waits quotes free capacity, which changes far more often than is of use.
_EXPLANATION_S = 30.0


class _Drift(NamedTuple):
    """Slurm differs from the scheduler, and no action is under way to mend that."""

    job: str
    old: tuple[str, ...] = ()
    new: tuple[str, ...] = ()


class Driver:
    """Holds the unfinished actions. It can be dropped at any time: a rebuild finds them again."""

    def __init__(
        self, scheduler: Scheduler, patience: Patience, execute: Callable[[Command], None]
    ) -> None:
        self._scheduler = scheduler
        self._patience = patience
        self._execute = execute
        self._queue: ActionQueue[Step] = ActionQueue()
        self._explained: dict[str, tuple[float, Note]] = {}

    @property
    def busy(self) -> set[str]:
        """The jobs that have unfinished actions."""
        return {step.job for step in self._queue}

    def drive(self, actions: Iterable[Action], survey: Survey, fleet: Fleet) -> list[str]:
        """Queue these actions, take every step that is possible now, and return what failed."""
        now = time.monotonic()
        self._explained = {name: old for name, old in self._explained.items() if now < old[0]}
        self._queue.extend(actions)
        goals = {name: self._goal(name, survey, now) for name in survey.claims} | survey.withheld
        busy = self.busy
        for name, goal in goals.items():
            job = survey.jobs[name]
            if job.phase is Phase.PENDING:
                self._patience.watch(job, goal, now, uses_blocks=fleet.uses_blocks)
            is_settled = steering.is_settled(job, goal) and not self._in_the_way(job, goal, survey)
            if name not in busy and not is_settled:
                self._queue.extend([_Drift(name)])
        steps_left = Counter(step.job for step in self._queue)
        done: set[Command] = set()

        def execute(commands: list[Command]) -> None:
            # The survey is older than this turn's commands, so it would ask for some twice.
            for command in commands:
                if command not in done:
                    self._execute(command)
                    done.add(command)

        def carry_out(step: Step) -> bool:
            if step.job.startswith(GUESTS):
                guests = survey.guests.get(step.job.removeprefix(GUESTS), ())
                execute(steering.to_dismiss(guests))
                return True
            if step.job not in goals:
                return True
            job, goal, is_last = survey.jobs[step.job], goals[step.job], steps_left[step.job] == 1
            commands, finished = self._next(job, goal, survey, fleet, now, is_last=is_last)
            execute(commands)
            steps_left[step.job] -= finished
            return finished

        failures = self._queue.run(carry_out, now, retry=(SlurmError,))
        for step, error in failures:
            if isinstance(error, SlurmRefusedError):
                self._patience.refused(step.job, str(error), now)
        return [f"job {step.job}: {error}" for step, error in failures]

    def _next(
        self, job: SlurmJob, goal: Note, survey: Survey, fleet: Fleet, now: float, *, is_last: bool
    ) -> tuple[list[Command], bool]:
        """The commands to give now for a step of this job, and whether they finish it."""
        dismissals = steering.to_dismiss(self._in_the_way(job, goal, survey))
        if steering.is_settled(job, goal):
            return dismissals, True
        commands = dismissals + steering.to_stop(job)
        if job.phase is not Phase.PENDING:
            # A job that cannot be killed drains its node. Nobody is given that, so nobody waits.
            is_stuck = job.phase is Phase.LEAVING and survey.draining.issuperset(job.nodes)
            return commands, is_stuck
        if not is_last:
            return commands, True
        is_late = time.monotonic() > now + _UNHURRIED_S
        if goal.kind != "placed":
            note = parse_note(job.admin_comment)
            if is_late and not (note and note.ranks):
                return commands, True
            return commands + steering.to_explain(job, goal, fleet), True
        is_borrower = survey.claims[job.id].request.preemptible
        if (is_late and is_borrower) or not self._patience.may_start(job, now):
            return commands, False
        return commands + steering.to_start(job, goal, fleet), True

    def _in_the_way(self, job: SlurmJob, goal: Note, survey: Survey) -> list[SlurmJob]:
        """The guests that Slurm has started on the nodes of a job that is between two runs."""
        if job.phase is not Phase.PENDING or goal.kind != "placed":
            return []
        return [
            guest
            for node in goal.ranks
            # The scheduler knows of those that came first, and has left room for them.
            if node in survey.guests and GUESTS + node not in self._scheduler.jobs
            for guest in survey.guests[node]
        ]

    def _goal(self, name: str, survey: Survey, now: float) -> Note:
        """The note that the job should have."""
        if name not in self._scheduler.jobs:
            return Note("waiting", "it gave up its nodes")
        status = self._scheduler.job(name)
        if status.state == JobState.QUEUED:
            if name not in self._explained:
                note = Note("waiting", str(self._scheduler.explain(name)))
                self._explained[name] = (now + _EXPLANATION_S, note)
            return self._explained[name][1]
        if None in status.nodes:
            return Note("stalled", "it lost a node, and there is no other yet", status.nodes)
        draining = [node for node in status.nodes if node in survey.draining]
        if draining and survey.jobs[name].phase is Phase.PENDING:
            return Note("stalled", f"{draining[0]} is drained, with no other yet", status.nodes)
        return Note("placed", ranks=status.nodes)
