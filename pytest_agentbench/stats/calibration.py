"""How far a judge agrees with people, and pass rates corrected for its errors. Arrays hold 0 and 1."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pytest_agentbench.stats.distributions import critical_value
from pytest_agentbench.stats.samples import Floats

_ALPHA = 0.05


class Corrected(NamedTuple):
    value: float
    centre: float
    """Of its interval, after padding."""
    variance: float

    def minus(self, other: Corrected) -> Corrected:
        """Takes the two as independent. Arms that share tasks are closer than that, so the interval errs wide."""
        return Corrected(self.value - other.value, self.centre - other.centre, self.variance + other.variance)

    def interval(self, least: float = 0.0) -> tuple[float, float, float]:
        """The value and its 95% limits, from `least` to 1."""
        margin = critical_value(_ALPHA) * math.sqrt(self.variance)
        ends = (self.value, min(self.centre - margin, self.value), max(self.centre + margin, self.value))
        value, low, high = (min(max(end, least), 1.0) for end in ends)
        return value, low, high


def kappa(labels: Floats, verdicts: Floats) -> float | None:
    """Cohen's. None where both sides always say the same one thing, so that chance alone would agree."""
    people, judge = float(labels.mean()), float(verdicts.mean())
    chance = people * judge + (1 - people) * (1 - judge)
    return None if chance == 1 else (float((labels == verdicts).mean()) - chance) / (1 - chance)


def judged_rate(verdicts: Floats) -> Corrected:
    """With two made-up passes and two failures, as Agresti and Coull add."""
    padded = np.append(verdicts, [0, 0, 1, 1])
    return Corrected(float(verdicts.mean()), float(padded.mean()), float(padded.var()) / len(padded))


def corrected_rate(verdicts: Floats, errors: Floats) -> Corrected:
    """Prediction-powered inference: the judged rate of all cells, plus the mean error on a random few.

    An error is a label minus its verdict. One made-up error each way keeps a few clean labels from looking certain.
    """
    judged, padded = judged_rate(verdicts), np.append(errors, [-1, 1])
    return Corrected(
        judged.value + float(errors.mean()),
        judged.centre + float(padded.mean()),
        judged.variance + float(padded.var(ddof=1)) / len(padded),
    )
