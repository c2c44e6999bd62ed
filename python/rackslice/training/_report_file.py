"""The report file, as the job writes it."""

import json
import logging
import time
from collections.abc import Collection
from pathlib import Path

from rackslice.training._layout import Layout

_BEAT_EVERY_S = 0.5
_log = logging.getLogger("rackslice.training")


class ReportFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._beat = 0
        self._news: object = None
        self._written_at = 0.0
        self._has_complained = False

    def write(
        self,
        layout: Layout,
        heard: Collection[int],
        silent: Collection[int],
        checkpoint: str | None,
    ) -> None:
        """Replace the file if there is news, or if it is time to show that this node lives."""
        news = {
            "job": layout.job,
            "generation": layout.generation,
            "heard": sorted(heard),
            "silent": sorted(silent),
            "checkpoint": checkpoint,
        }
        if news == self._news and time.monotonic() - self._written_at < _BEAT_EVERY_S:
            return
        self._news, self._written_at = news, time.monotonic()
        self._beat += 1
        # It is worth nothing after a crash, so it is not synced: a busy disk must not delay it.
        scratch = self._path.with_name(f".{self._path.name}.tmp")
        try:
            scratch.write_text(json.dumps({"version": 1, "beat": self._beat, **news}))
            scratch.replace(self._path)
        except OSError as error:
            if not self._has_complained:
                _log.warning("rackslice: cannot write the report %s: %s", self._path, error)
            self._has_complained = True
