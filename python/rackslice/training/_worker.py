"""What a worker asks of its node's launcher."""

import os
import socket
from dataclasses import asdict
from typing import NamedTuple

from rackslice.training._group import Group
from rackslice.training._wire import decode, encode

LAUNCHER_VARIABLE = "_RACKSLICE_LAUNCHER"


class View(NamedTuple):
    """What the launcher knows."""

    group: Group | None
    closed: bool
    checkpoint_wanted: bool
    checkpoint_given: bool
    """This node has answered the request that is in the layout."""


def ask(*, recovers: bool = False, end: Group | None = None, checkpointed: bool = False) -> View:
    """Raises `OSError` if the launcher is gone.

    `recovers` says that this worker changes groups by itself, and `end` that a group is broken.
    """
    question = {"recovers": recovers, "end": end and asdict(end), "checkpointed": checkpointed}
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(None)
        connection.connect(os.environ[LAUNCHER_VARIABLE])
        connection.sendall(encode(question))
        with connection.makefile("rb") as answers:
            line = answers.readline()
    if not line:
        raise ConnectionError("the launcher did not answer")
    answer = decode(line)
    return View(**{**answer, "group": answer["group"] and Group(**answer["group"])})


def checkpoint_wanted() -> bool:
    """Whether the host waits for a checkpoint. Ask on one rank, and tell the others.

    It is false under any other launcher than `torchrun --rdzv-backend=rackslice`.
    """
    if LAUNCHER_VARIABLE not in os.environ:
        return False
    view = ask()
    return view.checkpoint_wanted and not view.checkpoint_given


def checkpointed() -> None:
    """Tell the host that a checkpoint is complete. Call it on the rank that asks."""
    if LAUNCHER_VARIABLE in os.environ:
        ask(checkpointed=True)
