"""What the formats that keep each task in a folder share."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from pytest_agentbench.errors import UserError
from pytest_agentbench.suite.datasets import Dataset


def task_folders(dataset: Dataset, marker: str) -> Iterator[Path]:
    """Each folder at or under the dataset's path that holds the file `marker`, in order of name."""
    root = dataset.path
    if root.match(marker) and root.is_file():
        root = root.parents[marker.count("/")]
    if not root.is_dir():
        raise UserError(f"this format reads folders that hold {marker}. Name one under 'path'.", root)
    for folder, below, _ in os.walk(root):
        if os.path.isfile(os.path.join(folder, marker)):
            below.clear()
            if not dataset.excludes(os.path.basename(folder)):
                yield Path(folder)
        below[:] = sorted(name for name in below if not name.startswith("."))


def refusal(part: str, file: Path, task: Path) -> UserError:
    return UserError(f"{part} is not supported. Leave the task out with 'exclude: [{task.name}]'.", file)
