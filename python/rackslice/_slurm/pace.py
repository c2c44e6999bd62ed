"""How often Slurm is asked for its jobs: at every turn while things happen, and less after that."""

# A new job waits for at most this share of the time for which nothing had happened before it.
_SHARE_OF_QUIET = 0.1
_MOST_INTERVALS = 10


class Pace:
    """The nodes are read at every interval, so a failure or the end of a job is seen at once."""

    def __init__(self, interval_s: float, longest_s: float) -> None:
        self._longest_s = min(_MOST_INTERVALS * interval_s, longest_s)
        self._changed = self._due = float("-inf")

    def looked(self, now: float, *, found_news: bool) -> None:
        if found_news:
            self._changed = now
        self._due = now + min((now - self._changed) * _SHARE_OF_QUIET, self._longest_s)

    def is_due(self, now: float) -> bool:
        return now >= self._due
