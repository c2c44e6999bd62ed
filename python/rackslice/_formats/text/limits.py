"""The limits past which a reader refuses, before it has spent the time or the memory."""

from rackslice._errors import InputFileError

MAX_NODES = 8_388_608
MAX_RACK_NODES = 128
MAX_GPUS_PER_NODE = 16
MAX_LEVELS = 8
MAX_NAME_BYTES = 1024
MAX_TEXT_BYTES = 2**31
"""Of a file after decompression, and of the names that its hostlists expand to."""
MAX_HEADER_CHARACTERS = 10_000
"""Of a table's header line."""
MAX_NESTING = 100
"""Of YAML collections. Kubernetes' deepest fields, in managedFields, reach about 20."""
MAX_ALIASED_VALUES = 10_000_000
"""How many values a YAML file's aliases may stand for."""


def check_size(size: int, name: str) -> None:
    """Refuse a file that is, or unpacks to, too many bytes."""
    if size > MAX_TEXT_BYTES:
        raise InputFileError(f"{name}: more than the limit of {MAX_TEXT_BYTES:,} bytes")
