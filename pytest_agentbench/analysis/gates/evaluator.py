"""Answers a gate for each arm that it stands for, and gives the worst answer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from pytest_agentbench.analysis.baseline import Baseline
from pytest_agentbench.analysis.columns import Table
from pytest_agentbench.analysis.confirmation import Confirmation
from pytest_agentbench.analysis.gates.calculation import GateAnswer, GateCalculation, GateOutcome
from pytest_agentbench.analysis.gates.cells import GateCells
from pytest_agentbench.analysis.gates.expressions import Expressions
from pytest_agentbench.analysis.gates.tree import Gate
from pytest_agentbench.stats.confidence import Confidence


class GateEvaluator:
    def __init__(
        self,
        table: Table,
        baseline: Baseline | None,
        confidence: Confidence,
        confirmed: Mapping[str, Confirmation] | None = None,
    ) -> None:
        self._confirmed = confirmed or {}
        self._table = table
        self._baseline = baseline
        self._confidence = confidence

    def answer(self, gate: Gate) -> GateAnswer:
        answers = []
        for arm, bound in self._for_each_arm(gate):
            calculation = self._calculation(bound)
            answer, slack = calculation.answer()
            if answer.outcome == "passed":
                answer = _with_caveats(answer, calculation)
            if arm is not None and answer.value is None:
                answer = replace(answer, reason=f"For {arm}, {answer.reason}")
            answers.append((("failed", "undecided", "passed").index(answer.outcome), slack, answer))
        if not answers:
            return GateAnswer(gate.text, "undecided", None, "There are no cells to evaluate it on.")
        worst = min(answers, key=lambda each: each[:2])[2]
        return replace(worst, reason=worst.reason[0].upper() + worst.reason[1:])

    def passes(self, gate: Gate) -> bool:
        return self.outcomes(gate) == {"passed"}

    def outcomes(self, gate: Gate) -> set[GateOutcome]:
        """For the arms that it stands for, without the reasons, which is quicker."""
        return {self._calculation(bound).outcome() for _, bound in self._for_each_arm(gate)}

    def settles(self, gate: Gate) -> bool:
        """Whether more trials would hardly change the answer: the gate's whole interval is on one side."""
        return all(self._calculation(bound).settles() for _, bound in self._for_each_arm(gate))

    def counts_broken(self, gate: Gate) -> bool:
        return self._calculation(gate).counts_broken()

    def _for_each_arm(self, gate: Gate) -> list[tuple[str | None, Gate]]:
        if all(reference.arm for reference in gate.references):
            return [(None, gate)]
        controls = {found.control for found in self._confirmed.values() if self.counts_broken(gate)}
        return [(arm, gate.for_arm(arm)) for arm in self._table.arms if arm not in controls]

    def _calculation(self, gate: Gate) -> GateCalculation:
        cells, confidence = GateCells(self._table), self._confidence
        if self._baseline and any(reference.baseline for reference in gate.references):
            cells = GateCells(self._table.on_tasks(self._baseline.shared), self._baseline.table)
            confidence = self._baseline.joined(confidence)
        return GateCalculation(gate, Expressions(cells, confidence, self._confirmed))


def _with_caveats(passed: GateAnswer, calculation: GateCalculation) -> GateAnswer:
    if calculation.cannot_fail():
        reason = f"{passed.reason} With so few cells it cannot fail: add trials or tasks."
        passed = replace(passed, reason=reason, cannot_fail=True, weak=True)
    if blind := calculation.blindness():
        said = blind.sentence if passed.weak or not blind.weak else f"{blind.sentence} {blind.warning}"
        passed = replace(
            passed, caveat=said, still_possible=blind.still_possible, weak=passed.weak or blind.weak
        )
    return passed
