"""Makes text from users and agents safe to show, store and name files with."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from functools import lru_cache

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_CI_COMMAND = re.compile(r"^[^\S\n]*(?=::.*::)|#(?=#\w*\[)", re.MULTILINE)


def printable(text: str) -> str:
    """Text that a terminal shows rather than obeys, and that XML can hold. Colours are dropped."""
    if text.isprintable():
        return text
    plain = _COLOUR.sub("", text).replace("\r\n", "\n")
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], plain)


def for_terminal(text: str) -> str:
    """Printable text in which no CI runner sees a command: `::error::x` at a line's start, `##[` or `##vso[`."""
    text = printable(text)
    return _CI_COMMAND.sub(r"\g<0>\\", text) if "::" in text or "##" in text else text


def id_text(name: str) -> str:
    """A name as it stands in a pytest item's id, where `::` would start a new part."""
    return for_terminal(name.replace("\n", "\\n").replace("::", "%3A%3A"))


def encodable(text: str) -> str:
    """Text with no lone surrogates, which JSON escapes and file names can bring."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def clip(text: str, limit: int) -> str:
    """About `limit` characters: the start, and more of the end, where errors are."""
    if len(text) <= limit:
        return text
    head = limit // 3
    return f"{text[:head]}\n[... {len(text) - limit:,} characters left out ...]\n{text[head - limit :]}"


def gist(detail: str) -> str:
    """One line: a traceback's last, or else the first that says something."""
    lines = [line.strip() for line in detail.splitlines() if line.strip()]
    if "Traceback (most recent call last):" in detail:
        lines = lines[-1:]
    line = " ".join(lines[:2] if lines and lines[0].endswith(":") else lines[:1])
    return line if len(line) <= 300 else f"{line[:300]}..."


def framed(log: str, verdict: str) -> str:
    """A log between two copies of a line that says what came of it, so that `gist` takes that from either end."""
    return f"{verdict}\n{log.strip()}\n{verdict}" if log.strip() else verdict


@lru_cache(maxsize=8192)
def slug(name: str) -> str:
    """A file name for any id. Ids that differ give names that differ, even where letter case is ignored."""
    plain = re.sub(r"[^a-z0-9_-]+", "_", name.lower())[:60].strip("_-")
    if plain and plain == name:
        return name
    return f"{plain or 'id'}.{hashlib.sha256(encodable(name).encode()).hexdigest()[:8]}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int = 5) -> str:
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest:,} more" if rest > 0 else "")
