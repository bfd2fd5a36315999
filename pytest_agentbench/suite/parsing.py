"""Turns plain data into a typed section, or into an error that names the file, the line and the fix."""

from __future__ import annotations

import typing
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pydantic import BaseModel, ValidationError

from pytest_agentbench.errors import UserError, suggest
from pytest_agentbench.text import clip

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

S = TypeVar("S", bound=BaseModel)
_WANTED = {
    "string_type": "text",
    "path_type": "a path",
    "tuple_type": "a list",
    "list_type": "a list",
    "dict_type": "a mapping, written as 'key: value'",
    "model_type": "a mapping, written as 'key: value'",
}


def parse(kind: type[S], data: object, file: Path, line: int | None = None, **context: object) -> S:
    """Paths in `data` start from the folder of `file`."""
    try:
        return kind.model_validate(
            data, context={"folder": file.parent, "file": file, "line": line, **context}
        )
    except ValidationError as failure:
        errors = failure.errors(include_url=False)
    # A misspelt key also shows as a missing one, and the misspelling is the cause.
    error = next((each for each in errors if each["type"] == "extra_forbidden"), errors[0])
    trail, found = _follow(data, error["loc"])
    raise UserError(
        _explain(kind, error, trail), file, found or line or getattr(data, "line", None)
    ) from None


def line_of(data: object, *steps: str | int) -> int | None:
    return _follow(data, steps)[1] or getattr(data, "line", None)


def _follow(data: object, steps: Sequence[str | int]) -> tuple[list[str | int], int | None]:
    """The steps that exist in the data (pydantic adds others, for unions), and the last one's line."""
    trail, line = [], None
    for step in steps:
        in_list = isinstance(data, list) and isinstance(step, int) and step < len(data)
        if in_list or (isinstance(data, dict) and step in data):
            line = getattr(data, "lines", {}).get(step, line)
            data = typing.cast("dict[object, object]", data)[step]
            trail.append(step)
    return trail, line


def _explain(kind: type[BaseModel], error: ErrorDetails, trail: Sequence[str | int]) -> str:
    last = str(error["loc"][-1]) if error["loc"] else ""
    place = "".join(f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in trail).lstrip(".")
    if error["type"] == "extra_forbidden":
        return f"unknown key '{last}'. {suggest(last, _keys_at(kind, error['loc'][:-1]))}"
    if error["type"] == "missing":
        return f"{f'{place} needs' if place else 'this needs'} the key '{last}'. Add it."
    if error["type"] == "value_error":
        problem = str(error["ctx"]["error"])
        return f"{f'{place}: ' if place else ''}{problem}{'' if problem.endswith(('.', '?')) else '.'}"
    value = error["input"]
    given = "empty" if value is None else clip(repr(getattr(value, "written", value)), 80).replace("\n", " ")
    wanted = _WANTED.get(error["type"])
    rule = f"should be {wanted}" if wanted else error["msg"].split(" ", 1)[1].split(", unable")[0]
    return f"{place or 'this file'} {rule}, but is {given}. Correct it."


def _keys_at(kind: type[BaseModel], steps: Sequence[str | int]) -> list[str]:
    for step in steps:
        if (field := kind.model_fields.get(str(step))) and (inner := next(_sections(field.annotation), None)):
            kind = inner
    return [field.alias or name for name, field in kind.model_fields.items()]


def _sections(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and not typing.get_args(annotation) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in typing.get_args(annotation):
        yield from _sections(inner)
