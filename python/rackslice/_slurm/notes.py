"""The note in a job's AdminComment: its ranks, or why it waits. It is the adapter's whole state.

Only an administrator can write that field, the job's owner and its script can read it, and it lasts
exactly as long as the job. Version 2 is version 1 with `Terms` before the kind, and is written only
for a job that has some.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

from rackslice import InvalidValueError
from rackslice._formats.slurm.hostlist import compress_hostlist, expand_hostlist
from rackslice._reconcile.work import Ranks

_VERSION = 2
_NO_NODE = "?"
_MOST_CHARACTERS = 400
_TAG = re.compile(r"rackslice/([0-9]{1,9}) ")
_TERMS = re.compile(
    r"(site )?(?:reservation=(\S+) )?(?:exclude=(\S+) )?(?:nodes=([0-9]{1,9})-([0-9]{1,9}) )?"
)
_NOTE = re.compile(
    r"(placed|stalled)(?:: (.*))? ranks=(\S+)|(waiting|refused): (.*)", flags=re.DOTALL
)


@dataclass(frozen=True)
class Terms:
    """What a job asked for in the fields that the adapter overwrites, and how it opted in."""

    by_site: bool = False
    """job_submit.lua opted it in, so its comment need not name rackslice."""
    reservation: str = ""
    excluded: str = ""
    node_range: tuple[int, int] | None = None


@dataclass(frozen=True)
class Note:
    """Only a note that is placed or stalled has ranks."""

    kind: str
    """One of placed, stalled, waiting and refused."""
    message: str = ""
    ranks: Ranks = ()
    terms: Terms = Terms()

    def __str__(self) -> str:
        # A message may quote the owner's comment, and ends up on an administrator's terminal.
        message = re.sub(r"[^ -~]", "?", self.message)[:_MOST_CHARACTERS].strip()
        terms = self.terms
        words = ["site"] if terms.by_site else []
        if terms.reservation:
            words.append(f"reservation={terms.reservation}")
        # Without ranks the job has no pin, and its own fields say the rest.
        if self.ranks and terms.excluded:
            words.append(f"exclude={terms.excluded}")
        if self.ranks and terms.node_range:
            words.append("nodes={}-{}".format(*terms.node_range))
        text = " ".join((f"rackslice/{_VERSION if words else 1}", *words, self.kind))
        text += f": {message}" if message else ""
        if self.ranks:
            text += f" ranks={compress_hostlist(node or _NO_NODE for node in self.ranks)}"
        return text


def lists_ranks(admin_comment: str) -> bool:
    """Has the job been given nodes? This does not parse the note."""
    return " ranks=" in admin_comment


def is_newer(admin_comment: str) -> bool:
    """Did a later version write this? Its job is left alone."""
    tag = _TAG.match(admin_comment)
    return tag is not None and int(tag[1]) > _VERSION


@lru_cache(maxsize=4096)
def parse_note(admin_comment: str) -> Note | None:
    """None if the text is anything but a note."""
    tag = _TAG.match(admin_comment)
    words = tag and _TERMS.match(admin_comment, tag.end())
    if not words or not (match := _NOTE.fullmatch(admin_comment, words.end())):
        return None
    node_range = (int(words[4]), int(words[5])) if words[4] else None
    terms = Terms(bool(words[1]), words[2] or "", words[3] or "", node_range)
    if match[4]:
        return Note(match[4], match[5], terms=terms)
    try:
        names = expand_hostlist(match[3])
    except InvalidValueError:
        return None
    nodes = [name for name in names if name != _NO_NODE]
    if len(set(nodes)) < len(nodes):
        return None
    ranks = tuple(None if name == _NO_NODE else name for name in names)
    return Note(match[1], match[2] or "", ranks, terms)
