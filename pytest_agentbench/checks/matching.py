"""Compares what a check expects with what an agent wrote."""

from __future__ import annotations

import json
import unicodedata
from collections.abc import Iterator, Mapping

from pytest_agentbench.errors import CellFault
from pytest_agentbench.suite.row_values import CsvCell
from pytest_agentbench.text import clip


def composed(text: str) -> str:
    """An accent may be typed as part of its letter, or after it."""
    return unicodedata.normalize("NFC", text)


def search(pattern: str, text: str, seconds: float, *, ignore_case: bool = False) -> bool:
    import regex  # `re` has no timeout, and an answer can make a harmless pattern run for hours.

    flags = regex.IGNORECASE if ignore_case else 0
    try:
        return bool(regex.search(composed(pattern), composed(text), flags, timeout=seconds))
    except TimeoutError:
        raise CellFault("check_timeout", f"{pattern} did not end in {seconds:g} s on this answer.") from None


def same_json(wanted: object, found: object) -> bool:
    """Equal as JSON: 7 is 7.0, and is neither "7" nor `true`."""
    if isinstance(wanted, CsvCell) and not isinstance(found, str):
        wanted = wanted.parsed()
    if isinstance(wanted, dict) and isinstance(found, dict):
        return len(wanted) == len(found) and not any(differences(wanted, found))
    if isinstance(wanted, list) and isinstance(found, list):
        return len(wanted) == len(found) and all(map(same_json, wanted, found))
    if isinstance(wanted, str) and isinstance(found, str):
        return composed(wanted) == composed(found)
    return wanted == found and isinstance(wanted, bool) == isinstance(found, bool)


def differences(wanted: Mapping[str, object], found: Mapping[str, object]) -> Iterator[str]:
    """One phrase for each wanted key that is missing or has another value. Other keys are free."""
    values = {composed(key): value for key, value in found.items()}
    for key, value in wanted.items():
        if composed(key) not in values:
            yield f"{key} is missing, and should be {shown(value)}"
        elif not same_json(value, values[composed(key)]):
            yield f"{key} is {shown(values[composed(key)])}, and should be {shown(value)}"


def shown(value: object) -> str:
    return clip(json.dumps(value, ensure_ascii=False), 400)
