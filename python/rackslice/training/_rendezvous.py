"""How a job's launchers agree on a group. It does no I/O, and is told what the peers last said.

A group belongs to a generation of the layout, and to an attempt within that. Any launcher ends a
group by raising the attempt, and the others take over the highest that they hear of. Once rank 0
sees that every rank is ready for the attempt, it opens a new store, and the port is passed on.
Nothing outlives a group, so any rank may be lost.
"""

import secrets
from collections.abc import Callable, Collection, Mapping

from rackslice.training._group import Group
from rackslice.training._layout import Layout
from rackslice.training._peers import Status, neighbours


class Rendezvous:
    def __init__(self, node: str, open_store: Callable[[str], int]) -> None:
        """`open_store(host)` gives the port of a new store, or 0 if it must be asked again."""
        self.node = node
        self.layout: Layout | None = None
        self.rank: int | None = None
        self.ready = False
        self.holds_address = False
        """If not, the layout's rank on this node may be an earlier or a later launcher's."""
        self.finished = False
        self.closed = False
        """Some rank has finished, so no further group could be whole."""
        self._open_store = open_store
        self._process = secrets.token_hex(8)
        self._attempt = 0
        self._store_port = 0
        self._newest_generation = 0
        self._known: dict[int, str] = {}
        """By watched rank, the process that takes part in this attempt."""

    @property
    def group(self) -> Group | None:
        """The group that holds now, if one does."""
        layout, rank = self.layout, self.rank
        if layout is None or rank is None or not self._store_port or self._is_outdated():
            return None
        first, own = layout.ranks[0], layout.ranks[rank]
        assert first is not None
        assert own is not None
        return Group(
            layout.generation,
            self._attempt,
            rank,
            len(layout.ranks),
            layout.slice_size,
            own.rack,
            first.host,
            self._store_port,
        )

    @property
    def is_forming(self) -> bool:
        """Whether every rank has a node, and there is no group yet."""
        return self.layout is not None and not self._store_port and all(self.layout.ranks)

    def status(self) -> Status:
        assert self.layout is not None
        return Status(
            self._process,
            " ".join(self._known.values()),
            self.layout.generation,
            self.layout.digest,
            self._attempt,
            self.ready,
            self._store_port,
            self.finished,
            self.closed,
        )

    def follow(self, layout: Layout) -> None:
        if self.layout is None or layout.digest != self.layout.digest:
            self.rank = layout.rank_of(self.node)
            self._begin(0)
        self.layout = layout

    def end(self, group: Group | None) -> None:
        """End this group on every node, unless it has ended already."""
        if group is not None and group == self.group and not self.closed:
            self._begin(self._attempt + 1)

    def watched(self) -> set[int]:
        """The ranks whose silence this one reports."""
        if self.layout is None or self.rank is None:
            return set()
        ranks = self.layout.ranks
        return {rank for rank in neighbours(self.rank, len(ranks)) if ranks[rank]}

    def needed(self) -> set[int]:
        """The ranks whose status this one needs. Rank 0 needs all, while it waits for them."""
        if self.layout and self.rank == 0 and (self.finished or not self._store_port):
            return {rank for rank, place in enumerate(self.layout.ranks) if rank and place}
        return self.watched()

    def hear(self, statuses: Mapping[int, Status]) -> None:
        """Take in the last status of each needed rank that has given one."""
        layout = self.layout
        if layout is None:
            return
        self._newest_generation = max((each.generation for each in statuses.values()), default=0)
        agreeing = {rank: each for rank, each in statuses.items() if each.digest == layout.digest}
        self.closed |= any(status.closed for status in agreeing.values())
        attempt = max((status.attempt for status in agreeing.values()), default=0)
        if attempt > self._attempt:
            self._begin(attempt)
        if any(rank in agreeing and agreeing[rank].process != p for rank, p in self._known.items()):
            # A launcher was started again in place, and its new workers are in no group.
            self._begin(self._attempt + 1)
        current = {rank: each for rank, each in agreeing.items() if each.attempt == self._attempt}
        self._known |= {rank: current[rank].process for rank in self.watched() & current.keys()}
        if self.ready and self.holds_address and self.is_forming and not self._is_outdated():
            self._store_port = self._find_store(layout, current.values())

    def _find_store(self, layout: Layout, statuses: Collection[Status]) -> int:
        """This attempt's port, or 0. A store that was opened for an earlier launcher is none."""
        if self.rank != 0:
            ports = (status.store_port for status in statuses if self._process in status.known)
            return max(ports, default=0)
        waiting = sum(status.ready and not status.store_port for status in statuses)
        if self.closed or waiting < len(layout.ranks) - 1:
            return 0
        assert layout.ranks[0] is not None
        return self._open_store(layout.ranks[0].host)

    def _begin(self, attempt: int) -> None:
        self._attempt, self._store_port = attempt, 0
        self._known = {}

    def _is_outdated(self) -> bool:
        """Whether a peer has a later layout, in which this node may have no place."""
        return self.layout is not None and self.layout.generation < self._newest_generation
