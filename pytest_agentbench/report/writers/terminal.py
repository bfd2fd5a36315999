"""The summary at the end of a run."""

from __future__ import annotations

import os
import sys
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_agentbench.errors import shown_path
from pytest_agentbench.report import figures
from pytest_agentbench.report.findings import Findings, SuiteFindings
from pytest_agentbench.report.writers import sentences
from pytest_agentbench.report.writers.tables import arms_table, effects_table, repeats_table
from pytest_agentbench.text import for_terminal, printable

WIDTH = 100
_RANKING_WIDTH = 120
_COLOURS = {"good": "32", "bad": "31", "warn": "33", "bold": "1"}

Line = tuple[str, str]


def summary_lines(findings: Findings) -> list[Line]:
    """Each line with its tone: "", "good", "bad", "warn" or "bold"."""
    blocks = [list(_suite(name, suite)) for name, suite in findings.suites.items()]
    closing = [line for notice in sentences.run_notices(findings) for line in _wrapped(notice, "warn", 0)]
    if spent := sentences.spend(findings):
        closing += _wrapped(spent, "", 0)
    return [line for block in (*blocks, closing) if block for line in (("", ""), *block)][1:]


def pointer_lines(folder: Path) -> list[Line]:
    return [("", ""), (f"Report: {shown_path(folder)}/report.html", "bold")]


def print_lines(lines: Sequence[Line]) -> None:
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    for text, tone in lines:
        safe = for_terminal(text)
        shown = f"\x1b[{_COLOURS[tone]}m{safe}\x1b[0m" if tone and colour else safe
        encoding = sys.stdout.encoding or "utf-8"
        print(shown.encode(encoding, "backslashreplace").decode(encoding))


def aligned(rows: Sequence[Sequence[str]], indent: int = 2, width: int = WIDTH) -> list[str]:
    """Columns under one another. Those that do not fit are dropped from the right."""
    cells = [[_one_line(cell) for cell in row] for row in rows]
    cells = [[cell if len(cell) <= 44 else f"{cell[:20]}...{cell[-21:]}" for cell in row] for row in cells]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    while indent + sum(widths) + 2 * (len(widths) - 1) > width:
        widths.pop()
    return [(" " * indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in cells]


def _suite(name: str, suite: SuiteFindings) -> Iterator[Line]:
    if suite.skipped is not None and not suite.arms:
        yield from _wrapped(f"{name}: {next(sentences.suite_notices(suite))}", "warn", 0)
        return
    yield from _wrapped(f"{name}: {sentences.shape(suite)}", "bold", 0)
    for notice in sentences.suite_notices(suite):
        yield from _wrapped(notice, "warn")
    yield from _wrapped(sentences.baseline_line(suite) or "", "")
    if conclusions := sentences.conclusions(suite):
        yield "", ""
    for conclusion in conclusions:
        yield from _wrapped(f"{conclusion.claim}: {conclusion.measure}.", conclusion.tone)
        for detail in conclusion.details:
            yield from _wrapped(detail, "", 4)
    if suite.arms and len((table := arms_table(suite)).header) > 1:
        yield "", ""
        yield from (
            (line, "")
            for line in aligned([table.header, *table.rows], width=_RANKING_WIDTH if suite.ranking else WIDTH)
        )
        yield from _wrapped(table.caption, "")
    if (effects := effects_table(suite)).rows:
        yield "", ""
        yield from ((line, "") for line in aligned([effects.header, *effects.rows]))
    if len(suite.arms) == 1 and (repeats := repeats_table(suite)).rows:  # With no verdict, there is room.
        yield "", ""
        yield from ((line, "") for line in aligned([row[1:] for row in (repeats.header, *repeats.rows)]))
    endings = [f"{arm}: {said}" for arm, found in suite.arms.items() if (said := sentences.endings(found))]
    endings += sentences.schedule_lines(suite)
    if endings or suite.warnings:
        yield "", ""
    for said in filter(None, (*endings, sentences.never_passed(suite))):
        yield from _wrapped(said, "")
    for warning in suite.warnings:
        yield from _wrapped(warning, "warn")
    if suite.gates:
        yield "", ""
    for gate in suite.gates:
        value = f" (value {figures.number(gate.value)})" if gate.outcome == "passed" else ""
        yield from _wrapped(f"gate {gate.outcome}: {gate.gate}{value}", sentences.TONES[gate.outcome])
        if gate.outcome != "passed" or gate.cannot_fail:
            yield from _wrapped(gate.reason, "warn" * gate.cannot_fail, 4)
        yield from _wrapped(gate.caveat, "warn" * gate.weak, 4)


def _wrapped(text: str, tone: str, indent: int = 2) -> list[Line]:
    margin = " " * indent
    lines = textwrap.wrap(
        _one_line(text), WIDTH, initial_indent=margin, subsequent_indent=f"{margin}  ", break_on_hyphens=False
    )
    return [(line, tone) for line in lines]


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())
