"""The kinds of value that suite files share."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationInfo,
    WithJsonSchema,
)

from pytest_agentbench.errors import shown_path, suggest
from pytest_agentbench.suite.yamlfile import plain


class Section(BaseModel):
    """A mapping in a suite file. Unknown keys are errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, use_attribute_docstrings=False)


def _as_written(value: object) -> object:
    """YAML reads `010`, `1.10` and `no` as other things. Where we want text, take what was typed."""
    written = getattr(value, "written", None)
    if written is not None:
        return written
    return str(value) if isinstance(value, int | float) else value


def _resolve(path: Path, info: ValidationInfo) -> Path:
    folder = (info.context or {}).get("folder", Path.cwd())
    return Path(os.path.abspath(folder / path.expanduser()))


def _must_exist(path: Path) -> Path:
    if not path.exists():
        siblings = os.listdir(path.parent) if path.parent.is_dir() else []
        hint = suggest(path.name, siblings)
        fix = hint if hint.startswith("Did") else "Create it, or correct the path, which starts from this file."
        raise ValueError(f"{shown_path(path)} does not exist. {fix}")
    return path


def _size(value: object) -> object:
    if not isinstance(value, str):
        return value
    found = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([kmgt]?)i?b?\s*", value, re.IGNORECASE)
    if not found:
        raise ValueError(f"'{value}' is not a size. Write it like 512m or 2g")
    return int(float(found[1]) * 1024 ** " kmgt".index(found[2].lower() or " "))


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


Text = Annotated[str, BeforeValidator(_as_written), WithJsonSchema({"type": ["string", "number", "boolean"]})]
Name = Annotated[Text, Field(min_length=1, max_length=200)]
AnyPath = Annotated[Path, BeforeValidator(_as_written), AfterValidator(_resolve)]
"""Relative to the file that it stands in."""
ExistingPath = Annotated[AnyPath, AfterValidator(_must_exist)]
Size = Annotated[int, Field(gt=0), BeforeValidator(_size), WithJsonSchema({"type": ["string", "integer"]})]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Texts = Annotated[
    tuple[Text, ...], BeforeValidator(_listed), WithJsonSchema({"type": ["array", "string", "number"]})
]
"""A list, where one item may stand alone."""
Command = Text | Annotated[tuple[Text, ...], Field(min_length=1)]
"""A string goes to the shell; a list does not."""
Json = Annotated[JsonValue, BeforeValidator(plain)]
