"""A suite's `datasets`: files and folders that each hold many tasks."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field, PositiveInt

from pytest_agentbench.errors import Unavailable, shown_path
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

_MAX_DOWNLOAD = 2**30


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


def cache_folder() -> Path:
    if chosen := os.environ.get("AGENTBENCH_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "agentbench"


def locate(section: DatasetSection, place: Place) -> Path:
    """The dataset on this machine, downloaded if need be, and checked against its checksum."""
    if section.url and not section.sha256:
        raise place.error("a dataset with 'url' needs 'sha256', so that it cannot change unseen. Add it.")
    if section.url and not (section.file and section.file.exists()):
        return _download(section.url, str(section.sha256).lower(), section.file, place)
    path = section.file or section.path
    if path is None:
        raise place.error("a dataset needs 'file', 'url' or 'path'. Add one.")
    try:
        must_exist(path)
    except ValueError as error:
        raise place.error(str(error)) from None
    if section.sha256 and (found := _checksum(path)) != section.sha256.lower():
        raise place.error(f"{shown_path(path)} has the checksum {found}. Get it again, or correct 'sha256'.")
    return path


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _download(url: str, sha256: str, wanted: Path | None, place: Place) -> Path:
    target = cache_folder() / "downloads" / sha256 / (Path(url.partition("?")[0]).name or "data")
    if target.is_file() and _checksum(target) == sha256:
        return target
    fix = f"Download {url} to {shown_path(wanted or target)}"
    if os.environ.get("AGENTBENCH_OFFLINE"):
        raise Unavailable(f"its dataset is not here, and AGENTBENCH_OFFLINE is set. {fix}")
    import httpx

    draft = target.with_name(f".{os.getpid()}")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=15) as reply, draft.open("wb") as file:
            reply.raise_for_status()
            for chunk in reply.iter_bytes():
                if file.write(chunk) and file.tell() > _MAX_DOWNLOAD:
                    raise place.error(f"{url} is over the limit of 1 GB. Use a smaller file.")
        if (found := _checksum(draft)) != sha256:
            raise place.error(f"{url} has the checksum {found}. If that file is right, correct 'sha256'.")
        return draft.replace(target)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise Unavailable(f"its dataset could not be fetched ({cause}). {fix}") from None
    finally:
        draft.unlink(missing_ok=True)
