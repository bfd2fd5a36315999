"""The summary at the end of a run."""

from __future__ import annotations

import os
import shlex
import sys
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_agentbench.analysis.findings import Findings, SuiteFindings
from pytest_agentbench.analysis.gates.calculation import GateAnswer
from pytest_agentbench.errors import shown_path
from pytest_agentbench.report import sentences, why
from pytest_agentbench.report.tables import (
    TextTable,
    arms_table,
    checks_stand_out,
    checks_table,
    effects_table,
    repeats_table,
)
from pytest_agentbench.text import for_terminal, printable

WIDTH = 100
_RANKING_WIDTH = 120
_MOST_IN_SUMMARY = 4
_MESSAGE_LINES = 3
_COLOURS = {"good": "32", "bad": "31", "warn": "33", "bold": "1"}

Line = tuple[str, str]


def summary_lines(findings: Findings) -> list[Line]:
    """Each line with its tone: "", "good", "bad", "warn" or "bold"."""
    blocks = [list(_suite(name, suite)) for name, suite in findings.suites.items()]
    closing = [line for notice in sentences.run_notices(findings) for line in _wrapped(notice, "warn", 0)]
    if spent := sentences.spend(findings):
        closing += _wrapped(spent, "", 0)
    return [line for block in (*blocks, closing) if block for line in (("", ""), *block)][1:]


def explanation_lines(findings: Findings, arm: str | None, folder: Path | None) -> list[Line]:
    """Returns what `agentbench explain` prints, of one arm or of all."""
    lines = [line for notice in sentences.run_notices(findings) for line in _wrapped(notice, "warn", 0)]
    example = ""
    for name, suite in findings.suites.items():
        if arm is None or arm in suite.arms:
            sections = why.all_sections(suite, [arm] if arm else None)
            lines += [("", "")] * bool(lines) + _wrapped(f"{name}: {sentences.shape(suite)}", "bold", 0)
            lines += [line for notice in sentences.suite_notices(suite) for line in _wrapped(notice, "warn")]
            lines += _verdicts(suite)
            lines += [line for section in sections for line in _why(section, in_full=True)]
            lines += _table(checks_table(suite))
            if not sections:
                lines += [
                    ("", ""),
                    ("  No cell failed, no work is flagged, and no difference in behaviour is shown.", ""),
                ]
            cells = (item.cell for section in sections for item in section.items if item.cell)
            example = example or next((f"{name}::" * (len(findings.suites) > 1) + cell for cell in cells), "")
    if folder and example:
        lines += [
            ("", ""),
            (f"To see a cell: agentbench show {shlex.join([shown_path(folder), example])}", ""),
        ]
    return lines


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
    """Returns the lines of a table. Where it is too wide, its longest cells go on in further lines."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(overflow="fold") for _ in rows[0])
    table = Table(*columns, box=None, show_header=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(_one_line(cell)) for cell in row))
    lines = Console(width=width - indent, height=1).render_lines(table, pad=False)
    return [(" " * indent + "".join(part.text for part in line)).rstrip() for line in lines]


def _suite(name: str, suite: SuiteFindings) -> Iterator[Line]:
    if suite.skipped is not None and not suite.arms:
        yield from _wrapped(f"{name}: {next(sentences.suite_notices(suite))}", "warn", 0)
        return
    yield from _wrapped(f"{name}: {sentences.shape(suite)}", "bold", 0)
    for notice in sentences.suite_notices(suite):
        yield from _wrapped(notice, "warn")
    yield from _wrapped(sentences.baseline_line(suite) or "", "")
    yield from _verdicts(suite)
    for section in why.top_sections(suite, _MOST_IN_SUMMARY):
        yield from _why(section, in_full=False)
    if suite.arms and len((table := arms_table(suite)).header) > 1:
        yield from _table(table, _RANKING_WIDTH if suite.ranking else WIDTH)
        yield from _wrapped(table.caption, "")
    yield from _table(effects_table(suite))
    if checks_stand_out(suite):
        yield from _table(checks_table(suite))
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
    yield from _gates([gate for gate in suite.gates if gate.outcome == "passed"])


def _verdicts(suite: SuiteFindings) -> Iterator[Line]:
    yield from _gates([gate for gate in suite.gates if gate.outcome != "passed"])
    if conclusions := sentences.conclusions(suite):
        yield "", ""
    for conclusion in conclusions:
        yield from _wrapped(f"{conclusion.claim}: {conclusion.measure}.", conclusion.tone)
        for detail in conclusion.details:
            yield from _wrapped(detail, "", 4)


def _gates(gates: Sequence[GateAnswer]) -> Iterator[Line]:
    if gates:
        yield "", ""
    for gate in gates:
        yield from _wrapped(f"gate {gate.outcome}: {gate.gate}", sentences.TONES[gate.outcome])
        yield from _wrapped(gate.reason, "warn" * gate.cannot_fail, 4)
        yield from _wrapped(gate.caveat, "warn" * gate.weak, 4)


def _why(section: why.WhySection, *, in_full: bool) -> Iterator[Line]:
    yield "", ""
    yield from _wrapped(section.title, "warn" if section.kind == "flags" else "bold")
    for item in section.items:
        yield from _wrapped(item.text, "", 4)
        example = [f"For example {item.cell}"] * bool(in_full and item.cell)
        for detail in (*item.details, *example):
            yield from _wrapped(detail, "", 6)
        for line in item.message.strip().split("\n")[: _MESSAGE_LINES * in_full]:
            yield from _wrapped(line[:200] + "..." * (len(line) > 200), "", 8)
    if section.left_out:
        yield f"    `agentbench explain` has {section.left_out:,} more.", ""
    yield from _wrapped(section.note, "", 4)


def _table(table: TextTable, width: int = WIDTH) -> Iterator[Line]:
    if table.rows:
        yield "", ""
        yield from ((line, "") for line in aligned([table.header, *table.rows], width=width))


def _wrapped(text: str, tone: str, indent: int = 2) -> list[Line]:
    margin = " " * indent
    lines = textwrap.wrap(
        _one_line(text), WIDTH, initial_indent=margin, subsequent_indent=f"{margin}  ", break_on_hyphens=False
    )
    return [(line, tone) for line in lines]


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())
