"""Writes that run beside the controller's loop, one at a time for each object."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from rackslice._kube.client import Json
from rackslice._kube.client.api import ApiError
from rackslice._kube.client.watch import Post, Table
from rackslice._service.journal import Journal
from rackslice.host._backoff import Backoff

_THREADS = 8
# The object changed or went while the write was on its way. Nothing is wrong.
_RACES = (404, 409)
_FORGET_S = 120


@dataclass(frozen=True)
class Write:
    """One step toward the stored state. If it fails, it is worked out afresh, not repeated."""

    target: str
    workload: str | None
    summary: str
    send: Callable[[], Json]
    table: Table[Any]
    claim: tuple[str, int] | None = None
    """The node and GPUs that a pin takes before the cache can show it."""


class Writer:
    """Urgent writes have threads of their own, so a swap never queues behind a job's start."""

    def __init__(
        self,
        post: Post,
        journal: Journal,
        wake: Callable[[str], None],
        failed: Callable[[Write, ApiError], None],
        *,
        dry_run: bool,
    ) -> None:
        self._post = post
        self._journal = journal
        self._wake = wake
        self._failed = failed
        self._dry_run = dry_run
        self._lanes = {urgent: ThreadPoolExecutor(_THREADS) for urgent in (True, False)}
        self._busy: dict[str, Write] = {}
        self._claimed: dict[str, int] = {}
        self._retry_at: dict[str, float] = {}
        self._backoffs: dict[str, tuple[Backoff, float]] = {}
        self._rehearsed: dict[str, str] = {}

    def claimed_gpus(self, node: str) -> int:
        return self._claimed.get(node, 0)

    def busy(self, target: str) -> bool:
        return target in self._busy

    def submit(self, write: Write, *, urgent: bool = True) -> None:
        if self._dry_run:
            if self._rehearsed.get(write.target) != write.summary:
                self._rehearsed[write.target] = write.summary
                self._journal.write("dry-run", f"would {write.summary}")
        elif write.target not in self._busy:
            self._busy[write.target] = write
            if write.claim:
                node, gpus = write.claim
                self._claimed[node] = self.claimed_gpus(node) + gpus
            future = self._lanes[urgent].submit(write.send)
            future.add_done_callback(lambda done: self._post(partial(self._finish, write, done)))

    def wake_due(self) -> float | None:
        """End the back-offs that are over, and return the seconds until the next one is."""
        now = time.monotonic()
        for target in [target for target, due in self._retry_at.items() if due <= now]:
            del self._retry_at[target]
            self._free(self._busy[target])
        for target in [key for key, (_, last) in self._backoffs.items() if now - last > _FORGET_S]:
            del self._backoffs[target]
        return min(self._retry_at.values()) - now if self._retry_at else None

    def close(self) -> None:
        """Drop the writes that have not begun, and wait for the rest."""
        for lane in self._lanes.values():
            lane.shutdown(cancel_futures=True)

    def _finish(self, write: Write, done: "Future[Json]") -> None:
        try:
            answer = done.result()
        except ApiError as error:
            if error.status not in _RACES:
                self._failed(write, error)
            backoff, _ = self._backoffs.get(write.target, (Backoff(first_s=0.05), 0))
            self._backoffs[write.target] = backoff, time.monotonic()
            self._retry_at[write.target] = time.monotonic() + backoff.failed()
            return
        self._backoffs.pop(write.target, None)
        if answer.get("kind") != "Status":
            write.table.note_write(answer)
        self._free(write)

    def _free(self, write: Write) -> None:
        del self._busy[write.target]
        if write.claim:
            node, gpus = write.claim
            self._claimed[node] -= gpus
        if write.workload:
            self._wake(write.workload)
