"""Reads a text file as people really save it: UTF-8, UTF-16 or UTF-32, gzipped or not."""

from __future__ import annotations

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pytest_agentbench.errors import UserError

_NOT_TEXT = {b"PK\x03\x04": "a workbook or a zip archive", b"\xd0\xcf\x11\xe0": "an old Excel workbook"}
MEGABYTE = 2**20


def read_text(path: Path, limit: int) -> str:
    """The text with no byte-order mark, and with each line ending in `\\n` alone."""
    with _opened(path) as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise UserError(f"this file is over the limit of {limit // MEGABYTE} MB. Split it.", path)
    _require_text(data[:4], path)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise _not_decoded(error, path, error.object.count(b"\n", 0, error.start) + 1) from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_lines(path: Path, limit: int) -> Iterator[str]:
    """Yields the lines of a file of any size. `limit` is that of one line."""
    with _opened(path) as file:
        start = file.peek(4)[:4]
        _require_text(start, path)
        with io.TextIOWrapper(file, json.detect_encoding(start)) as text:
            try:
                while line := text.readline(limit):
                    if len(line) == limit:
                        raise UserError(
                            f"a line is over the limit of {limit // MEGABYTE} MB. Split it.", path
                        )
                    yield line.lstrip("\ufeff")
            except UnicodeDecodeError as error:
                raise _not_decoded(error, path) from None


def read_data(path: Path, limit: int) -> str:
    """Returns the text of a file that is to be parsed."""
    text = read_text(path, limit)
    if re.match(r"\s*(```|~~~)", text):
        raise UserError("a Markdown fence was copied with the data. Remove its two lines.", path)
    return text


def odd_space_fix(text: str, line: int) -> str | None:
    """Names a character that only looks like a space. A parser may notice it one line late."""
    for number, content in list(enumerate(text.split("\n", line)[:line], 1))[-2:]:
        if found := re.search(r"[^\S \t]|[\u200b\ufeff]", content):
            return (
                f"Line {number} has U+{ord(found[0]):04X}, which only looks like a space. Type a plain one."
            )
    return None


@contextmanager
def json_errors(path: Path, line: int | None = None) -> Iterator[None]:
    """Turns what the JSON parser raises into a `UserError`. `line` is given where only that line is parsed."""
    try:
        yield
    except json.JSONDecodeError as error:
        fix = odd_space_fix(error.doc, error.lineno) or "JSON has no comments, last commas or single quotes."
        if error.msg.startswith("Unterminated") or not error.doc[error.pos :].strip():
            fix = "The file may have been cut short."
        problem = f"this is not valid JSON: {error.msg} (column {error.colno}). {fix}"
        raise UserError(problem, path, line or error.lineno) from None
    except (RecursionError, ValueError):
        raise UserError(
            "this JSON is nested too deeply, or has a huge number. Simplify it.", path, line
        ) from None


@contextmanager
def _opened(path: Path) -> Iterator[io.BufferedReader | gzip.GzipFile]:
    try:
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"the gzip data is damaged ({error}). Get the file again.", path) from None
    except OSError as error:
        raise UserError(f"cannot read this file: {error.strerror}. Check the path.", path) from None


def _require_text(start: bytes, path: Path) -> None:
    if kind := _NOT_TEXT.get(start):
        raise UserError(f"this is {kind}, not text. Save it as UTF-8 text, such as CSV.", path)


def _not_decoded(error: UnicodeDecodeError, path: Path, line: int | None = None) -> UserError:
    problem = f"byte 0x{error.object[error.start]:02x} is not in the encoding {error.encoding}."
    return UserError(f"{problem} Save the file as UTF-8.", path, line)
