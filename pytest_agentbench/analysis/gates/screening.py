"""Answers "is the arm no worse than its control?" where the control's results are from earlier runs.

The screen compares the arm with that history. It can pass the arm and never fail it, since a provider may have
drifted meanwhile. An arm that it does not pass is retested: both arms run afresh, and only those cells decide.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pytest_agentbench.analysis import figures
from pytest_agentbench.analysis.comparisons import Comparison, Judgement, Verdict
from pytest_agentbench.analysis.gates.calculation import GateAnswer
from pytest_agentbench.analysis.gates.sensitivity import bound_of
from pytest_agentbench.analysis.gates.tree import Arithmetic, Gate, Reference
from pytest_agentbench.analysis.tallies import Tallies
from pytest_agentbench.stats.distributions import tail
from pytest_agentbench.stats.stratified import Counts, Gap, gap, net_loss
from pytest_agentbench.store.fingerprint import differ_only_in_ignored_files
from pytest_agentbench.store.records import COUNTED_ROLES, SuiteInfo
from pytest_agentbench.store.results import CellResult
from pytest_agentbench.text import count

WINDOW = 20
"""So many of a task's latest results are its history."""
_LOOSE = 1.28
"""In standard errors. One equal arm in ten is this far below its history, and is retested."""
_STRICT = 2.0
"""The same for a second test, and for an arm whose only change is one that should not matter."""


class RetestLook(NamedTuple):
    passes: float
    """What the block before it buys for each arm."""
    fails_at: float
    """In standard errors. The three looks together fail 2.5% of equal arms."""
    passes_from: float
    """An arm that is no further behind than this could hardly still fail."""


RETEST_LOOKS = (RetestLook(1.3, 2.6, 0), RetestLook(1.3, 2.4, 0.8), RetestLook(2.4, 2.05, 2.05))


def no_worse_arm(gate: Gate, suite: SuiteInfo) -> Reference | None:
    """Returns the arm's pass rate if the gate says `high(ARM.pass_rate - CONTROL.pass_rate) >= 0`."""
    bound = bound_of(gate)
    if not (bound and bound.lenient and bound.bar == 0 and isinstance(bound.estimate, Arithmetic)):
        return None
    ours, theirs = gate.references if bound.at_least else reversed(gate.references)
    is_plain = ours.metric == "pass_rate" and "=" in gate.relation and not (ours.baseline or theirs.baseline)
    names = [arm.name for arm in suite.arms]
    return ours if is_plain and ours.arm in names[1:] and theirs.arm == names[0] else None


