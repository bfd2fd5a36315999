"""Reads a text file as people really save it: UTF-8, UTF-16 or UTF-32, gzipped or not."""

from __future__ import annotations

import gzip
import json
import re
import zlib
from pathlib import Path

from pytest_agentbench.errors import UserError

_NOT_TEXT = {b"PK\x03\x04": "a workbook or a zip archive", b"\xd0\xcf\x11\xe0": "an old Excel workbook"}
_OPENING_FENCE = re.compile(r"\s*(`{3,}|~{3,})[\w ]*\n")
MEGABYTE = 2**20


def read_text(path: Path, limit: int) -> str:
    """The text with no byte-order mark, and with each line ending in `\\n` alone."""
    data = _read_bytes(path, limit)
    if kind := _NOT_TEXT.get(data[:4]):
        raise UserError(f"this is {kind}, not text. Save it as UTF-8 text, such as CSV.", path)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        problem = f"byte 0x{error.object[error.start]:02x} is not in the encoding {error.encoding}."
        raise UserError(f"{problem} Save the file as UTF-8.", path, line) from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_data(path: Path, limit: int) -> str:
    """As `read_text`, less a Markdown fence that was copied with the data. Lines keep their numbers."""
    text = read_text(path, limit)
    if opening := _OPENING_FENCE.match(text):
        body, _, last = text.rstrip().rpartition("\n")
        if last.strip() == opening[1]:
            return "\n" * opening[0].count("\n") + body[opening.end() :] + "\n"
    return text


def odd_space_fix(text: str, line: int) -> str | None:
    """The fix for a syntax error whose cause cannot be seen. A parser may notice it one line late."""
    lines = text.split("\n", line)[:line]
    for number in range(len(lines), max(0, len(lines) - 2), -1):
        if found := re.search(r"[^\S \t]|[\u200b\ufeff]", lines[number - 1]):
            return (
                f"Line {number} has U+{ord(found[0]):04X}, which only looks like a space. Type a plain one."
            )
    return None


def json_fix(text: str, position: int) -> str:
    """The likeliest fix for a JSON syntax error there."""
    before, after = text[:position].rstrip(), text[position:].lstrip()
    if not after:
        return "The file may have been cut short." if before else "The file is empty."
    if after.startswith(("//", "/*", "#")):
        return "JSON has no comments. Remove this one."
    if re.match(r",\s*[}\]]", before[-1:] + after[:200]) or re.match(r",\s*[}\]]", after):
        return "Remove the comma before the closing bracket."
    return odd_space_fix(text, text.count("\n", 0, position) + 1) or "Correct or remove this line."


def _read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            packed = file.peek(2)[:2] == b"\x1f\x8b"
            data = (gzip.GzipFile(fileobj=file) if packed else file).read(limit + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"the gzip data is damaged ({error}). Get the file again.", path) from None
    except OSError as error:
        raise UserError(f"cannot read this file: {error.strerror}. Check the path.", path) from None
    if len(data) > limit:
        raise UserError(f"this file is over the limit of {limit // MEGABYTE} MB. Split it.", path)
    return data
