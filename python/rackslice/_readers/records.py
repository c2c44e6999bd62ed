"""A table's columns by meaning, recognised or mapped, from delimited text or JSON records."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rackslice._errors import InputFileError, InvalidValueError
from rackslice._readers.documents import is_json, line_of, load_documents, text_of, without_title
from rackslice._readers.header import column_key, find_header, likeliest_header
from rackslice._readers.source import Source, quote
from rackslice._readers.table import Table, read_table
from rackslice._readers.units import split_unit
from rackslice._toml import suggestion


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
    free_text: str = ""
    """Headings of a column in which Slurm may leave a delimiter unquoted."""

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
    keys = [column_key(name) for name in header.names]
    free = [keys.index(key) for key in schema.free_text.split() if key in keys]
    free_text = free[0] if len(free) == 1 and header.delimiter == "|" else None
    return read_table(source, header, found, free_text=free_text)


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
    return record_columns(source, records, {field: names[i] for field, i in found.items()})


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
        return source.error(None, f"expected a table with a header{schema.hint}")
    found = schema.match(names, mapped)
    for field in mapped:
        if field not in found:
            cause = f"no column is named {quote(mapped[field])} among {listing(names)}"
            return source.error(line, cause)
    field = schema.missing(found) or ""
    how = f"name it with {schema.flag} {field}=COLUMN" if schema.flag else "rename one"
    return source.error(line, f"no column for {field} among {listing(names)}; {how}{schema.hint}")
