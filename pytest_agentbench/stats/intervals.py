"""Intervals that hold on a few tasks and a few trials. `benchmarks/coverage.py` measures how well."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pytest_agentbench.stats.confidence import Confidence
from pytest_agentbench.stats.samples import Floats, Layout, Noise, Sample, Scope

Limits = tuple[float, float]
SHARE: Limits = (0.0, 1.0)

# Made-up sums of squares. They keep a few runs that happen to agree from looking certain.
_RATE_PADDING = 1.5
_RATIO_PADDING = 0.5

UPWARD_REACH = 1.35  # Chosen on the simulated grid, as the paddings are.
_LEAST_SHARE = 1e-3
WIDEST_LOGARITHM = 25


class Interval(NamedTuple):
    value: Floats
    low: Floats
    high: Floats
    statistic: Floats | float = 0.0
    """How many standard errors the estimate lies from no effect."""
    information: Floats | float = 1.0
    freedom: float = math.inf

    def p(self, confidence: Confidence) -> float:
        """For one run only."""
        return confidence.p(float(self.statistic), float(self.information), self.freedom)


class Scale(NamedTuple):
    """What is known of the values beforehand."""

    limits: Limits | None = None
    binary: bool = False
    """They are passes, or differences of passes."""

    def of_differences(self) -> Scale:
        if self.limits is None:
            return self
        width = self.limits[1] - self.limits[0]
        return Scale((-width, width), self.binary)


PASSES = Scale(SHARE, binary=True)


def mean_interval(sample: Sample, scale: Scale, scope: Scope, confidence: Confidence) -> Interval:
    """For one arm's values, or for the differences within pairs."""
    return interval_of(
        sample.noise(scope, pooled=is_pooled(sample.layout, scale, confidence)), scale, scope, confidence
    )


def is_pooled(layout: Layout, scale: Scale, confidence: Confidence) -> bool:
    """Whether the differences between tasks count as noise, although there are repeats."""
    return confidence.sequential or (layout.lopsided and scale == PASSES)


def interval_of(noise: Noise, scale: Scale, scope: Scope, confidence: Confidence) -> Interval:
    if scale.limits is None:
        return _student(noise, confidence)
    on_cells = scope is Scope.THESE_TASKS
    if scale == PASSES and on_cells:
        return _wilson(noise, confidence)
    return _padded(noise, scale.limits, confidence, normal=scale.binary and on_cells and not noise.unpaired)


def ratio_interval(
    layout: Layout, above: Floats, below: Floats, scope: Scope, confidence: Confidence
) -> Interval:
    """The ratio of two positive means over the same pairs, with a jackknife error on its logarithm."""
    influence = layout.sample(influence_of(layout, above, scope) - influence_of(layout, below, scope))
    return logarithmic(layout.mean(above) / layout.mean(below), influence.noise(scope), confidence)


def amount_interval(layout: Layout, values: Floats, scope: Scope, confidence: Confidence) -> Interval:
    """One positive mean, such as a cost. A sample tends to miss the rare dear cell, so it reaches higher."""
    influence = layout.sample(influence_of(layout, values, scope))
    even = logarithmic(layout.mean(values), influence.noise(scope), confidence)
    return even._replace(high=even.value * (even.high / even.value) ** UPWARD_REACH)


def influence_of(layout: Layout, values: Floats, scope: Scope) -> Floats:
    """Each value over the mean of the other units, so that one dear unit cannot hide by raising the mean."""
    relative = values / layout.mean(values)[..., None]
    weight, share = (layout.unit_totals(each, scope) for each in (np.ones(values.shape[-1]), relative))
    return np.asarray(relative * (1 - weight) / np.maximum(1 - share, _LEAST_SHARE))


def _wilson(noise: Noise, confidence: Confidence) -> Interval:
    """With repeats, on the number of independent cells that would be as precise (Kish's design effect)."""
    rate, size = noise.value, np.asarray(noise.size)
    if noise.within_tasks:
        overall, within = size * rate * (1 - rate), size * noise.variance
        size = size * np.maximum(1, (overall + _RATE_PADDING) / (within + _RATE_PADDING))
    share = confidence.multiplier(noise.size) ** 2 / size
    centre = (rate + share / 2) / (1 + share)
    margin = np.sqrt(share * np.maximum(rate * (1 - rate), 0) + share**2 / 4) / (1 + share)
    return _around(rate, centre, margin, SHARE)


def _padded(noise: Noise, limits: Limits, confidence: Confidence, *, normal: bool) -> Interval:
    """Adds one made-up unit at each limit. With `normal`, on pairs, this is Bonett and Price's interval."""
    (least, most), size = limits, noise.size + 2
    middle, reach = (least + most) / 2, (most - least) / 2
    centre = (noise.size * noise.value + 2 * middle) / size
    squares = noise.size * (noise.variance + (noise.value - middle) ** 2) + 2 * reach**2
    if confidence.sequential:
        # Squares about no effect make the test an exact supermartingale for equal arms.
        freedom, error = math.inf, np.sqrt(squares) / size
    else:
        squares = squares - size * (centre - middle) ** 2
        freedom = math.inf if normal else noise.freedom + 2
        error = np.sqrt(squares / size / (size if normal or noise.within_tasks else size - 1))
    information = squares / reach**2
    interval = _around(noise.value, centre, error * confidence.multiplier(information, freedom), limits)
    return interval._replace(statistic=centre / error, information=information, freedom=freedom)


def _student(noise: Noise, confidence: Confidence) -> Interval:
    squares = _unbiased_squares(noise)
    # With no limits and no spread, the value's own size is the only scale that there is.
    magnitude = np.where(noise.value == 0, 1, noise.value**2)
    error = np.sqrt(np.where(squares > 1e-20 * magnitude, squares, magnitude)) / noise.size
    freedom = max(noise.freedom, 1)
    margin = error * confidence.multiplier(noise.size, freedom)
    value = noise.value
    return Interval(value, value - margin, value + margin, value / error, noise.size, freedom)


def logarithmic(value: Floats, influence: Noise, confidence: Confidence) -> Interval:
    error = np.sqrt(_unbiased_squares(influence) + _RATIO_PADDING) / influence.size
    freedom = max(influence.freedom, 1)
    factor = np.exp(np.minimum(error * confidence.multiplier(influence.size, freedom), WIDEST_LOGARITHM))
    return Interval(value, value / factor, value * factor, np.log(value) / error, influence.size, freedom)


def _unbiased_squares(noise: Noise) -> Floats:
    correction = 1 if noise.within_tasks else noise.size / max(noise.size - 1, 1)
    return noise.size * noise.variance * correction


def _around(value: Floats, centre: Floats, margin: Floats, limits: Limits) -> Interval:
    low, high = np.maximum(centre - margin, limits[0]), np.minimum(centre + margin, limits[1])
    return Interval(value, np.minimum(low, value), np.maximum(high, value))
