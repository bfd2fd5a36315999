"""Answers a suite's gates, each on the evidence that it may rest on. The report and the scheduler both ask here."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from pytest_agentbench.analysis.baseline import Baseline, align_baseline, confidence_of
from pytest_agentbench.analysis.columns import Table, cells_by_arm, table_of
from pytest_agentbench.analysis.confirmation import BROKEN_TASKS, confirmations
from pytest_agentbench.analysis.gates.calculation import GateAnswer
from pytest_agentbench.analysis.gates.control import ControlCheck
from pytest_agentbench.analysis.gates.evaluator import GateEvaluator
from pytest_agentbench.analysis.gates.evidence import commonest_error, lack_of_evidence
from pytest_agentbench.analysis.gates.parsing import parse_gate
from pytest_agentbench.analysis.gates.screening import Screen, no_worse_arm, not_retested
from pytest_agentbench.analysis.gates.tree import Gate
from pytest_agentbench.analysis.metrics import metric_named
from pytest_agentbench.stats.confidence import Confidence
from pytest_agentbench.store.records import SuiteInfo
from pytest_agentbench.store.results import CellResult, Results

_SCREEN = Confidence(alpha=0.2)
"""A gate such as `high(B.score - A.score) >= 0` must hold with this narrow interval to pass on earlier results."""


class SuiteGates:
    def __init__(self, results: Results, suite: SuiteInfo, earlier: Results | None = None) -> None:
        self._results, self._earlier, self.suite = results, earlier, suite
        self.gates = [parse_gate(text, suite) for text in suite.gates]
        self.confidence = confidence_of(results.run, suite)
        self._screens: dict[str, Screen | None] = {}

    @cached_property
    def cells(self) -> Sequence[CellResult]:
        return [cell for cell in self._results.cells if cell.key.suite == self.suite.name]

    @cached_property
    def by_arm(self) -> dict[str, list[CellResult]]:
        return cells_by_arm(self._results, self.suite.name)

    @cached_property
    def whole(self) -> Table:
        return table_of(self.suite, self.by_arm)

    @cached_property
    def table(self) -> Table:
        """Without the cells that were in flight when `--stop-early` ended the run. They must not reopen it."""
        return self.whole.until(self.suite.settled_after)

    @cached_property
    def baseline(self) -> Baseline | None:
        return align_baseline(self._earlier, self.suite.name, self.table)

    def evaluator(self, confidence: Confidence | None = None) -> GateEvaluator:
        """Returns one that works a gate out from the arms' figures, wherever those come from."""
        confirmed = confirmations(self.suite, self.cells)
        return GateEvaluator(self.table, self.baseline, confidence or self.confidence, confirmed)

    def arms_of(self, gate: Gate) -> list[str]:
        """Returns the arms of this run whose figures it reads."""
        named = {each.arm for each in gate.references if not each.baseline}
        return [arm.name for arm in self.suite.arms if arm.name in named or None in named]

    def rests_on_history(self, gate: Gate) -> bool:
        """Whether it compares arms whose cells did not run side by side."""
        if any(each.metric == BROKEN_TASKS for each in gate.references):
            return False
        pairs = itertools.combinations(self.arms_of(gate), 2)
        is_comparison = len({each.arm for each in gate.references if not each.baseline}) > 1
        return is_comparison and any(self.table.ran_apart(*pair) for pair in pairs)

    def screen(self, gate: Gate) -> Screen | None:
        """Returns what answers a gate of the form "no worse than the control", if that rests on history."""
        if gate.text not in self._screens:
            ours = self.rests_on_history(gate) and no_worse_arm(gate, self.suite)
            self._screens[gate.text] = (
                Screen(self.suite, self.cells, str(ours.arm), ours.selector) if ours else None
            )
        return self._screens[gate.text]

    def needs_retest(self, gate: Gate) -> bool:
        if screen := self.screen(gate):
            return not (screen.retested or screen.clears)
        return self.rests_on_history(gate) and (
            any(metric_named(each.metric).unit == "seconds" for each in gate.references)
            or not (self.evaluator().passes(gate) and self.evaluator(_SCREEN).passes(gate))
        )

    def answer(self, gate: Gate) -> GateAnswer:
        arms = self.arms_of(gate)
        if screen := self.screen(gate):
            answer = screen.answer(gate)
        elif self.needs_retest(gate):
            answer = GateAnswer(gate.text, "undecided", None, not_retested(arms[-1], arms[0]))
        else:
            answer = self.evaluator().answer(gate)
        if answer.outcome == "passed" and (doubt := self._doubt(gate, answer)):
            return GateAnswer(gate.text, "undecided", answer.value, doubt, answer.cannot_fail)
        if answer.outcome == "undecided" and (error := self._error(arms)):
            return replace(answer, reason=f"{answer.reason} {error}")
        return answer

    def _doubt(self, gate: Gate, answer: GateAnswer) -> str | None:
        """Returns why a gate that holds has not been shown to."""
        arms, schedule = self.arms_of(gate), self.suite.schedule
        compares = len(arms) > 1 or any(each.metric == BROKEN_TASKS for each in gate.references)
        replayed = bool(self._results.run.replay_of)
        causes = (
            compares and ControlCheck(self.suite, self.cells, replayed=replayed).complaint(),
            lack_of_evidence(gate, answer, arms, self.by_arm, self.table, self.baseline),
        )
        if any(causes):
            return " ".join(filter(None, causes))  # type: ignore[arg-type]
        if schedule and schedule.ended_by == "errors":
            return f"It holds so far, but errors stopped the run. {self._error(arms) or self._error(None)}"
        if schedule and (self.suite.uneven or schedule.confirm) and not schedule.finished:
            return "It holds so far, but the run ended before its schedule did. Pass --resume."
        return None

    def _error(self, arms: Sequence[str] | None) -> str:
        cells = [cell for cell in self.cells if arms is None or cell.key.arm in arms]
        return commonest_error([cell for cell in cells if not cell.outcome.status.final and cell.attempt])
