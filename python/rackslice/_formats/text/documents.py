"""JSON and YAML documents, with limits on nesting and on what aliases stand for."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import yaml

from rackslice._formats.text import limits
from rackslice._formats.text.source import Source, counted, quote

_JSON_START = re.compile(r"""\s*+(?:\{\s*+["}/]|\[\s*+[\[{\]"/])""")
_SPACE = re.compile(r"\s*")
_YAML_LINE = re.compile(r"""["']?[\w./<-]++["']?\s*+:(?:\s|$)|---$|%YAML|-(?:\s|$)""")
_DOCUMENT_START = re.compile(r"""(?m)^(?:[\[{] *$|\[? *\{ *"|apiVersion:|- topology:)""")
_CONTENT_LINE = re.compile(r"^[^\S\n]*+([^\s#].*)", re.MULTILINE)
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_SCALARS = (str, int, float)
_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)

Hook = Callable[[dict[str, Any]], Any]


class Located(dict[str, Any]):
    """A YAML mapping that knows its line."""

    __slots__ = ("line",)
    line: int


def is_json(source: Source) -> bool:
    """Does the text begin as a JSON object or list?"""
    return _JSON_START.match(source.text) is not None


def is_yaml(source: Source) -> bool:
    """Do the first lines look like YAML? A few could be a table's title, as in "Site: east"."""
    lines = _CONTENT_LINE.findall(source.text[:100_000])[:20]
    alike = [bool(_YAML_LINE.match(line)) for line in lines]
    return bool(alike) and alike[0] and (sum(alike) >= 0.8 * len(alike) or _has_marker(source))


def without_title(source: Source) -> Source:
    """Blank what stands above a JSON or YAML document, such as the command that printed it."""
    start = _DOCUMENT_START.search(source.text[:10_000])
    if not start or is_json(source) or (start[0][0] not in "[{" and is_yaml(source)):
        return source
    title = source.text[: start.start()]
    lines = len(_CONTENT_LINE.findall(title))
    if lines > 10:
        return source
    note = (f"skipped {counted(lines, 'line')} above the document",) if lines else ()
    text = "\n" * title.count("\n") + source.text[start.start() :]
    return replace(source, text=text, notes=(*source.notes, *note))


def load_documents(source: Source, hook: Hook | None = None) -> list[Any]:
    """Every document of a JSON or YAML text. YAML's scalars stay text, apart from null.

    `hook` replaces each mapping as soon as it is complete, so that what it drops never piles up.
    """
    if not is_json(source):
        return _load_yaml(source, hook)
    decoder = json.JSONDecoder(object_hook=hook)
    documents: list[Any] = []
    position = 0
    try:
        while (space := _SPACE.match(source.text, position)) and space.end() < len(source.text):
            document, position = decoder.raw_decode(source.text, space.end())
            documents.append(document)
    except json.JSONDecodeError as error:
        raise source.error(error.lineno, f"not valid JSON: {error.msg}") from None
    except RecursionError:
        raise source.error(None, "not valid JSON: nested too deeply") from None
    except ValueError:
        raise source.error(None, "not valid JSON: a number has too many digits") from None
    return documents


def line_of(value: object) -> int | None:
    """Where a mapping starts; unknown in JSON."""
    return value.line if isinstance(value, Located) else None


def mapping_at(value: Any, *keys: str) -> Mapping[str, Any]:
    """The mapping under these keys, or an empty one."""
    try:
        for key in keys:
            value = value.get(key)
    except AttributeError:
        return {}
    return value if isinstance(value, dict) else {}


def mappings_in(value: object) -> list[Mapping[str, Any]]:
    """The mappings of what should be a list of them."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def text_of(value: object) -> str:
    """A scalar as text, and anything else as none."""
    if type(value) is str:
        return value
    return str(value) if isinstance(value, _SCALARS) else ""


def is_true(value: object) -> bool:
    """JSON's true, or any of YAML's ways to spell it."""
    return text_of(value).lower() in ("true", "yes", "on", "y", "1")


def _has_marker(source: Source) -> bool:
    return re.search(r"(?m)^(?:apiVersion:|- topology:|%YAML)", source.text[:100_000]) is not None


def _load_yaml(source: Source, hook: Hook | None) -> list[Any]:
    try:
        parser = _Parser(source.text.replace("\xa0", " "))
        return _Builder(source, hook).build(iter(parser.get_event, None))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise source.error(line, f"not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, UnicodeError) as error:
        cause = str(error).partition("\n")[0]
        raise source.error(None, f"not valid YAML: {cause}") from None


@dataclass(slots=True)
class _Open:
    """A collection whose end has not come yet. A mapping's items are keys and values in turn."""

    items: list[Any]
    anchor: str | None = None
    line: int = 1
    values_before: int = 0


class _Builder:
    """Builds values from the parser's events.

    PyYAML's own loader would turn the node name 010 into 8, overflow the C stack on deep nesting,
    let a repeated key drop data, and copy merged mappings without limit.
    """

    def __init__(self, source: Source, hook: Hook | None) -> None:
        self._source = source
        self._hook = hook
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0
        self._aliased = 0

    def build(self, events: Iterable[Any]) -> list[Any]:
        stack = [_Open([])]
        value: Any
        for event in events:
            kind = type(event)
            if kind is yaml.ScalarEvent:
                value = None if event.value in _NULLS and not event.style else event.value
                anchor, size = event.anchor, 1
                self._values += 1
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                stack.append(_Open([], event.anchor, event.start_mark.line + 1, self._values))
                self._values += 1
                if len(stack) > limits.MAX_NESTING:
                    cause = f"nested more than the limit of {limits.MAX_NESTING} deep"
                    raise self._source.error(stack[-1].line, cause)
                continue
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                closed = stack.pop()
                value = self._mapping(closed) if kind is yaml.MappingEndEvent else closed.items
                anchor, size = closed.anchor, self._values - closed.values_before
            elif kind is yaml.AliasEvent:
                value, anchor = self._alias(event.anchor, event.start_mark.line + 1), None
            else:
                continue
            if anchor:
                self._anchors[anchor] = value, size
            stack[-1].items.append(value)
        return [document for document in stack[0].items if document is not None]

    def _alias(self, anchor: str, line: int) -> Any:
        if anchor not in self._anchors:
            raise self._source.error(line, f"the alias {quote(anchor)} has no finished anchor")
        value, size = self._anchors[anchor]
        # A long string costs its readers as much as many short ones.
        size += len(value) // 100 if isinstance(value, str) else 0
        self._values += size
        self._aliased += size
        if self._aliased > limits.MAX_ALIASED_VALUES:
            cause = f"aliases stand for more than the limit of {limits.MAX_ALIASED_VALUES:,} values"
            raise self._source.error(line, cause)
        return value

    def _mapping(self, closed: _Open) -> Any:
        mapping = Located()
        mapping.line = closed.line
        for key, value in zip(closed.items[::2], closed.items[1::2], strict=True):
            if not isinstance(key, str):
                raise self._source.error(closed.line, "a mapping has a key that is not text")
            if key in mapping:
                raise self._source.error(closed.line, f"the key {quote(key)} is given twice")
            mapping[key] = value
        if merged := mapping.pop("<<", None):
            for defaults in mappings_in(merged if isinstance(merged, list) else [merged]):
                for key, value in defaults.items():
                    mapping.setdefault(key, value)
        # An alias may yet merge an anchored mapping, and so needs all of it.
        return self._hook(mapping) if self._hook and not closed.anchor else mapping
