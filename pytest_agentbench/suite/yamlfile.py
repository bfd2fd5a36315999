"""Reads YAML so that each value keeps its line and its spelling, within limits on size and nesting."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import yaml

from pytest_agentbench.errors import UserError
from pytest_agentbench.suite.textfile import MEGABYTE, odd_space_fix, read_data

MAX_BYTES = 8 * MEGABYTE
MAX_DEPTH = 40
MAX_ALIASED_VALUES = 200_000
_MERGE = "<<"
_TOO_DEEP = f"this is nested over {MAX_DEPTH} levels deep. Flatten it."


class LinedDict(dict[str, object]):
    line = 1
    lines: dict[str, int]


class LinedList(list[object]):
    line = 1
    lines: dict[int, int]


class _Int(int):
    written: str


class _Float(float):
    written: str


class _Bool(str):
    """A word such as `no`, which is text or a truth as its key needs. `plain` makes a real `bool`."""

    def __bool__(self) -> bool:
        return self.lower() in ("yes", "true", "on")

    @property
    def written(self) -> str:
        return str(self)


def read_yaml(path: Path, limit: int = MAX_BYTES) -> object:
    text = read_data(path, limit)
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        return _Builder(path, yaml.parse(text, loader)).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if "nesting depth" in str(error.problem):  # The parser looks ahead, and may meet its own limit first.
            raise UserError(_TOO_DEEP, path, line) from None
        tabbed = "\t" in "".join(text.split("\n")[line - 1 : line])
        fix = odd_space_fix(text, line) or (
            "Indent with spaces, not tabs." if tabbed else "Check the indentation, and quote text with ': '."
        )
        raise UserError(f"this is not valid YAML: {error.problem}. {fix}", path, line) from None
    except yaml.YAMLError as error:
        problem = str(error).splitlines()[0]
        raise UserError(f"this is not valid YAML: {problem}. Remove that character.", path) from None


def plain(value: object) -> object:
    """The same value in JSON's own types."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    for ours, real in ((_Bool, bool), (_Int, int), (_Float, float)):
        if isinstance(value, ours):
            return real(value)
    return str(value) if isinstance(value, str) else value


def spelt_float(text: str) -> float:
    """A number that keeps its spelling, for other readers."""
    if repr(number := float(text)) == text:
        return number
    value = _Float(number)
    value.written = text
    return value


class _Builder:
    """Builds from events, since a parser's own tree would hide repeated keys and unfold alias bombs."""

    def __init__(self, path: Path, events: Iterator[yaml.Event]) -> None:
        self._path = path
        self._events = events
        self._anchors: dict[str, tuple[object, int]] = {}
        self._values = 0
        self._aliased = 0
        self._scalars = yaml.SafeLoader("")

    def document(self) -> object:
        found: list[object] = []
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (value := self._value(event, 0)) is not None:
                if found:
                    raise self._error("a second YAML document starts here. Remove the '---' line.", event)
                found.append(value)
        return found[0] if found else None

    def _error(self, message: str, event: yaml.Event) -> UserError:
        return UserError(message, self._path, _line(event))

    def _value(self, event: yaml.Event, depth: int) -> object:
        if depth > MAX_DEPTH:
            raise self._error(_TOO_DEEP, event)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        before = self._values
        self._values += 1
        value: object
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._list(event, depth)
        else:
            value = self._mapping(event, depth)
        if anchor := getattr(event, "anchor", None):
            self._anchors[anchor] = (value, self._values - before)
        return value

    def _alias(self, event: yaml.AliasEvent) -> object:
        if event.anchor not in self._anchors:
            raise self._error(f"'*{event.anchor}' names no anchor above it. If it is text, quote it.", event)
        value, size = self._anchors[event.anchor]
        self._values += size
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            raise self._error(f"aliases unfold to over {MAX_ALIASED_VALUES:,} values. Use fewer.", event)
        return value

    def _scalar(self, event: yaml.ScalarEvent) -> object:
        if not event.implicit[0]:
            return event.value
        tag = self._scalars.resolve(yaml.ScalarNode, event.value, event.implicit)  # type: ignore[no-untyped-call]
        kind = tag.rpartition(":")[2]
        if kind == "bool":
            return _Bool(event.value)
        ours = {"int": _Int, "float": _Float}.get(kind)
        if ours is None:
            return None if kind == "null" else event.value
        try:
            value = ours(
                self._scalars.yaml_constructors[tag](self._scalars, yaml.ScalarNode(tag, event.value))
            )
        except ValueError:
            return event.value
        value.written = event.value
        return value

    def _list(self, start: yaml.Event, depth: int) -> LinedList:
        items = LinedList()
        items.line, items.lines = _line(start), {}
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.lines[len(items)] = _line(event)
            items.append(self._value(event, depth + 1))
        return items

    def _mapping(self, start: yaml.Event, depth: int) -> LinedDict:
        pairs = LinedDict()
        pairs.line, pairs.lines = _line(start), {}
        merged: list[object] = []
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(
                    "a key must be plain text. Put quotes around text that starts with '{'.", event
                )
            key, value = event.value, self._value(next(self._events), depth + 1)
            if key == _MERGE:
                merged += value if isinstance(value, list) else [value]
            elif key in pairs:
                raise self._error(f"'{key}' is also on line {pairs.lines[key]}. Keep one of them.", event)
            else:
                pairs[key], pairs.lines[key] = value, _line(event)
        for source in merged:
            if not isinstance(source, LinedDict):
                raise self._error("'<<' merges mappings only. Point it at one.", start)
            for key in (key for key in source if key not in pairs):
                pairs[key], pairs.lines[key] = source[key], source.lines[key]
        return pairs


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1
