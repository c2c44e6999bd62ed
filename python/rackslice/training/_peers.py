"""Asking other launchers how they are, and noticing when one does not answer."""

import asyncio
import time
from dataclasses import dataclass, fields

from rackslice.training._layout import Rank
from rackslice.training._wire import WIRE_ERRORS, Message, decode, encode

PROBE_EVERY_S = 0.2
_URGENT_PROBE_EVERY_S = 0.04


@dataclass(frozen=True)
class Status:
    """What a launcher says of itself."""

    process: str
    """Differs for each start of a launcher."""
    known: str
    """The processes that it has met in this attempt, with spaces between them."""
    generation: int
    digest: str
    attempt: int
    ready: bool
    """Its node would join a new group at once."""
    store_port: int
    """Of this attempt's store, or 0 until the group is formed."""
    finished: bool
    closed: bool
    """It knows of a rank that has finished."""


def neighbours(rank: int, size: int) -> set[int]:
    """The ranks that this one watches, which also watch it: those 1, 2, 4, ... places away.

    That is O(log size) for each, some are in other racks, and news reaches all in as many hops.
    """
    distances = [1 << power for power in range((size - 1).bit_length())]
    return {(rank + sign * distance) % size for distance in distances for sign in (1, -1)}


class Peer:
    """Probes one launcher until it is closed. Make it on the event loop."""

    def __init__(self, job: str, rank: Rank, silent_after_s: float, start_timeout_s: float) -> None:
        self.status: Status | None = None
        """The last that it gave."""
        self.is_urgent = False
        """A group waits for its next answer, so it is asked more often."""
        self._question = encode({"job": job, "node": rank.node})
        self._rank = rank
        self._silent_after_s = silent_after_s
        self._start_timeout_s = start_timeout_s
        self._answered_at = time.monotonic()
        self._failures = 0
        self._task = asyncio.create_task(self._probe())

    @property
    def is_silent(self) -> bool:
        patience_s = self._silent_after_s if self.status else self._start_timeout_s
        # One failure may only mean that this process was itself paused.
        return self._failures > 1 and time.monotonic() - self._answered_at >= patience_s

    def close(self) -> None:
        self._task.cancel()

    async def _probe(self) -> None:
        while True:
            try:
                await self._converse()
            except WIRE_ERRORS:
                self._failures += 1
            await self._pause()

    async def _pause(self) -> None:
        await asyncio.sleep(_URGENT_PROBE_EVERY_S if self.is_urgent else PROBE_EVERY_S)

    async def _converse(self) -> None:
        # Two questions, and the pause before each, fit in the time after which a peer is silent.
        timeout_s = max(self._silent_after_s / 2 - PROBE_EVERY_S, self._silent_after_s / 4)
        async with asyncio.timeout(timeout_s):
            reader, writer = await asyncio.open_connection(self._rank.host, self._rank.port)
        try:
            while True:
                async with asyncio.timeout(timeout_s):
                    writer.write(self._question)
                    self.status = _status(decode(await reader.readline()))
                self._answered_at, self._failures = time.monotonic(), 0
                await self._pause()
        finally:
            writer.close()


def _status(message: Message) -> Status:
    if any(type(message.get(field.name)) is not field.type for field in fields(Status)):
        raise ValueError("this is no launcher's status")
    return Status(**{field.name: message[field.name] for field in fields(Status)})
