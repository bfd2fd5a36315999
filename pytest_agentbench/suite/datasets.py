"""A suite's `datasets`: files and folders that each hold many tasks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field, PositiveInt

from pytest_agentbench.errors import shown_path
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


class DatasetSection(Section):
    """The keys of a dataset that are not a task's."""

    file: AnyPath | None = Field(
        default=None, description="JSON Lines, JSON, CSV or YAML, gzipped or not: a task a row."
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
        default=(), description="Tasks to leave out, by id or folder name. `*` matches anything."
    )


class Draft(NamedTuple):
    """One task that a format has read, in the keys of `task.yaml`. Its paths start from the folder of `file`."""

    keys: Mapping[str, object]
    file: Path
    line: int | None = None
    row: Mapping[str, object] | None = None
    """What the dataset's own templates see as `row`."""


@dataclass(frozen=True)
class Dataset:
    """What a format is asked to read."""

    path: Path
    allowed_hosts: tuple[str, ...] = ()
    """The suite's `jail.allow`, for formats whose tasks ask for a network."""
    exclude: tuple[str, ...] = ()

    def excludes(self, name: object) -> bool:
        """A format that may refuse a task asks this first, so that the user can run the others."""
        return any(name == pattern or fnmatchcase(str(name), pattern) for pattern in self.exclude)


Format = Callable[[Dataset], Iterable[Draft]]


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
