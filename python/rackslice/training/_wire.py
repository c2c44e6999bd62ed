"""Questions and answers between processes, each one line of JSON."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

Message = dict[str, Any]
# What a broken connection or a stranger's bytes can raise. A time-out is an OSError.
WIRE_ERRORS = (OSError, ValueError, RecursionError)
_IDLE_S = 60


def encode(message: Message) -> bytes:
    return json.dumps(message).encode() + b"\n"


def decode(line: bytes) -> Message:
    message = json.loads(line)
    if not isinstance(message, dict):
        raise ValueError("a message must be an object")
    return message


async def serve(
    answer: Callable[[Message], Message | None],
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    """Answer one connection, until it ends or asks something that gets no answer."""
    try:
        with suppress(*WIRE_ERRORS, asyncio.CancelledError):
            while True:
                async with asyncio.timeout(_IDLE_S):
                    reply = answer(decode(await reader.readline()))
                    if reply is None:
                        return
                    writer.write(encode(reply))
                    await writer.drain()
    finally:
        writer.close()
