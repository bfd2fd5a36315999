"""Reads the JSON objects of an export. A file of lines is read one line at a time."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path

from pytest_agentbench.errors import UserError
from pytest_agentbench.llm.json_values import Object, as_objects
from pytest_agentbench.suite.textfile import MEGABYTE, json_errors, read_data, read_lines

MAX_BYTES = 256 * MEGABYTE
"""Of one line, or of a file that is not in lines."""
_LISTS = ("data", "spans", "runs", "traces")


def objects_in(path: Path) -> Iterator[tuple[int, Object]]:
    """Yields each with its line. A list of messages comes as `{"messages": ...}`."""
    for line, value in _values(path):
        yield from ((line, each) for each in _unwrapped(value))


def _values(path: Path) -> Iterator[tuple[int, object]]:
    is_in_lines = False
    for number, line in enumerate(read_lines(path, MAX_BYTES), 1):
        if line.strip():
            try:
                with json_errors(path, number):
                    value = json.loads(line)
            except UserError:
                if is_in_lines:
                    raise
                yield from _indented_values(path)
                return
            is_in_lines = True
            yield number, value


def _indented_values(path: Path) -> Iterator[tuple[int, object]]:
    """A console exporter prints several, one after another."""
    text, decoder, end, line = read_data(path, MAX_BYTES).rstrip(), json.JSONDecoder(), 0, 1
    while end < len(text):
        start = end
        while text[end].isspace():
            end += 1
        with json_errors(path):
            value, after = decoder.raw_decode(text, end)
        yield line + text.count("\n", start, end), value
        line, end = line + text.count("\n", start, after), after


def _unwrapped(value: object) -> Iterator[Object]:
    if isinstance(value, list) and any("role" in each for each in as_objects(value[:1])):
        yield {"messages": value}
    elif isinstance(value, list):
        for item in value:
            yield from _unwrapped(item)
    elif isinstance(value, dict):
        inner = next((value[key] for key in _LISTS if isinstance(value.get(key), list)), None)
        yield from [value] if inner is None else _unwrapped(inner)
