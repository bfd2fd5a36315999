"""Where the marks of the page's plots go, in percent of the plot, so that they fit any screen."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from pytest_agentbench.analysis import figures
from pytest_agentbench.analysis.findings import SuiteFindings
from pytest_agentbench.analysis.metrics import metric_named
from pytest_agentbench.report import sentences


class Axis(NamedTuple):
    least: float
    most: float
    step: float

    @classmethod
    def over(cls, values: Iterable[float]) -> Axis:
        """Ends on round numbers, with about four steps between."""
        known = [value for value in values if math.isfinite(value)]
        least, most = min(known), max(known)
        rough = max(most - least, abs(most) * 1e-6, 1e-12) / 4
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 2.5, 5, 10, 20) if power * factor >= rough)
        first = math.floor(least / step + 1e-9)
        return cls(first * step, max(math.ceil(most / step - 1e-9), first + 1) * step, step)

    def at(self, value: float) -> float:
        return round(min(max((value - self.least) / (self.most - self.least), 0), 1) * 100, 2)

    def ticks(self, label: Callable[[float], str]) -> list[tuple[float, str]]:
        steps = round((self.most - self.least) / self.step)
        values = (round(self.least / self.step + index) * self.step for index in range(steps + 1))
        return [(self.at(value), label(value)) for value in values]


class Bar(NamedTuple):
    label: str
    text: str
    style: str
    value: float
    here: tuple[float, float]
    general: tuple[float, float]


class IntervalPlot(NamedTuple):
    title: str
    bars: Sequence[Bar]
    ticks: Sequence[tuple[float, str]]
    zero: float | None = None


class Point(NamedTuple):
    label: str
    text: str
    style: str
    x: float
    y: float
    low: float
    high: float
    link: str = ""


class Line(NamedTuple):
    style: str
    points: Sequence[Point]
    label: str = ""


class Scatter(NamedTuple):
    title: str
    points: Sequence[Point]
    across: Sequence[tuple[float, str]]
    up: Sequence[tuple[float, str]]
    lines: Sequence[Line] = ()
    caption: str = ""


def interval_plots(suite: SuiteFindings) -> list[IntervalPlot]:
    has_effects = suite.ranking and suite.ranking.effects
    return [plot for plot in (_levels(suite), _differences(suite, of_factors=bool(has_effects))) if plot]


def cost_plot(suite: SuiteFindings) -> Scatter | None:
    metric = suite.headline
    known = [
        (index, name, estimate, arm.figures["cost"].mean)
        for index, (name, arm) in enumerate(suite.arms.items())
        if (estimate := arm.score if metric == "score" else arm.pass_rate)
        and "cost" in arm.figures
        and not arm.figures["cost"].unknown
    ]
    if len(known) < 2 or not any(cost for *_, cost in known):
        return None
    across = Axis.over([0, *(cost * 1.05 for *_, cost in known)])
    up = Axis.over(end for _, _, estimate, _ in known for end in (estimate.low, estimate.high))
    points = [
        Point(
            name,
            f"{name}: {figures.figure(metric, each.value)} at {figures.dollars(cost)} a cell",
            arm_style(index),
            across.at(cost),
            up.at(each.value),
            up.at(each.low),
            up.at(each.high),
        )
        for index, name, each, cost in known
    ]
    frontier = {each.arm for each in suite.ranking.arms if each.on_frontier} if suite.ranking else set()
    line = sorted((point for point in points if point.label in frontier), key=lambda point: point.x)
    title = f"{metric_named(metric).label.capitalize()} against the cost of a cell"
    caption = "The dashed line joins the frontier: arms that no other beat in both." * (len(line) > 1)
    ticks = across.ticks(figures.dollars), up.ticks(level_label(metric))
    return Scatter(title, points, *ticks, [Line("frontier", line)], caption)


def _levels(suite: SuiteFindings) -> IntervalPlot | None:
    metric = suite.headline
    known = [
        (index, name, estimate)
        for index, (name, arm) in enumerate(suite.arms.items())
        if (estimate := arm.score if metric == "score" else arm.pass_rate)
    ]
    if not known:
        return None
    axis = Axis.over(
        end for *_, each in known for end in (each.low, each.high, each.general.low, each.general.high)
    )
    bars = [
        Bar(
            name + " (control)" * (index == 0 and len(suite.arms) > 1),
            f"{figures.figure(metric, each.value)} ({sentences.between(metric, each)})",
            arm_style(index),
            axis.at(each.value),
            (axis.at(each.low), axis.at(each.high)),
            (axis.at(each.general.low), axis.at(each.general.high)),
        )
        for index, name, each in sorted(known, key=lambda arm: -arm[2].value if suite.ranking else 0)
    ]
    return IntervalPlot(metric_named(metric).label.capitalize(), bars, axis.ticks(level_label(metric)))


def _differences(suite: SuiteFindings, *, of_factors: bool) -> IntervalPlot | None:
    metric = suite.headline
    known = [each for each in sentences.all_comparisons(suite) if each.metric == metric]
    if of_factors and suite.ranking:
        effects = suite.ranking.effects
        known = [
            replace(each.quality, arm=f"{each.factor}: {each.level}") for each in effects if each.quality
        ]
    if not known:
        return None
    axis = Axis.over(
        [0, *(end for each in known for end in (each.low, each.high, each.general.low, each.general.high))]
    )
    bars = [
        Bar(
            f"{each.arm} vs {each.control}",
            f"{figures.change(metric, each.value)} ({sentences.change_between(metric, each)})",
            sentences.TONES[each.verdict],
            axis.at(each.value),
            (axis.at(each.low), axis.at(each.high)),
            (axis.at(each.general.low), axis.at(each.general.high)),
        )
        for each in known
    ]
    factor, unit = (100, ", in points") if metric == "pass_rate" else (1, "")
    ticks = axis.ticks(lambda value: "+" * (value > 0) + figures.number(factor * value))
    return IntervalPlot(
        f"{'Effect of each factor' if of_factors else 'Paired difference'}{unit}", bars, ticks, axis.at(0)
    )


def level_label(metric: str) -> Callable[[float], str]:
    return (lambda share: f"{figures.number(100 * share)}%") if metric == "pass_rate" else figures.number


def arm_style(index: int) -> str:
    return f"arm{index % 6}"
