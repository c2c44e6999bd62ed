"""A table's columns by meaning, recognised or mapped, from delimited text or JSON records."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rackslice._errors import InputFileError, InvalidValueError
from rackslice._formats.text.documents import (
    is_json,
    line_of,
    load_documents,
    text_of,
    without_title,
)
from rackslice._formats.text.header import (
    Header,
    column_key,
    find_header,
    likeliest_header,
    looks_like_data,
)
from rackslice._formats.text.source import Source, quote
from rackslice._formats.text.table import Table, read_table
from rackslice._formats.text.units import split_unit
from rackslice._suggestion import suggestion

NO_HEADER = "the file has no header, since this looks like data"
SEPARATORS = "separated by commas, semicolons, tabs, bars or spaces"

_SAMPLE_ROWS = 200
# Slurm does not quote a delimiter in these columns. Lists of TRES have commas.
_FREE_TEXT = frozenset(
    (
        *("jobname", "submitline", "workdir", "constraints", "extra", "reason"),
        *("comment", "admincomment", "systemcomment"),
    )
)
_LISTS = frozenset(("alloctres", "reqtres", "tres", "nodelist"))
_ONLY_SLURMS = frozenset(("nnodes", "allocnodes", "alloctres", "jobidraw", "timestart"))


@dataclass(frozen=True)
class Schema:
    """What one kind of table may and must have."""

    fields: Mapping[str, str]
    """Each field's known headings, as `column_key` spells them, best first, between spaces."""
    missing: Callable[[Mapping[str, int]], str | None]
    """Given the fields that were found, the first that is still needed."""
    flag: str
    """The option that maps a field to a column."""
    hint: str = ""
    instead: tuple[tuple[str, str], ...] = ()
    """A field that may be missing, and what else could be mapped in its place."""

    def check(self, mapped: Mapping[str, str]) -> None:
        """Refuse a mapping for a field that does not exist."""
        for field in mapped:
            if field not in self.fields:
                hint = suggestion(field, self.fields)
                raise InvalidValueError(f"{self.flag}: unknown field {quote(field)}; {hint}")

    def match(self, names: Sequence[str], mapped: Mapping[str, str]) -> dict[str, int]:
        """Each field's column. A mapped heading is never recognised as something else."""
        keys = [column_key(name) for name in names]
        stems = [split_unit(name)[0] for name in names]
        found = {f: keys.index(column_key(h)) for f, h in mapped.items() if column_key(h) in keys}
        for field, headings in self.fields.items():
            indexes = (
                spellings.index(heading)
                for heading in headings.split()
                for spellings in (keys, stems)
                if heading in spellings
            )
            index = next((index for index in indexes if index not in found.values()), None)
            if field not in mapped and index is not None:
                found[field] = index
        return found


def open_table(source: Source, schema: Schema, mapped: Mapping[str, str] | None = None) -> Table:
    """Read the schema's fields. `mapped` gives a field the file's own heading."""
    columns = dict(mapped or {})
    schema.check(columns)
    source = without_title(source)
    if is_json(source):
        return table_of_records(source, records_in(source, load_documents(source)), schema, columns)

    def fits(names: list[str]) -> bool:
        found = schema.match(names, columns)
        return columns.keys() <= found.keys() and not schema.missing(found)

    header = find_header(source, fits)
    if header is None:
        header = likeliest_header(source, lambda names: len(schema.match(names, columns)))
        names, line = (header.names, header.line) if header else ([], None)
        raise _unrecognised(source, line, names, schema, columns)
    found = schema.match(header.names, columns)
    free_text = _free_text(header)
    table = read_table(source, header, found, free_text=free_text)

    def sample() -> Table | None:
        last = max(table.lines[:_SAMPLE_ROWS], default=header.line)
        head = replace(source, text="\n".join(source.text.split("\n", last)[:last]))
        try:
            return read_table(head, header, _every_column(header.names, found), free_text=free_text)
        except InputFileError:
            return None  # Only the columns that are read need be sound.

    table.sample = sample
    return table


