"""Giving up, for a while, on a job that Slurm will not start where it was pinned."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from rackslice._slurm.jobs import Phase, SlurmJob
from rackslice._slurm.notes import Note, lists_ranks
from rackslice._slurm.requests import terms_of
from rackslice._slurm.survey import Survey

# One refusal may be a race with the job's own start or end.
_MOST_REFUSALS = 4
# slurmd revokes a requeued job's credential, and takes a new one only from a later second.
_REVOCATION_S = 1.0
# With these reasons Slurm has tried the job, and said no. Others say that it has not got to it yet.
_ANSWER = re.compile(r"Assoc|QOS|Max|Account|Invalid|Partition|Licenses|JobArray")
# How long such a reason must last. It is short, since Slurm meanwhile starts no job of lower
# priority in the same reservation, but by backfill.
_ANSWER_S = 5.0


@dataclass
class _Attempt:
    goals: Sequence[Note]
    restarts: int
    since: float
    unanswered: float
    """When Slurm had last given no answer."""
    refusals: int = 0


class StartTimeouts:
    """Without it, a job that Slurm refuses would keep its nodes idle for ever. Jobs go by key."""

    def __init__(self, timeout_s: float, guess_again: Callable[[SlurmJob], bool]) -> None:
        self._timeout_s = timeout_s
        self._guess_again = guess_again
        self._attempts: dict[str, _Attempt] = {}
        self._requeued: dict[tuple[str, int], float] = {}
        self._aside: dict[str, tuple[float, Note]] = {}

    def set_aside(self, jobs: Mapping[str, SlurmJob], now: float) -> dict[str, Note]:
        """Begin a turn: the reason for each job that is not to be placed for now."""
        waiting = {job.key: job for job in jobs.values() if job.phase is not Phase.RUNNING}
        self._attempts = {name: each for name, each in self._attempts.items() if name in waiting}
        self._requeued = {
            key: self._requeued.get(key, now)
            for key in ((name, job.restarts) for name, job in waiting.items() if job.restarts)
        }
        # It stays aside at least until it has lost its pin.
        self._aside = {
            name: entry
            for name, entry in self._aside.items()
            if name in waiting and (now < entry[0] or lists_ranks(waiting[name].admin_comment))
        }
        return {name: reason for name, (_, reason) in self._aside.items()}

    def may_start(self, job: SlurmJob, now: float) -> bool:
        requeued = self._requeued.get((job.key, job.restarts), float("-inf"))
        return job.key not in self._aside and now >= requeued + _REVOCATION_S

    def watch(self, key: str, goals: Sequence[Note], survey: Survey, now: float) -> None:
        """Look at a pending job on every turn."""
        parts = survey.parts[key]
        if goals[0].kind != "placed":
            self._attempts.pop(key, None)
            return
        attempt = self._attempts.get(key)
        if attempt is None or (attempt.goals, attempt.restarts) != (goals, parts[0].restarts):
            attempt = self._attempts[key] = _Attempt(goals, parts[0].restarts, now, now)
        if any(job.admin_comment != str(goal) for job, goal in zip(parts, goals, strict=True)):
            attempt.since = attempt.unanswered = now
            return
        pairs = zip(parts, goals, strict=True)
        answers = [job for job, goal in pairs if _is_answered(job, goal, survey)]
        if not answers:
            attempt.unanswered = now
        is_final = now - attempt.unanswered > _ANSWER_S
        if refused := [job for job in parts if job.reason == "BadConstraints"]:
            self._misfit(refused[0], survey, now)
        elif is_final and answers[0].reason == "Resources":
            self._misfit(answers[0], survey, now)
        elif is_final or now - attempt.since > self._timeout_s:
            reason = (answers or parts)[0].reason
            self._give_up(key, f"Slurm did not start it on its nodes ({reason})", now)

    def refused(self, key: str, cause: str, now: float) -> None:
        """Slurm refused a command for this job."""
        if attempt := self._attempts.get(key):
            attempt.refusals += 1
            if attempt.refusals >= _MOST_REFUSALS:
                self._give_up(key, f"Slurm refused its nodes ({cause})", now)

    def _misfit(self, job: SlurmJob, survey: Survey, now: float) -> None:
        reason = f"Slurm refused its nodes ({job.reason})"
        has_segments = bool(survey.site.pool.block_size) and job.node_count > 1
        if (has_segments or job.node_count == 1) and self._guess_again(job):
            self._give_up(job.key, reason, now - self._timeout_s)
        else:
            hint = "; does --segment equal the slice size?" * has_segments
            # A job that the site opted in goes back to Slurm, which may find it other nodes.
            is_final = terms_of(job).by_site and not job.restarts
            self._give_up(job.key, reason + hint, now, "refused" if is_final else "waiting")

    def _give_up(self, key: str, reason: str, now: float, kind: str = "waiting") -> None:
        del self._attempts[key]
        self._aside[key] = (now + self._timeout_s, Note(kind, reason))


def _is_answered(job: SlurmJob, goal: Note, survey: Survey) -> bool:
    if job.reason.startswith("ReqNodeNotAvail"):
        return not job.restarts
    if job.reason != "Resources":
        return _ANSWER.match(job.reason) is not None
    # Where nobody is about to leave, it lacks resources only if it does not fit. A job of several
    # nodes that has run before has fitted, and has much to lose.
    if job.node_count == 1:
        return survey.being_left.isdisjoint(goal.ranks)
    return not job.restarts and survey.in_use.isdisjoint(goal.ranks)
