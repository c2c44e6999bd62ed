"""Keeping dated logs in step, and saying where one is shifted or repeated."""

from dataclasses import dataclass
from datetime import datetime, timedelta

_DAY_S = 86_400.0
_EPOCH = datetime(1970, 1, 1)
_LAST_S = (datetime(9999, 1, 1) - _EPOCH).total_seconds()


@dataclass(frozen=True)
class Period:
    """The time that a log covers."""

    source: str
    origin_s: float | None
    """Since 1970; None if the log has no dates."""
    span_s: float

    def offset_s(self, run: "Period | None") -> float | None:
        """How far into this log the run begins, by their dates; None unless both have them."""
        if run is None or run.origin_s is None or self.origin_s is None:
            return None
        return run.origin_s - self.origin_s

    def shared_offset_s(self, run: "Period | None") -> float | None:
        """As `offset_s`, but None too if the two have no time in common."""
        offset_s = self.offset_s(run)
        if run is None or offset_s is None or not -run.span_s < offset_s < self.span_s:
            return None
        return offset_s

    def phase_s(self, run: "Period | None") -> float:
        """Where to begin a log that repeats: at the run's date, or else at its own start."""
        return (self.shared_offset_s(run) or 0.0) % self.span_s

    def repeat_notes(self, run: "Period | None", run_s: float) -> list[str]:
        """What becomes of a log that repeats, in a run of this length."""
        notes = []
        offset_s = self.shared_offset_s(run)
        if run is not None and run is not self and offset_s is None:
            why = "their dates do not overlap" if self.offset_s(run) else "one has no dates"
            notes.append(f"shifted to start with {run.source}, since {why}")
        if not self._covers(offset_s or 0.0, run_s):
            notes.append(f"{self._coverage(run, run_s)}, so it is repeated")
        return [f"{self.source}: {note}" for note in notes]

    def gap_notes(self, run: "Period", run_s: float) -> list[str]:
        """What becomes of a fault log that stays on its dates."""
        if self._covers(self.offset_s(run) or 0.0, run_s):
            return []
        return [f"{self.source}: {self._coverage(run, run_s)}; no node fails outside its dates"]

    def _covers(self, offset_s: float, run_s: float) -> bool:
        # A run's length has been through days and back, and so may be a little off.
        return offset_s >= 0 and offset_s + run_s <= self.span_s + 1

    def _coverage(self, run: "Period | None", run_s: float) -> str:
        if run is None or run.origin_s is None or self.origin_s is None:
            return f"it covers {self.span_s / _DAY_S:,.4g} days of the run's {run_s / _DAY_S:,.4g}"
        own, runs = _dates(self.origin_s, self.span_s), _dates(run.origin_s, run_s)
        return f"it covers {own}, and the run {runs}"


def _dates(origin_s: float, span_s: float) -> str:
    moments = (_EPOCH + timedelta(seconds=min(s, _LAST_S)) for s in (origin_s, origin_s + span_s))
    return " to ".join(f"{moment:%Y-%m-%d %H:%M}" for moment in moments)
