"""What the formats that keep each task in a folder share."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from pytest_agentbench.errors import UserError, shown_path
from pytest_agentbench.suite.datasets import Dataset, Draft, Refused


def read_folders(dataset: Dataset, marker: str, read: Callable[[Path], Draft]) -> Iterator[Draft | Refused]:
    """Reads each folder at or under the dataset's path that holds the file `marker`, in order of name."""
    root = dataset.path
    if root.match(marker) and root.is_file():
        root = root.parents[marker.count("/")]
    if not root.is_dir():
        raise UserError(f"this format reads folders that hold {marker}. Name one under 'path'.", root)
    folders = list(_holding(marker, root))
    uses = Counter(folder.name for folder in folders)
    first_with: dict[object, Path] = {}
    for folder in folders:
        path = folder.relative_to(root).as_posix()
        if dataset.excludes(folder.name, path):
            continue
        try:
            draft = read(folder)
            if id := draft.keys.get("id"):
                if dataset.excludes(id):
                    continue
                if (first := first_with.setdefault(id, folder)) != folder:
                    raise UserError(f"the id '{id}' is also used at {shown_path(first)}. Change one.", folder)
            yield draft
        except UserError as error:
            # A shared name would exclude the sound tasks too.
            yield Refused(folder.name if uses[folder.name] == 1 else path, error)


def _holding(marker: str, root: Path) -> Iterator[Path]:
    for folder, below, _ in os.walk(root):
        if os.path.isfile(os.path.join(folder, marker)):
            below.clear()
            yield Path(folder)
        below[:] = sorted(name for name in below if not name.startswith("."))


def unsupported(part: str, file: Path) -> UserError:
    return UserError(f"{part} is not supported.", file)
