"""Telling training jobs where their ranks are, and acting on what they report."""

import hashlib
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rackslice import (
    Action,
    ActionKind,
    Cause,
    ClaimKind,
    InvalidTypeError,
    InvalidValueError,
    Scheduler,
    SnapshotError,
)
from rackslice.host._reports import read_report
from rackslice.host._silence import Witness, silent_nodes

_BUDGET_WINDOW_S = 3600
# Finding out what a call would bring copies the scheduler. So the answer is kept for a second,
# or for longer in proportion to the copy's size.
_COPIED_BYTES_PER_S = 100_000
# After a checkpoint none is wanted for this long, so that the job sees that it was heard.
_ANSWER_S = 10
_BY_CHOICE = Cause.DEFRAG, Cause.REGROWTH


@dataclass
class _Job:
    generation: int = 0
    digest: str = ""
    """Of the ranks that `generation` stands for."""
    checkpoints: dict[str, str] = field(default_factory=dict)
    """By node, the last one that was passed on to the scheduler."""
    rejected_at: list[float] = field(default_factory=list)
    # The rest is not stored.
    witnesses: dict[str, Witness] = field(default_factory=dict)
    checkpoint_wanted: bool = False
    recheck_at: float = -math.inf
    reject_from: float = -math.inf
    ranks: list[dict[str, str] | None] = field(default_factory=list)
    saving_until: float = -math.inf
    saving_for: tuple[str | None, ...] = ()
    """It has been given these nodes, but keeps its `ranks` until it has a checkpoint."""