class Screen:
    """One arm against the suite's control, on the tasks that `selector` names or on all."""

    def __init__(
        self, suite: SuiteInfo, cells: Sequence[CellResult], arm: str, selector: str | None = None
    ) -> None:
        assert suite.schedule is not None
        checked = [task for task in suite.tasks.values() if task.checked]
        chosen = [task for task in checked if selector is None or selector in task.tags]
        self.tallies = Tallies(
            suite, cells, [task.id for task in chosen or checked if chosen or task.id == selector]
        )
        self.arm, self.control = suite.schedule.same_as.get(arm, arm), suite.arms[0].name
        self.ours, self.own = (self.tallies.of(name, COUNTED_ROLES) for name in (self.arm, self.control))
        self.history = self.own.plus(self.tallies.window(stop=WINDOW))
        self.retested = self.tallies.of(self.arm, ["retest"], missing_pass=False).trials.any()
        self.look = RETEST_LOOKS[max(suite.schedule.retest_blocks, 1) - 1]
        self.is_slight = differ_only_in_ignored_files(
            next(each for each in suite.arms if each.name == arm), suite.arms[0]
        )

    @property
    def shows_noise(self) -> bool:
        """Whether the same arm has both passed and failed a task, as far as that was seen."""
        return self.ours.vary or self._control_now.vary or (self.is_slight and self.history.vary)

    @property
    def clears(self) -> bool:
        """Whether the arm is no worse than the history, however the cells with no result might have ended."""
        ours = self.tallies.of(self.arm, COUNTED_ROLES, missing_pass=False)
        own = self.tallies.of(self.control, COUNTED_ROLES, missing_pass=True)
        history = own.plus(self.tallies.window(stop=WINDOW))
        return (
            bool((ours.trials * history.trials).any())
            and gap(ours, history).z > -(_STRICT if self.is_slight else _LOOSE)
            # Earlier versions of the control would hide the loss of what the latest one gained.
            and gap(ours, own).z > -_STRICT
            and (self.shows_noise or net_loss(self.ours, self._control_now) <= 0)
        )

    def fresh(self, missing_pass: bool | None = None) -> tuple[Counts, Counts]:
        """Returns the retest's cells of the arm and of the control. `missing_pass` is for the arm's."""
        theirs = None if missing_pass is None else not missing_pass
        return self.tallies.of(self.arm, ["retest"], missing_pass), self.tallies.of(
            self.control, ["retest"], theirs
        )

    def answer(self, gate: Gate) -> GateAnswer:
        if self.retested:
            return self._retest_answer(gate)
        found = gap(self.ours, self.history)
        low, high = _ends(found, _STRICT)
        if not self.clears:
            return GateAnswer(gate.text, "undecided", None, not_retested(self.arm, self.control))
        results = count(int(self.history.trials.sum()), "result")
        reason = f"{self.arm} is no worse than {self.control} has been, in {results}."
        drop = figures.gap("pass_rate", min(low, 0))
        caveat = f"A drop of {drop} is still possible, or more if the provider has improved."
        return GateAnswer(gate.text, "passed", high, reason, still_possible=low, caveat=caveat)

    def comparison(self) -> Comparison:
        """Returns what the retest showed. Its tasks were chosen for their noise, so it says nothing of others."""
        ours, theirs = self.fresh()
        found = gap(ours, theirs)
        low, high = _ends(found, self.look.fails_at)
        verdict: Verdict = "worse" if high < 0 else "better" if low > 0 else "undecided"
        return Comparison(
            arm=self.arm,
            control=self.control,
            metric="pass_rate",
            kind="difference",
            value=found.value,
            low=low,
            high=high,
            p=min(1, tail(found.z) * 0.05 / tail(self.look.fails_at)),
            verdict=verdict,
            general=Judgement(-1, 1, 1, "undecided"),
            pairs=int(ours.trials.sum()),
            left_out=int(
                self.fresh(False)[0].plus(self.fresh(False)[1]).trials.sum() - ours.plus(theirs).trials.sum()
            ),
            tasks=int((ours.trials > 0).sum()),
            trials_needed=None,
            turnover=None,
            basis="retest",
        )

    @property
    def _control_now(self) -> Counts:
        return self.tallies.of(self.control, (*COUNTED_ROLES, "screen"))

    def _retest_answer(self, gate: Gate) -> GateAnswer:
        (low, high), (_, worst), (_, best) = (
            _ends(gap(*self.fresh(missing)), self.look.fails_at) for missing in (None, False, True)
        )
        ours, theirs = self.fresh()
        reason = (
            f"In fresh runs of {count(int((ours.trials > 0).sum()), 'task')}, {self.arm} passed"
            f" {ours.passes.sum():,.0f} of {ours.trials.sum():,.0f} and {self.control}"
            f" {theirs.passes.sum():,.0f} of {theirs.trials.sum():,.0f}."
        )
        if best < 0:
            return GateAnswer(gate.text, "failed", high, reason)
        if worst < 0:
            return GateAnswer(
                gate.text, "undecided", high, f"{reason} Cells with no result could change the answer."
            )
        caveat = (
            f"{reason} A drop of {figures.gap('pass_rate', min(low, 0))} on those tasks is still possible."
        )
        return GateAnswer(gate.text, "passed", high, reason, still_possible=low, caveat=caveat)


def not_retested(arm: str, control: str) -> str:
    return f"Earlier results do not clear {arm}, and it has not run afresh beside {control}, which alone can decide."


def _ends(found: Gap, errors: float) -> tuple[float, float]:
    return max(found.value - errors * found.error, -1), min(found.value + errors * found.error, 1)
