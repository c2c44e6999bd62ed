"""Slurm's reservations, and the nodes that the site's own keep a job from."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from rackslice._formats.slurm.hostlist import expand_hostlist
from rackslice._slurm.commands import records, run
from rackslice._slurm.settings import OWN_RESERVATIONS

# What Slurm takes a job without a time limit to need.
_YEAR_S = 365 * 86_400
# A job starts a moment after it is given its nodes, and must still end in time.
_START_S = 10


@dataclass(frozen=True)
class Reservation:
    name: str
    start: int
    end: int
    nodes: frozenset[str]
    flags: frozenset[str]


class Barred(NamedTuple):
    nodes: frozenset[str]
    by: tuple[str, ...]
    """The names of the reservations that have them."""

    def __str__(self) -> str:
        return f"nodes are reserved within its time limit, by {', '.join(self.by)}"


class Reservations:
    """All that there are at the time `now`. Of one that recurs, Slurm lists the next time."""

    def __init__(self, listed: Collection[Reservation], now: float) -> None:
        self.by_name = {each.name: each for each in listed}
        self._now = now
        self._barred: dict[tuple[str, ...], Barred] = {}
        self._sites = [
            each for each in listed if now < each.end and not each.name.startswith(OWN_RESERVATIONS)
        ]

    def within(self, seconds: float) -> list[Reservation]:
        """Those of the site that have nodes at some time in the next so many seconds."""
        return [each for each in self._sites if each.nodes and each.start < self._now + seconds]

    def windows(self, notice_s: float) -> dict[str, float]:
        """By node, the start of its maintenance, if that has begun or comes within the notice."""
        planned = (it for it in self.within(notice_s) if "MAINT" in it.flags)
        latest_first = sorted(planned, key=lambda each: -each.start)
        return {node: each.start for each in latest_first for node in each.nodes}

    def barred(self, own: str, time_limit_s: int | None, pool: frozenset[str]) -> Barred:
        """The nodes that Slurm would not give to a job that starts now."""
        found = self.within((time_limit_s or _YEAR_S) + _START_S)
        mine = self.by_name.get(own)
        if mine and "MAINT" in mine.flags:
            found = []
        elif mine and "OVERLAP" in mine.flags:
            found = [each for each in found if "MAINT" in each.flags]
        key = own, *(each.name for each in found)
        if key not in self._barred:
            found = [it for it in found if it is not mine and not pool.isdisjoint(it.nodes)]
            nodes = pool.intersection(node for each in found for node in each.nodes)
            if mine and mine.flags.isdisjoint(("FLEX", "ANY_NODES")):
                nodes |= pool - mine.nodes
            self._barred[key] = Barred(nodes, tuple(each.name for each in found))
        return self._barred[key]

    def why_closed(self, own: str) -> str | None:
        """Why a job that names this reservation cannot start now."""
        mine = self.by_name.get(own)
        if own and (mine is None or (mine.end <= self._now and "FLEX" not in mine.flags)):
            return f"its reservation {own} has ended"
        if mine and self._now < mine.start and "FLEX" not in mine.flags:
            return f"its reservation {own} has not begun"
        return None


def read_reservations() -> list[Reservation]:
    text = run(("scontrol", "--oneliner", "show", "reservation"))
    return [
        Reservation(
            name=fields["ReservationName"],
            start=int(fields["StartTime"]),
            end=int(fields["EndTime"]),
            nodes=frozenset(expand_hostlist(fields["Nodes"]) if fields.get("Nodes") else ()),
            flags=frozenset(fields.get("Flags", "").split(",")),
        )
        for fields in records(text, "ReservationName")
        if fields.get("StartTime", "").isdecimal() and fields.get("EndTime", "").isdecimal()
    ]
