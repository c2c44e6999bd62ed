"""A launcher's thread: it follows the layout, talks to peers and to workers, and reports.

A question from the network changes nothing. A launcher believes only the answers that it gets
from the addresses in its own layout, so no other job can take part in its rendezvous.
"""

import asyncio
import logging
import secrets
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path

from rackslice.training._group import Group
from rackslice.training._layout import Layout, LayoutFile, Rank
from rackslice.training._peers import PROBE_EVERY_S, Peer
from rackslice.training._rendezvous import Rendezvous
from rackslice.training._report_file import ReportFile
from rackslice.training._wire import Message, serve

_TURN_S = 0.05
_log = logging.getLogger("rackslice.training")


class Launcher:
    """The public methods are for torchrun's main thread."""

    def __init__(
        self,
        node: str,
        layout_path: Path,
        report_path: Path | None,
        open_store: Callable[[str], int],
        *,
        silent_after_s: float = 3.0,
        start_timeout_s: float = 600.0,
    ) -> None:
        self._rendezvous = Rendezvous(node, self._take_store)
        self._open_store = open_store
        self._opening: Future[int] | None = None
        # Files and name look-ups may hang, and peers must be answered meanwhile.
        self._blocking = ThreadPoolExecutor(2, "rackslice")
        self._layout_file = LayoutFile(layout_path)
        self._report_file = report_path and ReportFile(report_path)
        self._patience_s = silent_after_s, start_timeout_s
        self._peers: dict[Rank, Peer] = {}
        self._server: asyncio.Server | None = None
        self._listening_as: Rank | None = None
        self._complaint = ""
        self._joined: Group | None = None
        self._workers_recover = False
        self._checkpoint: tuple[int, str] | None = None
        self._checkpoint_given = False
        self._folder = tempfile.TemporaryDirectory(prefix="rackslice-")
        self.socket_path = str(Path(self._folder.name, "launcher"))
        """Where this node's workers reach it."""
        self._lock = threading.Lock()
        self._stopping = False
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run, name="rackslice", daemon=True)
        self._thread.start()

    @property
    def job(self) -> str | None:
        layout = self._rendezvous.layout
        return layout.job if layout else None

    @property
    def is_closed(self) -> bool:
        return self._rendezvous.closed

    def join(self) -> Group | None:
        """With no worker running, wait for a new group. `None` if some rank has finished."""
        rendezvous = self._rendezvous
        with self._lock:
            rendezvous.end(self._joined)
            rendezvous.ready, self._workers_recover = True, False
        while not rendezvous.closed:
            with self._lock:
                self._joined = rendezvous.group
                if self._joined:
                    rendezvous.ready = False
                    return self._joined
            self._pause()
        return None

    def must_restart_workers(self) -> bool:
        rendezvous = self._rendezvous
        with self._lock:
            self._check()
            if rendezvous.rank is None:
                return True
            if self._workers_recover or rendezvous.closed:
                return False
            return rendezvous.group != self._joined

    def close(self) -> None:
        """Let no further group form, on any node."""
        with self._lock:
            self._rendezvous.closed = True

    def finish(self, timeout_s: float) -> None:
        """The workers have succeeded. Wait for those of the peers, which may need the store."""
        with self._lock:
            self._rendezvous.finished = self._rendezvous.closed = True
        deadline = time.monotonic() + timeout_s
        while time.monotonic() < deadline and not self._peers_have_left():
            self._pause()
        # Long enough for the peers to ask once more.
        time.sleep(3 * PROBE_EVERY_S)

    def stop(self) -> None:
        self._stopping = True
        self._thread.join()
        self._blocking.shutdown()
        self._folder.cleanup()

    def _pause(self) -> None:
        self._check()
        time.sleep(_TURN_S)

    def _check(self) -> None:
        if self._error:
            raise self._error

    def _peers_have_left(self) -> bool:
        with self._lock:
            peers = self._peers_of(self._rendezvous.needed())
            return len(peers) == len(self._rendezvous.needed()) and all(
                peer.is_silent or (peer.status and peer.status.finished) for peer in peers.values()
            )

    def _run(self) -> None:
        try:
            asyncio.run(self._turns())
        except Exception as error:
            self._error = error

    async def _turns(self) -> None:
        workers = await asyncio.start_unix_server(
            partial(serve, self._answer_worker), self.socket_path
        )
        try:
            while not self._stopping:
                if layout := await asyncio.wrap_future(
                    self._blocking.submit(self._layout_file.read)
                ):
                    with self._lock:
                        self._turn(layout)
                    await self._listen(layout)
                    await self._report(layout)
                await asyncio.sleep(_TURN_S)
        finally:
            workers.close()
            if self._server:
                self._server.close()

    def _turn(self, layout: Layout) -> None:
        rendezvous = self._rendezvous
        last = rendezvous.layout
        rendezvous.follow(layout)
        own = None if rendezvous.rank is None else layout.ranks[rendezvous.rank]
        rendezvous.holds_address = own is not None and own == self._listening_as
        is_new = last is None or last.digest != layout.digest
        if is_new or not layout.checkpoint_wanted:
            self._checkpoint_given = False
        if rendezvous.rank is None and (last is None or last.rank_of(rendezvous.node) is not None):
            message = "rackslice: %s has no rank in generation %d, and waits for one"
            _log.warning(message, rendezvous.node, layout.generation)
        needed = {place for rank in rendezvous.needed() if (place := layout.ranks[rank])}
        for place in self._peers.keys() - needed:
            self._peers.pop(place).close()
        for place in needed - self._peers.keys():
            self._peers[place] = Peer(layout.job, place, *self._patience_s)
        peers = self._peers_of(rendezvous.needed())
        rendezvous.hear({rank: peer.status for rank, peer in peers.items() if peer.status})
        # Only the watched: rank 0 has too many others to ask them all that often.
        urgent = rendezvous.watched() if rendezvous.is_forming else set()
        for rank, peer in peers.items():
            peer.is_urgent = rank in urgent

    def _take_store(self, host: str) -> int:
        """The port of a store that no group has used, or 0 while that is being opened."""
        self._opening = self._opening or self._blocking.submit(self._open_store, host)
        if not self._opening.done():
            return 0
        opened, self._opening = self._opening, None
        return opened.result()

    def _peers_of(self, ranks: set[int]) -> dict[int, Peer]:
        layout = self._rendezvous.layout
        places = {rank: layout.ranks[rank] for rank in ranks} if layout else {}
        return {rank: self._peers[place] for rank, place in places.items() if place in self._peers}

    async def _listen(self, layout: Layout) -> None:
        """Hold this node's address while it has a rank, and leave it to others when it has none."""
        rank = self._rendezvous.rank
        own = None if rank is None else layout.ranks[rank]
        if own == self._listening_as:
            return
        if self._server:
            self._server.close()
        self._server = self._listening_as = None
        if own is None:
            return
        try:
            self._server = await asyncio.start_server(
                partial(serve, self._answer_peer), own.host, own.port
            )
            self._listening_as = own
        except OSError as error:
            # The node's last job may still be leaving.
            if str(error) != self._complaint:
                _log.warning("rackslice: cannot listen on %s:%d yet: %s", own.host, own.port, error)
            self._complaint = str(error)

    async def _report(self, layout: Layout) -> None:
        rendezvous = self._rendezvous
        if not self._report_file or rendezvous.rank is None:
            return
        # Once a rank has finished, silence is how the others leave.
        peers = {} if rendezvous.closed else self._peers_of(rendezvous.watched())
        silent = {rank for rank, peer in peers.items() if peer.is_silent}
        heard = {rank for rank, peer in peers.items() if peer.status} - silent
        generation, token = self._checkpoint or (None, None)
        checkpoint = token if generation == layout.generation else None
        writing = self._blocking.submit(self._report_file.write, layout, heard, silent, checkpoint)
        await asyncio.wrap_future(writing)

    def _answer_peer(self, question: Message) -> Message | None:
        rendezvous = self._rendezvous
        with self._lock:
            if rendezvous.rank is None or question != {"job": self.job, "node": rendezvous.node}:
                return None
            return asdict(rendezvous.status())

    def _answer_worker(self, question: Message) -> Message | None:
        rendezvous = self._rendezvous
        with self._lock:
            layout = rendezvous.layout
            if layout is None:
                return None
            if question.get("recovers"):
                # Workers that change groups by themselves are ready for any.
                self._workers_recover = rendezvous.ready = True
                self._joined = rendezvous.group or self._joined
            if question.get("end"):
                rendezvous.end(Group(**question["end"]))
            if question.get("checkpointed"):
                self._checkpoint = layout.generation, secrets.token_hex(8)
                self._checkpoint_given = layout.checkpoint_wanted
            group = rendezvous.group
            return {
                "group": group and asdict(group),
                "closed": rendezvous.closed,
                "checkpoint_wanted": layout.checkpoint_wanted,
                "checkpoint_given": self._checkpoint_given,
            }
