"""Cutting a process group's TCP connections, to wake whatever waits on a peer that is frozen.

Neither a store's client nor gloo can be aborted: they would wait for their time-out.
"""

import os
import socket
import stat
from collections.abc import Iterator
from contextlib import suppress


class Connections:
    """The connections that this process opens from now on, to the hosts of one group."""

    def __init__(self) -> None:
        self._earlier = {ends for _, ends in _connected()}
        self._hosts: set[str] | None = None

    def note_hosts(self) -> None:
        """The group is formed, so a later connection to any other host is not one of its own."""
        self._hosts = {ends[1][0] for _, ends in _connected() if ends not in self._earlier}

    def cut(self) -> None:
        for connection, ends in _connected():
            if ends not in self._earlier and (self._hosts is None or ends[1][0] in self._hosts):
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)


_Address = tuple[str, int]


def _connected() -> Iterator[tuple[socket.socket, tuple[_Address, _Address]]]:
    """A duplicate of each connected TCP socket, with its own address and its peer's."""
    for name in os.listdir("/dev/fd"):
        # Any descriptor may be closed by another thread meanwhile.
        with suppress(OSError):
            if not stat.S_ISSOCK(os.fstat(int(name)).st_mode):
                continue
            duplicate = os.dup(int(name))
            try:
                # Without the flag, a default time-out would make the shared socket non-blocking.
                kind = socket.SOCK_STREAM | getattr(socket, "SOCK_NONBLOCK", 0)
                connection = socket.socket(type=kind, fileno=duplicate)
            except OSError:
                os.close(duplicate)
                continue
            with connection:
                is_stream = connection.getsockopt(socket.SOL_SOCKET, socket.SO_TYPE) == (
                    socket.SOCK_STREAM
                )
                if is_stream and connection.family in (socket.AF_INET, socket.AF_INET6):
                    yield connection, (connection.getsockname()[:2], connection.getpeername()[:2])
