"""What a number of pairs can detect, four times in five."""

from __future__ import annotations

import bisect
import math

from pytest_agentbench.stats.confidence import Confidence
from pytest_agentbench.stats.distributions import critical_value

POWER = 0.8
MOST_TRIALS = 100_000


def detectable_difference(variance: float, pairs: int, confidence: Confidence, reach: float = 1.0) -> float:
    """`variance` is of one pair's difference, and `reach` is the largest difference that a pair can show."""
    squares = variance * pairs + 2 * reach**2
    errors = float(confidence.multiplier(squares / reach**2)) + critical_value(2 * (1 - POWER))
    return errors * math.sqrt(squares) / pairs


def trials_needed(
    difference: float, variance: float, tasks: int, confidence: Confidence, reach: float = 1.0
) -> int | None:
    """None if no sane number would do."""

    def enough(trials: int) -> bool:
        return detectable_difference(variance, tasks * trials, confidence, reach) <= abs(difference)

    trials = 1 + bisect.bisect_left(range(1, MOST_TRIALS + 1), True, key=enough)
    return trials if trials <= MOST_TRIALS else None
