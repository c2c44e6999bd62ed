"""Matching one file's names of nodes to the topology's, since host names ignore letter case."""

from collections import Counter
from collections.abc import Iterable


def respellings(names: Iterable[str], nodes: Iterable[str]) -> dict[str, str]:
    """The topology's spelling of each name that differs from it only in case, and unambiguously."""
    given, known = set(names), set(nodes)
    if not (strangers := given - known):
        return {}
    unnamed = {node.lower(): node for node in known - given}
    uses = Counter(map(str.lower, given | known))
    return {
        n: unnamed[n.lower()] for n in strangers if n.lower() in unnamed and uses[n.lower()] == 2
    }
