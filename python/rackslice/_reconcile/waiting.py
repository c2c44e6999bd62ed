"""Workloads without nodes: their place in the scheduler's queue, and whether it is of any use."""

from collections import defaultdict

from rackslice import Group, Job, RacksliceError
from rackslice._reconcile.ledger import Ledger
from rackslice._reconcile.outlook import Outlook
from rackslice._reconcile.work import Standing, Wait, Work, jobs_of

# The queue is stored, so its size is limited. A lane has this many jobs in it, and the rest follow
# as those leave. A hundred avoided nodes weigh as much as a job.
_MOST_JOBS_IN_A_LANE = 100
_REVIEW_S = 5
_Lane = tuple[str, bool, int]
"""A tenant, whether its jobs borrow, and their priority."""


class Waiting:
    """`waits` has the standing of each workload that asks for nodes and has none."""

    def __init__(self, ledger: Ledger, patience_s: float) -> None:
        self._ledger = ledger
        self._scheduler = ledger.scheduler
        self._patience_s = patience_s
        self.waits: dict[str, Wait] = {}
        self.is_full = False
        self._since: dict[str, float] = {}
        self._requests: dict[str, tuple[Job | Group, bool, bool]] = {}
        """What each was last judged on: its request, if that was due, and if it was refused."""
        self._to_judge: dict[str, None] = {}
        self._next_review = 0.0
        self._last_reviewed = -1, 0
        self._refusals: dict[str, str] = {}
        self._lane_of: dict[str, _Lane] = {}
        self._queued: defaultdict[_Lane, dict[str, float]] = defaultdict(dict)
        self._overflow: defaultdict[_Lane, dict[str, None]] = defaultdict(dict)

    def forget(self, key: str) -> None:
        """It has nodes, or asks for none."""
        if self.waits.pop(key, None):
            self._ledger.changed.add(key)
        self._since.pop(key, None)
        self._drop_request(key)
        self._leave_lane(key)

    def follow(self, key: str, work: Work, request: Job | Group) -> None:
        ledger = self._ledger
        is_queued = key in ledger.records and bool(ledger.records[key].jobs)
        self._refusals.pop(key, None)
        if not work.may_start:
            self._leave_lane(key)
            self._since.pop(key, None)
        elif not self._take_place(key, work, request, is_queued=is_queued):
            self._set(key, Wait(Standing.WAITING, "its tenant's earlier workloads go first"))
            self._drop_request(key)
            return
        else:
            self._since.setdefault(key, ledger.now)
            if not self._is_verdict_due(key):
                ledger.wake(key, self._since[key] + self._patience_s)
            if not is_queued and not self._submit(key, work, request):
                self._drop_request(key)
                return
        terms = request, self._is_verdict_due(key), key in self._refusals
        if terms != self._requests.get(key):
            self._requests[key], self._to_judge[key] = terms, None

    def judge(self) -> None:
        """Say why each waits, now that the queue has been served."""
        ledger, outlook = self._ledger, Outlook(self._ledger)
        if ledger.now >= self._next_review:
            # All at one moment, so that they share the copies.
            self._next_review = ledger.now + _REVIEW_S
            state = ledger.revision, len(outlook.expected_back)
            if state != self._last_reviewed:
                self._last_reviewed = state
                self._to_judge.update(dict.fromkeys(filter(self._is_verdict_due, self._requests)))
        keys, self._to_judge = self._to_judge, {}
        for key in keys:
            try:
                wait = (
                    outlook.obstacle(self._requests[key][0]) if self._is_verdict_due(key) else None
                )
                self._set(key, wait or Wait(Standing.WAITING, self._why(key)))
            except RacksliceError as error:
                self._set(key, Wait(Standing.REFUSED, str(error)))

    def _drop_request(self, key: str) -> None:
        for known in (self._requests, self._to_judge, self._refusals):
            known.pop(key, None)

    def _is_verdict_due(self, key: str) -> bool:
        """Whether it has waited long enough to be told that it is blocked or refused.

        A shortage may last only a moment, as while nodes join.
        """
        return key not in self._since or self._ledger.now >= self._since[key] + self._patience_s

    def _why(self, key: str) -> str:
        record = self._ledger.records.get(key)
        if record and record.jobs:
            return str(self._scheduler.explain(record.jobs[0]))
        return self._refusals.get(key, "it is not in the queue")

    def _submit(self, key: str, work: Work, request: Job | Group) -> bool:
        """False if there is nothing left to judge."""
        if self.is_full:
            self._refusals[key] = "the stored state is at its size limit"
            self._ledger.wake(key, self._ledger.now + _REVIEW_S)
            return True
        try:
            decision = self._scheduler.submit(request)
        except RacksliceError as error:
            self._set(key, Wait(Standing.REFUSED, str(error)))
            return False
        if decision:
            self._ledger.enter(key, work, (job.name for job in jobs_of(request)))
            self._ledger.apply(decision.actions)
        else:
            self._refusals[key] = str(decision.refusal)
        return True

    def _set(self, key: str, wait: Wait) -> None:
        if self.waits.get(key) != wait:
            self.waits[key] = wait
            self._ledger.changed.add(key)

    def _take_place(self, key: str, work: Work, request: Job | Group, *, is_queued: bool) -> bool:
        """Give it a place in its lane. False if that is full."""
        if work.tenant is None:
            return True
        jobs = jobs_of(request)
        lane = work.tenant, jobs[0].preemptible, jobs[0].priority
        if self._lane_of.get(key) != lane:
            self._leave_lane(key)
            self._lane_of[key] = lane
        queued = self._queued[lane]
        if key in queued:
            return True
        if not is_queued and sum(queued.values()) >= _MOST_JOBS_IN_A_LANE:
            self._overflow[lane][key] = None
            return False
        self._overflow[lane].pop(key, None)
        queued[key] = sum(1 + len(job.avoid or ()) / 100 for job in jobs)
        self._call_next(lane)
        return True

    def _leave_lane(self, key: str) -> None:
        if lane := self._lane_of.pop(key, None):
            self._queued[lane].pop(key, None)
            self._overflow[lane].pop(key, None)
            self._call_next(lane)
            if not self._queued[lane] and not self._overflow[lane]:
                del self._queued[lane], self._overflow[lane]

    def _call_next(self, lane: _Lane) -> None:
        if self._overflow[lane] and sum(self._queued[lane].values()) < _MOST_JOBS_IN_A_LANE:
            self._ledger.to_follow[next(iter(self._overflow[lane]))] = None
