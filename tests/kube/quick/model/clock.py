"""Cluster time, which passes only when a test lets it."""

import heapq
import itertools
from datetime import UTC, datetime

# Every delay is a multiple of this power of two, so that sums of times are exact.
MOMENT_S = 1 / 64


class Clock:
    def __init__(self):
        self.now = 1_800_000_000.0
        self._timers = []
        self._serial = itertools.count()
        self._queued = {}

    def after(self, delay_s, call, *arguments):
        heapq.heappush(self._timers, (self.now + delay_s, next(self._serial), call, arguments))

    def queue(self, delay_s, call, *arguments):
        """As a controller's work queue: of equal calls that wait, only the earliest is made."""
        key, due = (call, arguments), self.now + delay_s
        if due < self._queued.get(key, float("inf")):
            self._queued[key] = due
            self.after(delay_s, self._dequeue, key)

    def run(self, seconds):
        end = self.now + seconds
        while self._timers and self._timers[0][0] <= end:
            self.now, _, call, arguments = heapq.heappop(self._timers)
            call(*arguments)
        self.now = end

    def stamp(self, after_s=0):
        return datetime.fromtimestamp(self.now + after_s, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    def _dequeue(self, key):
        if self._queued.get(key) == self.now:
            del self._queued[key]
            key[0](*key[1])
