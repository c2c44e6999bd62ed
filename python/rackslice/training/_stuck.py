"""Noticing that gloo has left the main thread waiting in a group that has ended.

If a connection ends in the middle of a transfer, gloo does not wake those who wait for that
transfer, and nothing else can. They would sleep for the group's whole time-out.
"""

import sys
import threading
import time

import torch.distributed as dist

_PATIENCE_S = 10
# gloo's own threads poll, so even a process that waits uses a little.
_IDLE_CPU_SHARE = 0.02
_WAITING_MODULES = ("torch.distributed", "torch.autograd", "torch.nn.parallel")


class Sleeper:
    """The thread that makes it. One other thread asks about it, several times a second."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()
        self._since: tuple[float, float] | None = None

    def is_stuck(self) -> bool:
        """Whether it has long been in a collective while the process did nothing."""
        now, cpu_s = time.monotonic(), time.process_time() - time.thread_time()
        module = sys._current_frames()[self._thread].f_globals.get("__name__", "")
        may_wait = module.startswith(_WAITING_MODULES) and dist.is_initialized()
        if not (may_wait and "gloo" in dist.get_backend_config()):
            self._since = None
        elif self._since is None or cpu_s - self._since[1] > _IDLE_CPU_SHARE * _PATIENCE_S:
            self._since = now, cpu_s
        return self._since is not None and now - self._since[0] >= _PATIENCE_S
