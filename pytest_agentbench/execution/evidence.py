"""Writes one attempt's evidence, with secrets removed."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath

from pytest_agentbench.execution.workspace import Changes
from pytest_agentbench.llm.transcript import TranscriptEntry
from pytest_agentbench.redaction import Redactor
from pytest_agentbench.run.artifact_store import ArtifactStore
from pytest_agentbench.store import trees
from pytest_agentbench.store.compressed import changed_in_patch
from pytest_agentbench.store.evidence import (
    CHANGES,
    DIFF,
    PATCH,
    PROTECTED,
    TRANSCRIPT,
    is_plain_file,
    read_entries,
)
from pytest_agentbench.store.records import Fault
from pytest_agentbench.text import clip, encodable

_LONGEST_TEXT = 2**20


class Evidence:
    def __init__(
        self, artifacts: ArtifactStore, folder: PurePosixPath, redactor: Redactor, *, has_secret: bool
    ) -> None:
        """`has_secret` says that the agent could know a secret, so that what cannot be searched is not stored."""
        self._artifacts = artifacts
        self.folder = folder
        self._local = artifacts.path(folder)
        self._redactor = redactor
        self._made = False
        self._patch: bytes | None = None
        self.left_out: set[str] | None = set() if has_secret else None
        self._entries: list[TranscriptEntry] | None = None

    def clean(self, text: str) -> str:
        return self._redactor.text(encodable(text))

    def restored(self, text: str) -> str:
        """Returns a stored text with its secrets put back, so that they change no grade."""
        return self._redactor.restored(text)

    def clean_fault(self, fault: Fault | None) -> Fault | None:
        return fault and Fault(self.clean(fault.reason), self.clean(fault.detail))

    def path(self, name: str) -> Path:
        return self._local / name

    def write(self, name: str, text: str) -> None:
        if text:
            self._write(name, clip(self.clean(text), _LONGEST_TEXT).encode())

    def write_transcript(self, entries: Iterable[TranscriptEntry]) -> None:
        self._entries = [self.clean_entry(entry) for entry in entries]
        self._write(TRANSCRIPT, "".join(json.dumps(entry) + "\n" for entry in self._entries).encode())

    def read_transcript(self) -> list[TranscriptEntry]:
        """As it is stored, so that a regrade sees what the first grading saw."""
        entries = read_entries(self.path(TRANSCRIPT)) if self._entries is None else self._entries
        return [_with_texts(entry, self.restored) for entry in entries]

    def read_diff(self) -> str:
        return (
            self.restored(self.path(DIFF).read_text(errors="replace"))
            if is_plain_file(self.path(DIFF))
            else ""
        )

    def write_changes(self, name: str, workspace: Path, changes: Changes) -> None:
        if changes:
            self._make_folder()
            clean = self._redactor.data if self._redactor else None
            trees.pack(workspace, changes.written, self.path(name), changes.removed, clean, self.left_out)
            self._artifacts.send(self.folder, [name])

    def unpack(self, tar: Path, workspace: Path, only: Callable[[str], bool] | None = None) -> None:
        if tar.exists():
            trees.unpack(tar, workspace, only, self._redactor.restored_data if self._redactor else None)

    def write_patch(self, patch: bytes) -> None:
        self._patch = patch
        if self._redactor:
            patch = changed_in_patch(self._redactor.data, patch, self.left_out)
        self._write(PATCH, patch)
        self.write(DIFF, patch.decode(errors="replace"))

    def read_patch(self) -> bytes:
        if self._patch is not None:
            return self._patch
        patch = self.path(PATCH).read_bytes() if is_plain_file(self.path(PATCH)) else b""
        return changed_in_patch(self._redactor.restored_data, patch) if self._redactor else patch

    def fetch_work(self) -> None:
        self._artifacts.fetch(self.folder, [CHANGES, PATCH, PROTECTED, TRANSCRIPT, DIFF])

    def close(self) -> None:
        self._artifacts.forget(self.folder)

    def clean_entry(self, entry: TranscriptEntry) -> TranscriptEntry:
        return _with_texts(entry, lambda text: clip(self.clean(text), _LONGEST_TEXT))

    def _write(self, name: str, content: bytes) -> None:
        self._make_folder()
        self.path(name).unlink(missing_ok=True)  # Another run may share the file.
        with open(f"{self._local}/{name}", "wb") as file:
            file.write(content)
        self._artifacts.send(self.folder, [name])

    def _make_folder(self) -> None:
        if not self._made:
            os.makedirs(self._local, exist_ok=True)
            self._made = True


def _with_texts(entry: TranscriptEntry, change: Callable[[str], str]) -> TranscriptEntry:
    changed = entry.copy()
    for key in ("role", "text", "name", "id"):
        if key in entry:
            changed[key] = change(entry[key])
    return changed
