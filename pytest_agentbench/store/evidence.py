"""Where a cell's evidence lies in a run's folder, what its files are called, and how they are read."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import cast

from pytest_agentbench.llm.json_values import Object, dump, load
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
REQUEST_IDS = "request-ids.json"
"""For a cell from another run: from each `request` in its files to that row's id in this run's ledger."""

_MOST_LINE_BYTES = 16 * 2**20
_MOST_BYTES = 512 * 2**20
_ENTRY_TYPES: dict[str, type] = {
    **dict.fromkeys(("role", "text", "name", "id"), str),
    **dict.fromkeys(("message", "request", "call", "failed"), int),
}


def evidence_path(key: CellKey, attempt: int) -> PurePosixPath:
    """The folder of one attempt at a cell, from the run's folder."""
    return PurePosixPath("cells", slug(key.suite), slug(key.task), f"{slug(key.arm)}-{key.trial}.{attempt}")


def stored_attempts(run: Path, suite: str, task: str) -> set[str]:
    """Returns the numbers of a task's attempts that have a folder, as text."""
    folder = f"{run}/cells/{slug(suite)}/{slug(task)}"
    return {name.rpartition(".")[2] for name in os.listdir(folder)} if os.path.isdir(folder) else set()


def fixture_path(name: str) -> PurePosixPath:
    """A fixture's snapshot, from the run's folder. All cells that start from it share it."""
    return PurePosixPath("fixtures", f"{slug(name)}.tar")


def has_evidence(run: Path, key: CellKey, attempt: int, names: Collection[str]) -> bool:
    """Whether an attempt's transcript and these further files are still in the run's folder."""
    folder = f"{run}/{evidence_path(key, attempt)}"
    return all(os.path.isfile(f"{folder}/{name}") for name in (TRANSCRIPT, *names))


def is_plain_file(path: Path) -> bool:
    """A run's folder may come from someone else, and a link in it could point at any file of ours."""
    text = str(path)
    return os.path.isfile(text) and not any(os.path.islink(text.rsplit("/", up)[0]) for up in range(5))


def append_line(path: Path, line: bytes) -> int:
    """Returns how many bytes it wrote. A file that another run shares becomes this run's own first."""
    if (path.parent / REQUEST_IDS).exists():
        renumber(path.parent)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
    elif path.stat().st_nlink > 1:
        os.replace(shutil.copyfile(path, f"{path}.part"), path)
    with path.open("ab") as file:
        return file.write(line + b"\n")


def share(source: Path, target: Path, ids: Mapping[int, int], without: Collection[str] = ()) -> None:
    """Gives another run an attempt's files as hard links. `ids` leads from the first run's ledger to the other's."""
    files = [
        each for each in source.glob("*") if is_plain_file(each) and each.name not in (*without, REQUEST_IDS)
    ]
    for file in files:
        target.mkdir(parents=True, exist_ok=True)
        (target / file.name).unlink(missing_ok=True)
        try:
            os.link(file, target / file.name)
        except OSError:  # They are on two file systems.
            shutil.copyfile(file, target / file.name)
    if files and ids:
        composed = {old: ids.get(new, 0) for old, new in _request_ids(source).items()}
        (target / REQUEST_IDS).write_text(json.dumps(composed or {str(old): new for old, new in ids.items()}))


def renumber(folder: Path, added: int = 0) -> None:
    """Writes the ledger's present ids into an attempt's files, each raised by `added`."""
    for path in filter(is_plain_file, (folder / TRANSCRIPT, folder / EXCHANGES)):
        with (draft := path.with_suffix(".part")).open("wb") as file:
            for found in read_objects(path):
                shifted = (
                    {"request": found["request"] + added} if isinstance(found.get("request"), int) else {}
                )
                file.write(dump(found | shifted) + b"\n")
        draft.replace(path)
    (folder / REQUEST_IDS).unlink(missing_ok=True)


def _request_ids(folder: Path) -> dict[str, int]:
    found = load((folder / REQUEST_IDS).read_bytes()) if is_plain_file(folder / REQUEST_IDS) else None
    return {old: new for old, new in (found or {}).items() if isinstance(new, int)}


def read_objects(path: Path) -> Iterator[Object]:
    if is_plain_file(path):
        ids = _request_ids(path.parent)
        with path.open("rb") as file:
            while file.tell() < _MOST_BYTES and (line := file.readline(_MOST_LINE_BYTES)):
                # A line may be over-long, or cut short by a crash.
                found = load(line) or {"role": "unreadable", "text": line[:2000].decode(errors="replace")}
                yield found | {"request": ids[old]} if (old := str(found.get("request"))) in ids else found


def read_entries(path: Path) -> Iterator[TranscriptEntry]:
    for found in read_objects(path):
        entry = {key: value for key, value in found.items() if isinstance(value, _ENTRY_TYPES.get(key, ()))}
        yield cast("TranscriptEntry", {"role": "", "text": "", **entry})
