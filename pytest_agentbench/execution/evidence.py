"""Writes one attempt's evidence, with secrets removed."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from pytest_agentbench.execution.workspace import Changes
from pytest_agentbench.llm.transcript import TranscriptEntry
from pytest_agentbench.run.artifact_store import ArtifactStore
from pytest_agentbench.store import trees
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
from pytest_agentbench.text import Redactor, clip, encodable

_LONGEST_TEXT = 2**20


class Evidence:
    def __init__(self, artifacts: ArtifactStore, folder: PurePosixPath, redactor: Redactor) -> None:
        self._artifacts = artifacts
        self.folder = folder
        self._local = artifacts.path(folder)
        self._redactor = redactor
        self._made = False
        self._entries: list[TranscriptEntry] | None = None

    def clean(self, text: str) -> str:
        return self._redactor.text(encodable(text))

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
        return list(read_entries(self.path(TRANSCRIPT))) if self._entries is None else self._entries

    def read_diff(self) -> str:
        return self.path(DIFF).read_text(errors="replace") if is_plain_file(self.path(DIFF)) else ""

    def write_changes(self, workspace: Path, changes: Changes) -> None:
        if changes:
            self._make_folder()
            clean = self._redactor.data if self._redactor else None
            trees.pack(workspace, changes.written, self.path(CHANGES), changes.removed, clean)
        self._artifacts.send(self.folder, [CHANGES, PROTECTED])

    def write_patch(self, patch: bytes) -> None:
        self._write(PATCH, self._redactor.data(patch))
        self.write(DIFF, patch.decode(errors="replace"))

    def read_patch(self) -> bytes:
        return self.path(PATCH).read_bytes() if is_plain_file(self.path(PATCH)) else b""

    def fetch_work(self) -> None:
        self._artifacts.fetch(self.folder, [CHANGES, PATCH, PROTECTED, TRANSCRIPT, DIFF])

    def close(self) -> None:
        self._artifacts.forget(self.folder)

    def clean_entry(self, entry: TranscriptEntry) -> TranscriptEntry:
        cleaned = entry.copy()
        for key in ("role", "text", "name", "id"):
            if key in entry:
                cleaned[key] = clip(self.clean(entry[key]), _LONGEST_TEXT)
        return cleaned

    def _write(self, name: str, content: bytes) -> None:
        self._make_folder()
        with open(f"{self._local}/{name}", "wb") as file:
            file.write(content)
        self._artifacts.send(self.folder, [name])

    def _make_folder(self) -> None:
        if not self._made:
            os.makedirs(self._local, exist_ok=True)
            self._made = True
