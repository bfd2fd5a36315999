"""A cell's evidence, read from the run's folder as short texts for the page and for `agentbench show`."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_agentbench.analysis import figures
from pytest_agentbench.llm.transcript import TranscriptEntry
from pytest_agentbench.report.steps import usage_of
from pytest_agentbench.store import evidence
from pytest_agentbench.store.evidence import is_plain_file, read_entries, read_objects
from pytest_agentbench.store.records import Request
from pytest_agentbench.store.results import CellResult, Results
from pytest_agentbench.text import clip, listed, printable


class Excerpts(NamedTuple):
    """Every text is printable."""

    detail: str
    """Why it did not pass, where the checks do not already say so."""
    diff: str
    checks: str
    log: str
    """The checks' output alone."""
    requests: Sequence[str]


def excerpts_of(results: Results, cell: CellResult, limit: int) -> Excerpts:
    """Each part is cut to about `limit` characters."""
    folder = results.evidence(cell)
    log = "" if folder is None else _excerpt(folder / evidence.CHECKS, limit)
    verdicts = [
        f"{'passed' if check.passed else 'FAILED'}  {check.name}"
        + ("" if check.score is None else f"  (score {figures.number(check.score)})")
        + ("" if log or not check.detail else f"\n{check.detail}")
        for check in cell.outcome.checks
    ]
    most = max(limit // 100, 2)
    made = sorted([*cell.requests, *cell.side_requests], key=lambda request: request.id)
    requests = [_request_line(number, each) for number, each in enumerate(made[:most], 1)]
    if len(made) > most:
        requests.append(f"[... {len(made) - most:,} more requests ...]")
    detail = cell.outcome.detail
    told = any(detail.startswith(f"{check.name}: ") for check in cell.outcome.checks if not check.passed)
    return Excerpts(
        detail="" if told else printable(clip(detail, limit)),
        log=printable(log),
        diff="" if folder is None else printable(_excerpt(folder / evidence.DIFF, limit)),
        checks=printable("\n\n".join(filter(None, (clip("\n".join(verdicts), limit), log)))),
        requests=[printable(line) for line in requests],
    )


def exchanges_of(results: Results, cell: CellResult, limit: int) -> Iterator[tuple[str, str]]:
    """What was sent to the provider and what came back, request by request."""
    if folder := results.evidence(cell):
        for number, exchange in enumerate(read_objects(folder / evidence.EXCHANGES), 1):
            for part in ("sent", "reply"):
                body = exchange.get(part)
                text = body if isinstance(body, str) else json.dumps(body, indent=1, ensure_ascii=False)
                yield f"request {number}, {part}", printable(clip(text, limit))


def _request_line(number: int, request: Request) -> str:
    trace = request.trace
    role = request.role if trace.purpose == "agent" else trace.purpose
    parts = [
        request.model + ("" if role == "model" else f" as {role}"),
        f"HTTP {trace.status}" if trace.status not in (None, 200) else "",
        usage_of(request),
        f"retry {trace.retry}" if trace.retry else "",
        f"calls {listed(trace.tool_calls)}" if trace.tool_calls else "",
        clip(trace.error or "", 300),
    ]
    return f"{number}. {', '.join(filter(None, parts))}"


def _excerpt(path: Path, limit: int) -> str:
    if not is_plain_file(path):
        return ""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size <= limit:
            return file.read().decode(errors="replace")
        head = file.read(limit // 3)
        file.seek(size - (limit - len(head)))
        gap = f"\n[... {size - limit:,} bytes left out ...]\n".encode()
        return (head + gap + file.read()).decode(errors="replace")


def whole_transcript(results: Results, cell: CellResult) -> Iterator[tuple[str, str]]:
    if folder := results.evidence(cell):
        for entry in read_entries(folder / evidence.TRANSCRIPT):
            yield printable(_speaker(entry)), printable(entry["text"])


def _speaker(entry: TranscriptEntry) -> str:
    return " ".join(
        filter(None, (entry["role"], entry.get("name"), "(failed)" if entry.get("failed") else ""))
    )[:80]