def _free_text(header: Header) -> list[int]:
    """The columns in which a delimiter may stand unquoted."""
    keys = [column_key(name) for name in header.names]
    is_slurms = not header.quoted and not _ONLY_SLURMS.isdisjoint(keys)
    if header.delimiter != "|" and (header.delimiter == " " or not is_slurms):
        return []
    free = _FREE_TEXT | _LISTS if header.delimiter == "," else _FREE_TEXT
    return [index for index, key in enumerate(keys) if key in free]


def _every_column(names: Sequence[str], found: Mapping[str, int]) -> dict[str, int]:
    return {**found, **{f"column {i}": i for i in range(len(names)) if i not in found.values()}}


def records_in(source: Source, documents: list[Any]) -> list[Mapping[str, Any]]:
    """The objects of a list, of an object's only list, or of one object a line."""
    records = documents
    if len(documents) == 1 and isinstance(documents[0], list):
        records = documents[0]
    elif len(documents) == 1 and isinstance(documents[0], dict):
        lists = [v for v in documents[0].values() if isinstance(v, list) and v]
        lists = [items for items in lists if isinstance(items[0], dict)]
        records = lists[0] if len(lists) == 1 else documents
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise source.error(None, f"record {number} is not an object with named fields")
    if not records:
        raise source.error(None, "the list is empty")
    return records


def record_names(records: Sequence[Mapping[str, Any]]) -> list[str]:
    """Every key, in order of appearance."""
    shapes = dict.fromkeys(map(tuple, records))
    return list(dict.fromkeys(key for shape in shapes for key in shape))


def record_columns(
    source: Source, records: Sequence[Mapping[str, Any]], headings: Mapping[str, str]
) -> Table:
    """The table whose fields are these keys."""
    columns = {
        field: [_cell(record.get(key)) for record in records] for field, key in headings.items()
    }
    return Table(source, headings, columns, [line_of(record) or 0 for record in records])


def table_of_records(
    source: Source,
    records: Sequence[Mapping[str, Any]],
    schema: Schema,
    mapped: Mapping[str, str],
) -> Table:
    """As `open_table`, from parsed records."""
    names = record_names(records)
    found = schema.match(names, mapped)
    if schema.missing(found) or not mapped.keys() <= found.keys():
        raise _unrecognised(source, None, names, schema, mapped)
    table = record_columns(source, records, {field: names[i] for field, i in found.items()})
    everything = {field: names[i] for field, i in _every_column(names, found).items()}
    table.sample = lambda: record_columns(source, records[:_SAMPLE_ROWS], everything)
    return table


def listing(names: Sequence[str]) -> str:
    """Headings for a message."""
    shown = [quote(name[:40]) for name in names if name]
    return ", ".join(shown[:24]) + (", ..." if len(shown) > 24 else "")


def _cell(value: object) -> str:
    return ",".join(map(text_of, value)) if isinstance(value, list) else text_of(value).strip()


def _unrecognised(
    source: Source, line: int | None, names: list[str], schema: Schema, mapped: Mapping[str, str]
) -> InputFileError:
    if not names:
        return source.error(None, f"expected a table with a header, {SEPARATORS}{schema.hint}")
    found = schema.match(names, mapped)
    if line and len(found) < 2 and looks_like_data(names):
        cause = f"{NO_HEADER}: {listing(names)}; add a line that names the columns"
        return source.error(line, f"{cause}{schema.hint}")
    for field in mapped:
        if field not in found:
            cause = f"no column is named {quote(mapped[field])} among {listing(names)}"
            return source.error(line, cause)
    field = schema.missing(found) or ""
    how = f"name it with {schema.flag} {field}=COLUMN" if schema.flag else "rename one"
    how += "".join(f", or {other}" for name, other in schema.instead if name == field)
    return source.error(line, f"no column for {field} among {listing(names)}; {how}{schema.hint}")
