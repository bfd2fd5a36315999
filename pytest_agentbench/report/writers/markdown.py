"""`report.md`: short enough for a pull request comment, with the details folded away."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pytest_agentbench.report.findings import Findings, SuiteFindings
from pytest_agentbench.report.writers import sentences
from pytest_agentbench.report.writers.tables import TextTable, arms_table, detail_tables, effects_table
from pytest_agentbench.text import printable

_COMMENT_LIMIT = 60_000  # GitHub takes 65,536 characters.
_MOST_ROWS = 60
_MARKS = {
    "good": "\N{WHITE HEAVY CHECK MARK}",
    "bad": "\N{CROSS MARK}",
    "warn": "\N{WHITE QUESTION MARK ORNAMENT}",
}
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
_MARKUP = re.compile(r"[\\`*\[\]|~]|(?<![^\W_])_|_(?![^\W_])|\$(?![\d.])|^[#+=-](?!$|\d)")
# Mentions, issue references and bare addresses, which GitHub would turn into links and notifications.
_AUTOLINK = re.compile(r"(?<!\w)@(?=\w)|#(?=\d)|:(?=//)|(?<=\bwww)\.")


def render_markdown(findings: Findings) -> str:
    whole = "\n\n".join(_blocks(findings, details=True)) + "\n"
    if len(whole) <= _COMMENT_LIMIT:
        return whole
    brief = "\n\n".join(_blocks(findings, details=False))[:_COMMENT_LIMIT]
    return f"{brief}\n\nThe rest is in `report.html`.\n"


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
        yield f"## {escape(name)}"
        yield from (f"> {escape(notice)}" for notice in sentences.suite_notices(suite))
        if suite.skipped is None or suite.arms:
            yield from _suite(suite, details=details)
    if spent := sentences.spend(findings):
        yield escape(spent)


def _suite(suite: SuiteFindings, *, details: bool) -> Iterator[str]:
    for conclusion in sentences.conclusions(suite):
        said = " ".join([f"{conclusion.measure}.", *conclusion.details])
        yield f"{_MARKS[conclusion.tone]} **{escape(conclusion.claim)}**: {escape(said)}"
    if suite.gates:
        yield "\n".join(
            f"- {_MARKS[sentences.TONES[gate.outcome]]} Gate {gate.outcome}: {_code(gate.gate)}."
            f" {escape(f'{gate.reason} {gate.caveat}')}"
            for gate in suite.gates
        )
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
        yield "<details><summary>Details</summary>"
        for table in tables:
            yield from filter(None, (f"### {table.title}", _table(table), escape(table.caption)))
        yield "</details>"


def _table(table: TextTable) -> str:
    rows = [[escape(cell) for cell in row] for row in (table.header, *table.rows[:_MOST_ROWS])]
    rows.insert(1, ["---"] * len(table.header))
    rest = len(table.rows) - _MOST_ROWS
    more = f"\n\n{rest:,} more rows are in `report.html`." if rest > 0 else ""
    return "\n".join(f"| {' | '.join(row)} |" for row in rows) + more
