"""Reads another harness's table of outcomes as `Results`, so that it takes the same path as a run."""

from __future__ import annotations

import json
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from pytest_agentbench.errors import UserError
from pytest_agentbench.llm.transcript import TranscriptEntry
from pytest_agentbench.store.records import (
    NANO,
    STATUS_OF_REASON,
    ArmInfo,
    CellKey,
    Outcome,
    RunInfo,
    Status,
    SuiteInfo,
    TaskInfo,
)
from pytest_agentbench.store.results import CellResult, Results
from pytest_agentbench.suite.rows import Row, read_rows
from pytest_agentbench.suite.suites import MAX_CELLS
from pytest_agentbench.text import clip, encodable, listed

_TOKEN_CLASSES = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_COUNTS = ("tokens", "requests", *_TOKEN_CLASSES)
_ALIASES = {"task_id": "task", "cost_usd": "cost"}
_COLUMNS = (
    *("suite", "task", "arm", "trial", "passed", "status", "reason", "score", "cost", "seconds"),
    *("tags", "group", "control", "messages", *_COUNTS, *_ALIASES),
)
_BLANKS = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none", "unknown"})
_STATUSES: Mapping[str, Status] = {
    **{status.value: status for status in Status},
    **dict.fromkeys(("true", "t", "yes", "y", "pass", "ok", "success", "resolved", "correct"), Status.PASSED),
    **dict.fromkeys(("false", "f", "no", "n", "fail", "failure", "unresolved", "incorrect"), Status.FAILED),
    **dict.fromkeys(("skipped", "not run"), Status.NOT_RUN),
}
_LARGEST = 1e15
_MOST_TRIAL = 10**9
_DECORATION = re.compile(r"^(?:'|us\$|usd)|\$|(?:usd|s|sec|secs|seconds)$|[\s'\u2019]")
_FORMULA_GUARD = re.compile(r"^'(?=\s*[=+@-])")
_UNSEEN = re.compile(r"\x1b\[[\d;]*m|[\s\x00-\x1f\u200b]")
_INVISIBLE = re.compile("[\xad\u200b\u2060\ufeff]")
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?(?=\{mark}?\d)(\d*|[1-9]\d{{0,2}}(\{group}\d{{3}})+)(\{mark}\d*)?(e[-+]?\d+)?", re.ASCII
    )
    for mark, group in (".,", ",.")
}
"""By decimal mark. The other mark may group digits."""
_DECIMALS = ("score", "cost", "seconds")


def read_table(path: Path, *, needs_control: bool = False) -> Results:
    """Reads the table. With `needs_control`, it refuses one whose first arm may not be its control."""
    rows = read_rows(path, expect=_COLUMNS)
    if not rows:
        raise UserError("there are no rows. Give one for each cell, with task, arm, trial and passed.", path)
    for row in rows:
        for alias, name in _ALIASES.items():
            if alias in row.values:
                row.values.setdefault(name, row.values.pop(alias))
    _require_columns(rows, path)
    if (
        needs_control
        and "control" not in rows[0].values
        and {"order", "cache_read_tokens"} <= rows[0].values.keys()
    ):
        problem = "an earlier release wrote this table in a random order, and did not mark its control."
        raise UserError(
            f"{problem} Put it back in its run's folder, or give --arms with the control first.", path
        )
    texts = {value for row in rows for name in _DECIMALS if isinstance(value := row.values.get(name), str)}
    marks = {mark for text in texts if len(found := _readings(text)) == 1 for mark in found}
    default_suite = encodable(Path(path.name.removesuffix(".gz")).stem)
    cells: dict[CellKey, CellResult] = {}
    lines: dict[CellKey, int] = {}
    tasks: dict[str, dict[str, TaskInfo]] = defaultdict(dict)
    controls: dict[str, str] = {}
    for row in rows:
        if row.values.get("role") == "confirm":  # Of our own table: a rerun that a failure chose.
            continue
        reader = RowReader(row, path, marks)
        cell = reader.cell(default_suite, len(cells) + 1)
        key = cell.key
        if key in cells:
            again = f"task '{key.task}', arm '{key.arm}', trial {key.trial} is also on line {lines[key]}."
            reader.reject(f"{again} Remove one of the rows, or give each a trial number of its own.")
        cells[key], lines[key] = cell, row.line
        if key.task not in tasks[key.suite]:
            tasks[key.suite][key.task] = reader.task(key.task)
        if reader.is_control() and controls.setdefault(key.suite, key.arm) != key.arm:
            reader.reject(
                f"'{controls[key.suite]}' and '{key.arm}' are both marked as the control. Mark one."
            )
    for column in ("arm", "task"):
        _refuse_twins(column, lines, path)
    if "role" not in rows[0].values:  # Our own table has all that was planned.
        for key in _absent(cells.keys(), path):
            cells[key] = CellResult(
                key, len(cells) + 1, Outcome.of("stopped", "The table has no row for it.")
            )
    return _assemble(list(cells.values()), tasks, controls, default_suite)


