"""`agentbench show`: a run's cells, or one cell's evidence."""

from __future__ import annotations

import argparse
import sys
import textwrap
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from pytest_agentbench.analysis import figures
from pytest_agentbench.analysis.metrics import METRICS
from pytest_agentbench.analysis.usage import cell_figures
from pytest_agentbench.errors import UserError, shown_path, suggest
from pytest_agentbench.report.evidence_excerpts import excerpts_of, exchanges_of, whole_transcript
from pytest_agentbench.report.terminal import Line, print_lines
from pytest_agentbench.store import trees
from pytest_agentbench.store.evidence import CHANGES, JOURNAL, fixture_path
from pytest_agentbench.store.folder import holds_anything, is_locked
from pytest_agentbench.store.journal import Journal
from pytest_agentbench.store.records import IN_PROGRESS, NOT_STORED, CellKey, Outcome, Status
from pytest_agentbench.store.results import CellResult, Results, results_of
from pytest_agentbench.text import for_terminal, id_text

_EXCERPT = 20_000
_FULL = 50_000_000
_TONES = {"passed": "good", "failed": "bad", "error": "warn"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN", help="a run's folder")
    parser.add_argument(
        "cell", nargs="?", help="TASK[ARM-TRIAL], or a task to list its cells; default: list all"
    )
    parser.add_argument("--full", action="store_true", help="cut nothing short, and add each request's body")
    parser.add_argument("--workspace", type=Path, metavar="DIR", help="put the cell's final workspace here")


def run(options: argparse.Namespace) -> int:
    with Journal.open(options.folder / JOURNAL) as journal, journal.snapshot():
        results = results_of(journal, options.folder, in_progress=is_locked(options.folder))
        cells = find_cells(results, options.cell) if options.cell else results.cells
        if options.workspace:
            lines = [(_restore(results, one_cell(results, options.cell), options.workspace), "")]
        elif options.cell and len(cells) == 1:
            history = journal.history(journal.cells()[cells[0].key])
            lines = list(_cell(results, cells[0], history[:-1], full=options.full))
        else:
            lines = list(_listing(results, cells))
    print_lines(lines)
    return 0


def find_cells(results: Results, wanted: str) -> Sequence[CellResult]:
    """By a cell's name or its task's, as we or pytest print it, with any of a suite, file and class before it."""
    steps = wanted.split("::")
    for start in range(len(steps)):
        names = {"::".join(steps[start:]), ".".join(steps[start:])}
        if found := [cell for cell in results.cells if not names.isdisjoint(_spellings(cell.key))]:
            return found
    hint = suggest(wanted, (str(cell.key) for cell in results.cells[:5000]))
    raise UserError(f"this run has no cell '{wanted}'. {hint}", results.folder)


def _spellings(key: CellKey) -> Iterator[str]:
    for name in (str(key), key.task):
        for whole in (name, f"{key.suite}::{name}"):
            yield from (whole, for_terminal(whole))
        yield id_text(name)
    # A Python task's id is pytest's: ASCII, and with the cell among the other parameters.
    function, _, others = key.task.partition("[")
    own = id_text(f"{key.arm}-{key.trial}").encode("unicode_escape").decode()
    parameters = others[:-1].split("-") if others else []
    for place in range(len(parameters) + 1):
        yield f"{function}[{'-'.join([*parameters[:place], own, *parameters[place:]])}]"


def one_cell(results: Results, wanted: str | None) -> CellResult:
    cells = find_cells(results, wanted) if wanted else results.cells
    if len(cells) != 1 or cells[0].attempt is None:
        raise UserError("this needs one cell that has run. Name it as TASK[ARM-TRIAL].", results.folder)
    return cells[0]


def restore_workspace(results: Results, cell: CellResult, target: Path) -> None:
    evidence = results.evidence(cell)
    assert results.folder is not None
    assert evidence is not None
    if fixture := results.suites[cell.key.suite].tasks[cell.key.task].fixture:
        trees.unpack(results.folder / fixture_path(fixture), target)
    if (evidence / CHANGES).exists():
        trees.unpack(evidence / CHANGES, target)
    if names := cell.outcome.labels.get(NOT_STORED):
        print(
            for_terminal(f"Not stored, for they could not be searched for secrets: {names}."), file=sys.stderr
        )


def _restore(results: Results, cell: CellResult, target: Path) -> str:
    if holds_anything(target):
        raise UserError("this folder is not empty. Name a new one.", target)
    target.mkdir(parents=True, exist_ok=True)
    restore_workspace(results, cell, target)
    return f"The workspace of {cell.key} is in {shown_path(target)}. An agent wrote it: run nothing there unjailed."


def _listing(results: Results, cells: Sequence[CellResult]) -> Iterator[Line]:
    ordered = sorted(cells, key=lambda cell: cell.key)
    names = [
        f"{cell.key.suite}::{cell.key}" if len(results.suites) > 1 else str(cell.key) for cell in ordered
    ]
    width = min(max(map(len, names), default=0), 60)
    for name, cell in zip(names, ordered, strict=True):
        yield (
            f"{name:{width}}  {_ending(cell.outcome):24}  {_facts(cell)}".rstrip(),
            _TONES.get(cell.outcome.status, ""),
        )


def _cell(
    results: Results, cell: CellResult, earlier: Sequence[tuple[float, Outcome]], *, full: bool
) -> Iterator[Line]:
    outcome, limit = cell.outcome, _FULL if full else _EXCERPT
    excerpts = excerpts_of(results, cell, limit)
    yield f"{cell.key.suite}::{cell.key}  {_ending(outcome)}", _TONES.get(outcome.status, "bold")
    if facts := _facts(cell):
        yield facts, ""
    recorded = [f"{name}: {value:g}" for name, value in outcome.metrics.items()]
    recorded += [f"{name}: {word}" for name, word in outcome.labels.items()]
    grades = [
        f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S} UTC  {_ending(was)}" for at, was in earlier
    ]
    sections = [
        *whole_transcript(results, cell),
        ("requests", "\n".join(excerpts.requests)),
        *(exchanges_of(results, cell, limit) if full else ()),
        ("diff", excerpts.diff),
        ("checks", excerpts.checks),
        ("why", excerpts.detail),
        ("recorded", "\n".join(recorded)),
        ("earlier grades", "\n".join(grades)),
    ]
    for title, text in sections:
        if text.strip():
            yield f"\n{title}", "bold"
            yield textwrap.indent(text.rstrip(), "  "), ""
    if folder := results.evidence(cell):
        yield f"\nevidence: {shown_path(folder)}", ""


def _ending(outcome: Outcome) -> str:
    if outcome.status is Status.NOT_RUN and outcome.reason in IN_PROGRESS:
        return str(outcome.reason)
    return f"{outcome.status} ({outcome.reason})" if outcome.reason else outcome.status


def _facts(cell: CellResult) -> str:
    known = cell_figures(cell)
    metrics = ("score", "seconds", "cost", "tokens") if cell.requests else ("score", "seconds")
    shown = [metric for metric in metrics if metric in known or metric in ("cost", "tokens")]
    return ", ".join(
        f"{METRICS[metric].label} {figures.figure(metric, known.get(metric))}" for metric in shown
    )
