"""`report.html`: one file that needs no network. The findings are plain HTML; a script draws the grid."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Iterator, Sequence
from importlib import resources

import jinja2

from pytest_agentbench.report.findings import Findings, SuiteFindings
from pytest_agentbench.report.usage import cell_figures
from pytest_agentbench.report.writers import charts, sentences, tables
from pytest_agentbench.report.writers.evidence_excerpts import excerpts_of
from pytest_agentbench.store.evidence import evidence_path
from pytest_agentbench.store.records import Status
from pytest_agentbench.store.results import CellResult, Results
from pytest_agentbench.text import clip, printable

_EVIDENCE_CHARACTERS = 6_000_000
_MOST_WITH_EVIDENCE = 2000
_PART_LIMITS = (4_000, 40_000)
_FIGURES = ("score", "seconds", "cost", "tokens")
_STATUS_LETTERS = {
    Status.PASSED: "P",
    Status.FAILED: "F",
    Status.MEASURED: "M",
    Status.ERROR: "E",
    Status.NOT_RUN: "N",
}


def html_chunks(results: Results, findings: Findings) -> Iterator[str]:
    assets = resources.files(__package__) / "assets"
    template, style, script = ((assets / f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js"))
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    excerpts = _excerpts(results)
    return environment.from_string(template).generate(
        findings=findings,
        sentences=sentences,
        tables=tables,
        charts=charts,
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        grid=lambda name: _embedded(_grid(results, name, findings.suites[name])),
        excerpts=excerpts,
    )


def _shown(value: object) -> object:
    """Markup, which the template has marked safe, is a subclass of `str` and passes unchanged."""
    return printable(value) if type(value) is str else value


def _embedded(data: object) -> str:
    """JSON that cannot end the script element that holds it."""
    return json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def _grid(results: Results, name: str, suite: SuiteFindings) -> dict[str, object]:
    """A cell is a short list, since there may be 100,000. `page.js` names its fields."""
    arms = {arm: index for index, arm in enumerate(suite.arms)}
    tasks: dict[str, list[list[object]]] = {}
    for cell in results.cells:
        key, outcome = cell.key, cell.outcome
        if key.suite == name:
            known = cell_figures(cell)
            fields: list[object] = [cell.order, arms[key.arm], key.trial, _STATUS_LETTERS[outcome.status]]
            fields.append(outcome.reason and printable(outcome.reason))
            fields += [None if (value := known.get(each)) is None else round(value, 6) for each in _FIGURES]
            while fields[-1] is None:
                fields.pop()
            tasks.setdefault(key.task, []).append(fields)
    infos = results.suites[name].tasks
    ordered = dict.fromkeys([*(task for task in infos if task in tasks), *tasks])
    return {
        "arms": [printable(arm) for arm in arms],
        "scored": suite.headline == "score",
        "hasEvidence": results.folder is not None,
        "tasks": [
            [
                printable(task),
                [printable(tag) for tag in infos[task].tags] if task in infos else [],
                tasks[task],
            ]
            for task in ordered
        ],
    }


def _excerpts(results: Results) -> Iterator[tuple[int, str]]:
    """Each cell's evidence by its order, as far as the page has room."""
    cells = _by_priority([cell for cell in results.cells if cell.attempt is not None])
    if results.folder is None or not cells:
        return
    limit = min(max(_EVIDENCE_CHARACTERS // (2 * len(cells)), _PART_LIMITS[0]), _PART_LIMITS[1])
    room = _EVIDENCE_CHARACTERS
    for cell in cells[:_MOST_WITH_EVIDENCE]:
        outcome = cell.outcome
        recorded = {**outcome.labels, **{name: f"{value:g}" for name, value in outcome.metrics.items()}}
        data = _embedded(
            {
                **excerpts_of(results, cell, limit)._asdict(),
                "recorded": printable(
                    clip(", ".join(f"{name}: {word}" for name, word in recorded.items()), limit)
                ),
                "folder": str(evidence_path(cell.key, cell.attempt or 0)),
            }
        )
        if (room := room - len(data)) < 0:
            return
        yield cell.order, data


def _by_priority(cells: Sequence[CellResult]) -> list[CellResult]:
    """Blocks in which the arms differ, then those that all failed, then the rest. A block stays together."""
    blocks: dict[tuple[str, str, int], list[CellResult]] = {}
    for cell in cells:
        blocks.setdefault((cell.key.suite, cell.key.task, cell.key.trial), []).append(cell)

    def rank(block: Sequence[CellResult]) -> tuple[bool, bool, int]:
        statuses = {cell.outcome.status for cell in block}
        return len(statuses) == 1, Status.PASSED in statuses, block[0].key.trial

    return [cell for block in sorted(blocks.values(), key=rank) for cell in block]
