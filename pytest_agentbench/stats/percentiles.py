"""Percentiles of weighted values, and their intervals, which assume nothing about the values' distribution."""

from __future__ import annotations

import math

import numpy as np

from pytest_agentbench.stats.confidence import Confidence
from pytest_agentbench.stats.samples import Floats


def percentile(values: Floats, weights: Floats, share: float) -> float:
    """Interpolates between the two nearest values. With equal weights it is NumPy's default."""
    order = np.argsort(values)
    middles = np.cumsum(weights[order]) - weights[order] / 2
    place = round(
        float(np.interp(middles[0] + share * (middles[-1] - middles[0]), middles, range(len(order)))), 9
    )
    below, above = float(values[order[math.floor(place)]]), float(values[order[math.ceil(place)]])
    if math.isinf(below) or math.isinf(above):
        return below if math.isinf(below) else above
    return below + (above - below) * (place % 1)


def share_bounds(share: float, weights: Floats, confidence: Confidence) -> tuple[float, float]:
    """Returns the two shares whose percentiles bound the true one. One outside 0 to 1 means too few values."""
    size = float(weights.sum() ** 2 / (weights**2).sum())
    variance = share * (1 - share) / size
    margin = float(confidence.multiplier(size)) * variance**0.5 + 1 / size
    return share - margin, share + margin
