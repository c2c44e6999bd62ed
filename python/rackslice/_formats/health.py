"""What a file says about the state of each node."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Health:
    """Sets of node names. A node may be in several of them."""

    listed: frozenset[str] = frozenset()
    """Every node that the file names."""
    failed: frozenset[str] = frozenset()
    draining: frozenset[str] = frozenset()
    """Up, but closed to new work: drained, cordoned or in maintenance."""
    busy: frozenset[str] = frozenset()
    """Running someone's work, or reserved for it."""
    notes: tuple[str, ...] = ()
    reading: str = field(default="", compare=False)
    """Which columns were read, where there was a choice."""

    def renamed(self, names: Mapping[str, str]) -> "Health":
        """The same, with these nodes under other names."""
        if not names:
            return self
        listed, failed, draining, busy = (
            frozenset(names.get(node, node) for node in nodes)
            for nodes in (self.listed, self.failed, self.draining, self.busy)
        )
        return Health(listed, failed, draining, busy, self.notes, self.reading)
