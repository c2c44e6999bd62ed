"""The requests that every peer gets, and the check of their answers against the fleet."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from benches.speed.operations import idle_nodes, too_many_nodes
from rackslice import Job
from rackslice._bench.fleets import RACK_SIZE, RACKS_PER_BLOCK, SLICE_SIZE, Fleet, node_names
from rackslice._bench.operations import victims
from rackslice._bench.timing import require

SHARED_OPERATIONS = ("place-16", "place-256", "place-16384", "place-block", "refuse", "swap")


class Request(NamedTuple):
    nodes: int
    within_block: bool = False
    refused: bool = False
    running: tuple[str, ...] = ()
    """For a swap: the job's nodes, of which `failed` has to go."""
    failed: str = ""


def requests_for(fleet: Fleet) -> dict[str, Request]:
    """The `SHARED_OPERATIONS`, less the placements for which this fleet has no room."""
    requests = {
        name: Request(nodes, within_block=within is not None)
        for name, nodes, within in [
            ("place-16", 16, None),
            ("place-256", 256, None),
            ("place-16384", 16_384, None),
            ("place-block", 64, "block"),
        ]
        if fleet.scheduler.explain(Job("probe", nodes, within=within))
    }
    requests["refuse"] = Request(too_many_nodes(fleet), refused=True)
    # The smallest job is the least work for a peer that rewrites the whole assignment.
    job, failed = min(victims(fleet), key=lambda victim: victim[0].nodes)
    requests["swap"] = Request(job.nodes, running=fleet.scheduler.nodes_of(job.name), failed=failed)
    return requests


class Referee:
    """Knows which nodes were idle before any request was made."""

    def __init__(self, fleet: Fleet) -> None:
        self._idle = idle_nodes(fleet)
        self._index = {name: index for index, name in enumerate(node_names(fleet.racks))}

    def check(self, peer: str, request: Request, nodes: Sequence[str]) -> None:
        """`nodes` are all of the job's nodes after the decision; none for a refusal."""
        if request.refused:
            require(not nodes, f"{peer} to refuse {request.nodes} nodes")
            return
        require(len(nodes) == len(set(nodes)) == request.nodes, f"{peer} to give every node once")
        taken = set(nodes) - set(request.running)
        idle = self._idle.ravel()
        require(all(idle[self._index[node]] for node in taken), f"{peer} to take only idle nodes")
        if request.failed:
            left = set(request.running) - set(nodes)
            require(left == {request.failed}, f"{peer} to replace the failed node and no other")
        self._check_shape(peer, request, Counter(self._index[node] // RACK_SIZE for node in nodes))

    def check_racks(self, peer: str, request: Request, racks: Sequence[int]) -> None:
        """For a peer that names only the rack of each rank."""
        require(len(racks) == request.nodes, f"{peer} to place every rank")
        held = Counter(racks)
        fits = all(self._idle[rack].sum() >= nodes for rack, nodes in held.items())
        require(fits, f"{peer} to take only idle nodes")
        self._check_shape(peer, request, held)

    def _check_shape(self, peer: str, request: Request, held: Counter[int]) -> None:
        require(set(held.values()) == {SLICE_SIZE}, f"{peer} to keep each slice on one rack")
        if request.within_block:
            blocks = {rack // RACKS_PER_BLOCK for rack in held}
            require(len(blocks) == 1, f"{peer} to stay within one block")
