"""Carrying out the scheduler's actions on Slurm.

On Slurm every change to a job is a restart. So an action says when a job may be touched, and the
scheduler's latest word says where it goes: several actions in a row cost one restart.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from rackslice import Action
from rackslice._reconcile.reconciler import Reconciler
from rackslice._reconcile.work import Standing
from rackslice._slurm import steering
from rackslice._slurm.commands import Command, SlurmError, SlurmRefusedError
from rackslice._slurm.jobs import Phase, SlurmJob
from rackslice._slurm.notes import Note, parse_note
from rackslice._slurm.observe import FOREIGN_BORROWERS, Survey
from rackslice._slurm.pool import Pool
from rackslice._slurm.timeouts import StartTimeouts
from rackslice.host import ActionQueue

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


_Step = Action | _Drift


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
        self._explained: dict[str, tuple[float, Note]] = {}

    @property
    def busy(self) -> set[str]:
        """The jobs that have unfinished actions."""
        return {step.job for step in self._queue}

    def apply(self, actions: Iterable[Action], survey: Survey, pool: Pool) -> list[str]:
        """Queue these actions, take every step that is possible now, and return what failed."""
        now = time.monotonic()
        self._explained = {name: old for name, old in self._explained.items() if now < old[0]}
        self._queue.extend(actions)
        goals = {name: self._goal(name, survey, now) for name in survey.managed} | survey.withheld
        busy = self.busy
        for name, goal in goals.items():
            job = survey.jobs[name]
            if job.phase is Phase.PENDING:
                self._timeouts.watch(job, goal, now, uses_blocks=pool.uses_blocks)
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

        def carry_out(step: _Step) -> bool:
            if step.job.startswith(FOREIGN_BORROWERS):
                node = step.job.removeprefix(FOREIGN_BORROWERS)
                execute(steering.to_dismiss(survey.foreign_borrowers.get(node, ())))
                return True
            if step.job not in goals:
                return True
            job, goal, is_last = survey.jobs[step.job], goals[step.job], steps_left[step.job] == 1
            commands, finished = self._next(job, goal, survey, pool, now, is_last=is_last)
            execute(commands)
            steps_left[step.job] -= finished
            return finished

        failures = self._queue.run(carry_out, now, retry=(SlurmError,))
        # While its step waits for others, Slurm could start a job on the nodes that it has lost.
        for name in sorted(self.busy & goals.keys()):
            job = survey.jobs[name]
            is_stale = job.phase is Phase.PENDING and job.admin_comment != str(goals[name])
            if is_stale and all(step.job != name for step, _ in failures):
                try:
                    execute(steering.to_stop(job))
                except SlurmError as failure:
                    failures.append((_Drift(name), failure))
        for step, error in failures:
            if isinstance(error, SlurmRefusedError):
                self._timeouts.refused(step.job, str(error), now)
        return [f"job {step.job}: {error}" for step, error in failures]

    def _next(
        self, job: SlurmJob, goal: Note, survey: Survey, pool: Pool, now: float, *, is_last: bool
    ) -> tuple[list[Command], bool]:
        """The commands to give now for a step of this job, and whether they finish it."""
        # Even if its run has ended: until this is over, its layout has the old ranks.
        if self._reconciler.training.is_saving(job.id):
            return [], False
        dismissals = steering.to_dismiss(self._in_the_way(job, goal, survey))
        if steering.is_settled(job, goal):
            return dismissals, True
        commands = dismissals + steering.to_stop(job)
        if job.phase is not Phase.PENDING:
            # A job that cannot be killed drains its node. Nobody is given that, so nobody waits.
            is_stuck = job.phase is Phase.LEAVING and survey.drained.issuperset(job.nodes)
            return commands, is_stuck
        if not is_last:
            return commands, True
        is_late = time.monotonic() > now + _UNHURRIED_S
        if goal.kind != "placed":
            note = parse_note(job.admin_comment)
            if is_late and not (note and note.ranks):
                return commands, True
            return commands + steering.to_explain(job, goal, pool), True
        is_borrower = survey.managed[job.id].request.preemptible
        if (is_late and is_borrower) or not self._timeouts.may_start(job, now):
            return commands, False
        return commands + steering.to_start(job, goal, pool), True

    def _in_the_way(self, job: SlurmJob, goal: Note, survey: Survey) -> list[SlurmJob]:
        """The borrowers that Slurm has started on the nodes of a job that is between two runs."""
        if job.phase is not Phase.PENDING or goal.kind != "placed":
            return []
        return [
            borrower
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

    def _goal(self, name: str, survey: Survey, now: float) -> Note:
        """The note that the job should have."""
        ranks = self._reconciler.ledger.nodes_of(name)
        if not ranks:
            return self._why_it_waits(name, now)
        nodes = [node for node in ranks if node]
        if held := [node for node in nodes if node in self._reconciler.held]:
            why = f"{held[0]} went down with many others, so the brake holds its repair"
            return Note("stalled", why, ranks)
        if len(nodes) < len(ranks):
            return Note("stalled", "it lost a node, and there is no other yet", ranks)
        closed = [node for node in nodes if not self._reconciler.ledger.is_open(node)]
        if closed and survey.jobs[name].phase is Phase.PENDING:
            state = "drained" if closed[0] in survey.drained else "not responding or failing"
            return Note("stalled", f"{closed[0]} is {state}, with no other yet", ranks)
        return Note("placed", ranks=ranks)

    def _why_it_waits(self, name: str, now: float) -> Note:
        wait = self._reconciler.waits.get(name)
        if wait is None:
            return Note("waiting", "it gave up its nodes")
        # The queue takes any job that would fit its partitions, were they empty and healthy.
        if name not in self._scheduler.jobs and wait.standing is not Standing.WAITING:
            return Note("refused", wait.why)
        if name not in self._explained:
            self._explained[name] = (now + _EXPLANATION_S, Note("waiting", wait.why))
        return self._explained[name][1]
