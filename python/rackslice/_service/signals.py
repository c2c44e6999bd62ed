"""Stopping between two turns of a loop, and not in the middle of one."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_STOPPING = (signal.SIGTERM, signal.SIGINT)


@contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    """Yield an event that SIGTERM or SIGINT sets. A second signal ends the process at once."""
    stop = threading.Event()

    def handle(number: int, frame: object) -> None:
        for each in _STOPPING:
            signal.signal(each, signal.SIG_DFL)
        # The handler may interrupt `stop.wait` while that holds the event's lock.
        threading.Thread(target=stop.set).start()

    earlier = {number: signal.signal(number, handle) for number in _STOPPING}
    try:
        yield stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
