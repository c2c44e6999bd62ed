"""Which rows of a fault log are outages: not time in service, power saving or cluster events."""

from collections.abc import Iterable

from rackslice._formats.states import node_state, state_words
from rackslice._formats.text.header import column_key
from rackslice._formats.text.numbers import MISSING
from rackslice._formats.text.source import counted, quote
from rackslice._formats.text.table import Table

_POWER_SAVING = {"idle", "cloud", "pow_dn", "power_down", "powered_down", "powering_down"}
_UP = {"up", "uptime", "available", "availability", "online", "healthy", "operational", "running"}
_CODES = ({"0", "1"}, {"true", "false"})


def is_sacctmgr(table: Table) -> bool:
    """Are the headings those of Slurm's events?"""
    keys = {column_key(heading) for heading in table.headings.values()}
    return "timestart" in keys or keys >= {"nodename", "state"}


def skip_other_events(table: Table) -> None:
    """Drop the rows that are about no node, or about one that Slurm has switched off."""
    nodes = table.columns["node"]
    table.skip([cell.lower() in MISSING for cell in nodes], "no node, as in a cluster's own event")
    if not is_sacctmgr(table):
        return
    for cell in table.columns["node"]:
        if cell.endswith("+"):
            raise table.value_error("node", cell, "is cut short; run sacctmgr with --parsable2")
    if states := table.columns.get("state"):
        planned = {state: _is_planned(state) for state in set(states)}
        table.skip([planned[state] for state in states], "powered down, or not yet installed")


def rows_in_service(table: Table) -> list[bool]:
    """In a table of periods, those whose event or state says that the node was up."""
    in_service = [False] * len(table.lines)
    for name in ("event", "state"):
        cells = table.columns.get(name, [])
        _refuse_codes(table, name, {cell.lower() for cell in set(cells)})
        states = {cell: state for cell in set(cells) if (state := node_state(cell)).known}
        out = {cell for cell, state in states.items() if state.failed or state.draining}
        up = {cell for cell in set(cells) if column_key(cell) in _UP}
        # "ok" and "active" may describe a ticket, so they count only beside a word such as "down".
        # Slurm records nothing but outages, and may cut the flag off a state such as MIXED+DRAIN.
        if out and not is_sacctmgr(table):
            up |= states.keys() - out
        if up:
            in_service = [was or cell in up for was, cell in zip(in_service, cells, strict=True)]
    return in_service


def note_drains(table: Table, rows: Iterable[int]) -> None:
    """A drain lets a running job finish, and an outage does not."""
    if cells := table.columns.get("state"):
        states = {cell: node_state(cell) for cell in set(cells)}
        drains = {cell for cell, state in states.items() if state.draining and not state.failed}
        if count := sum(cells[row] in drains for row in rows):
            table.notes.append(
                f"took {counted(count, 'drain')} for outages, which stop jobs at once"
            )


def _is_planned(state: str) -> bool:
    words = state_words(state)
    return bool(words & {"future", "futr"}) or (bool(words) and words <= _POWER_SAVING)


def _refuse_codes(table: Table, name: str, values: set[str]) -> None:
    """Periods that follow each other under two codes are up and down in turn, but which is down?"""
    if values not in _CODES or not table.columns.keys() >= {"start", "end"}:
        return
    nodes, starts, ends = (table.columns[field] for field in ("node", "start", "end"))
    if not set(zip(nodes, starts, strict=True)).isdisjoint(zip(nodes, ends, strict=True)):
        cause = f"column {quote(table.headings[name])} seems to tell time up from time down"
        raise table.source.error(None, f"{cause}; write 'up' and 'down' for its two codes")
