"""A worker's time in one process group: forming it, being woken when it ends, and leaving it."""

import gc
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

import torch.distributed as dist
from torch.distributed import distributed_c10d

from rackslice.training._connections import Connections
from rackslice.training._group import Group
from rackslice.training._stuck import Sleeper
from rackslice.training._worker import ask

POLL_S = 0.1
# These two waits cannot be interrupted, so they are short. If one runs out, all ranks try again.
_STORE_TIMEOUT = timedelta(seconds=5)
_CONNECT_TIMEOUT = timedelta(seconds=60)
_FREEING_S = 1


class Membership:
    """Between `__enter__` and `__exit__`, a thread breaks the group as soon as it has ended."""

    def __init__(
        self, group: Group, terminated: threading.Event, give_up: Callable[[], None]
    ) -> None:
        """Once `terminated` is set, the group has ended for this worker.

        `give_up` is called on another thread if this one cannot be woken.
        """
        self._give_up = give_up
        self._sleeper = Sleeper()
        self.group = group
        self._terminated = terminated
        self.ended = threading.Event()
        self.checkpoint_wanted = False
        workers = int(os.environ["LOCAL_WORLD_SIZE"])
        self._rank = group.node_rank * workers + int(os.environ["LOCAL_RANK"])
        self._size = group.nodes * workers
        self._connections = Connections()
        self._leaving = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="rackslice", daemon=True)

    def __enter__(self) -> "Membership":
        self._watcher.start()
        return self

    def __exit__(self, error_type: object, *error: object) -> None:
        self._leaving.set()
        self._watcher.join()
        if error_type is not None:
            with suppress(OSError):
                self.end()
        if self.ended.is_set():
            self._break()
        # gloo can miss a connection's end, and then a group's destructor waits for its time-out.
        ended = list(distributed_c10d._world.pg_map) if self.ended.is_set() else []
        if dist.is_initialized():
            dist.destroy_process_group()
        # Wrappers, such as DDP's, keep their hooks until they are freed. They must not be the last
        # to hold a group, which they would free with the GIL held.
        gc.collect()
        freeing = threading.Thread(target=ended.clear, name="rackslice", daemon=True)
        freeing.start()
        freeing.join(_FREEING_S)
        # torch names groups by this count, which must agree with a new worker's. It counts one
        # that failed to form too.
        distributed_c10d._world.group_count = 0

    def form(self, backend: str | None, timeout: timedelta) -> None:
        """Make this group torch's default process group."""
        group = self.group
        self._export()
        store = dist.TCPStore(group.store_host, group.store_port, timeout=_STORE_TIMEOUT)
        store.set_timeout(timeout)
        # A new worker may take long to start, and this wait for it can be interrupted.
        if store.add("rackslice/arrived", 1) == self._size:
            store.set("rackslice/all", "")
        store.wait(["rackslice/all"])
        # Each call would wrap the hook once more, under the rank of the time.
        excepthook = sys.excepthook
        dist.init_process_group(
            backend, store=store, rank=self._rank, world_size=self._size, timeout=_CONNECT_TIMEOUT
        )
        sys.excepthook = excepthook
        dist.group.WORLD.set_timeout(timeout)
        store.set_timeout(timeout)
        self._connections.note_hosts()

    def end(self) -> None:
        """End the group on every node."""
        ask(recovers=True, end=self.group)
        self.ended.set()

    def _export(self) -> None:
        group = self.group
        group.export_slice()
        os.environ.update(
            RANK=str(self._rank),
            ROLE_RANK=str(self._rank),
            WORLD_SIZE=str(self._size),
            ROLE_WORLD_SIZE=str(self._size),
            GROUP_RANK=str(group.node_rank),
            GROUP_WORLD_SIZE=str(group.nodes),
            MASTER_ADDR=group.store_host,
            MASTER_PORT=str(group.store_port),
        )

    def _watch(self) -> None:
        while not self._leaving.wait(POLL_S):
            try:
                view = ask(recovers=True)
            except OSError:
                # With no launcher this node has no rank. The main thread finds that out next.
                self.ended.set()
            else:
                self.checkpoint_wanted = view.checkpoint_wanted and not view.checkpoint_given
                if view.group != self.group or view.closed or self._terminated.is_set():
                    self.ended.set()
            # Again and again, since the main thread may be about to connect.
            if self.ended.is_set():
                self._break()
                if self._sleeper.is_stuck():
                    self._give_up()

    def _break(self) -> None:
        self._connections.cut()
        for process_group in list(distributed_c10d._world.pg_map):
            process_group.abort()
