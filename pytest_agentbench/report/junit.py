"""`junit.xml`: a test case for each cell and for each gate."""

from __future__ import annotations

import shlex
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple, cast

from lxml import etree

from pytest_agentbench.analysis.findings import Findings, SuiteFindings
from pytest_agentbench.analysis.gates.calculation import GateAnswer
from pytest_agentbench.store.records import Status
from pytest_agentbench.store.results import CellResult, Results
from pytest_agentbench.text import clip, printable

_MOST_DETAIL = 2000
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
    # As a stream, since a tree of all cells is large.
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as file:
        with etree.xmlfile(cast(BinaryIO, file.buffer), encoding="utf-8") as xml:
            xml.write_declaration()
            with xml.element("testsuites", name="agentbench"):
                for name, suite in findings.suites.items():
                    _write_suite(xml, printable(name), _cases(name, suite, cells[name]))
        file.seek(0)
        yield from iter(lambda: file.read(2**16), "")


def _write_suite(xml: Any, name: str, cases: Sequence[_Case]) -> None:
    tags = Counter(case.tag for case in cases)
    counts = {"failures": str(tags["failure"]), "errors": str(tags["error"]), "skipped": str(tags["skipped"])}
    seconds = sum(case.seconds for case in cases)
    with xml.element("testsuite", name=name, tests=str(len(cases)), **counts, time=f"{seconds:.3f}"):
        templates: dict[tuple[str | None, ...], _Template] = {}
        for case in cases:
            shape = (case.tag, *case.properties)
            template = templates.get(shape) or templates.setdefault(shape, _Template(name, case))
            xml.write(template.filled(case))


class _Template:
    """One `testcase` element for all cases of a shape. Making elements takes longer than writing them."""

    def __init__(self, suite: str, like: _Case) -> None:
        self._case = etree.Element("testcase", classname=suite)
        self._case.tail = "\n"
        properties = etree.SubElement(self._case, "properties")
        self._properties = [etree.SubElement(properties, "property", name=name) for name in like.properties]
        self._ending = etree.SubElement(self._case, like.tag) if like.tag else None
        self._values: list[object] = [None] * len(like.properties)

    def filled(self, case: _Case) -> etree._Element:
        self._case.set("name", printable(case.name))
        self._case.set("time", f"{case.seconds:.3f}")
        values = list(case.properties.values())
        for element, value, before in zip(self._properties, values, self._values, strict=True):
            if value != before:
                element.set("value", printable(str(value)))
        self._values = values
        if self._ending is not None:
            self._ending.set("type", printable(case.kind))
            self._ending.set("message", printable(case.message))
            self._ending.text = printable(clip(case.detail, _MOST_DETAIL))
        return self._case


def _cases(name: str, suite: SuiteFindings, cells: Sequence[CellResult]) -> list[_Case]:
    cases = [_cell_case(cell, gated=suite.gated) for cell in cells]
    cases += [_gate_case(name, gate) for gate in suite.gates]
    if suite.skipped is not None:
        cases.append(_Case(name, {"suite": name}, tag="skipped", kind="skipped", message=suite.skipped))
    return cases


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
