"""How outcomes and gates look as pytest reports."""

from __future__ import annotations

from typing import Literal

import pytest

from pytest_agentbench.store.records import CellKey, Outcome, Status
from pytest_agentbench.text import for_terminal, gist, id_text, printable

STATUS = "agentbench_status"
"""The attribute that marks a report as a cell's result. It travels from xdist's workers with the report."""


def show_outcome(
    report: pytest.TestReport,
    key: CellKey,
    outcome: Outcome,
    evidence: str | None,
    *,
    gated: bool,
    keep_trace: bool = False,
) -> None:
    """Where gates decide, a cell that fails is an expected failure."""
    setattr(report, STATUS, outcome.status.value)
    vars(report).pop("wasxfail", None)
    facts = {
        **key._asdict(),
        "status": outcome.status.value,
        "reason": outcome.reason,
        "score": outcome.score,
    }
    others = [pair for pair in report.user_properties if pair[0] not in facts]
    ours = [(name, printable(str(value))) for name, value in facts.items() if value is not None]
    report.user_properties = [*others, *ours]
    first = gist(outcome.detail)  # pytest's short summary shows one line.
    rest = outcome.detail.removeprefix(first).strip("\n")
    said = for_terminal(f"{outcome.reason}: {first}".rstrip(": ") + f"\n{rest}" * bool(rest))
    if outcome.status is Status.NOT_RUN:
        report.outcome, report.longrepr = "skipped", (report.fspath, 1, f"not run: {said.splitlines()[0]}")
    elif outcome.status in (Status.PASSED, Status.MEASURED):
        report.outcome, report.longrepr = "passed", None
    else:
        report.outcome = "skipped" if gated else "failed"
        if (
            outcome.status is Status.FAILED
        ):  # A rerun gets the recorded outcome in set-up, which reads as an error.
            report.when = "call"
        if gated:
            report.wasxfail = for_terminal(str(outcome.reason))
        if not keep_trace:
            report.longrepr = said + (f"\n\nEvidence: {evidence}" if evidence else "")
        elif evidence:
            report.sections.append(("Evidence", evidence))


def nodeid_of_trial(nodeid: str, known: CellKey, key: CellKey) -> str:
    """Returns the id or name that an item of another trial of the same task and arm has."""
    old, new = (id_text(f"{key.arm}-{trial}") for trial in (known.trial, key.trial))
    if old not in nodeid:  # pytest escapes a parameter's id.
        old, new = (text.encode("unicode_escape").decode() for text in (old, new))
    return new.join(nodeid.rsplit(old, 1))


def gate_reports(suite_id: str, suite: str, gate: str, outcome: str, reason: str) -> list[pytest.TestReport]:
    """A gate as a test of its own. The JUnit writer takes properties from the teardown."""
    name = f"gate[{' '.join(for_terminal(gate).split())}]"
    longrepr: str | tuple[str, int, str] | None = None
    shown: Literal["passed", "failed", "skipped"] = "passed"
    if outcome == "failed":
        shown, longrepr = "failed", for_terminal(reason)
    elif outcome == "undecided":
        shown, longrepr = "skipped", (suite_id, 1, f"undecided: {for_terminal(reason)}")
    properties = [("suite", printable(suite)), ("gate", printable(gate)), ("status", outcome)]
    item = (f"{suite_id}::{name}", (suite_id, 0, name))
    return [
        pytest.TestReport(*item, {}, shown, longrepr, "call", user_properties=properties),
        pytest.TestReport(*item, {}, "passed", None, "teardown", user_properties=properties),
    ]
