"""Reads a table of rows from JSON Lines, JSON, CSV, YAML or Parquet, as people really save them."""

from __future__ import annotations

import csv
import difflib
import io
import itertools
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_agentbench.errors import UserError
from pytest_agentbench.suite.parquet import parquet_rows
from pytest_agentbench.suite.row_values import BareNA, CsvRow
from pytest_agentbench.suite.textfile import MEGABYTE, json_fix, read_data
from pytest_agentbench.suite.yamlfile import MAX_DEPTH, LinedList, read_yaml, spelt_float
from pytest_agentbench.text import listed

MAX_BYTES = 256 * MEGABYTE
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 30
_DECLARED_DELIMITER = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.IGNORECASE)
_SPACE = re.compile(r"[\s\ufeff]*")
_SPACE_OR_COMMA = re.compile(r"[\s,]*")
_TOO_DEEP = f"this is nested over {MAX_DEPTH} levels deep. Flatten it."


class Row(NamedTuple):
    line: int
    values: dict[str, object]


def read_rows(path: Path, *, expect: Collection[str] = (), keep_spelling: bool = False) -> list[Row]:
    """The file's rows. Columns in `expect` are matched loosely, and come back under that spelling.

    Every value of a CSV row is a string. Values from YAML keep their spelling, as in `yamlfile`, and
    with `keep_spelling` so do JSON's numbers.
    """
    spelling = {_loose(name): name for name in expect}
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".yaml", ".yml"):
        return _respelt(_yaml_rows(path), spelling, path)
    if suffix == ".parquet":
        return _respelt(parquet_rows(path, MAX_BYTES), spelling, path)
    text = read_data(path, MAX_BYTES)
    start = _skip(_SPACE, text, 0)
    looks_like_json = text[start : start + 1] in ("{", "[") and suffix not in (".csv", ".tsv")
    if looks_like_json or suffix in (".json", ".jsonl", ".ndjson"):
        return _respelt(_json_rows(_JsonReader(text, path, keep_spelling), spelling), spelling, path)
    return _csv_rows(text, spelling, path)


