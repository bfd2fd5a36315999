"""Hashes by which a run knows that a task or an arm is still the same."""

from __future__ import annotations

import hashlib
import json
import os
import stat
from collections.abc import Callable
from pathlib import Path

from pytest_agentbench.store import trees


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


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
