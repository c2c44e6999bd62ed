"""When to try again after a failure."""

import random
from dataclasses import dataclass, field


@dataclass
class Backoff:
    """Waits that double from `first_s` to `longest_s`, less up to half so that clients spread."""

    first_s: float = 0.1
    longest_s: float = 10.0
    failures: int = field(default=0, init=False)

    def failed(self) -> float:
        """Count a failure, and return the seconds to wait before the next try."""
        # The cap on the exponent keeps a long outage from overflowing a float.
        ceiling_s = min(self.first_s * 2.0 ** min(self.failures, 64), self.longest_s)
        self.failures += 1
        return random.uniform(ceiling_s / 2, ceiling_s)

    def reset(self) -> None:
        """Count a success."""
        self.failures = 0