def _require_columns(rows: Sequence[Row], path: Path) -> None:
    present = dict.fromkeys(name for row in rows for name in row.values)
    missing = [name for name in ("task", "arm") if name not in present]
    if not present.keys() & {"passed", "status", "score"}:
        missing.append("passed")
    if missing:
        found = listed([clip(name, 40) for name in present], 12)
        problem = f"there is no column named {' or '.join(repr(name) for name in missing)} (found: {found})."
        raise UserError(f"{problem} Name the columns task, arm, trial and passed.", path)


def _refuse_twins(column: str, lines: Mapping[CellKey, int], path: Path) -> None:
    """`Base.` beside `base`, in rows that never agree in the rest of their key, is one name typed in two ways."""
    keys_of = defaultdict(list)
    for key in lines:
        keys_of[key.suite, getattr(key, column)].append(key)
    spellings: dict[tuple[str, str], str] = {}
    for (suite, name), keys in keys_of.items():
        bare = _UNSEEN.sub("", unicodedata.normalize("NFKC", name)).casefold().rstrip(".")
        first = spellings.setdefault((suite, bare), name)
        renamed: dict[str, Any] = {column: first}
        if not any(key._replace(**renamed) in lines for key in keys):
            problem = f"the {column}s {first!r} and {name!r} look like one. Spell it one way."
            raise UserError(problem, path, lines[keys[0]])


def _absent(keys: Collection[CellKey], path: Path) -> list[CellKey]:
    """Returns the cells that only other arms have, up to each arm's last trial. A gate must not overlook them."""
    blocks: dict[str, dict[tuple[str, int], None]] = defaultdict(dict)
    last: dict[tuple[str, str], int] = {}
    for suite, task, arm, trial in keys:
        blocks[suite][task, trial] = None
        last[suite, arm] = max(trial, last.get((suite, arm), 0))
    if sum(len(blocks[suite]) for suite, _ in last) > max(MAX_CELLS, 2 * len(keys)):
        raise UserError("most of its arms lack most of its tasks. Give each set of tasks a 'suite'.", path)
    return [
        CellKey(suite, task, arm, trial)
        for (suite, arm), most in last.items()
        for task, trial in blocks[suite]
        if trial <= most and (suite, task, arm, trial) not in keys
    ]


def _assemble(
    cells: list[CellResult], tasks: dict[str, dict[str, TaskInfo]], controls: Mapping[str, str], name: str
) -> Results:
    if any(cell.key.trial == 0 for cell in cells):
        cells = [replace(cell, key=cell.key._replace(trial=cell.key.trial + 1)) for cell in cells]
    arms: dict[str, dict[str, None]] = {suite: {} for suite in tasks}
    arms |= {suite: {control: None} for suite, control in controls.items()}
    for cell in cells:
        suite, task, arm, _ = cell.key
        arms[suite][arm] = None
        if cell.outcome.status is Status.MEASURED and cell.outcome.score is None:
            tasks[suite][task] = replace(tasks[suite][task], checked=False)
    suites = {suite: SuiteInfo(suite, tuple(map(ArmInfo, arms[suite])), tasks[suite]) for suite in arms}
    return Results(RunInfo(id=name), suites, cells)


def _readings(text: str) -> dict[str, float]:
    """Returns the number that the text spells under each decimal mark that fits it."""
    text = _DECORATION.sub("", unicodedata.normalize("NFKC", text).lower()).replace("\N{MINUS SIGN}", "-")
    digits, scale = (text[:-1], 100) if text.endswith("%") else (text, 1)
    return {
        mark: float(digits.replace("," if mark == "." else ".", "").replace(",", ".")) / scale
        for mark, pattern in _NUMBERS.items()
        if pattern.fullmatch(digits)
    }


def plain_name(text: str) -> str:
    """Names that look the same are the same."""
    return (
        text if text.isascii() else " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", text)).split())
    )


