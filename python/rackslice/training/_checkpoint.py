"""A checkpoint file that many workers may save to, and whose step only rises.

A writer's turn is a file of its own in the folder `.NAME.saving`. A folder can be renamed onto that
one only while it is empty, so one writer has the turn. Renaming the file onto the checkpoint both
saves and ends the turn. If a writer dies or freezes, another removes its file: should it thaw, it
has nothing left to rename. A lock would be held for as long as its owner is frozen.
"""

import errno
import logging
import os
import secrets
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from rackslice._files import sync_folder

_BEAT_EVERY_S = 0.25
_PATIENCE_S = 2.0
_log = logging.getLogger("rackslice.training")


class Checkpoint:
    def __init__(self, path: Path, read_step: Callable[[BinaryIO], int]) -> None:
        """`read_step` raises `ValueError` if the file is damaged."""
        self.path = Path(os.path.realpath(path))
        self._read_step = read_step
        self._turns = self.path.with_name(f".{self.path.name}.saving")

    def step(self) -> int:
        """The step that is saved, or -1 if there is none."""
        try:
            with self.path.open("rb") as file:
                return self._read_step(file)
        except FileNotFoundError:
            return -1
        except ValueError as error:
            _log.warning("rackslice: the checkpoint %s is damaged: %s", self.path, error)
            return -1

    def save(self, step: int, dump: Callable[[], bytes]) -> None:
        """Return once the file has this step or a later one, whoever wrote it."""
        while self.step() < step:
            self._wait_for_writer()
            with self._turn() as turn:
                if turn and self.step() < step:
                    self._write(turn, dump())

    def _wait_for_writer(self) -> None:
        """Until the writer that has the turn is done, or has shown no life for too long."""
        with suppress(FileNotFoundError):
            for turn in list(self._turns.iterdir()):
                beat, beat_at = _beat_of(turn), time.monotonic()
                while time.monotonic() - beat_at < _PATIENCE_S:
                    time.sleep(_BEAT_EVERY_S)
                    if (latest := _beat_of(turn)) != beat:
                        beat, beat_at = latest, time.monotonic()
                turn.unlink()

    @contextmanager
    def _turn(self) -> Iterator[Path | None]:
        """This writer's file, or `None` if another was first."""
        name = secrets.token_hex(8)
        claim, turn = self.path.with_name(f".{self.path.name}.{name}"), self._turns / name
        claim.mkdir()
        try:
            (claim / name).touch()
            claim.rename(self._turns)
        except OSError as error:
            shutil.rmtree(claim)
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
            yield None
            return
        done = threading.Event()
        threading.Thread(target=_beat, args=(turn, done), name="rackslice", daemon=True).start()
        try:
            yield turn
        finally:
            done.set()
            turn.unlink(missing_ok=True)
            with suppress(OSError):  # The next writer may be in it.
                self._turns.rmdir()

    def _write(self, turn: Path, data: bytes) -> None:
        try:
            # This mode does not make the file again if the turn was taken away.
            with turn.open("r+b") as file:
                if self.path.exists():
                    shutil.copymode(self.path, turn)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            turn.replace(self.path)
        except OSError:
            if turn.exists():
                raise
            return
        sync_folder(self.path.parent)


def _beat(turn: Path, done: threading.Event) -> None:
    while not done.wait(_BEAT_EVERY_S):
        with suppress(OSError):
            os.utime(turn)


def _beat_of(turn: Path) -> int:
    # Opening the file makes NFS ask its server, where `stat` may answer from a cache.
    with turn.open("rb") as file:
        return os.fstat(file.fileno()).st_mtime_ns
