"""What the formats that keep each task in a folder share."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from pytest_agentbench.errors import UserError
from pytest_agentbench.suite.datasets import Dataset, Draft, Refused


def read_folders(dataset: Dataset, marker: str, read: Callable[[Path], Draft]) -> Iterator[Draft | Refused]:
    """Reads each folder at or under the dataset's path that holds the file `marker`, in order of name."""
    root = dataset.path
    if root.match(marker) and root.is_file():
        root = root.parents[marker.count("/")]
    if not root.is_dir():
        raise UserError(f"this format reads folders that hold {marker}. Name one under 'path'.", root)
    for folder, below, _ in os.walk(root):
        if os.path.isfile(os.path.join(folder, marker)):
            below.clear()
            if not dataset.excludes(name := os.path.basename(folder)):
                try:
                    yield read(Path(folder))
                except UserError as error:
                    yield Refused(name, error)
        below[:] = sorted(name for name in below if not name.startswith("."))


def unsupported(part: str, file: Path) -> UserError:
    return UserError(f"{part} is not supported.", file)
