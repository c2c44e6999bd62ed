"""Snapshots as files."""

import os
from pathlib import Path

from rackslice._core import Scheduler
from rackslice._errors import InputFileError, InvalidTypeError, SnapshotError
from rackslice._files import write_atomically


def write_snapshot(path: str | os.PathLike[str], scheduler: Scheduler) -> None:
    """Save the scheduler's state, so that a crash leaves the old file or the new one."""
    if not isinstance(scheduler, Scheduler):
        raise InvalidTypeError(f"scheduler must be a Scheduler, not {scheduler!r:.60}")
    write_atomically(_checked(path), scheduler.snapshot())


def read_snapshot(path: str | os.PathLike[str]) -> Scheduler:
    """The scheduler that a snapshot file holds."""
    try:
        return Scheduler.restore(_checked(path).read_bytes())
    except OSError as error:
        raise InputFileError(f"{os.fspath(path)}: {error.strerror}") from error
    except SnapshotError as error:
        raise SnapshotError(f"{os.fspath(path)}: {error}") from None


def _checked(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
        raise InvalidTypeError(f"path must be a file's path, not {path!r:.60}")
    return Path(path)
