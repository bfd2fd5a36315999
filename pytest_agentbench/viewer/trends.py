"""Each arm's quality and cost from commit to commit. A line joins only the main branch's runs of the same tasks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from urllib.parse import urlencode

from pytest_agentbench.analysis import figures
from pytest_agentbench.analysis.metrics import metric_named
from pytest_agentbench.report import sentences
from pytest_agentbench.report.charts import Axis, Line, Point, Scatter, arm_style, level_label
from pytest_agentbench.text import count
from pytest_agentbench.viewer.lineage import ArmInRun

_MOST_ARMS = 6
_ARM_SPACING = 0.8
"""In percent of the plot, so that the intervals of one run do not cover one another."""


def trends(history: Sequence[ArmInRun]) -> list[Scatter]:
    if len({each.place for each in history}) < 2:
        return []
    metric = history[-1].suite.headline
    plots = _plot(history, metric, level_label(metric)), _plot(history, "cost", figures.dollars)
    return [plot for plot in plots if plot]


def _plot(history: Sequence[ArmInRun], metric: str, label: Callable[[float], str]) -> Scatter | None:
    latest_first = sorted(history, key=lambda each: not each.foreign)[::-1]
    names = list(dict.fromkeys(each.line for each in latest_first))
    arms = sorted(names[:_MOST_ARMS])
    known = [
        (each, found) for each in history if each.line in arms and (found := getattr(each.findings, metric))
    ]
    if not known:
        return None
    # The top of a cost's interval may be far above every cost.
    most = 2 * max(found.value for _, found in known) if metric == "cost" else float("inf")
    ends = (
        (found.value,) if each.foreign or each.partial else (found.low, min(found.high, most))
        for each, found in known
    )
    up = Axis.over(end for own in ends for end in own)
    places = {each.place: each.commit[:7] or each.run.info.started[5:10] for each in history}
    across = {place: round(100 * (number + 0.5) / len(places), 2) for number, place in enumerate(places)}
    spacing = min(_ARM_SPACING, 50 / len(places) / len(arms))
    points: list[Point] = []
    lines: dict[tuple[str, str], list[Point]] = {}
    for each, found in known:
        index, marks = arms.index(each.line), (*each.foreign, *each.partial)
        figure = f"{figures.figure(metric, found.value)} ({sentences.between(metric, found)})"
        origin = sentences.origin(each.run.name, each.run.info.started, each.commit)
        text = f"{each.name}: {figure} on {count(each.findings.tasks, 'task')} in {origin}"
        points.append(
            Point(
                "",
                "; ".join((text, *marks)),
                arm_style(index) + " apart" * bool(marks),
                across[each.place] + (index - (len(arms) - 1) / 2) * spacing,
                up.at(found.value),
                up.at(found.low),
                up.at(found.high),
                f"run?{urlencode({'run': each.run.name})}",
            )
        )
        if not marks:
            lines.setdefault((each.line, each.findings.tasks_hash), []).append(points[-1])
    drawn = dict.fromkeys(each.line for each, _ in known)
    notes = (
        "A line breaks where the tasks changed." * (len(lines) > len({arm for arm, _ in lines})),
        f"Only the {_MOST_ARMS} latest arms are drawn." * (len(names) > _MOST_ARMS),
        "Figures of a scripted model are synthetic." * any(each.suite.synthetic for each in history),
    )
    return Scatter(
        "Cost of a cell" if metric == "cost" else metric_named(metric).label.capitalize(),
        points,
        [(across[place], name) for place, name in places.items()],
        up.ticks(label),
        [
            *(Line(own[0].style, own) for own in lines.values()),
            *(Line(arm_style(arms.index(arm)), (), arm) for arm in drawn),
        ],
        " ".join(filter(None, notes)),
    )
