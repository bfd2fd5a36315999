"""Compares what a check expects with what an agent wrote."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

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


def matches_anything(pattern: str) -> bool:
    """Tells whether a regular expression, such as `.*`, is found in every text."""
    return all(re.search(pattern, text) for text in ("", "a", "?\n1"))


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


def unpacked(value: Any, depth: int = 40) -> Any:
    """Parses each text in the value that spells a JSON object or array, however often it was encoded."""
    if isinstance(value, dict) and depth:
        return {key: unpacked(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list) and depth:
        return [unpacked(item, depth - 1) for item in value]
    if isinstance(value, str) and depth and value.lstrip().lstrip('"\\').startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return unpacked(json.loads(value), depth - 1)
    return value


def may_mean(wanted: object, found: object) -> bool:
    """Tells whether a lenient tool could take `found` for `wanted`: in another type or letter case, or among more."""
    if isinstance(wanted, list):
        return all(may_mean(each, found) for each in wanted) if wanted else not found
    if isinstance(found, list):
        return any(may_mean(wanted, each) for each in found)
    if not isinstance(wanted, dict) or not isinstance(found, dict):
        return _loose_value(wanted) == _loose_value(found)
    pairs = [(loose_name(key), value) for key, value in found.items()]
    return all(
        any(name == loose_name(key) and may_mean(item, value) for name, value in pairs)
        for key, item in wanted.items()
    ) or any(isinstance(value, dict) and may_mean(wanted, value) for _, value in pairs)


def loose_name(name: str) -> str:
    return re.sub(r"[-_ ]", "", composed(name).casefold())


def _loose_value(value: object) -> object:
    text = composed(value if isinstance(value, str) else json.dumps(value)).strip(' \n"').casefold()
    with suppress(ArithmeticError):
        return Decimal(text.removeprefix("#")) + 0 if len(text) < 25 else text
    return text


def shown(value: object) -> str:
    return clip(json.dumps(value, ensure_ascii=False), 400)
