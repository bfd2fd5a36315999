"""Reads JSON from agents and providers, where any value may be missing or of another type."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json

Object = dict[str, Any]
_LARGEST_COUNT = 10**12


def load(data: bytes | str) -> Object | None:
    """None unless the data is a JSON object."""
    try:
        value = from_json(data)
    except ValueError:
        # The faster parser takes no lone surrogates, which JavaScript programs send when they cut text.
        try:
            value = json.loads(data)
        except (ValueError, RecursionError):
            return None
    return value if isinstance(value, dict) else None


def dump(value: object) -> bytes:
    try:
        return to_json(value)
    except (PydanticSerializationError, ValueError):
        # A lone surrogate has no UTF-8, and its backslash form is also its JSON escape.
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        return text.encode("utf-8", "backslashreplace")


def as_object(value: object) -> Object:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Object]:
    """The objects in a list. One that stands alone counts as a list of one, as it does for Gemini."""
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]


def as_count(value: object) -> int | None:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if type(value) is int and 0 <= value <= _LARGEST_COUNT else None


def as_number(value: object) -> float | None:
    return value if isinstance(value, int | float) else None


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def text_of(content: object) -> str:
    """The text of a message, whether it is a string or a list of parts."""
    if isinstance(content, str):
        return content
    return "\n".join(filter(None, (as_text(part.get("text")) for part in as_objects(content))))


def parts_of(messages: object, *nesting: str) -> Iterator[Object]:
    """Each message, and each part that lies in one under any of these keys."""
    pending = as_objects(messages)
    while pending:
        part = pending.pop()
        yield part
        for key in nesting:
            if isinstance(inner := part.get(key), list | dict):
                pending += as_objects(inner)


def merged(base: Object, changes: Mapping[str, Any]) -> Object:
    """`base` with `changes` laid over it, object by object. A null takes its key away."""
    result = dict(base)
    for key, value in changes.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(as_object(result.get(key)), value) if isinstance(value, dict) else value
    return result


def given(**values: object) -> Object:
    """An object of the values that are not empty."""
    return {key: value for key, value in values.items() if value not in (None, "", [], {})}
