"""A table's column of nodes, in which a cell may be a hostlist."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from rackslice._errors import InvalidValueError
from rackslice._formats.slurm.hostlist import Hostlist, check_total
from rackslice._formats.text.header import column_key
from rackslice._formats.text.limits import MAX_RACK_NODES
from rackslice._formats.text.table import Table

_PLURALS = ("nodes", "hosts")
_COUNT = re.compile(r"[0-9]+(?:\.0)?")


def refuse_counts(table: Table, name: str, option: str) -> None:
    """Numbers under a plural heading say how many nodes, and not which."""
    cells = table.columns[name]
    is_plural = column_key(table.headings[name]) in _PLURALS
    if is_plural and cells and all(map(_COUNT.fullmatch, cells)):
        cause = f"looks like a count of nodes; name the column of their names with {option}"
        raise table.cell_error(name, 0, cause)


def names_by_cell(
    table: Table, name: str, *, racks: bool = False
) -> Callable[[str], Sequence[str]]:
    """Check the whole column's size, and return the function that expands one cell.

    With `racks`, each cell must fit on a rack.
    """
    cells = table.columns[name]
    if not any(map("".join(cells).__contains__, "[,")):
        return lambda cell: (cell,)
    count, characters = len(cells), 0
    hostlists = {}
    for cell, rows in Counter(cell for cell in cells if "[" in cell or "," in cell).items():
        try:
            hostlist = hostlists[cell] = Hostlist(cell)
            count += (hostlist.count - 1) * rows
            characters += hostlist.characters * rows
            check_total(count, characters, "the file")
        except InvalidValueError as error:
            raise table.error(cells.index(cell), str(error)) from None
        if not hostlist.count:
            raise table.value_error(name, cell, "names no node")
        if racks and hostlist.count > MAX_RACK_NODES:
            cause = f"puts {hostlist.count:,} nodes on a rack, over the limit of {MAX_RACK_NODES}"
            raise table.value_error(name, cell, cause)
    return lambda cell: hostlists[cell].names() if cell in hostlists else (cell,)
