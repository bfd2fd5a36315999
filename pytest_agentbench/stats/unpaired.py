"""Two arms with any numbers of cells on the same tasks, as when one brings its history. Each task weighs the same."""

from __future__ import annotations

import numpy as np

from pytest_agentbench.stats.confidence import Confidence
from pytest_agentbench.stats.intervals import UPWARD_REACH, Interval, influence_of, logarithmic
from pytest_agentbench.stats.samples import Flags, Floats, Layout, Noise, Sample, Scope

Side = tuple[Layout, Floats]


def task_gaps(ours: Sample, theirs: Sample) -> Sample:
    """One value a task."""
    tasks = ours.layout.tasks
    groups = ours.layout.groups.positions if ours.layout.groups else None
    return Layout(tasks, groups).sample(ours.means - theirs.means)


def gap_noise(ours: Sample, theirs: Sample, scope: Scope) -> Noise:
    if scope is Scope.GENERAL:
        return task_gaps(ours, theirs).noise(scope)
    return _noise(ours, theirs, _variances(ours, theirs))


def extreme_gap_noises(
    lowest: tuple[Sample, Sample], highest: tuple[Sample, Sample], lacking: Flags, width: float
) -> list[Noise]:
    """Bounds for a run in which the tasks that are `lacking` have cells with any value in a range of this width."""
    sizes = [side.layout.sizes for side in lowest]
    within = sum(width**2 / 4 / np.maximum(each - 1, 1) for each in sizes)
    noises = []
    for ours, theirs in (lowest, highest):
        alone = (width + abs(float((ours.means - theirs.means).mean()))) ** 2
        wildest = np.where(np.minimum(*sizes) > 1, within, alone)
        noises += [
            _noise(ours, theirs, np.where(lacking, most, _variances(ours, theirs))) for most in (0, wildest)
        ]
    return noises


def unpaired_ratio_interval(above: Side, below: Side, scope: Scope, confidence: Confidence) -> Interval:
    """Few cells tend to miss the rare dear one, so it reaches further to where the side with fewer is dearer."""
    ours, theirs = (layout.sample(influence_of(layout, values, scope)) for layout, values in (above, below))
    ratio = above[0].mean(above[1]) / below[0].mean(below[1])
    even = logarithmic(ratio, gap_noise(ours, theirs, scope), confidence)
    mine, other = (float((1 / side.layout.sizes).sum()) for side in (ours, theirs))
    up, down = (1 + (UPWARD_REACH - 1) * max(gap, 0) / (mine + other) for gap in (mine - other, other - mine))
    return even._replace(
        low=ratio * (even.low / ratio) ** down,
        high=ratio * (even.high / ratio) ** up,
        statistic=even.statistic / np.where(ratio < 1, up, down),
    )


def _variances(ours: Sample, theirs: Sample) -> Floats:
    """Of each task's gap. One cell shows no noise of its own, so all of that gap's deviation is taken for noise."""
    gaps = ours.means - theirs.means
    tasks = gaps.shape[-1]
    deviations = (gaps - gaps.mean(-1, keepdims=True)) ** 2 * tasks / (tasks - 1) if tasks > 1 else gaps**2
    within = sum(
        side.squares / np.maximum(side.layout.sizes - 1, 1) / side.layout.sizes for side in (ours, theirs)
    )
    return np.where(np.minimum(ours.layout.sizes, theirs.layout.sizes) > 1, within, deviations)


def _noise(ours: Sample, theirs: Sample, variances: Floats) -> Noise:
    """Its size is in pairs, so that equal numbers of cells get the padding of the paired interval."""
    first, second = ours.layout.sizes, theirs.layout.sizes
    tasks, fewer = len(first), np.minimum(first, second)
    shares = (1 / first + 1 / second) / 2
    size = float(tasks**2 / shares.sum())
    freedom = float(shares.sum() ** 2 / (shares**2 / np.maximum(fewer - 1, 1)).sum()) - bool(fewer.min() == 1)
    value = np.asarray((ours.means - theirs.means).mean(-1))
    return Noise(value, variances.sum(-1) / tasks**2 * size, size, freedom, within_tasks=True, unpaired=True)
