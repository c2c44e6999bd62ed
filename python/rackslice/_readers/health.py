"""What a file says about the state of each node."""

from dataclasses import dataclass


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