def _loose(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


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
    names = [key if (name := spelling.get(_loose(key), key)) in exact else name for key in keys]
    seen = set()
    for name in names:
        if name and name in seen:
            raise UserError(f"there are two columns named '{name}'. Rename or remove one.", path, line)
        seen.add(name)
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


def _json_rows(reader: _JsonReader, spelling: Mapping[str, str]) -> Iterable[tuple[int, object]]:
    text, path = reader.text, reader.path
    documents = list(reader.values(0, _SPACE))
    if len(documents) == 1:
        start, document = documents[0]
        if isinstance(document, list):
            documents = list(reader.values(start + 1, _SPACE_OR_COMMA, until="]"))
        elif isinstance(document, dict) and (key := _key_of_rows(document, spelling)) is not None:
            parts = reader.values(start + 1, re.compile(r"[\s,:]*"), until="}")
            inner = next(at for (_, name), (at, _) in zip(parts, parts, strict=True) if name == key)
            documents = list(reader.values(inner + 1, _SPACE_OR_COMMA, until="]"))
    line, counted = 1, 0
    for start, row in documents:
        line, counted = line + text.count("\n", counted, start), start
        if _deeper_than(row, MAX_DEPTH):
            raise UserError(_TOO_DEEP, path, line)
        yield line, row


def _key_of_rows(document: Mapping[str, object], spelling: Mapping[str, str]) -> str | None:
    """Where a lone object keeps its rows. None if it is a row itself, as in a file of one line."""
    keys = [
        key
        for key, value in document.items()
        if isinstance(value, list) and value and all(isinstance(item, dict) for item in value)
    ]
    if len(keys) != 1:
        return None
    rows = document[keys[0]]
    assert isinstance(rows, list)
    inner, outer = (sum(_loose(key) in spelling for key in row) for row in (rows[0], document))
    return keys[0] if inner >= outer else None


def _deeper_than(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_deeper_than(item, levels - 1) for item in items if type(item) in (dict, list))


class _JsonReader:
    def __init__(self, text: str, path: Path, keep_spelling: bool) -> None:
        self.text = text
        self.path = path
        self._decoder = json.JSONDecoder(strict=False, parse_float=spelt_float if keep_spelling else None)

    def values(self, start: int, between: re.Pattern[str], until: str = "") -> Iterator[tuple[int, object]]:
        """Each value from `start` on, with where it begins."""
        text = self.text
        while text[(start := _skip(between, text, start)) : start + 1] != until:
            try:
                value, end = self._decoder.raw_decode(text, start)
            except json.JSONDecodeError as error:
                fix = json_fix(text, len(text) if error.msg.startswith("Unterminated") else error.pos)
                problem = f"this is not valid JSON: {error.msg} (column {error.colno}). {fix}"
                raise UserError(problem, self.path, error.lineno) from None
            except RecursionError:
                raise UserError(_TOO_DEEP, self.path, text.count("\n", 0, start) + 1) from None
            except ValueError:
                problem = "a number here has thousands of digits. Put it in quotes."
                raise UserError(problem, self.path, text.count("\n", 0, start) + 1) from None
            yield start, value
            start = end


def _skip(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start


def _csv_rows(text: str, spelling: Mapping[str, str], path: Path) -> list[Row]:
    delimiters = _DELIMITERS
    if declared := _DECLARED_DELIMITER.match(text):
        delimiters, text = declared[1], "\n" + text[declared.end() :]
    limit = csv.field_size_limit(MAX_BYTES)
    try:
        delimiter, header_line = _find_header(text, delimiters, spelling, path)
        # A space after each separator of the header is the file's style, and no part of its values.
        typed = text.split("\n", header_line)[header_line - 1]
        spaced = typed.count(delimiter) == typed.count(f"{delimiter} ") > 0
        body = "\n" * (header_line - 1) + text.split("\n", header_line - 1)[-1]
        read = _tab_records if delimiter == "\t" else _records
        records = iter(read(body, delimiter, path, spaced=spaced))
        _, header = next(records, (0, []))
        if header and spelling and not any(_is_near(name, spelling) for name in header):
            raise UserError(
                f"there is no column named {' or '.join(map(repr, list(spelling.values())[:4]))}: the first row is"
                f" {listed([repr(name[:40]) for name in header])}. Put a line that names the columns above the rows.",
                path,
                header_line,
            )
        names = _names([name.strip() for name in header], spelling, path, header_line)
        if typed.startswith('"') and '"NA"' not in text:
            records = (
                (line, [BareNA(each) if each == "NA" else each for each in fields])
                for line, fields in [*records]
            )
        return [_csv_row(line, fields, names, path) for line, fields in records if fields != header]
    finally:
        csv.field_size_limit(limit)


def _is_near(name: str, spelling: Mapping[str, str]) -> bool:
    """A misspelt column gets a better message from whoever misses it."""
    return bool(difflib.get_close_matches(_loose(name[:200]), spelling, n=1, cutoff=0.7))


def _tab_records(text: str, delimiter: str, path: Path, *, spaced: bool) -> list[tuple[int, list[str]]]:
    """Spreadsheets quote values in tab-separated files. Other programs do not, and there a quote is only text."""
    lines = [
        (number, line.split(delimiter)) for number, line in enumerate(text.split("\n"), 1) if line.strip()
    ]
    plain_fits = len({len(fields) for _, fields in lines}) == 1
    try:
        records = list(_records(text, delimiter, path, spaced=spaced))
    except UserError:
        if plain_fits:
            return lines
        raise
    widths = {number: len(fields) for number, fields in lines}
    for line, fields in records:
        spanned = [widths[at] for at in range(line, line + "".join(fields).count("\n") + 1) if at in widths]
        if len(spanned) > 1 and set(spanned) == {len(records[0][1])}:
            raise UserError(
                f"a quote here makes one row of {len(spanned)} lines, each of which could be a row of its own. If"
                ' the quote is text, put the value in quotes and write that one as "". Otherwise save it as CSV.',
                path,
                line,
            )
    return records


def _csv_row(line: int, fields: Sequence[str], names: Sequence[str], path: Path) -> Row:
    if len(fields) > len(names) and any(field.strip() for field in fields[len(names) :]):
        problem = f"this row has {len(fields)} fields, and the header has {len(names)}."
        raise UserError(f"{problem} Put quotes around a value that holds the separator.", path, line)
    pairs = itertools.zip_longest(names, fields, fillvalue="")
    return Row(line, CsvRow({name: field for name, field in pairs if name}))


def _find_header(text: str, delimiters: str, spelling: Mapping[str, str], path: Path) -> tuple[str, int]:
    """The header names the most expected columns; failing that, it is the first row as wide as most."""
    candidates = []
    for preference, delimiter in enumerate(delimiters):
        records = _records(text, delimiter, path, strict=False, spaced=True)
        top = list(itertools.islice(records, _HEADER_WITHIN))
        widths = [len(fields) for _, fields in top]
        # The last line may be as wide as it likes: with no row under it, it is no header.
        usual = max(widths[:-1] or widths, key=lambda width: (widths.count(width), width), default=0)
        for line, fields in top:
            named = len({_loose(field) for field in fields} & spelling.keys())
            filled = sum(bool(field.strip()) for field in fields)
            # A title fills the first cells of its line. pandas leaves those of the header empty.
            fits = len(fields) == usual > 1 and (filled > usual / 2 or bool(fields[-1].strip()))
            candidates.append(((named, fits and widths.count(usual), -line, -preference), delimiter, line))
    _, delimiter, line = max(candidates, default=((), delimiters[0], 1))
    return delimiter, line


def _records(
    text: str, delimiter: str, path: Path, *, strict: bool = True, spaced: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Each record that is not blank, with the line that it starts on."""
    reader = csv.reader(
        io.StringIO(text, newline="\n"), delimiter=delimiter, strict=strict, skipinitialspace=spaced
    )
    line = 1
    try:
        for fields in reader:
            if "".join(fields).strip():
                yield line, fields
            line = reader.line_num + 1
    except csv.Error as error:
        problem = f'this is not valid CSV: {error}. Close the quote, and write a quote inside a value as "".'
        raise UserError(problem, path, line) from None
