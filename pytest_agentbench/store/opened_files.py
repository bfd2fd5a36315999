"""The host's files that Python code was seen to open, and whether they have changed since.

A name is a path from the arm's root folder, which for an arm with a `ref` lies in that commit's files. A name that
starts with `./` was opened by a Python task, in the working tree. A file outside the project has its whole path.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path

from pytest_agentbench.store.hashing import path_hash

WRITTEN = ""
"""Stands for the hash of a file that the code wrote to, such as a log or a cache. It is no input."""
OF_TASK = "./"


def hash_now(path: Path) -> str:
    try:
        found = path.stat()
    except OSError:
        return "gone"
    return _hash(path, found.st_mtime_ns, found.st_ctime_ns, found.st_size)


def inputs_of(cells: Iterable[Mapping[str, str]]) -> set[tuple[str, str]]:
    """Returns each file that these cells read and none wrote to, with each hash that it had."""
    pairs = {pair for opened in cells for pair in opened.items()}
    written = {name for name, digest in pairs if digest == WRITTEN}
    return {pair for pair in pairs if pair[0] not in written}


def changed(inputs: Iterable[tuple[str, str]], arm_root: Path, root: Path) -> list[str]:
    """Returns those files that are no longer as they were, in a message's words."""
    return sorted(
        {
            f"file {name.removeprefix(OF_TASK)}"
            for name, digest in inputs
            if hash_now((root if name.startswith(OF_TASK) else arm_root) / os.path.expanduser(name)) != digest
        }
    )


@lru_cache(maxsize=4096)
def _hash(path: Path, *_stamp: int) -> str:
    return path_hash(path)[:16]
