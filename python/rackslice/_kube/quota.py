"""What Kueue is to be told of each workload, and how long it has been short of nodes or quota."""

import math
from typing import NamedTuple

from rackslice._kube.kueue.workloads import Ticket
from rackslice._kube.ledger import Ledger
from rackslice._kube.settings import SWAP_WINDOW_S

_FIRST_RETRY_S = 4
_LONGEST_RETRY_S = 60


class Verdict(NamedTuple):
    """What Kueue is told: Ready, Rejected, or Requeue, for which the quota goes back."""

    state: str
    message: str
    delay_s: int | None = None


class Quota:
    """It lives in memory: a new leader reaches the same verdicts, and starts the timers again."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.verdicts: dict[str, Verdict] = {}
        self.short_since: dict[str, float] = {}

    def short_for_s(self, key: str) -> float:
        """Starts the workload's timer, unless it runs already."""
        return self._ledger.now - self.short_since.setdefault(key, self._ledger.now)

    def give_back(self, ticket: Ticket, why: str) -> None:
        """Have it requeued: later each time, and not while its swap budget is spent."""
        ledger, key = self._ledger, ticket.workload
        retries = min(ticket.requeues, 10)
        delay_s = min(_FIRST_RETRY_S * 2**retries, _LONGEST_RETRY_S)
        if key in ledger.records and ledger.records[key].evicted and ledger.budget_spent(key):
            oldest = min(ledger.records[key].recent_swaps(ledger.now))
            delay_s = max(delay_s, math.ceil(oldest + SWAP_WINDOW_S - ledger.now))
        self.verdicts[key] = Verdict("Requeue", why, delay_s)
