"""Answers a gate for each arm that it stands for, and gives the worst answer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from pytest_agentbench.report.baseline import Baseline
from pytest_agentbench.report.columns import Table
from pytest_agentbench.report.confirmation import Confirmation
from pytest_agentbench.report.gates.calculation import GateAnswer, GateCalculation, GateOutcome
from pytest_agentbench.report.gates.tree import (
    Gate,
)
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
            answer, slack = self._calculation(bound).answer(bound)
            if answer.outcome == "passed" and self._calculation(bound).cannot_fail(bound):
                reason = f"{answer.reason} With so few cells it cannot fail: add trials or tasks."
                answer = replace(answer, reason=reason, cannot_fail=True, weak=True)
            if answer.outcome == "passed" and (blind := self._calculation(bound).blindness(bound)):
                said = (
                    blind.sentence if answer.weak or not blind.weak else f"{blind.sentence} {blind.warning}"
                )
                answer = replace(
                    answer,
                    caveat=said,
                    still_possible=blind.still_possible,
                    weak=answer.weak or blind.weak,
                )
            if arm is not None:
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
        return {self._calculation(bound).answer(bound)[0].outcome for _, bound in self._for_each_arm(gate)}

    def settles(self, gate: Gate) -> bool:
        """Whether more trials would hardly change the answer: the gate's whole interval is on one side."""
        return all(self._calculation(bound).settles(bound) for _, bound in self._for_each_arm(gate))

    def counts_broken(self, gate: Gate) -> bool:
        return self._calculation(gate).counts_broken(gate)

    def _for_each_arm(self, gate: Gate) -> list[tuple[str | None, Gate]]:
        if all(reference.arm for reference in gate.references):
            return [(None, gate)]
        controls = {found.control for found in self._confirmed.values() if self.counts_broken(gate)}
        return [(arm, gate.for_arm(arm)) for arm in self._table.arms if arm not in controls]

    def _calculation(self, gate: Gate) -> GateCalculation:
        if self._baseline is None or not any(reference.baseline for reference in gate.references):
            return GateCalculation(self._table, None, self._confidence, self._confirmed)
        shared, confidence = (
            self._table.on_tasks(self._baseline.shared),
            self._baseline.joined(self._confidence),
        )
        return GateCalculation(shared, self._baseline.table, confidence, self._confirmed)
