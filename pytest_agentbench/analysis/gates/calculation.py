"""Works a gate out from the cells. It passes only if it holds however the missing ones might have ended."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from typing import Literal

from pytest_agentbench.analysis.gates.expressions import Expressions
from pytest_agentbench.analysis.gates.reasons import reason_for
from pytest_agentbench.analysis.gates.sensitivity import Blindness, blindness, bound_of
from pytest_agentbench.analysis.gates.tree import Arithmetic, Gate, without_ends
from pytest_agentbench.analysis.gates.values import GateValue, Unanswerable, possible_signs, sign_of
from pytest_agentbench.analysis.metrics import TYPICAL

GateOutcome = Literal["passed", "failed", "undecided"]

_MOST_SUPPOSED = 3
_SIGNS_THAT_HOLD = {">=": {0, 1}, ">": {1}, "<=": {-1, 0}, "<": {-1}, "==": {0}}


@dataclass(frozen=True)
class GateAnswer:
    gate: str
    outcome: GateOutcome
    value: float | None
    """Of the left side. Where the gate stands for every arm, of the arm that comes off worst."""
    reason: str
    cannot_fail: bool = False
    """It passed, and with so few cells it would have passed whatever they gave."""
    still_possible: float | None = None
    """It passed, and its figure's interval reaches this far to the wrong side."""
    weak: bool = False
    """It passed, and only a very large change would have failed it."""
    caveat: str = ""
    """These two in words."""


@dataclass(frozen=True)
class GateCalculation:
    """One gate whose references all name an arm."""

    gate: Gate
    sides: Expressions

    def outcome(self) -> GateOutcome:
        try:
            return self._outcome(self.sides.value(self.gate.left), self.sides.value(self.gate.right))
        except Unanswerable:
            return "undecided"

    def answer(self) -> tuple[GateAnswer, float]:
        """Also returns by how much the gate holds."""
        gate = self.gate
        try:
            left, right = self.sides.value(gate.left), self.sides.value(gate.right)
            outcome = self._outcome(left, right)
            reason = reason_for(gate, self.sides, left, right, undecided=outcome == "undecided")
        except Unanswerable as cause:
            return GateAnswer(gate.text, "undecided", None, f"{cause}."), 0
        holds = sign_of(left.value, right.value) in _SIGNS_THAT_HOLD[gate.relation]
        return GateAnswer(gate.text, outcome, left.value, reason), abs(left.value - right.value) * (
            1 if holds else -1
        )

    def cannot_fail(self) -> bool:
        """Tries a gate on an interval of pass rates or scores with each arm at its best, and at its worst."""
        gate, cells = self.gate, self.sides.cells
        rates = list(dict.fromkeys(gate.references))
        if (
            (without_ends(gate.left), without_ends(gate.right)) == (gate.left, gate.right)
            or len(rates) > _MOST_SUPPOSED
            or any(cells.table.are_same(a.arm, b.arm) for a, b in itertools.combinations(rates, 2))
            or not all(limits := [cells.worst_case(rate.metric) for rate in rates])
        ):
            return False
        extremes = (dict(zip(rates, each, strict=True)) for each in itertools.product(*filter(None, limits)))
        sides = (replace(self.sides, cells=replace(cells, supposed=each)) for each in extremes)
        return all(GateCalculation(gate, each).outcome() == "passed" for each in sides)

    def blindness(self) -> Blindness | None:
        if (bound := bound_of(self.gate)) is None or self.counts_broken():
            return None
        try:
            low, high = self.sides.interval(bound.estimate)
        except Unanswerable:
            return None
        metric = TYPICAL.get(bound.reference.metric, bound.reference.metric)
        return blindness(bound, low.value, high.value, self.sides.cells.table.scale(metric).limits)

    def counts_broken(self) -> bool:
        return any(map(self.sides.is_broken_tasks, self.gate.references))

    def settles(self) -> bool:
        """Whether the whole interval of the two sides' difference gives the gate's present outcome."""
        try:
            low, high = self.sides.interval(
                Arithmetic("-", *map(without_ends, (self.gate.left, self.gate.right)))
            )
        except Unanswerable:
            return False
        foreseen = self._outcome(GateValue(0, low.least, high.most), GateValue.exactly(0))
        return foreseen != "undecided" and foreseen == self.outcome()

    def _outcome(self, left: GateValue, right: GateValue) -> GateOutcome:
        possible, holding = possible_signs(left, right), _SIGNS_THAT_HOLD[self.gate.relation]
        return "passed" if possible <= holding else "undecided" if possible & holding else "failed"
