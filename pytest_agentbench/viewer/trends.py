"""Each arm's quality and cost from run to run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from pytest_agentbench.report import figures
from pytest_agentbench.report.findings import Findings
from pytest_agentbench.report.metrics import metric_named
from pytest_agentbench.report.writers import sentences
from pytest_agentbench.report.writers.charts import Axis, Line, Point, Scatter, arm_style, level_label

_MOST_ARMS = 6
_ARM_SPACING = 0.8
"""In percent of the plot, so that the intervals of one run do not cover one another."""


def trends(newest_first: Sequence[Findings]) -> Iterator[tuple[str, list[Scatter]]]:
    """For each suite that ran twice or more. A shard or a `--lf` run has only some cells, and is left out."""
    whole = [each for each in reversed(newest_first) if not (each.run.shard or each.run.debugging)]
    for suite in dict.fromkeys(name for each in reversed(whole) for name in each.suites):
        runs = [each for each in whole if suite in each.suites and each.suites[suite].arms]
        if len(runs) > 1:
            metric = runs[-1].suites[suite].headline
            plots = (
                _plot(runs, suite, metric, level_label(metric)),
                _plot(runs, suite, "cost", figures.dollars),
            )
            yield suite, [plot for plot in plots if plot]


def _plot(runs: Sequence[Findings], suite: str, metric: str, label: Callable[[float], str]) -> Scatter | None:
    arms = list(dict.fromkeys(arm for run in reversed(runs) for arm in run.suites[suite].arms))
    known = [
        (place, arm, estimate)
        for place, run in enumerate(runs)
        for arm, found in run.suites[suite].arms.items()
        if arm in arms[:_MOST_ARMS] and (estimate := getattr(found, metric))
    ]
    if not known:
        return None
    # The top of a cost's interval may be far above every cost.
    most = 2 * max(each.value for *_, each in known) if metric == "cost" else float("inf")
    up = Axis.over(end for *_, each in known for end in (each.low, min(each.high, most)))
    across = [round(100 * (place + 0.5) / len(runs), 2) for place in range(len(runs))]
    middle = (len(arms[:_MOST_ARMS]) - 1) / 2
    points: dict[str, list[Point]] = {}
    for place, arm, each in known:
        run, index = runs[place], arms.index(arm)
        figure = f"{figures.figure(metric, each.value)} ({sentences.between(metric, each)})"
        origin = sentences.origin(run.run.id, run.run.started, run.run.git_commit)
        text = f"{arm}: {figure} on {run.suites[suite].tasks:,} tasks in {origin}"
        x = across[place] + (index - middle) * _ARM_SPACING
        points.setdefault(arm, []).append(
            Point("", text, arm_style(index), x, *map(up.at, (each.value, each.low, each.high)))
        )
    notes = (
        "The runs differ in their number of tasks." * (len({run.suites[suite].tasks for run in runs}) > 1),
        f"Only the {_MOST_ARMS} latest arms are drawn." * (len(arms) > _MOST_ARMS),
        "Figures of a scripted model are synthetic." * any(run.suites[suite].synthetic for run in runs),
    )
    return Scatter(
        "Cost of a cell" if metric == "cost" else metric_named(metric).label.capitalize(),
        [point for own in points.values() for point in own],
        [
            (at, (run.run.git_commit or "")[:7] or run.run.started[5:10])
            for at, run in zip(across, runs, strict=True)
        ],
        up.ticks(label),
        [Line(own[0].style, own, arm) for arm, own in points.items()],
        " ".join(filter(None, notes)),
    )
