"""Carrying out the scheduler's actions on Slurm.

On Slurm every change to a job is a restart. So an action says when a job may be touched, and the
scheduler's latest word says where it goes: several actions in a row cost one restart.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from rackslice import Action
from rackslice._reconcile.reconciler import Reconciler
from rackslice._slurm import steering
from rackslice._slurm.commands import Command, SlurmError, SlurmRefusedError
from rackslice._slurm.jobs import Phase, SlurmJob
from rackslice._slurm.notes import Note
from rackslice._slurm.observe import FOREIGN_BORROWERS
from rackslice._slurm.survey import Survey
from rackslice._slurm.timeouts import StartTimeouts
from rackslice.host import ActionQueue

# After this much of a turn, borrowers' starts are left to the next, so that a large array cannot
# delay a recovery.
_UNHURRIED_S = 1.0


class _Drift(NamedTuple):
    """Slurm differs from the scheduler, and no action is under way to mend that."""

    job: str
    old: tuple[str, ...] = ()
    new: tuple[str, ...] = ()


_Step = Action | _Drift


@dataclass
class _Turn:
    survey: Survey
    goals: Mapping[str, Note]
    fence: str
    """The reservation in which jobs start, if there is one."""
    began: float
    done: set[Command] = field(default_factory=set)

    def pairs(self, key: str) -> list[tuple[SlurmJob, Note]]:
        """The job's parts with their goals. Empty for a job that the adapter does not steer."""
        parts = self.survey.parts.get(key, ())
        is_foreign = any(it.id in self.survey.withheld and it.nodes for it in parts)
        return [(it, self.goals[it.id]) for it in parts if it.id in self.goals and not is_foreign]

    def is_settled(self, key: str) -> bool:
        site, pairs = self.survey.site, self.pairs(key)
        # The parts of a job run together or not at all.
        is_split = len({job.phase is Phase.RUNNING for job, _ in pairs}) > 1 and any(
            job.phase is Phase.PENDING for job, _ in pairs
        )
        return not is_split and all(steering.is_settled(*it, site, self.fence) for it in pairs)


