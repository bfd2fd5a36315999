"""A suite's `datasets`: files and folders that each hold many tasks."""

from __future__ import annotations

import json
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field, NonNegativeInt, PositiveInt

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
    prebuilt: bool = Field(
        default=False,
        description="`harbor`: take a task's `docker_image` over its Dockerfile, as Harbor does.",
    )
    test_command: Text | dict[Text, Text] | None = Field(
        default=None,
        description="`swebench`: runs the test files that follow it. One for all, or by repository.",
    )
    log_parser: Text | None = Field(
        default=None,
        description="`swebench`: the parser of the tests' log. Default: the row's or repository's.",
    )


FORMAT_OF_KEY = {"prebuilt": "harbor", "test_command": "swebench", "log_parser": "swebench"}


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
    prebuilt: bool = False
    test_command: str | Mapping[str, str] | None = None
    log_parser: str | None = None
    advice: Counter[str] = field(default_factory=Counter, compare=False)
    """A format counts here what `agentbench plan` should suggest, once for each task that it concerns."""

    def excludes(self, name: object) -> bool:
        """A format that may refuse a task asks this first, so that the user can run the others."""
        return any(name == pattern or fnmatchcase(str(name), pattern) for pattern in self.exclude)


Format = Callable[[Dataset], Iterable[Draft | Refused]]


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
