"""Policies by name and in TOML files, the same for the library, the simulator and the adapters."""

import os
import re
from collections.abc import Mapping
from typing import Any

import tomli_w

from rackslice._core import Policy
from rackslice._errors import InputFileError, RacksliceError
from rackslice._files import write_atomically
from rackslice._formats.text.source import StrPath, quote
from rackslice._suggestion import suggestion
from rackslice._toml import TomlFile, load_toml

PRESETS: Mapping[str, Mapping[str, Any]] = {
    "whole-racks": {"spares": 0, "lend": False, "move_slices": False},
    "best-fit": {"spares": 0, "lend": False, "move_slices": False},
    "spares": {"spares": 2, "lend": False},
    "lending": {},
    "full": {"spares": "pooled", "standby": "auto", "defrag": True},
    "auto": {"spares": "auto", "standby": "auto", "defrag": True},
}
"""Each preset's differences from `Policy()`."""

_VERSION = 1
_OWN_KEYS = ("version", "preset")
# TOML has no null.
_NONE = "none"


def read_policy(source: StrPath) -> Policy:
    """The policy of a preset's name, or of a TOML file. A `Path` is always a file."""
    if isinstance(source, str):
        if source in PRESETS:
            return Policy(**PRESETS[source])
        if re.fullmatch(r"[\w -]*", source) and not os.path.exists(source):
            raise InputFileError(
                f"no policy preset or file is named {quote(source)}; {suggestion(source, PRESETS)}"
            )
    return policy_from_file(load_toml(source))


def policy_from_file(file: TomlFile) -> Policy:
    """The policy that a file describes: an optional `preset`, and fields that change it."""
    file.check_version(_VERSION)
    file.check_keys([*_OWN_KEYS, *Policy().to_dict()])
    preset = file.table.get("preset", "lending")
    if not isinstance(preset, str) or preset not in PRESETS:
        cause = f"unknown preset {quote(preset)}; {suggestion(str(preset), PRESETS)}"
        raise file.error("preset", cause)
    changes = {k: None if v == _NONE else v for k, v in file.table.items() if k not in _OWN_KEYS}
    try:
        return Policy(**{**PRESETS[preset], **changes})
    except RacksliceError as error:
        key = next((key for key in changes if not _is_valid(key, changes[key])), None)
        cause = str(error) if key is None or key in str(error) else f"{key}: {error}"
        raise file.error(key, cause) from None


def policy_text(policy: Policy, comment: str = "") -> str:
    """A policy file. It sets every field, so that it means the same if a default changes."""
    printable = "".join(char if char.isprintable() or char == "\n" else " " for char in comment)
    heading = "".join(f"# {line}".rstrip() + "\n" for line in printable.splitlines())
    fields = {key: _NONE if value is None else value for key, value in policy.to_dict().items()}
    return heading + tomli_w.dumps({"version": _VERSION, **fields})


def write_policy(path: StrPath, policy: Policy, comment: str = "") -> None:
    """Write a file that `read_policy` reads back as `policy`, atomically."""
    write_atomically(path, policy_text(policy, comment).encode())


def _is_valid(key: str, value: Any) -> bool:
    try:
        Policy(**{key: value})
    except RacksliceError:
        return False
    return True
