"""Beside a rank's launcher: keeps its layout file current, and passes its reports on."""

import asyncio
import json
import os
import shutil
import signal
import sys
import tempfile
import time
import traceback
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from rackslice import InvalidValueError
from rackslice._files import write_atomically
from rackslice._printable import printable
from rackslice._service import frames
from rackslice._service.frames import Kind, frame, read_frame

_POLL_S = 0.05
_CONNECT_S = 3
_LONGEST_PAUSE_S = 2
# A follower refuses, and an upgrade takes a moment. Neither is worth a line in the job's log.
_QUIET_S = 10


def run_relayed(
    command: Sequence[str], node: str, adapter: tuple[str, int], credential: Callable[[], bytes]
) -> NoReturn:
    """Become `command`, with a relay as its child, so that it gets its own signals and status."""
    if shutil.which(command[0]) is None:
        raise InvalidValueError(f"there is no command {command[0]!r}")
    folder, parent = Path(tempfile.mkdtemp(prefix="rackslice-")), os.getpid()
    relay = _Relay(folder, adapter, credential)
    if os.fork():
        files = {"RACKSLICE_LAYOUT": str(relay.layout), "RACKSLICE_REPORT": str(relay.report)}
        # Python ignores these two, and an ignored signal stays ignored across exec.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execvpe(command[0], list(command), {**os.environ, **files, "RACKSLICE_NODE": node})
    try:
        # A job that is told to end may still have a checkpoint to report.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(number, signal.SIG_IGN)
        asyncio.run(relay.run(lambda: os.getppid() == parent))
    except Exception:
        traceback.print_exc()
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)


class _Relay:
    def __init__(
        self, folder: Path, adapter: tuple[str, int], credential: Callable[[], bytes]
    ) -> None:
        self.layout, self.report = folder / "layout.json", folder / "report.json"
        self._adapter = adapter
        self._credential = credential
        self._heard_at = time.monotonic()
        self._inquiry_until = 0.0
        self._complaints: set[str] = set()

    async def run(self, is_needed: Callable[[], bool]) -> None:
        calling = asyncio.create_task(self._keep_calling())
        while is_needed():
            if (await asyncio.wait([calling], timeout=_POLL_S))[0]:
                calling.result()

    async def _keep_calling(self) -> None:
        while True:
            try:
                await self._call()
            except* (*frames.ERRORS, zlib.error) as errors:
                self._complain(errors.exceptions[0])
            lost_s = time.monotonic() - self._heard_at
            await asyncio.sleep(min(_POLL_S + lost_s / 10, _LONGEST_PAUSE_S))

    async def _call(self) -> None:
        credential = self._credential()
        async with asyncio.timeout(_CONNECT_S):
            reader, writer = await asyncio.open_connection(*self._adapter)
        try:
            writer.write(frame(Kind.CREDENTIAL, credential))
            # The adapter takes reports once it has said where the ranks are.
            while await self._receive(reader) != Kind.LAYOUT:
                pass
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._send_reports(writer))
                while True:
                    await self._receive(reader)
        finally:
            writer.close()

    async def _receive(self, reader: asyncio.StreamReader) -> int:
        async with asyncio.timeout(2.5 * frames.BEAT_S):
            kind, data = await read_frame(reader, frames.MOST_ADAPTER_BYTES)
        if kind == Kind.REFUSAL:
            raise ValueError(data.decode(errors="replace"))
        if kind == Kind.LAYOUT:
            write_atomically(self.layout, zlib.decompress(data))
        elif kind == Kind.INQUIRY:
            self._inquiry_until = time.monotonic() + frames.INQUIRY_S
        self._heard_at = time.monotonic()
        self._complaints.clear()
        return kind

    async def _send_reports(self, writer: asyncio.StreamWriter) -> None:
        """Only news, unless a rank is accused, so that a calm job costs the adapter nothing."""
        sent, sent_news = b"", (None, None)
        while True:
            await asyncio.sleep(_POLL_S)
            try:
                data = self.report.read_bytes()
                fields = json.loads(data)
                news = fields.get("silent") or None, fields.get("checkpoint")
            except (OSError, ValueError, AttributeError, RecursionError):
                continue
            is_wanted = news[0] or news != sent_news or time.monotonic() < self._inquiry_until
            if is_wanted and data != sent and len(data) <= frames.MOST_RELAY_BYTES:
                writer.write(frame(Kind.REPORT, data))
                await writer.drain()
                sent, sent_news = data, news

    def _complain(self, error: BaseException) -> None:
        why = "it hung up" if isinstance(error, EOFError) else str(error) or "it does not answer"
        if time.monotonic() > self._heard_at + _QUIET_S and why not in self._complaints:
            self._complaints.add(why)
            host, port = self._adapter
            message = f"rackslice: no layout from {host}:{port}, and trying on: {why}"
            print(printable(message), file=sys.stderr, flush=True)
