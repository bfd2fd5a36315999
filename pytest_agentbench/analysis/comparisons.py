"""One arm against another, over the pairs of cells that share a task and a trial."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pytest_agentbench.analysis.columns import Columns, Table, pairs_of, shared_tasks
from pytest_agentbench.analysis.metrics import TYPICAL, metric_named
from pytest_agentbench.stats.confidence import Confidence
from pytest_agentbench.stats.distributions import sign_test
from pytest_agentbench.stats.intervals import (
    WIDEST_LOGARITHM,
    Interval,
    Scale,
    interval_of,
    mean_interval,
    ratio_interval,
)
from pytest_agentbench.stats.power import trials_needed
from pytest_agentbench.stats.samples import Floats, Layout, Sample, Scope
from pytest_agentbench.stats.typical import exponential, log_ratios, typical_interval
from pytest_agentbench.stats.unpaired import Side, gap_noise, task_gaps, unpaired_ratio_interval

Verdict = Literal["better", "worse", "higher", "lower", "undecided"]
NO_BOUND = 1e12
"""Stands for the endless end of an interval, which JSON cannot hold."""


@dataclass(frozen=True)
class Judgement:
    low: float
    high: float
    p: float
    verdict: Verdict


@dataclass(frozen=True)
class Turnover:
    """How passes, or scores, moved between the control and the arm."""

    wins: int
    """Pairs in which the arm did better."""
    losses: int
    mcnemar_p: float
    """Exact, and not corrected for several arms or looks."""
    rescue: float | None
    """Of the pairs that the control failed, the share that the arm passed."""
    retention: float | None
    """Of the pairs that the control passed, the share that the arm kept."""
    tasks_won: tuple[str, ...]
    tasks_lost: tuple[str, ...]


@dataclass(frozen=True)
class Comparison:
    arm: str
    control: str
    metric: str
    kind: Literal["difference", "ratio"]
    value: float
    low: float
    high: float
    p: float
    """Like the interval, corrected for the number of arms and for stopping early."""
    verdict: Verdict
    general: Judgement
    pairs: int
    left_out: int
    """Pairs in which only one cell, or neither, has a result."""
    tasks: int
    trials_needed: int | None
    """If undecided: the trials that would settle a true effect of this size, four times in five."""
    turnover: Turnover | None
    basis: Literal["together", "history", "retest"] = "together"
    """Whether the arms ran side by side, one's results are from earlier runs, or both ran some tasks afresh."""


