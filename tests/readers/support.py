"""Sample files, and short ways to say what a reader should make of one."""

import dataclasses
from pathlib import Path

import pytest

from rackslice import InputFileError
from rackslice._formats.fleet import read_fleet

FILES = Path(__file__).parent / "files"


def racks_of(path, **choices):
    return {rack: list(nodes) for rack, nodes in read_fleet(path, **choices).topology.racks.items()}


def assert_refused(reader, path, *parts, line=None, **options):
    """The message is one line that names the file, the line and each part."""
    with pytest.raises(InputFileError) as caught:
        reader(path, **options)
    message = str(caught.value)
    assert message.startswith(f"{path}, line {line}: " if line else f"{path}"), message
    assert message.isprintable(), message
    for part in parts:
        assert part in message


def columns_of(log):
    """A log's content, without the record of its reading."""
    names = [field.name for field in dataclasses.fields(log)]
    record = ("source", "skipped", "notes", "reading")
    values = {n: getattr(log, n) for n in names if n not in record}
    return {name: repr(v.tolist() if hasattr(v, "tolist") else v) for name, v in values.items()}