class RowReader:
    def __init__(self, row: Row, path: Path, marks: Collection[str] = ()) -> None:
        """`marks` are those that some value proves to be decimal, as `0,5` does and `1,234` does not."""
        self._values = row.values
        self._line = row.line
        self._path = path
        self._marks = marks

    def reject(self, problem: str) -> NoReturn:
        raise UserError(problem, self._path, self._line)

    def cell(self, default_suite: str, order: int) -> CellResult:
        key = CellKey(
            self._words("suite") or default_suite, self._name("task"), self._name("arm"), self._trial()
        )
        score, cost = self._number("score", signed=True), self._number("cost")
        status, reason = self._status(score), self._text("reason")
        if status is Status.PASSED or STATUS_OF_REASON.get(reason, status) is not status:
            reason = ""
        outcome = Outcome(status, reason or None, "", score, self._number("seconds"), metrics=self._metrics())
        stated = None if cost is None else round(cost * NANO)
        return CellResult(key, order, outcome, stated_cost=stated, stated_transcript=self._transcript())

    def _transcript(self) -> Callable[[], list[TranscriptEntry]] | None:
        messages = self._values.get("messages")
        if messages is None or (isinstance(messages, str) and messages.strip().lower() in _BLANKS):
            return None
        from pytest_agentbench.importers.messages import transcript_of

        try:
            entries = transcript_of(
                json.loads(messages, strict=False) if isinstance(messages, str) else messages
            )
        except (ValueError, RecursionError):
            self._wrong(
                "messages", 'Give a list in OpenAI\'s chat format, like [{"role": "user", "content": "Hi"}].'
            )
        return entries.copy

    def task(self, name: str) -> TaskInfo:
        tags = self._values.get("tags")
        words = map(str, tags) if isinstance(tags, list) else re.split(r"[,;|\s]+", self._text("tags"))
        unique = dict.fromkeys(encodable(word) for word in words if word)
        return TaskInfo(name, tags=tuple(unique), group=self._words("group") or None)

    def is_control(self) -> bool:
        word = str(self._values.get("control")).strip().lower()
        return word == "1" or _STATUSES.get(word) is Status.PASSED

    def _wrong(self, column: str, fix: str) -> NoReturn:
        self.reject(f"{column} is {clip(repr(self._values.get(column)), 60)}. {fix}")

    def _text(self, column: str) -> str:
        value = self._values.get(column)
        if value is None or isinstance(value, str):
            return encodable(_FORMULA_GUARD.sub("", value.strip())) if value else ""
        if isinstance(value, dict | list):
            self._wrong(column, "Give one word or number.")
        if isinstance(value, float) and value.is_integer() and not hasattr(value, "written"):
            value = int(value)
        return str(getattr(value, "written", value))

    def _words(self, column: str) -> str:
        return plain_name(self._text(column))

    def _name(self, column: str) -> str:
        name = self._words(column)
        return name or self.reject(f"this row has no {column}. Fill it in, or remove the row.")

    def _trial(self) -> int:
        if "trial" not in self._values:
            return 1
        trial = self._number("trial")
        if trial is None or not trial.is_integer() or trial > _MOST_TRIAL:
            self._wrong("trial", "Number the trials from 0 or from 1.")
        return int(trial)

    def _status(self, score: float | None) -> Status:
        """`passed` decides, unless it is empty or `status` says that the cell has no result."""
        stated = _STATUSES.get(self._text("status").lower())
        word = self._text("passed").lower()
        if stated is not None and (word in _BLANKS or not stated.final):
            return stated
        if "passed" not in self._values and self._text("status"):
            self._wrong("status", "Write passed, failed, measured, error or not_run.")
        if word in _BLANKS:
            return Status.ERROR if score is None or "passed" in self._values else Status.MEASURED
        if word in _STATUSES:
            return _STATUSES[word]
        binary = re.fullmatch(r"'?([01])([.,]0*)?", word)
        if binary is None:
            self._wrong("passed", "Write 1 or 0, true or false. Put partial credit in a column named score.")
        return Status.PASSED if binary[1] == "1" else Status.FAILED

    def _metrics(self) -> dict[str, float]:
        given = [name for name in _COUNTS if name in self._values]
        counts = {name: found for name in given if (found := self._number(name)) is not None}
        if "tokens" not in counts and {"input_tokens", "output_tokens"} <= counts.keys():
            counts["tokens"] = sum(counts.get(name, 0) for name in _TOKEN_CLASSES)
        own = self._values.get("metrics")
        numbers = own.items() if isinstance(own, dict) else ()
        kept = {
            name: value for name, value in numbers if isinstance(value, int | float) and abs(value) < _LARGEST
        }
        return {**{encodable(name): float(value) for name, value in kept.items()}, **counts}

    def _number(self, column: str, *, signed: bool = False) -> float | None:
        value = self._values.get(column)
        if value is None:
            return None
        if isinstance(value, str) and len(value) < 15 and value.isdecimal():
            return float(value)
        if not isinstance(value, int | float):
            text = self._text(column).lower()
            if text in _BLANKS:
                return None
            value = self._parse(column, text)
        if isinstance(value, float) and math.isnan(value):
            return None
        if abs(value) >= _LARGEST or (value < 0 and not signed):
            self._wrong(column, "That is out of range. Correct it, or leave it empty if it is unknown.")
        return float(value)

    def _parse(self, column: str, text: str) -> float:
        found = _readings(text)
        if not found or ("%" in text and column != "score"):
            self._wrong(column, "Write a plain number like 1.5, or leave it empty if it is unknown.")
        if column not in _DECIMALS or len(set(found.values())) == 1:
            return max(found.values())  # A count has no decimals, so a mark that could group its digits does.
        marks = self._marks or ("." if "," not in text else "")
        if len(marks) != 1:
            self._wrong(
                column, "The mark could be for decimals or thousands. Use one decimal mark throughout."
            )
        return found[next(iter(marks))]
