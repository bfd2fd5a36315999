"""Hashes of values, files and folders."""

from __future__ import annotations

import hashlib
import json
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pytest_agentbench.store import trees


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def path_hash(path: Path) -> str:
    """Of a file's or a folder's content. Whatever cannot be read is known only by its name."""
    with suppress(OSError):
        if path.is_dir():
            return tree_hash(path)
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return path.name


def tree_hash(root: Path, skip: Callable[[str], bool] | None = None) -> str:
    entries = []
    for name, found in trees.walk(root, skip):
        if stat.S_ISLNK(found.st_mode):
            entries.append((name, "link", os.readlink(root / name)))
        elif stat.S_ISREG(found.st_mode):
            with open(f"{root}/{name}", "rb") as file:
                content = hashlib.file_digest(file, "sha256").hexdigest()
            entries.append((name, "program" if found.st_mode & stat.S_IXUSR else "file", content))
        else:
            entries.append((name, "folder", ""))
    return digest(sorted(entries))
