"""The typical value of a sample: Hodges and Lehmann's estimate, with the interval of Wilcoxon's signed-rank test.

For equal arms each pair's difference is as likely to have either sign, so the test needs no bound on the values.
"""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from pytest_agentbench.stats.confidence import Confidence
from pytest_agentbench.stats.distributions import critical_value, tail
from pytest_agentbench.stats.intervals import WIDEST_LOGARITHM, Interval
from pytest_agentbench.stats.samples import Floats

_EXACT_UP_TO = 60
_TINY = 1e-15
_SKEW_ALLOWANCE = 1.17
"""The test is this much stricter than equal arms need, since the differences of unequal ones may be skewed."""
_MOST_VALUES = 200
"""A larger sample is stood for by so many of its quantiles, since every two values are averaged."""


def typical_interval(values: Floats, confidence: Confidence) -> Interval:
    """The median of the averages of every two values. With too few values, the ends are infinite."""
    size, whole = values.shape[-1], values
    if size > _MOST_VALUES:
        places = (np.arange(_MOST_VALUES) + 0.5) * size / _MOST_VALUES
        values = np.sort(values)[..., places.astype(int)]
    first, second = np.triu_indices(values.shape[-1])
    averages = np.sort(values[..., first] + values[..., second]) / 2
    value, thinning = np.median(averages, axis=-1), len(first) / (size * (size + 1) / 2)
    rank = _critical_rank(size, tail(float(confidence.multiplier(size))) / _SKEW_ALLOWANCE)
    if rank < 0:
        return Interval(value, value - np.inf, value + np.inf, 0.0, size)
    place = int(rank * thinning)
    low, high = averages[..., place], averages[..., -1 - place]
    if values.ndim > 1:
        return Interval(value, low, high, 0.0, size)
    # Counted on all values. Where quantiles have put an end on the wrong side of 0, it moves just past.
    below, above = _averages_up_to_zero(whole), _averages_up_to_zero(-whole)
    low = np.maximum(low, _TINY) if below <= rank else np.minimum(low, 0)
    high = np.minimum(high, -_TINY) if above <= rank else np.maximum(high, 0)
    return Interval(value, low, high, _statistic(size, min(below, above)), size)


def _averages_up_to_zero(values: Floats) -> int:
    """An average of 0 counts against the verdict, as it does in the interval."""
    ordered = np.sort(values)
    return int(np.searchsorted(ordered, -ordered, side="right").sum() + (values <= 0).sum()) // 2


def log_ratios(above: Floats, below: Floats) -> Floats:
    """Nothing over nothing is 1, and anything else over nothing is as large as a ratio gets."""
    with np.errstate(divide="ignore", invalid="ignore"):
        logarithms = np.where(above == below, 0, np.log(above) - np.log(below))
    return np.asarray(np.clip(logarithms, -WIDEST_LOGARITHM, WIDEST_LOGARITHM))


def exponential(interval: Interval) -> Interval:
    value, low, high = (np.exp(np.clip(each, -WIDEST_LOGARITHM, WIDEST_LOGARITHM)) for each in interval[:3])
    return interval._replace(value=value, low=low, high=high)


def _critical_rank(size: int, alpha: float) -> int:
    """The largest sum of ranks that is still significant, or -1 if none is."""
    if size <= _EXACT_UP_TO:
        return int(np.searchsorted(_chances_up_to(size), alpha / 2, side="right")) - 1
    mean, spread = _moments(size)
    return max(math.floor(mean - 0.5 - critical_value(alpha) * spread), -1)


def _statistic(size: int, ranks: float) -> float:
    """The normal statistic that has the same tail as this sum of ranks, with the allowance."""
    if size <= _EXACT_UP_TO:
        chance = 2 * float(_chances_up_to(size)[int(ranks)])
    else:
        mean, spread = _moments(size)
        chance = tail(max(mean - 0.5 - ranks, 0) / spread)
    return critical_value(min(max(chance * _SKEW_ALLOWANCE, 1e-300), 1.0))


def _moments(size: int) -> tuple[float, float]:
    return size * (size + 1) / 4, math.sqrt(size * (size + 1) * (2 * size + 1) / 24)


@lru_cache(maxsize=_EXACT_UP_TO)
def _chances_up_to(size: int) -> Floats:
    """For each sum, the chance that fair coins pick ranks which add up to no more."""
    chances = np.ones(1)
    for rank in range(1, size + 1):
        chances = (np.pad(chances, (0, rank)) + np.pad(chances, (rank, 0))) / 2
    return np.cumsum(chances)
