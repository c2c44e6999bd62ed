"""A busy fleet, for the stories about starvation."""

import math

from rackslice import Job, JobState

TICK_S = 100
LONGEST_TICKS = 8
# The job may have to wait for a few generations of other work, but not for this many.
PATIENCE_TICKS = 12 * LONGEST_TICKS


class Flood:
    """A fleet whose queue is never short of small jobs, each of which ends."""

    def __init__(
        self,
        scheduler,
        shapes,
        share_with_duration,
        rng,
        run_ticks=(1, LONGEST_TICKS),
        priorities=(0, -1),
    ):
        self.scheduler, self.shapes, self.rng = scheduler, shapes, rng
        self.share_with_duration = share_with_duration
        self.run_ticks, self.priorities = run_ticks, priorities
        self.ticks, self.waiting, self.ends = {}, set(), {}

    def submit(self):
        rng, name = self.rng, f"small-{len(self.ticks)}"
        self.ticks[name] = rng.randint(*self.run_ticks)
        has_duration = rng.random() < self.share_with_duration
        bound_s = (self.ticks[name] + rng.randint(0, 2)) * TICK_S if has_duration else None
        priority = rng.choice(self.priorities)
        job = Job(name, priority=priority, duration_s=bound_s, **rng.choice(self.shapes))
        if self.scheduler.submit(job):
            self.waiting.add(name)

    def tick(self, backlog):
        now = self.scheduler.now + TICK_S
        self.scheduler.advance(now)
        for name in [name for name, end in self.ends.items() if end <= now]:
            del self.ends[name]
            self.scheduler.release(name)
        for _ in range(backlog - len(self.waiting)):
            self.submit()
        for action in self.scheduler.cycle(now).actions:
            if action.kind == "start" and action.job in self.waiting:
                self.waiting.remove(action.job)
                self.ends[action.job] = now + self.ticks[action.job] * TICK_S
            elif action.kind == "evict" and self.ends.pop(action.job, None):
                self.waiting.add(action.job)

    def ticks_until(self, is_done, backlog=40, patience_ticks=PATIENCE_TICKS):
        for tick in range(patience_ticks):
            self.tick(backlog)
            if is_done():
                return tick
        return math.inf

    def ticks_until_it_runs(self, name):
        return self.ticks_until(lambda: self.scheduler.job(name).state is JobState.RUNNING)
