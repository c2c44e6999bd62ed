"""What the planner asks of a failure model."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from rackslice._planner.shape import Counts, Floats, RackKind


class Failures(NamedTuple):
    """Failures in one rack: nodes down before and after each, and how common it is."""

    before: Counts
    after: Counts
    weight: Floats


class Health(Protocol):
    """How many nodes of each rack are down, and how the racks' bad times coincide."""

    def down(self, kind: RackKind) -> Floats:
        """The share of the time that a rack of this kind has 0, 1, 2, ... nodes down."""

    def failures(self, kind: RackKind) -> Failures:
        """The failures of an average rack of this kind."""

    def lost(self, loss: Mapping[RackKind, Counts]) -> Floats:
        """The share of the time that 0, 1, 2, ... slices are lost in the worst zone.

        A rack with `d` nodes down has lost `loss[kind][d]`.
        """
