"""The note in a job's AdminComment: its ranks, or why it waits. It is the adapter's whole state.

Only an administrator can write that field, the job's owner and its script can read it, and it lasts
exactly as long as the job.
"""

import re
from dataclasses import dataclass

from rackslice import InvalidValueError
from rackslice._formats.slurm.hostlist import compress_hostlist, expand_hostlist
from rackslice._reconcile.work import Ranks

_VERSION = 1
_NO_NODE = "?"
_MOST_CHARACTERS = 400
_TAG = re.compile(r"rackslice/([0-9]{1,9}) ")
_NOTE = re.compile(
    r"(placed|stalled)(?:: (.*))? ranks=(\S+)|(waiting|refused): (.*)", flags=re.DOTALL
)


@dataclass(frozen=True)
class Note:
    """Only a note that is placed or stalled has ranks."""

    kind: str
    """One of placed, stalled, waiting and refused."""
    message: str = ""
    ranks: Ranks = ()

    def __str__(self) -> str:
        # A message may quote the owner's comment, and ends up on an administrator's terminal.
        message = re.sub(r"[^ -~]", "?", self.message)[:_MOST_CHARACTERS].strip()
        text = f"rackslice/{_VERSION} {self.kind}" + (f": {message}" if message else "")
        if self.ranks:
            text += f" ranks={compress_hostlist(node or _NO_NODE for node in self.ranks)}"
        return text


def is_newer(admin_comment: str) -> bool:
    """Did a later version write this? Its job is left alone."""
    tag = _TAG.match(admin_comment)
    return tag is not None and int(tag[1]) > _VERSION


def parse_note(admin_comment: str) -> Note | None:
    """None if the text is anything but a note."""
    tag = _TAG.match(admin_comment)
    if not tag or not (match := _NOTE.fullmatch(admin_comment, tag.end())):
        return None
    if match[4]:
        return Note(match[4], match[5])
    try:
        names = expand_hostlist(match[3])
    except InvalidValueError:
        return None
    nodes = [name for name in names if name != _NO_NODE]
    if len(set(nodes)) < len(nodes):
        return None
    return Note(match[1], match[2] or "", tuple(None if n == _NO_NODE else n for n in names))