@dataclass(frozen=True)
class Match:
    """Two arms' cells, pair by pair."""

    arm: str
    control: str
    table: Table
    ours: Columns
    theirs: Columns
    unmatched: int
    uneven: tuple[Columns, Columns] | None = None
    """All cells of both, where they are compared task by task."""

    @classmethod
    def of(cls, table: Table, arm: str, control: str, earlier: Table | None = None) -> Match:
        """With `earlier`, the control is that run's."""
        name, theirs = (f"baseline.{control}", earlier) if earlier else (control, table)
        return cls.between(
            arm, name, table, table.arms[arm], theirs.arms[control], uneven=table.uneven or theirs.uneven
        )

    @classmethod
    def between(
        cls, arm: str, name: str, table: Table, mine: Columns, other: Columns, *, uneven: bool
    ) -> Match:
        ours, theirs = pairs_of(mine, other, uneven=uneven)
        if uneven:
            return cls(arm, name, table, ours, theirs, 0, (mine, other))
        return cls(arm, name, table, ours, theirs, len(mine) + len(other) - 2 * len(ours))

    def compare(self, metric: str, confidence: Confidence) -> Comparison | None:
        """Returns None without a whole pair, for a ratio with nothing on one side, and for times of different runs."""
        is_apart = self.table.ran_apart(self.arm, self.control)
        if is_apart and metric_named(metric).unit == "seconds":
            return None
        found = (self._typical if self.table.is_typical(metric) else self._mean)(metric, confidence)
        if not (found and is_apart):
            return found
        # A provider's drift would look the same, so only cells that ran side by side can show a loss of quality.
        if found.kind == "difference" and "worse" in (found.verdict, found.general.verdict):
            found = replace(found, verdict="undecided", general=replace(found.general, verdict="undecided"))
        return replace(found, basis="history")

    def _mean(self, metric: str, confidence: Confidence) -> Comparison | None:
        if (sides := self.sides(metric)) is None:
            return None
        (layout, ours), (their_layout, theirs) = sides
        amount = metric_named(metric).amount
        if amount:
            if min(ours.min(), theirs.min()) < 0 or not (ours.any() and theirs.any()):
                return None
            here, general = (
                unpaired_ratio_interval(*sides, scope, confidence)
                if self.uneven
                else ratio_interval(layout, ours, theirs, scope, confidence)
                for scope in Scope
            )
            gaps = (
                layout.sample(ours / layout.mean(ours) - theirs / layout.mean(theirs))
                if not self.uneven
                else None
            )
            effect, scale = float(np.log(here.value)), Scale((-0.5, 0.5))
        else:
            scale = self.table.scale(metric).of_differences()
            if self.uneven:
                samples = layout.sample(ours), their_layout.sample(theirs)
                here, general = (
                    interval_of(gap_noise(*samples, scope), scale, scope, confidence) for scope in Scope
                )
                gaps = task_gaps(*samples)
            else:
                gaps = layout.sample(ours - theirs)
                here, general = (mean_interval(gaps, scale, scope, confidence) for scope in Scope)
            effect = float(here.value)
        judged = _judge(metric, here, confidence)
        return Comparison(
            arm=self.arm,
            control=self.control,
            metric=metric,
            kind="ratio" if amount else "difference",
            value=round(float(here.value), 14),
            low=judged.low,
            high=judged.high,
            p=judged.p,
            verdict=judged.verdict,
            general=_judge(metric, general, confidence),
            pairs=min(len(ours), len(theirs)),
            left_out=self._left_out(metric),
            tasks=len(layout.tasks),
            trials_needed=_trials_needed(effect, gaps, scale, confidence)
            if gaps and judged.verdict == "undecided" and not self.uneven
            else None,
            turnover=self._turnover(gaps, metric)
            if gaps and metric in ("pass_rate", self.table.headline)
            else None,
        )

    def sides(self, metric: str) -> tuple[Side, Side] | None:
        """Returns the values that are compared, of the arm and of the control."""
        if self.uneven is None:
            whole = self.whole_pairs(metric)
            return whole and ((whole[0], whole[1]), (whole[0], whole[2]))
        ours, theirs = self.uneven
        kept = shared_tasks(ours.tasks, theirs.tasks, ours.values(metric), theirs.values(metric))
        if not kept[0].any():
            return None
        first, second = (
            (self.table.layout(side.tasks[chosen], paired=True), side.values(metric)[chosen])
            for side, chosen in zip(self.uneven, kept, strict=True)
        )
        return first, second

    def _typical(self, metric: str, confidence: Confidence) -> Comparison | None:
        """None with too few pairs to bound it."""
        plain, amount = TYPICAL[metric], metric_named(metric).amount
        if (whole := self.whole_pairs(plain)) is None:
            return None
        layout, ours, theirs = whole
        if amount and (min(ours.min(), theirs.min()) < 0 or not (ours.any() and theirs.any())):
            return None
        gaps = log_ratios(ours, theirs) if amount else ours - theirs
        units = layout.groups.means(layout.means(gaps)) if layout.groups else layout.means(gaps)
        here, general = (typical_interval(each, confidence) for each in (gaps, units))
        # Many cells that used nothing, as after a crash, leave no ratio to speak of.
        if not np.isfinite(here.high) or (amount and abs(here.value) > WIDEST_LOGARITHM / 4):
            return None
        if amount:
            here, general = exponential(here), exponential(general)
        elif not np.isfinite(general.high):
            general = general._replace(low=np.asarray(-NO_BOUND), high=np.asarray(NO_BOUND))
        judged = _judge(metric, here, confidence)
        return Comparison(
            arm=self.arm,
            control=self.control,
            metric=metric,
            kind="ratio" if amount else "difference",
            value=float(here.value),
            low=judged.low,
            high=judged.high,
            p=judged.p,
            verdict=judged.verdict,
            general=_judge(metric, general, confidence),
            pairs=len(ours),
            left_out=self._left_out(plain),
            tasks=len(layout.tasks),
            trials_needed=None,
            turnover=None,
        )

    def whole_pairs(self, metric: str) -> tuple[Layout, Floats, Floats] | None:
        ours, theirs = self.ours.values(metric), self.theirs.values(metric)
        whole = ~np.isnan(ours + theirs)
        if not whole.any():
            return None
        return self.table.layout(self.ours.tasks[whole], paired=True), ours[whole], theirs[whole]

    def _left_out(self, metric: str) -> int:
        if self.uneven:
            return sum(int((~side.done).sum()) for side in self.uneven)
        lacks = [np.isnan(side.values(metric)) for side in (self.ours, self.theirs)]
        return self.unmatched + int(((lacks[0] != lacks[1]) | ~self.ours.done | ~self.theirs.done).sum())

    def _turnover(self, gaps: Sample, metric: str) -> Turnover | None:
        if (whole := self.whole_pairs(metric)) is None:
            return None
        (_, ours, theirs), of_passes = whole, metric == "pass_rate"
        wins, losses = int((ours > theirs).sum()), int((ours < theirs).sum())
        passed, failed = (int((theirs == value).sum()) * of_passes for value in (1, 0))
        widest_first = np.argsort(-np.abs(gaps.means), kind="stable")
        moved = list(
            zip(gaps.layout.tasks[widest_first].tolist(), gaps.means[widest_first].tolist(), strict=True)
        )
        return Turnover(
            wins=wins,
            losses=losses,
            mcnemar_p=sign_test(wins, losses),
            rescue=wins / failed if failed else None,
            retention=1 - losses / passed if passed else None,
            tasks_won=tuple(self.table.tasks[task].id for task, gap in moved if gap > 0),
            tasks_lost=tuple(self.table.tasks[task].id for task, gap in moved if gap < 0),
        )


