"""What a relay and its adapter send each other: a kind, a length, and that many bytes."""

import asyncio
import struct
from enum import IntEnum

_HEAD = struct.Struct("!BI")

BEAT_S = 10
"""The adapter sends something at least this often."""
INQUIRY_S = 5
"""For how long an inquiry holds."""
MOST_RELAY_BYTES = 8192
MOST_ADAPTER_BYTES = 1 << 26
# A time-out is an OSError, and the end of the stream an EOFError.
ERRORS = (OSError, EOFError, ValueError)


class Kind(IntEnum):
    """Relays are part of users' images, and outlive an adapter's upgrade: only ever add a kind."""

    CREDENTIAL = 1
    """A relay's first frame."""
    REPORT = 2
    LAYOUT = 3
    """Compressed with zlib."""
    INQUIRY = 4
    """Some rank is accused, so send every report, news or not."""
    BEAT = 5
    REFUSAL = 6
    """Why, in words. The adapter then hangs up."""


def frame(kind: Kind, data: bytes = b"") -> bytes:
    return _HEAD.pack(kind, len(data)) + data


async def read_frame(reader: asyncio.StreamReader, most_bytes: int) -> tuple[int, bytes]:
    kind, length = _HEAD.unpack(await reader.readexactly(_HEAD.size))
    if length > most_bytes:
        raise ValueError("the other end is not rackslice")
    return kind, await reader.readexactly(length)
