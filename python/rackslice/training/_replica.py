"""Recovery inside the process, for workers that each hold the whole state."""

import logging
import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from rackslice import InvalidValueError, RacksliceError
from rackslice.training._checkpoint import Checkpoint
from rackslice.training._group import Group
from rackslice.training._membership import POLL_S, Membership
from rackslice.training._state import State, Stateful, read_step
from rackslice.training._termination import deferred_sigterm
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
        self._checkpoint = None if checkpoint is None else Checkpoint(Path(checkpoint), read_step)
        self._backend = backend
        self._timeout = timedelta(seconds=timeout_s)
        self._membership: Membership | None = None
        self._terminated = threading.Event()
        # The main thread holds this whenever it may change the state.
        self._state_lock = threading.Lock()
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
        At SIGTERM the last finished step is saved to the checkpoint file, if there is one.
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
            if self._checkpoint:
                hooks.enter_context(deferred_sigterm(self._terminated, self._save_last_step))
            group = None
            while group := _next_group(group, self._terminated):
                if self._train_in(group, train):
                    return
                if self._terminated.is_set():
                    return
                with self._state_lock:
                    self._state.roll_back()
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
        with Membership(group, self._terminated, self._give_up) as membership:
            self._membership = membership
            try:
                membership.form(self._backend, self._timeout)
                with self._state_lock:
                    self._share_state()
                    train()
                self._has_trained = True
                # Until all are done, a peer may yet need this one's state.
                dist.barrier()
            except RuntimeError as error:  # What every backend raises.
                if not self._can_recover(membership, error):
                    raise
                if not self._terminated.is_set():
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
        """Bring every rank to the latest step that any has, or that the checkpoint has."""
        rank = dist.get_rank()
        own = self.step if self._has_state else -1
        gathered = [(-1, -1)] * dist.get_world_size()
        dist.all_gather_object(gathered, (own, self._saved_step() if rank == 0 else -1))
        steps, saved = [step for step, _ in gathered], gathered[0][1]
        latest = max(steps)
        starts_over = latest < 0 or latest < saved
        if min(steps) == latest and not starts_over:
            return
        if (
            latest < 0
            and self._checkpoint
            and not (folder := self._checkpoint.path.parent).is_dir()
        ):
            raise InvalidValueError(f"the checkpoint's folder {folder} does not exist")
        source = 0 if starts_over else steps.index(latest)
        if rank == source and starts_over and self._checkpoint and self._checkpoint.path.exists():
            self._load(self._checkpoint.path.read_bytes())
        # It arrives whole before any of it is used, so a failure here leaves no state half changed.
        parcel = [self._state.dump() if rank == source else b""]
        dist.broadcast_object_list(parcel, src=source)
        if rank != source and (own < latest or starts_over):
            self._load(parcel[0])
        self._has_state = True

    def _load(self, data: bytes) -> None:
        self._has_state = False
        self._state.load(data)
        self._has_state = True

    def _saved_step(self) -> int:
        try:
            return self._checkpoint.step() if self._checkpoint else -1
        except OSError as error:
            # Ranks that have the state need no file.
            _log.warning("rackslice: cannot read the checkpoint: %s", error)
            return -1

    def _save_last_step(self) -> None:
        """Every worker offers its step, since any other may be dead, or one step behind."""
        with self._state_lock:
            self._offer_step()

    def _give_up(self) -> None:
        """The main thread sleeps for good. torchrun restarts this node's workers."""
        _log.error("rackslice: gloo does not return after step %d, so this worker ends", self.step)
        try:
            self._offer_step()
        finally:
            os._exit(1)

    def _offer_step(self) -> None:
        if self._checkpoint and self._has_state and self.step and not self._is_updating:
            self._state.roll_back()
            self._checkpoint.save(self.step, self._state.dump)

    def _save(self, checkpoint: Checkpoint, membership: Membership) -> None:
        checkpoint.save(self.step, self._state.dump)
        # A rank that was replaced does not answer for the job.
        if ask().group != membership.group:
            return
        view = ask(checkpointed=True)
        # The other ranks wait for this one, so no step is made that a move of them all would lose.
        deadline = time.monotonic() + _HOLD_S
        while view.checkpoint_given and time.monotonic() < deadline:
            if self._terminated.wait(POLL_S):
                break
            view = ask()
        membership.checkpoint_wanted = False
        if view.group != membership.group or self._terminated.is_set():
            membership.ended.set()


def _next_group(last: Group | None, terminated: threading.Event) -> Group | None:
    """Wait for a group after `last`. `None` if some rank has finished, or this one must end."""
    while not terminated.is_set() and not (view := ask(recovers=True)).closed:
        if view.group is not None and view.group != last:
            return view.group
        time.sleep(POLL_S)
    return None