def matches_of(table: Table, extra: Sequence[tuple[str, str]] = ()) -> list[Match]:
    """Each arm against the first, and then the further pairs that the suite asks for."""
    arms = list(table.arms)
    pairs = dict.fromkeys([*((arm, arms[0]) for arm in arms[1:]), *extra])
    return [
        Match.of(table, arm, control)
        for arm, control in pairs
        if arm != control and {arm, control} <= {*arms} and not table.are_same(arm, control)
    ]


def compare_all(matches: Sequence[Match], metrics: Sequence[str], confidence: Confidence) -> list[Comparison]:
    """For each metric, the intervals of all the matches hold together."""
    together = confidence.shared_by(len(matches))
    return [found for match in matches for metric in metrics if (found := match.compare(metric, together))]


def _judge(metric: str, interval: Interval, confidence: Confidence) -> Judgement:
    known = metric_named(metric)
    low, high, no_effect = float(interval.low), float(interval.high), float(known.amount)
    verdict: Verdict = "undecided"
    if not low <= no_effect <= high:
        higher = low > no_effect
        verdict = (
            ("better" if higher != known.amount else "worse")
            if known.main
            else "higher"
            if higher
            else "lower"
        )
    return Judgement(low, high, interval.p(confidence), verdict)


def _trials_needed(effect: float, gaps: Sample, scale: Scale, confidence: Confidence) -> int | None:
    variance = float(gaps.noise(Scope.THESE_TASKS).variance)
    reach = scale.limits[1] if scale.limits else variance**0.5
    if not reach or abs(effect) < 1e-12:
        return None
    needed = trials_needed(effect, variance, len(gaps.layout.tasks), confidence, reach)
    return needed and max(needed, int(gaps.layout.sizes.max()) + 1)
