"""The few distribution functions that we need, which spare users a 35 MB SciPy. Tails are two-sided."""

from __future__ import annotations

import math
from functools import lru_cache
from statistics import NormalDist

_NORMAL_FROM = 1e7
_TINY = 1e-300


def tail(statistic: float, freedom: float = math.inf) -> float:
    """The chance that Student's t (or, with endless freedom, a normal) lies further from 0."""
    if freedom > _NORMAL_FROM:
        return math.erfc(abs(statistic) / math.sqrt(2))
    return _incomplete_beta(freedom / (freedom + statistic * statistic), freedom / 2, 0.5)


@lru_cache(maxsize=4096)
def critical_value(alpha: float, freedom: float = math.inf) -> float:
    """The statistic whose tail is `alpha`."""
    low = -NormalDist().inv_cdf(alpha / 2)
    if freedom > _NORMAL_FROM:
        return low
    high = 2 * low
    while tail(high, freedom) > alpha:
        low, high = high, 2 * high
    while high - low > 1e-11 * high:
        middle = (low + high) / 2
        low, high = (middle, high) if tail(middle, freedom) > alpha else (low, middle)
    return high


def sign_test(wins: int, losses: int) -> float:
    """The exact chance of so uneven a split from a fair coin. On pairs, this is McNemar's test."""
    if wins == losses:
        return 1.0
    return min(1.0, 2 * _incomplete_beta(0.5, max(wins, losses), min(wins, losses) + 1))


def _incomplete_beta(x: float, a: float, b: float) -> float:
    """The regularized function, from its continued fraction by Lentz's method."""
    if x <= 0 or x >= 1:
        return float(x >= 1)
    if x > (a + 1) / (a + b + 2):  # The fraction converges fast only below this point.
        return 1 - _incomplete_beta(1 - x, b, a)
    log_front = math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b) + a * math.log(x) + b * math.log1p(-x)
    fraction, above, below = 1.0, 1.0, 0.0
    for step in range(1, 20_000):
        half = step // 2
        numerator = -(a + half) * (a + b + half) if step % 2 else half * (b - half)
        term = numerator * x / ((a + step - 1) * (a + step))
        below = 1 / (1 + term * below or _TINY)
        above = 1 + term / above or _TINY
        fraction *= above * below
        if abs(above * below - 1) < 1e-14:
            break
    return math.exp(log_front) / (a * fraction)
