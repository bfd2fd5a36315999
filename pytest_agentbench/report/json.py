"""`results.jsonl` and `report.json`: the reports for programs."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter
from pydantic_core import to_json

from pytest_agentbench.analysis.findings import Findings
from pytest_agentbench.analysis.usage import cell_figures
from pytest_agentbench.store.records import FORMAT
from pytest_agentbench.store.results import CellResult, Results

_COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_NO_ESTIMATE = {"value": None, "low": None, "high": None, "general": {"low": None, "high": None}}


def cell_record(cell: CellResult) -> dict[str, object]:
    known = cell_figures(cell)
    key, outcome = cell.key, cell.outcome
    record: dict[str, object] = {
        "suite": key.suite,
        "task": key.task,
        "arm": key.arm,
        "trial": key.trial,
        "order": cell.order,
        "status": outcome.status.value,
        "reason": outcome.reason,
        "score": known.get("score"),
        "seconds": known.get("seconds"),
        "requests": known.get("requests"),
        "cost_usd": known.get("cost"),
    }
    for name in _COUNTS:
        record[name] = known.get(name)
    return record


def cell_rows(results: Results) -> Iterator[dict[str, object]]:
    """Each cell with its place in the comparison, so that the rows can be reported on again."""
    for cell in results.cells:
        suite, record = results.suites[cell.key.suite], cell_record(cell)
        task = suite.tasks.get(cell.key.task)
        record["control"] = bool(suite.arms) and suite.arms[0].name == cell.key.arm
        record["group"], record["tags"] = (task.group, task.tags) if task else (None, ())
        record["role"], record["reused_from"] = cell.role, cell.reused_from
        yield record


def result_lines(results: Results) -> Iterator[str]:
    for cell, record in zip(results.cells, cell_rows(results), strict=True):
        record["metrics"] = {
            name: value for name, value in cell.outcome.metrics.items() if math.isfinite(value)
        }
        record["labels"] = dict(cell.outcome.labels)
        record["format"] = FORMAT
        line = to_json(record).decode()
        # The slower encoder escapes the rest of Unicode, some of which readers take for the end of a line.
        yield (line if line.isascii() else json.dumps(record, separators=(",", ":"))) + "\n"


def render_json(findings: Findings) -> str:
    return (
        json.dumps({**_fields(findings), "exit_code": findings.exit_code}, indent=2, allow_nan=False) + "\n"
    )


def read_findings(path: Path) -> Findings | None:
    """None unless it is a `report.json` of today's format."""

    def restored(fields: dict[str, object]) -> object:
        return None if fields == _NO_ESTIMATE else fields

    if path.is_symlink():
        return None
    try:
        found = _findings_reader().validate_python(json.loads(path.read_bytes(), object_hook=restored))
    except (OSError, ValueError, RecursionError):
        return None
    return found if found.format == FORMAT else None


@cache
def _findings_reader() -> TypeAdapter[Findings]:
    return TypeAdapter(Findings)


def plain(value: object) -> object:
    """The same in JSON's own types. A number that JSON cannot hold is unknown."""
    if type(value) is str:  # The names of all failed cells pass through here.
        return value
    if dataclasses.is_dataclass(value):
        return _fields(value)
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _fields(record: object) -> dict[str, object]:
    assert dataclasses.is_dataclass(record)
    fields = {field.name: plain(getattr(record, field.name)) for field in dataclasses.fields(record)}
    if fields.get("pass_rate", True) is None:  # Readers may index it without a test for null.
        fields["pass_rate"] = _NO_ESTIMATE
    return fields
