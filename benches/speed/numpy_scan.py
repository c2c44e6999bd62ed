"""The peer that a Python scheduler would write: one vectorized scan of the racks a decision."""

import numpy as np

from benches.speed.answers import Referee, Request
from benches.speed.operations import idle_nodes
from rackslice._bench.fleets import RACK_SIZE, RACKS_PER_BLOCK, SLICE_SIZE, Fleet, node_names
from rackslice._bench.timing import Trial, Trials, read_nothing


class NumpyScan:
    """Whole slices only: in the tightest block that fits, else in the fewest blocks.

    It keeps no jobs, borrowers or queue. Like rackslice, it prefers racks with healthy spares,
    records what it takes, and returns node names.
    """

    def __init__(self, fleet: Fleet) -> None:
        names = node_names(fleet.racks)
        self._index = {name: index for index, name in enumerate(names)}
        self._names = np.array(names, dtype=object).reshape(-1, RACK_SIZE)
        self._idle = idle_nodes(fleet)
        blocks = -(-fleet.racks // RACKS_PER_BLOCK)
        # By rack: its idle nodes if it can take a slice, else 0.
        self._score = np.zeros(blocks * RACKS_PER_BLOCK, np.uint8)
        fits = fleet.scheduler.occupancy().room >= SLICE_SIZE
        self._score[: fleet.racks] = self._idle.sum(axis=1) * fits
        self._by_block = self._score.reshape(blocks, RACKS_PER_BLOCK)
        self._open_racks = np.count_nonzero(self._by_block, axis=1).astype(np.uint8)

    def place(self, nodes: int, within_block: bool) -> list[str]:
        slices = nodes // SLICE_SIZE
        if slices <= RACKS_PER_BLOCK:
            # A block with too few racks wraps round to a large number.
            block = int((self._open_racks - np.uint8(slices)).argmin())
            if self._open_racks[block] >= slices:
                return self._take_from_block(block, slices)
        if within_block or np.count_nonzero(self._score) < slices:
            return []
        emptiest = (~self._open_racks).argsort(kind="stable")[:slices]
        blocks, offsets = self._by_block[emptiest].nonzero()
        racks = (emptiest[blocks] * RACKS_PER_BLOCK + offsets)[:slices]
        np.subtract.at(self._open_racks, racks // RACKS_PER_BLOCK, 1)
        return self._take(racks)

    def _take_from_block(self, block: int, slices: int) -> list[str]:
        self._open_racks[block] -= slices
        scores, first = self._by_block[block], block * RACKS_PER_BLOCK
        if slices > 1:
            return self._take(scores.argsort()[-slices:] + first)
        rack = first + int(scores.argmax())
        idle = self._idle[rack]
        chosen = idle.nonzero()[0][:SLICE_SIZE]
        idle[chosen] = False
        self._score[rack] = 0
        return self._names[rack][chosen].tolist()

    def _take(self, racks: np.ndarray) -> list[str]:
        idle = self._idle[racks]
        chosen = idle & (idle.cumsum(axis=1, dtype=np.uint8) <= SLICE_SIZE)
        self._idle[racks] = idle ^ chosen
        self._score[racks] = 0
        return self._names[racks][chosen].tolist()

    def swap(self, failed: str) -> list[str]:
        """The spare that takes over. No scan is needed for this."""
        rack = self._index[failed] // RACK_SIZE
        idle = self._idle[rack]
        spare = idle.argmax()
        if not idle[spare]:
            return []
        idle[spare] = False
        return [self._names[rack, spare]]

    def give_back(self, nodes: list[str]) -> None:
        indexes = np.fromiter(map(self._index.__getitem__, nodes), np.intp, len(nodes))
        self._idle.ravel()[indexes] = True
        if len(nodes) >= SLICE_SIZE:
            racks = indexes[::SLICE_SIZE] // RACK_SIZE
            self._score[racks] = self._idle[racks].sum(axis=1)
            np.add.at(self._open_racks, racks // RACKS_PER_BLOCK, 1)

    def trials(self, request: Request, referee: Referee) -> Trials:
        """The same request again and again, which keeps this peer's data in the cache."""
        trial = Trial(self.place, (request.nodes, request.within_block), read_nothing)
        if request.failed:
            trial = Trial(self.swap, (request.failed,), read_nothing)
        kept = [node for node in request.running if node != request.failed]
        checked = None
        while True:
            taken = yield trial
            if taken != checked:
                referee.check("the NumPy scan", request, kept + taken)
                checked = taken
            self.give_back(taken)
