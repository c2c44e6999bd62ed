"""Putting off SIGTERM until a last piece of work is done.

Python runs a signal's handler only on the main thread, and not while that waits inside torch. So a
thread learns of the signal from the wake-up descriptor, which is written to at once.
"""

import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_STOP = 0
_log = logging.getLogger("rackslice.training")


@contextmanager
def deferred_sigterm(received: threading.Event, last_work: Callable[[], None]) -> Iterator[None]:
    """At SIGTERM, set `received` and call `last_work` on another thread.

    The block should then end soon. The signal takes its course once both are done.
    """
    handler = signal.getsignal(signal.SIGTERM)
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or handler in (None, signal.SIG_IGN):
        yield
        return
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    is_deferred = True

    def wait() -> None:
        while (number := os.read(reader, 1)[0]) not in (signal.SIGTERM, _STOP):
            pass
        if number == signal.SIGTERM:
            received.set()
            try:
                last_work()
            except Exception:
                _log.exception("rackslice: could not save before the end")

    def restore() -> None:
        nonlocal is_deferred
        if is_deferred:
            is_deferred = False
            signal.signal(signal.SIGTERM, handler)
            signal.set_wakeup_fd(wakeup)

    thread = threading.Thread(target=wait, name="rackslice", daemon=True)
    thread.start()
    wakeup = signal.set_wakeup_fd(writer)
    # The handler writes too, in case the script takes the wake-up descriptor for itself.
    signal.signal(signal.SIGTERM, lambda number, frame: os.write(writer, bytes([number])))
    _in_forked_children(restore)
    try:
        yield
    finally:
        os.write(writer, bytes([_STOP]))
        thread.join()
        restore()
        os.write(writer, bytes([_STOP]))
        came_late = signal.SIGTERM in os.read(reader, 4096)
        os.close(reader)
        os.close(writer)
        if received.is_set() or came_late:
            signal.raise_signal(signal.SIGTERM)
            # The script's own handler has returned, but the training cannot go on.
            raise SystemExit(128 + signal.SIGTERM)


def _in_forked_children(restore: Callable[[], None]) -> None:
    """A child, such as a pool's, shares the pipe. Its SIGTERM must end it, and not its parent."""
    forking = threading.local()

    def block() -> None:
        forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, forking.mask)

    os.register_at_fork(after_in_child=restore)
    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=unblock)