class Applier:
    """Holds the unfinished actions. It can be dropped at any time: the notes lead to them again."""

    def __init__(
        self, reconciler: Reconciler, timeouts: StartTimeouts, execute: Callable[[Command], None]
    ) -> None:
        self._reconciler = reconciler
        self._scheduler = reconciler.scheduler
        self._timeouts = timeouts
        self._execute = execute
        self._queue: ActionQueue[_Step] = ActionQueue()

    @property
    def busy(self) -> set[str]:
        """The keys of the jobs that have unfinished actions."""
        return {_key(step) for step in self._queue}

    def apply(
        self, actions: Iterable[Action], goals: Mapping[str, Note], survey: Survey, fence: str
    ) -> list[str]:
        """Queue these actions, take every step that is possible now, and return what failed."""
        turn = _Turn(survey, goals, fence, time.monotonic())
        self._queue.extend(actions)
        self._find_drift(turn)
        steps_left = Counter(map(_key, self._queue))

        def carry_out(step: _Step) -> bool:
            if step.job.startswith(FOREIGN_BORROWERS):
                node = step.job.removeprefix(FOREIGN_BORROWERS)
                self._give(steering.to_dismiss(survey.foreign_borrowers.get(node, ())), turn)
                return True
            commands, finished = self._next(_key(step), turn, is_last=steps_left[_key(step)] == 1)
            self._give(commands, turn)
            steps_left[_key(step)] -= finished
            return finished

        failures = self._hold_stale(turn)
        failures += self._queue.run(carry_out, turn.began, retry=(SlurmError,))
        for step, error in failures:
            if isinstance(error, SlurmRefusedError):
                self._timeouts.refused(_key(step), str(error), turn.began)
        return [f"job {step.job}: {error}" for step, error in failures]

    def _hold_stale(self, turn: _Turn) -> list[tuple[_Step, Exception]]:
        """Hold pending jobs whose pins are stale, or Slurm could start them on their old nodes."""
        failures: list[tuple[_Step, Exception]] = []
        for key in sorted(self.busy):
            pairs = turn.pairs(key)
            is_stale = any(job.admin_comment != str(goal) for job, goal in pairs)
            if is_stale and all(job.phase is Phase.PENDING for job, _ in pairs):
                try:
                    self._give(steering.to_stop(turn.survey.parts[key], turn.survey.site), turn)
                except SlurmError as failure:
                    failures.append((_Drift(key), failure))
        return failures

    def _find_drift(self, turn: _Turn) -> None:
        busy, survey = self.busy, turn.survey
        for key in dict.fromkeys(survey.jobs[name].key for name in turn.goals):
            pairs = turn.pairs(key)
            is_pending = all(job.phase is Phase.PENDING for job, _ in pairs)
            if pairs and is_pending:
                self._timeouts.watch(key, [goal for _, goal in pairs], survey, turn.began)
            is_for_the_gate = is_pending and not any(goal.ranks for _, goal in pairs)
            if key in busy or is_for_the_gate:
                continue
            if not turn.is_settled(key) or self._in_the_way(pairs, survey):
                self._queue.extend([_Drift(key)])

    def _give(self, commands: list[Command], turn: _Turn) -> None:
        # The survey is older than this turn's commands, so it would ask for some twice.
        for command in commands:
            if command not in turn.done:
                self._execute(command)
                turn.done.add(command)

    def _next(self, key: str, turn: _Turn, *, is_last: bool) -> tuple[list[Command], bool]:
        """The commands to give now for a step of this job, and whether they finish it."""
        survey, pairs = turn.survey, turn.pairs(key)
        if not pairs:
            return [], True
        # Even if its run has ended: until this is over, its layout has the old ranks.
        if self._reconciler.training.is_saving(key):
            return [], False
        dismissals = steering.to_dismiss(self._in_the_way(pairs, survey))
        if turn.is_settled(key):
            return dismissals, True
        parts, (first, goal) = survey.parts[key], pairs[0]
        stop = steering.to_stop(parts, survey.site)
        commands = dismissals + stop
        if on_nodes := [job for job in parts if job.phase is not Phase.PENDING]:
            # A job that cannot be killed drains its node. Nobody is given that, so nobody waits.
            return commands, all(
                job.phase is Phase.LEAVING and survey.drained.issuperset(job.nodes)
                for job in on_nodes
            )
        if not is_last or not goal.ranks:
            return commands, True
        if goal.kind != "placed":
            stale = [(job, goal) for job, goal in pairs if job.admin_comment != str(goal)]
            for job, goal in stale:
                commands += steering.updates([job], [f"AdminComment={goal}"])
            return commands, True
        is_late = time.monotonic() > turn.began + _UNHURRIED_S
        is_borrower = survey.managed[first.id].request.preemptible
        if (is_late and is_borrower) or not self._timeouts.may_start(first, turn.began):
            return commands, False
        commands += [steering.to_pin(*pair, survey.site.pool, turn.fence) for pair in pairs]
        if stop or any(job.held for job in parts):
            commands.append(("scontrol", "release", key))
        return commands, True

    def _in_the_way(self, pairs: list[tuple[SlurmJob, Note]], survey: Survey) -> list[SlurmJob]:
        """The borrowers that Slurm has started on the nodes of a job that is between two runs."""
        return [
            borrower
            for job, goal in pairs
            if job.phase is Phase.PENDING and goal.kind == "placed"
            for node in goal.ranks
            if node in survey.foreign_borrowers and not self._has_room_for_borrowers(node, survey)
            for borrower in survey.foreign_borrowers[node]
        ]

    def _has_room_for_borrowers(self, node: str, survey: Survey) -> bool:
        whole = self._scheduler.topology.gpus_per_node
        stand_in = self._scheduler.jobs.get(FOREIGN_BORROWERS + node)
        used = sum(
            job.gpus if job.gpus and len(job.nodes) == 1 and not job.exclusive else whole
            for job in survey.foreign_borrowers[node]
        )
        return stand_in is not None and used <= (stand_in.job.gpus or whole)


def _key(step: _Step) -> str:
    return step.job.partition("+")[0]
