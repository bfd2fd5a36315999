"""The folder that `import` and `mine` write. They only ever add to it, so what people edit or delete stays so."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from pytest_agentbench.errors import UserError
from pytest_agentbench.suite.discovery import SUITE_FILE
from pytest_agentbench.suite.textfile import MEGABYTE, json_errors, read_lines
from pytest_agentbench.text import encodable

TASKS, SEEN = "tasks.jsonl", "seen.jsonl"
_FORMAT = 1
_LONGEST_LINE = 256 * MEGABYTE


class SuiteFolder:
    """`seen.jsonl` has a line for each id that was looked at, with the reason if it gave no task."""

    def __init__(self, path: Path) -> None:
        self.path, self.suite_file = path, path / SUITE_FILE
        self.seen: dict[str, str] = {}
        self.added = 0
        for row in _rows(path / SEEN):
            if row.get("format", _FORMAT) != _FORMAT:
                raise UserError("a later version wrote this. Upgrade pytest-agentbench.", path / SEEN)
            if "id" in row and (row.get("dropped") or (path / TASKS).exists()):
                self.seen[str(row["id"])] = str(row.get("dropped", ""))
        self.task_ids = {str(row.get("id")) for row in self.rows()}
        self.seen |= dict.fromkeys(self.task_ids, "")

    def rows(self) -> Iterator[Mapping[str, object]]:
        return _rows(self.path / TASKS)

    def add(self, row: Mapping[str, object]) -> None:
        self._append(TASKS, row)
        self.task_ids.add(str(row["id"]))
        self.added += 1
        self.note(str(row["id"]))

    def note(self, name: str, dropped: str = "") -> None:
        if not (self.path / SEEN).exists():
            self._append(SEEN, {"format": _FORMAT})
        self._append(SEEN, {"id": name, "dropped": dropped} if dropped else {"id": name})
        self.seen[name] = dropped

    def _append(self, name: str, row: Mapping[str, object]) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / name).open("a+b", buffering=0) as file:
            start = file.read(2) if file.seek(0) == 0 else b""
            if start in (b"\xff\xfe", b"\xfe\xff"):
                raise UserError(
                    "this was saved as UTF-16, so nothing can be added. Save it as UTF-8.", file.name
                )
            file.seek(-bool(start), 2)
            gap = "\n" * (file.read(1) not in (b"", b"\n"))  # An editor may have dropped the last one.
            file.write(encodable(f"{gap}{json.dumps(row, ensure_ascii=False)}\n").encode())


def _rows(path: Path) -> Iterator[Mapping[str, object]]:
    for number, line in enumerate(read_lines(path, _LONGEST_LINE) if path.exists() else (), 1):
        with json_errors(path, number):
            if line.strip() and isinstance(row := json.loads(line), dict):
                yield row
