"""Recovery inside the process, for workers that each hold the whole state."""

import gc
import logging
import os
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from rackslice import InvalidValueError, RacksliceError
from rackslice._files import write_atomically
from rackslice.training._group import Group
from rackslice.training._membership import POLL_S, Membership
from rackslice.training._state import State, Stateful
from rackslice.training._worker import LAUNCHER_VARIABLE, ask

# An error is a peer's doing if word of the group's end follows within this time.
_NEWS_S = 2
_MOST_OWN_FAILURES = 3
_HOLD_S = 10
_log = logging.getLogger("rackslice.training")


class _GroupEndedError(RuntimeError):
    pass


class Replica:
    """One worker's copy of a job's state, which outlives the job's process groups.

    `state` names the objects that have `state_dict` and `load_state_dict`: the bare model, the
    optimizer and so on. `checkpoint` is a file that every node can reach. `backend` and
    `timeout_s` are the process group's.
    """

    _has_run = False

    def __init__(
        self,
        state: Mapping[str, Stateful],
        *,
        checkpoint: str | os.PathLike[str] | None = None,
        backend: str | None = None,
        timeout_s: float = 1800.0,
    ) -> None:
        if not timeout_s > 0:
            raise InvalidValueError(f"timeout_s must be above 0, not {timeout_s!r}")
        self._state = State(state)
        self._checkpoint = None if checkpoint is None else Path(checkpoint)
        self._backend = backend
        self._timeout = timedelta(seconds=timeout_s)
        self._membership: Membership | None = None
        self._has_state = False
        self._is_updating = False
        self._has_trained = False
        self._own_failures = 0

    @property
    def step(self) -> int:
        """How many steps the job has finished."""
        return self._state.step

    def run(self, train: Callable[[], object]) -> None:
        """Call `train` in each process group that the job has, until it returns on every rank.

        Before each call, torch's default group is formed and every rank has the latest state.
        """
        if LAUNCHER_VARIABLE not in os.environ:
            raise RacksliceError("a Replica runs under torchrun --rdzv-backend=rackslice")
        if dist.is_initialized():
            raise RacksliceError("a Replica forms the process group: leave out init_process_group")
        if Replica._has_run:
            # A replacement would start in the first run, and meet peers that are in the second.
            raise RacksliceError("a process may call run once: put every phase in one function")
        Replica._has_run = True
        with ExitStack() as hooks:
            for optimizer in self._state.optimizers:
                hooks.enter_context(optimizer.register_step_pre_hook(self._before_update))
            group = None
            while group := _next_group(group):
                if self._train_in(group, train):
                    return
                self._state.roll_back()
                # The last group's wrappers, such as DDP's, keep their hooks until they are freed.
                gc.collect()
        if not self._has_trained:
            raise RacksliceError("a rank has finished, so the group cannot be formed again")

    def commit(self, *, checkpoint: bool = False) -> None:
        """Count a step as finished. Call it after the update, with no collective in between.

        Rank 0 saves a checkpoint if `checkpoint` is true, or if the host wants one.
        """
        membership = self._membership
        if membership is None:
            raise RacksliceError("commit belongs in the function that is given to run")
        if checkpoint and self._checkpoint is None:
            raise InvalidValueError("this Replica was given no checkpoint file")
        self._state.step += 1
        self._state.keep()
        self._is_updating, self._own_failures = False, 0
        if (
            self._checkpoint
            and (checkpoint or membership.checkpoint_wanted)
            and not dist.get_rank()
        ):
            self._save(self._checkpoint, membership)
        if membership.ended.is_set():
            raise _GroupEndedError("the process group has ended")

    def _train_in(self, group: Group, train: Callable[[], object]) -> bool:
        """Whether the training came to its end in this group."""
        with Membership(group) as membership:
            self._membership = membership
            try:
                membership.form(self._backend, self._timeout)
                self._share_state()
                train()
                self._has_trained = True
                # Until all are done, a peer may yet need this one's state.
                dist.barrier()
            except RuntimeError as error:  # What every backend raises.
                if not self._can_recover(membership, error):
                    raise
                reason = str(error).partition("\n")[0]
                _log.warning("rackslice: regrouping after step %d: %s", self.step, reason)
                return False
            finally:
                self._membership = None
        return True

    def _can_recover(self, membership: Membership, error: RuntimeError) -> bool:
        if not membership.ended.wait(_NEWS_S):
            self._own_failures += 1
            membership.end()
        if self._is_updating:
            error.add_note("It came between the optimizer's step and commit: the state is lost.")
            return False
        return self._own_failures < _MOST_OWN_FAILURES

    def _before_update(self, *arguments: object) -> None:
        if self._membership is None or self._is_updating:
            return
        # A device's collectives are not waited for, and an aborted one leaves rubbish behind.
        if torch.accelerator.is_available():
            torch.accelerator.synchronize()
        if self._membership.ended.is_set():
            raise _GroupEndedError("the process group has ended")
        self._is_updating = True

    def _share_state(self) -> None:
        """Bring every rank to the latest step that any has, or else to the checkpoint."""
        steps = [-1] * dist.get_world_size()
        dist.all_gather_object(steps, self.step if self._has_state else -1)
        latest, rank = max(steps), dist.get_rank()
        if min(steps) == latest >= 0:
            return
        source = steps.index(latest)
        if rank == source and latest < 0 and self._checkpoint and self._checkpoint.exists():
            self._state.load(self._checkpoint.read_bytes())
        # It arrives whole before any of it is used, so a failure here leaves no state half changed.
        parcel = [self._state.dump() if rank == source else b""]
        dist.broadcast_object_list(parcel, src=source)
        if rank != source and (steps[rank] < latest or latest < 0):
            self._has_state = False
            self._state.load(parcel[0])
        self._has_state = True

    def _save(self, path: Path, membership: Membership) -> None:
        data = self._state.dump()
        # A rank that was replaced must not put an old state over its successor's.
        if ask().group != membership.group:
            return
        write_atomically(path, data)
        view = ask(checkpointed=True)
        # The other ranks wait for this one, so no step is made that a move of them all would lose.
        deadline = time.monotonic() + _HOLD_S
        while view.checkpoint_given and time.monotonic() < deadline:
            time.sleep(POLL_S)
            view = ask()
        membership.checkpoint_wanted = False
        if view.group != membership.group:
            membership.ended.set()


def _next_group(last: Group | None) -> Group | None:
    """Wait for a group after `last`. `None` if some rank has finished."""
    while not (view := ask(recovers=True)).closed:
        if view.group is not None and view.group != last:
            return view.group
        time.sleep(POLL_S)
    return None
