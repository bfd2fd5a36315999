"""The kinds of value that suite files share."""

from __future__ import annotations

import os
import re
from pathlib import Path, PurePosixPath
from typing import Annotated, ClassVar, NamedTuple, TypeVar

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

from pytest_agentbench.errors import UserError, shown_path, suggest
from pytest_agentbench.suite.yamlfile import plain

_TAKEN = ("workspace", "validation", "agentbench", "proc", "dev", "usr", "bin", "lib", "tmp", "etc")


class Section(BaseModel):
    """A mapping in a suite file. Unknown keys are errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, use_attribute_docstrings=False)
    is_replaced_whole: ClassVar[bool] = False
    """Whether one that is laid over another takes none of its keys."""


S = TypeVar("S", bound=Section)


class Place(NamedTuple):
    """Where something stands, for messages about it."""

    file: Path
    line: int | None = None

    def error(self, message: str) -> UserError:
        """An error that names this place, for the caller to raise."""
        return UserError(message, self.file, self.line)

    def __str__(self) -> str:
        return shown_path(self.file) + (f":{self.line}" if self.line else "")


def _as_written(value: object) -> object:
    """YAML reads `010`, `1.10` and `no` as other things. Where we want text, take what was typed."""
    written = getattr(value, "written", None)
    if written is not None:
        return written
    return str(value) if isinstance(value, int | float) else value


def _resolve(path: Path, info: ValidationInfo) -> Path:
    folder = (info.context or {}).get("folder", Path.cwd())
    return Path(os.path.abspath(folder / path.expanduser()))


def must_exist(path: Path) -> Path:
    if not path.exists():
        siblings = os.listdir(path.parent) if path.parent.is_dir() else []
        hint = suggest(path.name, siblings)
        fix = (
            hint if hint.startswith("Did") else "Create it, or correct the path, which starts from this file."
        )
        raise ValueError(f"{shown_path(path)} does not exist. {fix}")
    return path


def _size(value: object) -> object:
    if not isinstance(value, str):
        return value
    found = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([kmgt]?)i?b?\s*", value, re.IGNORECASE)
    if not found:
        raise ValueError(f"'{value}' is not a size. Write it like 512m or 2g")
    return int(float(found[1]) * 1024 ** " kmgt".index(found[2].lower() or " "))


def as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


Text = Annotated[str, BeforeValidator(_as_written), WithJsonSchema({"type": ["string", "number", "boolean"]})]
Name = Annotated[Text, Field(min_length=1, max_length=200)]
AnyPath = Annotated[Path, BeforeValidator(_as_written), AfterValidator(_resolve)]
"""Relative to the file that it stands in."""
ExistingPath = Annotated[AnyPath, AfterValidator(must_exist)]
Size = Annotated[int, Field(gt=0), BeforeValidator(_size), WithJsonSchema({"type": ["string", "integer"]})]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Texts = Annotated[
    tuple[Text, ...], BeforeValidator(as_list), WithJsonSchema({"type": ["array", "string", "number"]})
]
"""A list, where one item may stand alone."""
Command = Text | Annotated[tuple[Text, ...], Field(min_length=1)]
"""A string goes to the shell; a list does not."""
Json = Annotated[JsonValue, BeforeValidator(plain)]


def _inside(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or "\0" in name:
        raise ValueError(f"'{name}' leaves its folder. Write a path from that folder, such as src/app.py")
    return str(path)


def mount_point(name: str) -> str:
    path = PurePosixPath(name)
    if not path.is_absolute() or ".." in path.parts or len(path.parts) < 2 or path.parts[1] in _TAKEN:
        raise ValueError(f"nothing can be mounted at '{name}'. Choose a new absolute path, such as /agent")
    return str(path)


def _url(text: str) -> str:
    found = re.fullmatch(
        r"https?://(?:[\w.-]+|\[[\da-fA-F:]+\])(?::(\d{1,5})|:\$PORT|:\$\{PORT\})?(?:[/?].*)?", text
    )
    if not found or int(found[1] or 0) > 65535:
        raise ValueError(f"'{text}' is not a URL. Write it like http://127.0.0.1:8000/chat")
    return text


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f"'{name}' cannot name a variable. Use letters, digits and underscores")
    return name


def _pattern(text: str) -> str:
    if "\b" in text:
        raise ValueError("YAML reads \\b in double quotes as a backspace. Use single quotes")
    try:
        re.compile(text)
    except RecursionError:
        raise ValueError("this regular expression is nested too deeply. Flatten it") from None
    except (re.error, OverflowError) as error:
        raise ValueError(
            f"this is not a regular expression: {error}. Put a backslash before symbols"
        ) from None
    return text


Pattern = Annotated[Text, AfterValidator(_pattern)]
MountPoint = Annotated[Text, AfterValidator(mount_point)]
Url = Annotated[Text, AfterValidator(_url)]
InnerPath = Annotated[Text, AfterValidator(_inside)]
"""A path that stays inside a folder."""
Commands = Annotated[
    tuple[Command, ...], BeforeValidator(as_list), WithJsonSchema({"type": ["array", "string"]})
]
Variables = dict[Annotated[Text, AfterValidator(_variable)], Annotated[Text, Field(pattern=r"^[^\x00]*$")]]


def overlay(base: S, top: S) -> S:
    """`base` with the keys that `top` sets. Mappings and inner sections are joined key by key."""
    changes = {}
    for name in top.model_fields_set:
        old, new = getattr(base, name), getattr(top, name)
        if isinstance(old, dict) and isinstance(new, dict):
            new = old | new
        elif isinstance(old, Section) and isinstance(new, Section) and not new.is_replaced_whole:
            new = overlay(old, new)
        changes[name] = new
    return base.model_copy(update=changes)
