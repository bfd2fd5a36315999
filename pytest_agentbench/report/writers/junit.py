"""`junit.xml`: a test case for each cell and for each gate."""

from __future__ import annotations

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from html import escape
from itertools import starmap
from typing import NamedTuple

from pytest_agentbench.report.findings import Findings, SuiteFindings
from pytest_agentbench.report.gates.reading import GateAnswer
from pytest_agentbench.store.records import Status
from pytest_agentbench.store.results import CellResult, Results
from pytest_agentbench.text import clip, printable

_MOST_DETAIL = 2000
_HARMLESS = re.compile(r"[ !#-%(-;=?-~]*")  # Printable ASCII but for quotes, & and angle brackets.
_GATE_TAGS = {"passed": None, "failed": "failure", "undecided": "error"}
_CELL_TAGS = {Status.FAILED: "failure", Status.ERROR: "error", Status.NOT_RUN: "skipped"}


class _Case(NamedTuple):
    name: str
    properties: Mapping[str, object]
    seconds: float = 0.0
    tag: str | None = None
    kind: str = ""
    message: str = ""
    detail: str = ""


def junit_chunks(results: Results, findings: Findings) -> Iterator[str]:
    cells = defaultdict(list)
    for cell in results.cells:
        cells[cell.key.suite].append(cell)
    yield '<?xml version="1.0" encoding="utf-8"?>\n<testsuites name="agentbench">\n'
    for name, suite in findings.suites.items():
        yield from _suite(name, suite, cells[name])
    yield "</testsuites>\n"


def _suite(name: str, suite: SuiteFindings, cells: Sequence[CellResult]) -> Iterator[str]:
    cases = [_cell_case(cell, gated=suite.gated) for cell in cells]
    cases += [_gate_case(name, gate) for gate in suite.gates]
    if suite.skipped is not None:
        cases.append(_Case(name, {"suite": name}, tag="skipped", kind="skipped", message=suite.skipped))
    tags = Counter(case.tag for case in cases)
    suite_name = _quoted(name)
    yield (
        f'<testsuite name={suite_name} tests="{len(cases)}" failures="{tags["failure"]}"'
        f' errors="{tags["error"]}" skipped="{tags["skipped"]}"'
        f' time="{sum(case.seconds for case in cases):.3f}">\n'
    )
    for case in cases:
        properties = "".join(starmap(_property, case.properties.items()))
        ending = ""
        if case.tag:
            detail = escape(printable(clip(case.detail, _MOST_DETAIL)), quote=False)
            ending = (
                f"<{case.tag} type={_quoted(case.kind)} message={_quoted(case.message)}>{detail}</{case.tag}>"
            )
        yield (
            f'<testcase classname={suite_name} name={_quoted(case.name)} time="{case.seconds:.3f}">'
            f"<properties>{properties}</properties>{ending}</testcase>\n"
        )
    yield "</testsuite>\n"


def _cell_case(cell: CellResult, *, gated: bool) -> _Case:
    key, outcome = cell.key, cell.outcome
    properties = {
        "suite": key.suite,
        "task": key.task,
        "arm": key.arm,
        "trial": key.trial,
        "status": outcome.status,
    }
    if outcome.reason:
        properties["reason"] = outcome.reason
    tag = _CELL_TAGS.get(outcome.status)
    if tag is None:
        return _Case(str(key), properties, outcome.seconds or 0)
    kind = message = outcome.reason or outcome.status.value
    if gated and outcome.status is Status.FAILED:
        tag, kind, message = "skipped", "pytest.xfail", f"{message} (the gates decide)"
    parts = [outcome.detail]
    parts += [
        check.detail for check in outcome.checks if not check.passed and check.detail not in outcome.detail
    ]
    if cell.attempt is not None:
        parts.append(f"evidence: agentbench show RUN {shlex.quote(f'{key.suite}::{key}')}")
    return _Case(
        str(key), properties, outcome.seconds or 0, tag, kind, message, "\n".join(filter(None, parts))
    )


def _gate_case(suite: str, gate: GateAnswer) -> _Case:
    properties = {"suite": suite, "gate": gate.gate, "outcome": gate.outcome}
    return _Case(f"gate: {gate.gate}", properties, 0, _GATE_TAGS[gate.outcome], gate.outcome, gate.reason)


@lru_cache(maxsize=1024)
def _property(name: str, value: object) -> str:
    return f'<property name="{name}" value={_quoted(str(value))}/>'


def _quoted(text: str) -> str:
    return f'"{text}"' if _HARMLESS.fullmatch(text) else f'"{escape(printable(text))}"'
