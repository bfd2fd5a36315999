"""Where a cell's evidence lies in a run's folder, what its files are called, and how they are read."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import cast

from pytest_agentbench.llm.json_values import Object, load
from pytest_agentbench.llm.transcript import TranscriptEntry
from pytest_agentbench.store.records import CellKey
from pytest_agentbench.text import slug

JOURNAL = "journal.sqlite"

# A file that would be empty is not written.
TRANSCRIPT = "transcript.jsonl"
"""One `TranscriptEntry` a line."""
DIFF = "changes.diff"
CHECKS = "checks.log"
EXCHANGES = "requests.jsonl"
"""Written by the gateway, one object a line: `request` (its id in the ledger), `sent` and `reply`."""
RECORDING = "recording.jsonl"
"""Whole requests and replies, for `--replay`. `gateway/recording.py` writes and reads it."""
CHANGES = "changes.tar"
"""How the final workspace differs from the fixture. A character device stands for a removed file."""
PATCH = "changes.patch"
"""For a task with `patch`, all of the work, as `git apply` takes it. It is written even if empty."""
PROTECTED = "protected.tar"
"""The same for protected files and test configuration, as they were when the agent began."""

_MOST_LINE_BYTES = 16 * 2**20
_MOST_BYTES = 512 * 2**20
_ENTRY_TYPES: dict[str, type] = {
    **dict.fromkeys(("role", "text", "name", "id"), str),
    **dict.fromkeys(("message", "request", "call", "failed"), int),
}


def evidence_path(key: CellKey, attempt: int) -> PurePosixPath:
    """The folder of one attempt at a cell, from the run's folder."""
    return PurePosixPath("cells", slug(key.suite), slug(key.task), f"{slug(key.arm)}-{key.trial}.{attempt}")


def fixture_path(name: str) -> PurePosixPath:
    """A fixture's snapshot, from the run's folder. All cells that start from it share it."""
    return PurePosixPath("fixtures", f"{slug(name)}.tar")


def is_plain_file(path: Path) -> bool:
    """A run's folder may come from someone else, and a link in it could point at any file of ours."""
    text = str(path)
    return os.path.isfile(text) and not any(os.path.islink(text.rsplit("/", up)[0]) for up in range(5))


def read_objects(path: Path) -> Iterator[Object]:
    if is_plain_file(path):
        with path.open("rb") as file:
            while file.tell() < _MOST_BYTES and (line := file.readline(_MOST_LINE_BYTES)):
                # A line may be over-long, or cut short by a crash.
                yield load(line) or {"role": "unreadable", "text": line[:2000].decode(errors="replace")}


def read_entries(path: Path) -> Iterator[TranscriptEntry]:
    for found in read_objects(path):
        entry = {key: value for key, value in found.items() if isinstance(value, _ENTRY_TYPES.get(key, ()))}
        yield cast("TranscriptEntry", {"role": "", "text": "", **entry})
