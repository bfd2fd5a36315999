"""`report.md`: short enough for a pull request comment, with the details folded away."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from pytest_agentbench.analysis.findings import Findings, SuiteFindings
from pytest_agentbench.analysis.gates.calculation import GateAnswer
from pytest_agentbench.report import sentences, why
from pytest_agentbench.report.tables import TextTable, arms_table, detail_tables, effects_table
from pytest_agentbench.text import printable

_COMMENT_LIMIT = 60_000  # GitHub takes 65,536 characters.
_MOST_ROWS = 60
_MOST_ON_TOP = 18
_LONGEST_LINE = 500
_MARKS = {
    "good": "\N{WHITE HEAVY CHECK MARK}",
    "bad": "\N{CROSS MARK}",
    "warn": "\N{WHITE QUESTION MARK ORNAMENT}",
}
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
_MARKUP = re.compile(r"[\\`*\[\]|~]|(?<![^\W_])_|_(?![^\W_])|\$(?![\d.])|^[#+=-](?!$|\d)")
# Mentions, issue references and bare addresses, which GitHub would turn into links and notifications.
_AUTOLINK = re.compile(r"(?<!\w)@(?=\w)|#(?=\d)|:(?=//)|(?<=\bwww)\.")


class _TopLine(NamedTuple):
    priority: int
    """The lowest come first where not all fit."""
    text: str


def render_markdown(findings: Findings) -> str:
    top = "\n".join(_top(findings))
    rest = "\n\n".join(_blocks(findings, details=True))
    if len(top) + len(rest) > _COMMENT_LIMIT:
        brief = "\n\n".join(_blocks(findings, details=False))[: _COMMENT_LIMIT - len(top)]
        rest = f"{brief}\n\nThe rest is in `report.html`."
    return f"{top}\n\n<details><summary>Details</summary>\n\n{rest}\n\n</details>\n"


def _top(findings: Findings) -> list[str]:
    """Returns the lines above the fold. All that does not fit there is under it."""
    lines = (
        [_TopLine(0, f"> **{escape('. '.join(notices))}**")]
        if (notices := [*sentences.run_notices(findings)])
        else []
    )
    for _, name, suite in why.red_first(findings.suites):
        own = [line._replace(text=f"- {line.text}") for line in _top_of(suite)]
        lines += [
            _TopLine(min((line.priority for line in own), default=9), f"## {escape(_short(name))}"),
            *own,
        ]
    if spent := sentences.spend(findings):
        lines.append(_TopLine(0, f"- {escape(spent)}"))
    kept = sorted(sorted(range(len(lines)), key=lambda place: lines[place].priority)[:_MOST_ON_TOP])
    return [lines[place].text for place in kept]


def _top_of(suite: SuiteFindings) -> Iterator[_TopLine]:
    first = 1 if why.is_red(suite) else 3
    changed = sentences.baseline_line(suite)
    if not changed and len(suite.differences) == 1:
        changed = sentences.what_differs(suite.differences[0])
    for gate in suite.gates:
        if gate.outcome != "passed":
            yield _TopLine(first, _gate(replace(gate, reason=_short(gate.reason))))
    for place, conclusion in enumerate(sentences.conclusions(suite)):
        details = [each for each in conclusion.details if each != changed]
        said = escape(_short(f"{conclusion.measure}. {' '.join(details)}"))
        yield _TopLine(
            first + min(place, 5), f"{_MARKS[conclusion.tone]} **{escape(_short(conclusion.claim))}**: {said}"
        )
    if len(suite.arms) == 1 and (arm := next(iter(suite.arms.values()))).pass_rate:
        yield _TopLine(first, f"{arm.passed:,} of {arm.passed + arm.failed:,} cells passed.")
    for priority, said in ((first, ". ".join(sentences.suite_notices(suite))), (first + 1, changed or "")):
        if said:
            yield _TopLine(priority, escape(_short(said)))
    for section in why.top_sections(suite):
        for place, item in enumerate(
            section.items[: None if section.kind == "tasks" and not section.note else 3]
        ):
            lead = {"tasks": "Fell: " if section.note else "Broke: ", "failures": f"{section.title}. "}.get(
                section.kind, ""
            )
            priority = first + 1 + (place if section.kind != "tasks" or section.note else place // 8)
            yield _TopLine(priority, escape(_short(f"{lead}{item.text} {' '.join(item.details)}")))
    for gate in suite.gates:
        if gate.outcome == "passed":
            yield _TopLine(first + 2, _gate(replace(gate, reason="", caveat=_short(gate.caveat))))
    yield from (
        _TopLine(first + 2 + place, escape(_short(warning))) for place, warning in enumerate(suite.warnings)
    )


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_LINE else f"{text[:_LONGEST_LINE]}..."


def _gate(gate: GateAnswer) -> str:
    said = escape(f"{gate.reason} {gate.caveat}")
    return f"{_MARKS[sentences.TONES[gate.outcome]]} Gate {gate.outcome}: {_code(gate.gate)}. {said}".rstrip()


def escape(text: str) -> str:
    plain = _MARKUP.sub(r"\\\g<0>", " ".join(printable(text).split()))
    plain = re.sub("[&<>]", lambda found: _ENTITIES[found[0]], plain)
    return _AUTOLINK.sub("\\g<0>\N{WORD JOINER}", plain)


def _code(text: str) -> str:
    """A gate reads best as it was typed. One that holds markup of its own is escaped like any text."""
    plain = " ".join(printable(text).split())
    return escape(plain) if re.search(r"`|<[/!a-zA-Z]", plain) else f"`{plain}`"


def _blocks(findings: Findings, *, details: bool) -> Iterator[str]:
    yield from (f"> **{escape(notice)}**" for notice in sentences.run_notices(findings))
    for name, suite in findings.suites.items():
        yield f"### {escape(name)}"
        yield from (f"> {escape(notice)}" for notice in sentences.suite_notices(suite))
        if suite.skipped is None or suite.arms:
            yield from _suite(suite, details=details)


def _suite(suite: SuiteFindings, *, details: bool) -> Iterator[str]:
    for conclusion in sentences.conclusions(suite):
        said = " ".join([f"{conclusion.measure}.", *conclusion.details])
        yield f"{_MARKS[conclusion.tone]} **{escape(conclusion.claim)}**: {escape(said)}"
    if suite.gates:
        yield "\n".join(f"- {_gate(gate)}" for gate in suite.gates)
        yield escape(sentences.gate_bounds(suite) or "")
    for section in (each.first(_MOST_ROWS) for each in why.all_sections(suite) if details):
        items = (
            " ".join([item.text, *item.details, f"(such as {item.cell})" * bool(item.cell)])
            for item in section.items
        )
        yield f"**{escape(section.title)}**. {escape(section.note)}"
        yield "\n".join(f"- {escape(_short(item))}" for item in items)
    for table in (arms_table(suite), effects_table(suite)):
        if table.rows:
            yield from filter(None, (_table(table), escape(table.caption)))
    yield escape(f"{sentences.shape(suite)}. {sentences.baseline_line(suite) or ''}")
    if warnings := [
        *sentences.schedule_lines(suite),
        *suite.warnings,
        *filter(None, [sentences.never_passed(suite)]),
    ]:
        yield "\n".join(f"- {escape(warning)}" for warning in warnings)
    if details and (tables := detail_tables(suite)):
        for table in tables:
            yield from filter(None, (f"#### {table.title}", _table(table), escape(table.caption)))


def _table(table: TextTable) -> str:
    rows = [[escape(cell) for cell in row] for row in (table.header, *table.rows[:_MOST_ROWS])]
    rows.insert(1, ["---"] * len(table.header))
    rest = len(table.rows) - _MOST_ROWS
    more = f"\n\n{rest:,} more rows are in `report.html`." if rest > 0 else ""
    return "\n".join(f"| {' | '.join(row)} |" for row in rows) + more