class Layouts:
    """Makes each job's layout, and turns its reports into `checkpointed` and `reject`.

    `address(job, node)` is the "host:port" on which that job's launcher may listen there, or
    `None` while that is not known. Store `state()` before a layout is delivered, and give it to the
    next `Layouts` after a restart. It reads the scheduler's clock. Call it from one thread.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        address: Callable[[str, str], str | None],
        *,
        state: Mapping[str, Any] | None = None,
        patience_s: float = 3.0,
        swap_budget: int = 32,
    ) -> None:
        if not (patience_s > 0 and swap_budget >= 0):
            raise InvalidValueError("patience_s must be above 0, and swap_budget at least 0")
        self._scheduler = scheduler
        self._address = address
        self._patience_s = patience_s
        self._swap_budget = swap_budget
        # One count serves all jobs, so that a name that is used again never repeats a generation.
        self._generation, self._jobs = (0, {}) if state is None else _restore(state)

    def layout(self, name: str) -> dict[str, Any]:
        """The job's layout as of now, for `json.dumps`. A queued job has no ranks."""
        job = self._refresh(name)
        return {
            "version": 1,
            "job": name,
            "generation": job.generation,
            "slice_size": self._scheduler.job(name).job.slice_size,
            "checkpoint_wanted": self.is_saving(name) or self._wants_checkpoint(name, job),
            "ranks": [rank and dict(rank) for rank in job.ranks],
        }

    def ask_first(self, actions: Iterable[Action]) -> None:
        """Have a job that these actions of `cycle` move or grow by choice save its state first."""
        scheduler = self._scheduler
        for action in actions:
            job = self._jobs.get(action.job)
            if job and job.ranks and all(job.ranks) and action.cause in _BY_CHOICE:
                job.saving_until = scheduler.now + scheduler.policy.eviction_grace_s
                job.saving_for = scheduler.nodes_of(action.job)

    def is_saving(self, name: str) -> bool:
        """Whether the job's old ranks must be left running. Its layout is the old one meanwhile."""
        job, scheduler = self._jobs.get(name), self._scheduler
        if job is None or scheduler.now >= job.saving_until or name not in scheduler.jobs:
            return False
        return scheduler.nodes_of(name) == job.saving_for

    def report(self, name: str, node: str, data: bytes) -> None:
        """Note the content of the job's report file on this node, for the next `apply`.

        The host vouches for `name` and `node`. Data that is no sound report is ignored.
        """
        if not isinstance(data, bytes):
            raise InvalidTypeError(f"a report must be bytes, not {type(data).__name__}")
        job, report = self._jobs.get(name), read_report(data, name)
        if job is None or report is None:
            return
        now = self._scheduler.now
        witness = job.witnesses.setdefault(node, Witness(report, now, now))
        witness.note(report, now, self._patience_s)

    def apply(self) -> tuple[Action, ...]:
        """Tell the scheduler what the reports prove at its `now`, and return the actions."""
        actions: list[Action] = []
        for name, job in list(self._jobs.items()):
            if name in self._scheduler.jobs:
                actions += self._reject_silent(name, job)
                actions += self._pass_on_checkpoint(name, job)
            else:
                del self._jobs[name]
        return tuple(actions)

    def state(self) -> dict[str, Any]:
        """What must outlive the host, for `json.dumps`. It changes seldom."""
        jobs = {
            name: {
                "generation": job.generation,
                "digest": job.digest,
                "checkpoints": dict(job.checkpoints),
                "rejected_at": list(job.rejected_at),
            }
            for name, job in self._jobs.items()
        }
        return {"version": 1, "generation": self._generation, "jobs": jobs}

    def _refresh(self, name: str) -> _Job:
        """The job's record, in a new generation if its ranks have changed."""
        if self.is_saving(name):
            return self._jobs[name]
        nodes = self._scheduler.nodes_of(name)
        ranks = [None if node is None else self._rank(name, node) for node in nodes]
        digest = hashlib.sha256(json.dumps(ranks).encode()).hexdigest()[:32]
        job = self._jobs.setdefault(name, _Job())
        if digest != job.digest:
            self._generation += 1
            job.generation, job.digest = self._generation, digest
            job.checkpoints.clear()
            job.witnesses = {node: job.witnesses[node] for node in nodes if node in job.witnesses}
            job.recheck_at = -math.inf
        job.ranks = ranks
        return job

    def _rank(self, name: str, node: str) -> dict[str, str] | None:
        address = self._address(name, node)
        if address is None:
            return None
        if not isinstance(address, str):
            raise InvalidTypeError(f"the address of {node} must be a str, not {address!r}")
        host, _, port = address.rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 65536):
            raise InvalidValueError(f"the address of {node} must be host:port, not {address!r}")
        return {"node": node, "rack": self._scheduler.node(node).rack, "address": address}

    def _wants_checkpoint(self, name: str, job: _Job) -> bool:
        scheduler = self._scheduler
        kinds = ClaimKind.DRAINING, ClaimKind.SHRUNK
        if not any(claim.job == name and claim.kind in kinds for claim in scheduler.waiting()):
            job.recheck_at = -math.inf
            return False
        if scheduler.now >= job.recheck_at:
            # A claim may as well wait for room or for its time. Only the scheduler knows which.
            copy, job.recheck_at = self._copy()
            job.checkpoint_wanted = any(it.job == name for it in copy.checkpointed(name).actions)
        return job.checkpoint_wanted

    def _copy(self) -> tuple[Scheduler, float]:
        """A scheduler to try a call on, and the time until which its answer is to be kept."""
        snapshot = self._scheduler.snapshot()
        keep_s = max(1, len(snapshot) / _COPIED_BYTES_PER_S)
        return Scheduler.restore(snapshot), self._scheduler.now + keep_s

    def _reject_silent(self, name: str, job: _Job) -> tuple[Action, ...]:
        now = self._scheduler.now
        lately = (it for it in job.witnesses.values() if now - it.changed_at <= self._patience_s)
        is_accused = any(witness.report.silent for witness in lately)
        if not is_accused or now < job.reject_from or self.is_saving(name):
            return ()
        self._refresh(name)
        nodes = self._scheduler.nodes_of(name)
        silent = silent_nodes(nodes, job.generation, job.witnesses, now, self._patience_s)
        recent = [at for at in job.rejected_at if now - at < _BUDGET_WINDOW_S]
        if not silent or len(recent) + len(silent) > self._swap_budget:
            return ()
        if not self._may_reject(name, silent):
            return ()
        job.rejected_at = recent + [now] * len(silent)
        return self._reject(name, silent)

    def _may_reject(self, name: str, nodes: Sequence[str]) -> bool:
        """False if the job would stall or be evicted: a silent rank may yet answer."""
        copy, until = self._copy()
        kinds = {action.kind for action in copy.reject(name, *nodes).actions if action.job == name}
        if kinds.isdisjoint((ActionKind.STALL, ActionKind.EVICT)):
            return True
        self._jobs[name].reject_from = until
        return False

    def _reject(self, name: str, nodes: Sequence[str]) -> tuple[Action, ...]:
        return self._scheduler.reject(name, *nodes).actions

    def _pass_on_checkpoint(self, name: str, job: _Job) -> tuple[Action, ...]:
        if not _new_checkpoints(job):
            return ()
        nodes = {rank["node"] for rank in self._refresh(name).ranks if rank}
        new = {node: token for node, token in _new_checkpoints(job).items() if node in nodes}
        if not new:
            return ()
        job.checkpoints.update(new)
        job.saving_until = -math.inf
        # The job waits for an answer, so its request is taken back even if nothing moves.
        job.checkpoint_wanted, job.recheck_at = False, self._scheduler.now + _ANSWER_S
        return self._scheduler.checkpointed(name).actions


def _new_checkpoints(job: _Job) -> dict[str, str]:
    return {
        node: witness.report.checkpoint
        for node, witness in job.witnesses.items()
        if witness.report.checkpoint is not None
        and witness.report.generation == job.generation
        and witness.report.checkpoint != job.checkpoints.get(node)
    }


def _restore(state: Mapping[str, Any]) -> tuple[int, dict[str, _Job]]:
    try:
        if state["version"] != 1:
            raise SnapshotError(f"the layouts' state has the unknown version {state['version']!r}")
        jobs = {
            name: _Job(
                int(job["generation"]),
                str(job["digest"]),
                dict(job["checkpoints"]),
                [float(at) for at in job["rejected_at"]],
            )
            for name, job in state["jobs"].items()
        }
        return int(state["generation"]), jobs
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise SnapshotError(f"the layouts' state is damaged: {error!r}") from None
