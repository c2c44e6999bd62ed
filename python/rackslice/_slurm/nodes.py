"""The state of Slurm's nodes."""

from collections import defaultdict
from dataclasses import dataclass

from rackslice._formats.states import node_state, state_words
from rackslice._formats.text.source import quote
from rackslice._slurm.commands import SlurmError, run

# A line for each node, with every flag. The JSON merges nodes whose flags differ.
_FORMAT = "--Format=NodeList:|,StateComplete:|,CPUsState:"


@dataclass(frozen=True)
class NodeStates:
    """Sets of node names. A node may be in several of them."""

    listed: frozenset[str] = frozenset()
    failed: frozenset[str] = frozenset()
    drained: frozenset[str] = frozenset()
    strange: frozenset[str] = frozenset()
    """Degraded, or in a state that a later Slurm has added. That is no reason to restart a job."""
    blocked: frozenset[str] = frozenset()
    """Idle beside a job that has its block to itself."""


def list_nodes() -> str:
    """This text changes whenever a node's state does, or a job starts or ends."""
    return run(("sinfo", "--all", "--Node", "--noheader", _FORMAT))


def parse_nodes(text: str) -> NodeStates:
    by_state = defaultdict(set)
    for line in text.splitlines():
        if line.count("|") != 2:
            raise SlurmError(f"sinfo: expected a node, its state and its CPUs in {quote(line)}")
        node, state, _ = line.split("|")
        by_state[state].add(node)
    if not by_state:
        raise SlurmError("sinfo: it lists no node")
    found: dict[str, set[str]] = defaultdict(set)
    for state, nodes in by_state.items():
        # When slurmctld restarts, every idle node is "unknown" until it next reports. That is no
        # failure; a node that stays silent is flagged as not responding too.
        meaning, words = node_state(state.replace("unknown", "idle")), state_words(state)
        kinds = {
            "listed": True,
            "failed": meaning.failed and meaning.known,
            "drained": meaning.draining,
            "strange": not meaning.known or "degraded" in words,
            "blocked": "blocked" in words,
        }
        for kind in filter(kinds.get, kinds):
            found[kind] |= nodes
    return NodeStates(**{kind: frozenset(nodes) for kind, nodes in found.items()})
