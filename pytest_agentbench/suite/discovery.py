"""Tells which folders are suites and tasks. Every pytest run loads this, so it imports next to nothing."""

from __future__ import annotations

import os
import re
from pathlib import Path

SUITE_FILE = "suite.yaml"
TASK_FILE = "task.yaml"
_KEY = r"""(?im)(?:^|[{,])[ \t-]*["']?(%s)["']?[ \t]*:"""
_DISTINCTIVE_KEYS = ({"arms"}, {"tasks", "prompt", "checks"}, {"datasets", "format"}, {"datasets", "checks"})


def is_ours(file: Path) -> bool:
    """Other tools have files named suite.yaml too. Ours has one of our keys, or task folders beside it."""
    if not os.path.isfile(file):
        return False
    from pytest_agentbench.errors import UserError
    from pytest_agentbench.suite.textfile import MEGABYTE, read_text

    try:
        text = read_text(file, 8 * MEGABYTE)
    except UserError:
        return True  # So that the user hears why it cannot be read.
    keys = {key.lower() for key in re.findall(_KEY % "|".join(set().union(*_DISTINCTIVE_KEYS)), text)}
    if any(distinctive <= keys for distinctive in _DISTINCTIVE_KEYS):
        return True
    return any(file.parent.glob(f"*/{TASK_FILE}")) or nearest_suite(file.parent.parent) is not None


def nearest_suite(folder: Path) -> Path | None:
    for above in (folder, *folder.parents):
        if above != above.parent and is_ours(above / SUITE_FILE):
            return above / SUITE_FILE
        if os.path.exists(above / ".git"):
            break
    return None


def task_folder_of(path: Path) -> Path | None:
    """The outermost task folder that holds this path, if it belongs to a suite."""
    for folder in reversed((path, *path.parents)):
        if os.path.isfile(folder / TASK_FILE) and nearest_suite(folder.parent):
            return folder
    return None
