"""A suite's `datasets`: files and folders that each hold many tasks."""

from __future__ import annotations

import inspect
import json
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field, NonNegativeInt, PositiveInt, create_model

from pytest_agentbench.errors import UserError, shown_path
from pytest_agentbench.suite.cache import checksum, download
from pytest_agentbench.suite.fields import (
    AnyPath,
    ExistingPath,
    Name,
    Place,
    Section,
    Text,
    Texts,
    must_exist,
)
from pytest_agentbench.text import count, listed


class DatasetSection(Section):
    """The keys of a dataset that are not a task's."""

    file: AnyPath | None = Field(
        default=None, description="JSON Lines, JSON, CSV or YAML, gzipped or not, or Parquet: a task a row."
    )
    url: Text | None = Field(default=None, description="Where to get the file, unless `file` is there.")
    sha256: Annotated[Text, Field(pattern="^[0-9a-fA-F]{64}$")] | None = Field(
        default=None, description="The file's checksum. Needed with `url`."
    )
    path: ExistingPath | None = Field(default=None, description="A folder of tasks in another tool's layout.")
    format: Name | None = Field(
        default=None, description="Its layout. Without one, task keys are templates over `row`."
    )
    limit: PositiveInt | None = Field(default=None, description="Take only this many tasks, from the start.")
    exclude: Texts = Field(
        default=(),
        description="Tasks to leave out, by id, folder name or whole path below `path`. `*` matches in a name.",
    )
    sample: PositiveInt | None = Field(
        default=None, description="Take this many tasks at random, with each tag in its share."
    )
    seed: NonNegativeInt = Field(default=0, description="Which `sample`. `--seed` does not change it.")


class Draft(NamedTuple):
    """One task that a format has read, in the keys of `task.yaml`. Its paths start from the folder of `file`."""

    keys: Mapping[str, object]
    file: Path
    line: int | None = None
    row: Mapping[str, object] | None = None
    """What the dataset's own templates see as `row`."""


class Refused(NamedTuple):
    """A task that cannot be honoured. A format gives this in place of raising, so that all are listed at once."""

    name: str
    """What `exclude` would name."""
    error: UserError


@dataclass(frozen=True)
class Dataset:
    """What a format is asked to read."""

    path: Path
    allowed_hosts: tuple[str, ...] = ()
    """The suite's `jail.allow`, for formats whose tasks ask for a network."""
    exclude: tuple[str, ...] = ()
    stated: frozenset[str] = frozenset()
    """The task keys that the suite sets for these tasks, such as `timeout` and `jail.image`."""
    advice: Counter[str] = field(default_factory=Counter, compare=False)
    """A format counts here what `agentbench plan` should suggest, once for each task that it concerns."""
    hidden: list[Path] = field(default_factory=list, compare=False)
    """A format adds here what else holds its tasks' answers, so that no jail shows it."""
    matched: set[str] = field(default_factory=set, compare=False)
    """The patterns of `exclude` that have left something out."""

    def excludes(self, name: object, path: str | None = None) -> bool:
        """A format that may refuse a task asks this first, so that the user can run the others."""
        found = {each for each in self.exclude if each in (name, path) or fnmatchcase(str(name), each)}
        self.matched.update(found)
        return bool(found)


Format = Callable[..., Iterable[Draft | Refused]]
"""A function of a `Dataset`. Its keyword-only parameters are further keys of a dataset in that format."""


@cache
def options_of(read: Format) -> type[Section]:
    """Returns the model of a format's own keys."""
    if all(each.kind is not each.KEYWORD_ONLY for each in inspect.signature(read).parameters.values()):
        return Section  # Its annotations may name what is imported only for type checkers.
    fields: dict[str, Any] = {
        name: (
            Any if each.annotation is each.empty else each.annotation,
            ... if each.default is each.empty else each.default,
        )
        for name, each in inspect.signature(read, eval_str=True).parameters.items()
        if each.kind is each.KEYWORD_ONLY
    }
    return create_model("FormatOptions", __base__=Section, **fields)


def refusal(refused: Sequence[Refused], total: int, exclude: Sequence[str], place: Place) -> UserError:
    """Tasks that are refused for the same reason share a line."""
    alike: dict[object, list[Refused]] = defaultdict(list)
    for each in refused:
        alike[Path(each.error.file or "").name, each.error.problem].append(each)
    lines = [f"{len(refused):,} of this dataset's {count(total, 'task')} cannot be run:"]
    for first, *others in alike.values():
        also = f" Likewise: {listed([each.name for each in others], 100)}." if others else ""
        lines.append(textwrap.indent(f"{first.error}{also}", "  "))
    names = dict.fromkeys([*exclude, *(each.name for each in refused)])
    lines += [
        "Mend them, or leave them out with this key of the dataset:",
        f"  exclude: {json.dumps([*names])}",
    ]
    return place.error("\n".join(lines))


def locate(section: DatasetSection, place: Place) -> Path:
    """The dataset on this machine, downloaded if need be, and checked against its checksum."""
    if section.url and not section.sha256:
        raise place.error("a dataset with 'url' needs 'sha256', so that it cannot change unseen. Add it.")
    if section.url and not (section.file and section.file.exists()):
        return download(section.url, str(section.sha256).lower(), section.file, place)
    path = section.file or section.path
    if path is None:
        raise place.error("a dataset needs 'file', 'url' or 'path'. Add one.")
    try:
        must_exist(path)
    except ValueError as error:
        raise place.error(str(error)) from None
    if section.sha256 and (found := checksum(path)) != section.sha256.lower():
        raise place.error(f"{shown_path(path)} has the checksum {found}. Get it again, or correct 'sha256'.")
    return path
