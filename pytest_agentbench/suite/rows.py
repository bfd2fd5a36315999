"""Reads a table of rows from JSON Lines, JSON, CSV, YAML or Parquet."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_agentbench.errors import UserError
from pytest_agentbench.suite.csvfile import csv_rows, loose
from pytest_agentbench.suite.parquet import parquet_rows
from pytest_agentbench.suite.row_values import CsvRow
from pytest_agentbench.suite.textfile import MEGABYTE, json_errors, read_data
from pytest_agentbench.suite.yamlfile import MAX_DEPTH, LinedList, read_yaml, spelt_float

MAX_BYTES = 256 * MEGABYTE
_BETWEEN_VALUES = re.compile(r"[\s\ufeff,:]*")


class Row(NamedTuple):
    line: int
    values: dict[str, object]


def read_rows(path: Path, *, expect: Collection[str] = (), keep_spelling: bool = False) -> list[Row]:
    """Returns the file's rows. Columns in `expect` are matched loosely, and come back under that spelling.

    Every value of a CSV row is a string. Values from YAML keep their spelling, as in `yamlfile`, and
    with `keep_spelling` so do JSON's numbers.
    """
    spelling = {loose(name): name for name in expect}
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".yaml", ".yml"):
        return _respelt(_yaml_rows(path), spelling, path)
    if suffix == ".parquet":
        return _respelt(parquet_rows(path, MAX_BYTES), spelling, path)
    text = read_data(path, MAX_BYTES)
    if suffix in (".json", ".jsonl", ".ndjson") or (
        suffix not in (".csv", ".tsv") and re.match(r"\s*[{[]", text)
    ):
        with json_errors(path):
            return _respelt(_json_rows(text, spelling, keep_spelling, path), spelling, path)
    (line, header), *records = csv_rows(text, spelling, path) or [(1, [])]
    names = _names([name.strip() for name in header], spelling, path, line)
    return [
        Row(at, CsvRow(pair for pair in zip(names, fields, strict=True) if pair[0])) for at, fields in records
    ]


def _respelt(rows: Iterable[tuple[int, object]], spelling: Mapping[str, str], path: Path) -> list[Row]:
    names_for: dict[tuple[str, ...], list[str]] = {}
    found = []
    for line, row in rows:
        if not isinstance(row, dict):
            raise UserError('a row must be an object with named fields, like {"id": 1}.', path, line)
        keys = tuple(row)
        if keys not in names_for:
            names_for[keys] = _names(keys, spelling, path, line)
        found.append(Row(line, dict(zip(names_for[keys], row.values(), strict=True))))
    return found


def _names(keys: Sequence[str], spelling: Mapping[str, str], path: Path, line: int) -> list[str]:
    """An exact spelling wins over a loose one, so `Score` beside `score` stays a column of its own."""
    exact = set(keys)
    names = [key if (name := spelling.get(loose(key), key)) in exact else name for key in keys]
    if twice := [name for name, uses in Counter(names).items() if name and uses > 1]:
        raise UserError(f"there are two columns named '{twice[0]}'. Rename or remove one.", path, line)
    return names


def _yaml_rows(path: Path) -> Iterable[tuple[int, object]]:
    document = read_yaml(path, MAX_BYTES)
    if isinstance(document, dict):
        lists = [value for value in document.values() if isinstance(value, LinedList)]
        document = lists[0] if len(lists) == 1 else document
    if document is None:
        return []
    if not isinstance(document, LinedList):
        raise UserError("this holds no single list of rows. Start each row with '- '.", path)
    return [(document.lines[index], row) for index, row in enumerate(document)]


def _json_rows(
    text: str, spelling: Mapping[str, str], keep_spelling: bool, path: Path
) -> Iterator[tuple[int, object]]:
    decoder = json.JSONDecoder(strict=False, parse_float=spelt_float if keep_spelling else None)

    def values(start: int, until: str) -> Iterator[tuple[int, object]]:
        """Yields each value from `start` on, with where it begins."""
        while (gap := _BETWEEN_VALUES.match(text, start)) and text[gap.end() : gap.end() + 1] != until:
            value, start = decoder.raw_decode(text, gap.end())
            yield gap.end(), value

    rows = list(values(0, ""))
    if len(rows) == 1 and isinstance(whole := rows[0][1], dict):
        lists = [
            (at, value)
            for at, value in values(rows[0][0] + 1, "}")
            if isinstance(value, list) and value and all(isinstance(item, dict) for item in value)
        ]
        # A lone object holds the rows, unless it has more of the expected columns itself.
        named = [
            sum(loose(key) in spelling for key in row) for row in (whole, *(each[0] for _, each in lists))
        ]
        rows = [*lists] if len(lists) == 1 and named[1] >= named[0] else rows
    if len(rows) == 1 and isinstance(rows[0][1], list):
        rows = list(values(rows[0][0] + 1, "]"))
    line, counted = 1, 0
    for start, row in rows:
        line, counted = line + text.count("\n", counted, start), start
        if _deeper_than(row, MAX_DEPTH):
            raise UserError(f"this is nested over {MAX_DEPTH} levels deep. Flatten it.", path, line)
        yield line, row


def _deeper_than(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_deeper_than(item, levels - 1) for item in items if type(item) in (dict, list))
