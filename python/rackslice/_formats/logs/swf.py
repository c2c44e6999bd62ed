"""The Standard Workload Format of the Parallel Workloads Archive, as a table."""

import re

from rackslice._formats.text.source import Source, counted, quote
from rackslice._formats.text.table import Table

_FIELDS = 18
_ROW = re.compile(r"^[^\S\n]*+(?:-?[0-9][0-9.,e+]*+[^\S\n]++){17}-?[0-9]", re.MULTILINE)
_HEADINGS = {
    "id": "job number",
    "submit": "submit time (s)",
    "duration": "run time (s)",
    "nodes": "processors",
    "limit": "requested time (s)",
}
# The pieces of a job that was swapped out. Another line sums them up.
_PARTIAL = ("2", "3", "4")


def is_swf(source: Source) -> bool:
    """Is there a line of 18 numbers near the start, with no header of as many words above it?"""
    head = source.text[:200_000]
    row = _ROW.search(head)
    if not row:
        return False
    above = head[: row.start()].rstrip().rpartition("\n")[2]
    return above.lstrip()[:1] in (";", "#") or len(above.split()) < _FIELDS


def swf_table(source: Source) -> Table:
    """The columns of a job log. The format writes -1 for what is unknown."""
    lines: list[int] = []
    table = Table(source, _HEADINGS, {name: [] for name in _HEADINGS}, lines)
    ids, submits, durations, processors, limits = table.columns.values()
    for number, text in enumerate(source.text.split("\n"), 1):
        cells = text.partition(";")[0].split()
        if not cells or cells[0][0] == "#":
            continue
        if not lines and not cells[0].isdigit():
            table.skipped["above the first job"] += 1
        elif len(cells) < _FIELDS:
            cause = (
                f"{counted(len(cells), 'field')}, but the Standard Workload Format has {_FIELDS}"
            )
            raise source.error(number, f"{cause}: {quote(text.strip())}")
        elif cells[10] in _PARTIAL:
            table.skipped["part of a job that has a line of its own"] += 1
        else:
            lines.append(number)
            ids.append(cells[0])
            submits.append("" if cells[1] == "-1" else cells[1])
            durations.append(cells[3])
            processors.append(cells[7] if cells[4][0] in "-0" else cells[4])
            limits.append(cells[8])
    return table


def processors_per_node(source: Source) -> int:
    """From the header's MaxProcs and MaxNodes; 1 where it lacks either."""
    processors, nodes = (_header_number(source, key) for key in ("MaxProcs", "MaxNodes"))
    return max(round(processors / nodes), 1) if nodes else 1


def start_time_s(source: Source) -> int:
    """The header's UnixStartTime, from which submit times count; 0 where it has none."""
    return _header_number(source, "UnixStartTime")


def _header_number(source: Source, key: str) -> int:
    found = re.search(rf"(?im)^[^\S\n]*+;\s*{key}\s*:\s*([0-9]{{1,10}})\b", source.text[:200_000])
    return int(found[1]) if found else 0
