"""Splits a CSV file into its header and its rows."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from pytest_agentbench.errors import UserError, suggest
from pytest_agentbench.suite.row_values import BareNA

_HEADER_WITHIN = 30
_Record = tuple[int, list[str]]
"""The line that it starts on, and its fields."""


def loose(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def csv_rows(text: str, spelling: Mapping[str, str], path: Path) -> list[_Record]:
    """Returns the header and then the rows, all as wide as the header. `spelling` has the expected columns."""
    if not re.search(r'[^\s,;|"]', text):
        return []
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    lines = text.split("\n")
    top, delimiter = _find_header(lines, spelling, path)
    # A space after each separator of the header is the file's style, and no part of its values.
    spaced = lines[top].count(delimiter) == lines[top].count(f"{delimiter} ") > 0
    body = "\n" * top + "\n".join(lines[top:])
    try:
        records = list(_records(body, path, delimiter=delimiter, skipinitialspace=spaced))
    except UserError:  # Spreadsheets quote values between tabs. Other programs do not.
        if delimiter != "\t" or len({line.count("\t") for line in lines[top:] if line.strip()}) > 1:
            raise
        records = list(_records(body, path, delimiter=delimiter, quoting=csv.QUOTE_NONE))
    if not (quotes_texts := lines[top].startswith('"')):
        _refuse_stray_quotes(records, lines, delimiter + " " * spaced, path)
    header, is_from_r = records[0][1], quotes_texts and '"NA"' not in text
    width = max(place for place, name in enumerate(header, 1) if name.strip())
    for line, fields in records[1:]:
        if "".join(fields[width:]).strip():
            fix = (
                "Name each column in the first line, and put quotes around a value that holds the separator."
            )
            raise UserError(
                f"this row has {len(fields)} fields, and the header has {width}. {fix}", path, line
            )
        if width > 1 and fields == header:
            raise UserError(
                "this line repeats the header, as in files that were joined. Remove it.", path, line
            )
        fields[width:] = []
        fields += [""] * (width - len(fields))
        if is_from_r:
            fields[:] = [BareNA(each) if each == "NA" else each for each in fields]
    del header[width:]
    return records


def _find_header(lines: Sequence[str], spelling: Mapping[str, str], path: Path) -> tuple[int, str]:
    """Returns the place and the separator of the first line that names the most expected columns."""
    filled = ((at, line) for at, line in enumerate(lines) if re.search(r'[^\s,;|"]', line))
    named, at, _, delimiter, names = max(
        (len(spelling.keys() & map(loose, names)), -at, (len(names), each == ","), each, names)
        for at, line in islice(filled, _HEADER_WITHIN)
        for each in ",;\t|"
        for names in [line.replace('"', "").split(each)]
    )
    if spelling and not named:
        wanted = list(spelling.values())[:4]
        problem = f"there is no column named {' or '.join(map(repr, wanted))}. A line must name the columns."
        raise UserError(f"{problem} {suggest(wanted[0], [name[:40] for name in names])}", path, 1 - at)
    return -at, delimiter


def _records(text: str, path: Path, **dialect: Any) -> Iterator[_Record]:
    reader, line = csv.reader(io.StringIO(text, newline="\n"), strict=True, **dialect), 1
    try:
        for fields in reader:
            if "".join(fields).strip():
                yield line, fields
            line = reader.line_num + 1
    except csv.Error as error:
        problem = f'this is not valid CSV: {error}. Close the quote, and write a quote inside a value as "".'
        raise UserError(problem, path, line) from None


def _refuse_stray_quotes(
    records: Sequence[_Record], lines: Sequence[str], separator: str, path: Path
) -> None:
    """Two stray quotes make one value of the rows between them. A comma before a space is taken for prose."""
    spans = {
        line: [each for each in lines[line - 1 : line + breaks] if each.strip()]
        for line, fields in records
        if (breaks := "".join(fields).count("\n"))
    }
    between = re.compile(re.escape(separator) + "(?! )")
    widths = {len(between.findall(each)) + 1 for span in spans.values() for each in span}
    if widths == {len(records[0][1])} != {1}:
        raise UserError(
            f"a quote here makes one row of {len(spans[min(spans)])} lines, each of which could be a row of its own."
            ' If the quote is text, put the value in quotes and write that one as "". If it is one row, put the'
            " header's names in quotes too.",
            path,
            min(spans),
        )
