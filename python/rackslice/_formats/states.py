"""What the words for a node's state mean, in Slurm's spellings and others."""

import re
from typing import NamedTuple

from rackslice._formats.health import Health
from rackslice._formats.text.source import counted, quote

_FAILED = frozenset(
    (
        *("down", "error", "err", "fail", "failing", "failg", "future", "futr"),
        *("inval", "invalid", "invalid_reg", "not_responding", "no_respond", "unknown", "unk"),
        *("reboot_issued", "notready", "failed", "offline", "unhealthy", "dead", "broken", "bad"),
    )
)
_DRAINING = frozenset(
    (
        *("drain", "drained", "draining", "drng", "maint", "maintenance", "reboot", "boot"),
        *("reboot_requested", "power_down", "pow_dn", "powering_down", "schedulingdisabled"),
        "cordoned",
    )
)
_BUSY = frozenset(
    (
        *("alloc", "allocated", "mix", "mixed", "comp", "completing", "draining", "drng"),
        *("failing", "failg", "resv", "reserved", "blocked", "block", "perfctrs", "npc"),
        "busy",
    )
)
_FREE = frozenset(
    (
        *("idle", "planned", "plnd", "cloud", "dynamic", "dynamic_norm", "dynamic_future"),
        *("powered_down", "powering_up", "power_up", "pow_up", "external", "ready", "up"),
        *("ok", "healthy", "online", "active", "available", "free", "good"),
    )
)
_KNOWN = _FAILED | _DRAINING | _BUSY | _FREE
# `sinfo --long` gives a state 11 characters.
_CUT_SHORT = {word[:11]: word for word in sorted(_KNOWN) if len(word) > 11}
# The suffixes of sinfo's states. The others, for power saving and backfill plans, change nothing.
_SUFFIXES = {
    "*": "not_responding",
    "$": "maint",
    "@": "reboot_requested",
    "^": "reboot_issued",
    "%": "powering_down",
    "!": "power_down",
}


class NodeState(NamedTuple):
    """What a Slurm state means to a scheduler."""

    failed: bool
    draining: bool
    busy: bool
    known: bool = True
    """False if no word of the state is known. Such a node counts as failed."""


class StateRow(NamedTuple):
    """Some nodes and their state, as a file gives them."""

    hostlist: str
    state: str
    line: int | None = None


def state_words(state: str) -> set[str]:
    """The words of a state in any spelling: "drain*", "mix-", "IDLE+DRAIN"."""
    words = {_CUT_SHORT.get(word, word) for word in re.findall(r"[a-z_]+", state.lower())}
    return words | {word for suffix, word in _SUFFIXES.items() if suffix in state}


def node_state(state: str) -> NodeState:
    """Judge a state. Join the flags of JSON output with "+"."""
    words = state_words(state)
    known = not words.isdisjoint(_KNOWN)
    failed, draining, busy = (not words.isdisjoint(kind) for kind in (_FAILED, _DRAINING, _BUSY))
    return NodeState(failed or not known, draining, busy, known)


def is_state(word: str) -> bool:
    """Is this a state and nothing else? A name such as "block3" is not."""
    return re.fullmatch(r"[A-Za-z]\D*", word) is not None and state_words(word) <= _KNOWN


def health_of_states(by_state: dict[str, set[str]], notes: tuple[str, ...] = ()) -> Health:
    """Sort nodes, given by the text of their state."""
    groups = [(node_state(state), state, names) for state, names in by_state.items()]
    unknown = (
        f"counted {counted(len(names), 'node')} in the unknown state {quote(state)} as down"
        for meaning, state, names in groups
        if not meaning.known
    )
    return Health(
        listed=frozenset().union(*by_state.values()),
        failed=frozenset().union(*(names for meaning, _, names in groups if meaning.failed)),
        draining=frozenset().union(*(names for meaning, _, names in groups if meaning.draining)),
        busy=frozenset().union(*(names for meaning, _, names in groups if meaning.busy)),
        notes=(*notes, *unknown),
    )
