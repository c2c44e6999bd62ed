"""Which ranks to replace when ranks call each other silent.

A rank that is cut off finds all the others silent, so one rank's word proves nothing. Only the
quorum is believed: the largest set of reporting ranks that are joined by hearing each other.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from rackslice.host._reports import Report


@dataclass
class Witness:
    """A node's latest report, and when its reports came, by the host's clock."""

    report: Report
    changed_at: float
    steady_since: float
    """Since when they have come without a gap."""

    def note(self, report: Report, now: float, patience_s: float) -> None:
        if report != self.report:
            if now - self.changed_at > patience_s:
                self.steady_since = now
            self.report, self.changed_at = report, now


def silent_nodes(
    nodes: Sequence[str | None],
    generation: int,
    witnesses: Mapping[str, Witness],
    now: float,
    patience_s: float,
) -> list[str]:
    """The nodes outside the quorum that most of their watchers inside it call silent."""
    placed = {rank: node for rank, node in enumerate(nodes) if node is not None}
    alive = {
        rank: witnesses[node]
        for rank, node in placed.items()
        if node in witnesses and now - witnesses[node].changed_at <= patience_s
    }
    reports = {
        rank: witness.report
        for rank, witness in alive.items()
        if witness.report.generation == generation
    }
    quorum = _largest_connected(reports)
    if not quorum or 2 * len(quorum) < len(placed):
        return []
    spared = set(quorum)
    if 2 * len(quorum) == len(placed):
        # Either half may be the one that is cut off. So a rank must be silent to the host as well,
        # over a time in which the reports of its accusers did get through.
        if any(alive[rank].changed_at - alive[rank].steady_since < patience_s for rank in quorum):
            return []
        spared.update(alive)
    votes: Counter[int] = Counter()
    for rank in quorum:
        votes.update(reports[rank].silent)
        votes.subtract(reports[rank].heard)
    return [node for rank, node in placed.items() if rank not in spared and votes[rank] > 0]


def _largest_connected(reports: Mapping[int, Report]) -> Collection[int]:
    largest: list[int] = []
    unvisited = set(reports)
    for first in reports:
        if first not in unvisited:
            continue
        unvisited.remove(first)
        connected = [first]
        for rank in connected:
            peers = [
                peer for peer in reports[rank].heard & unvisited if rank in reports[peer].heard
            ]
            unvisited.difference_update(peers)
            connected.extend(peers)
        largest = max(largest, connected, key=len)
    return largest
