"""The relays' connections, held by a thread of their own so that none can delay the loop."""

import asyncio
import resource
import threading
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple, Self

from rackslice import InvalidValueError, RacksliceError
from rackslice._service import frames
from rackslice._service.frames import Kind, frame, read_frame
from rackslice._service.web import listen

_CREDENTIAL_S = 5
_BETWEEN_REPORTS_S = 0.1
# Connections whose credential is still to be checked.
_MOST_UNIDENTIFIED_FROM_A_HOST = 4


class Caller(NamedTuple):
    """Whom a credential proves a relay to be."""

    workload: str
    uid: str
    """The workload's, as in its record."""
    rank: int
    node: str
    address: str
    """Where its launcher listens."""


class _Line:
    """Holds only the latest frame of each kind, however slowly its relay reads."""

    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self.writer = writer
        self._unsent: dict[Kind, bytes] = {}
        self._has_unsent = asyncio.Event()

    def put(self, kind: Kind, framed: bytes) -> None:
        self._unsent[kind] = framed
        self._has_unsent.set()

    async def keep_sending(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(frames.BEAT_S):
                    await self._has_unsent.wait()
            self._has_unsent.clear()
            unsent, self._unsent = self._unsent, {}
            self.writer.write(b"".join(unsent.values()) or frame(Kind.BEAT))
            await self.writer.drain()


class News(NamedTuple):
    connected: dict[Caller, bool]
    """Those that have called, or have hung up."""
    reports: dict[Caller, bytes]


class Switchboard:
    """A context manager. `identify` may block, and refuses by raising a `RacksliceError`.

    It and `wake`, which says that there is news to `take`, are called from other threads.
    """

    def __init__(
        self,
        address: tuple[str, int],
        identify: Callable[[bytes], Caller],
        wake: Callable[[], object],
    ) -> None:
        self._socket = listen(address)
        self.port: int = self._socket.getsockname()[1]
        self._identify = identify
        self._wake = wake
        self._lines: dict[Caller, _Line] = {}
        self._unidentified: Counter[str] = Counter()
        self._news = News({}, {})
        self._lock = threading.Lock()
        self._loop = asyncio.new_event_loop()
        self._stop = asyncio.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        # Each rank takes a file descriptor.
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join(_CREDENTIAL_S)

    def take(self) -> News:
        with self._lock:
            news, self._news = self._news, News({}, {})
        return news

    def send(self, callers: Collection[Caller], kind: Kind, data: bytes = b"") -> None:
        self._loop.call_soon_threadsafe(self._put, list(callers), kind, frame(kind, data))

    def _put(self, callers: list[Caller], kind: Kind, framed: bytes) -> None:
        for line in filter(None, map(self._lines.get, callers)):
            line.put(kind, framed)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        server = await asyncio.start_server(self._answer, sock=self._socket, backlog=1024)
        await self._stop.wait()
        server.close()

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await self._hold(await self._recognise(reader, writer), reader, _Line(writer))
        except* RacksliceError as errors:
            writer.write(frame(Kind.REFUSAL, str(errors.exceptions[0]).encode()))
        except* (*frames.ERRORS, asyncio.CancelledError):
            pass
        finally:
            writer.transport.abort()

    async def _recognise(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> Caller:
        host = (writer.get_extra_info("peername") or [""])[0]
        if self._unidentified[host] >= _MOST_UNIDENTIFIED_FROM_A_HOST:
            raise InvalidValueError("too many are calling from this address")
        self._unidentified[host] += 1
        try:
            async with asyncio.timeout(_CREDENTIAL_S):
                _, credential = await read_frame(reader, frames.MOST_RELAY_BYTES)
            return await asyncio.to_thread(self._identify, credential)
        finally:
            self._unidentified[host] -= 1
            if not self._unidentified[host]:
                del self._unidentified[host]

    async def _hold(self, caller: Caller, reader: asyncio.StreamReader, line: _Line) -> None:
        if earlier := self._lines.get(caller):
            earlier.writer.transport.abort()
        self._lines[caller] = line
        self._note(lambda news: news.connected.update({caller: True}))
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(line.keep_sending())
                while True:
                    await self._take_report(caller, reader)
        finally:
            if self._lines.get(caller) is line:
                del self._lines[caller]
                self._note(lambda news: news.connected.update({caller: False}))

    async def _take_report(self, caller: Caller, reader: asyncio.StreamReader) -> None:
        kind, data = await read_frame(reader, frames.MOST_RELAY_BYTES)
        if kind == Kind.REPORT:
            self._note(lambda news: news.reports.update({caller: data}))
        await asyncio.sleep(_BETWEEN_REPORTS_S)

    def _note(self, add: Callable[[News], None]) -> None:
        with self._lock:
            is_first = not any(self._news)
            add(self._news)
        if is_first:
            self._wake()
