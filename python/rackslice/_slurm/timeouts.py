"""Giving up, for a while, on a job that Slurm will not start where it was pinned."""

from collections.abc import Mapping
from dataclasses import dataclass

from rackslice._slurm.jobs import Phase, SlurmJob
from rackslice._slurm.notes import Note

# One refusal may be a race with the job's own start or end.
_MOST_REFUSALS = 4
# slurmd revokes a requeued job's credential, and takes a new one only from a later second.
_REVOCATION_S = 1.0


@dataclass
class _Attempt:
    goal: Note
    restarts: int
    since: float
    refusals: int = 0


class StartTimeouts:
    """Without it, a job that is over a limit of Slurm's would keep its nodes idle for ever."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._attempts: dict[str, _Attempt] = {}
        self._requeued: dict[tuple[str, int], float] = {}
        self._aside: dict[str, tuple[float, str]] = {}

    def set_aside(self, jobs: Mapping[str, SlurmJob], now: float) -> dict[str, str]:
        """Begin a turn: the reason for each job that is not to be placed for now."""
        waiting = {name: job for name, job in jobs.items() if job.phase is not Phase.RUNNING}
        self._attempts = {name: each for name, each in self._attempts.items() if name in waiting}
        self._requeued = {
            key: self._requeued.get(key, now)
            for key in ((name, job.restarts) for name, job in waiting.items() if job.restarts)
        }
        self._aside = {
            name: entry for name, entry in self._aside.items() if name in waiting and now < entry[0]
        }
        return {name: reason for name, (_, reason) in self._aside.items()}

    def may_start(self, job: SlurmJob, now: float) -> bool:
        requeued = self._requeued.get((job.id, job.restarts), float("-inf"))
        return job.id not in self._aside and now >= requeued + _REVOCATION_S

    def watch(self, job: SlurmJob, goal: Note, now: float, *, uses_blocks: bool) -> None:
        """Look at a pending job on every turn."""
        if goal.kind != "placed":
            self._attempts.pop(job.id, None)
            return
        attempt = self._attempts.get(job.id)
        if attempt is None or (attempt.goal, attempt.restarts) != (goal, job.restarts):
            attempt = self._attempts[job.id] = _Attempt(goal, job.restarts, now)
        if job.admin_comment != str(goal):
            attempt.since = now
        elif job.reason == "BadConstraints":
            hint = "; does --segment equal the slice size?" if uses_blocks else ""
            self._give_up(job.id, f"Slurm refused its nodes (BadConstraints){hint}", now)
        elif now - attempt.since > self._timeout_s:
            self._give_up(job.id, f"Slurm did not start it on its nodes ({job.reason})", now)

    def refused(self, name: str, cause: str, now: float) -> None:
        """Slurm refused a command for this job."""
        if attempt := self._attempts.get(name):
            attempt.refusals += 1
            if attempt.refusals >= _MOST_REFUSALS:
                self._give_up(name, f"Slurm refused its nodes ({cause})", now)

    def _give_up(self, name: str, reason: str, now: float) -> None:
        del self._attempts[name]
        self._aside[name] = (now + self._timeout_s, reason)
