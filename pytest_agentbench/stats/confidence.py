"""How many standard errors make an interval: for one look or many, and for one comparison or several."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from pytest_agentbench.stats.distributions import critical_value, tail
from pytest_agentbench.stats.samples import Floats

# The precision of the normal prior in Robbins's mixture. On wins and losses, 7 matches a Beta(3, 3) prior.
_PRIOR_PRECISION = 7.0


@dataclass(frozen=True)
class Confidence:
    alpha: float = 0.05
    family: float = 1
    """How many intervals must hold together (Bonferroni). One that may use a tenth of the error counts as ten."""
    sequential: bool = False
    """Whether they must hold at every look, as a confidence sequence does."""

    def shared_by(self, intervals: int) -> Confidence:
        return replace(self, family=self.family * max(intervals, 1))

    def multiplier(self, information: Floats | float, freedom: float = math.inf) -> Floats:
        """`information` is the sum of squares so far, in units of one pair that differs."""
        alpha = self.alpha / self.family
        if not self.sequential:
            return np.asarray(critical_value(alpha, freedom))
        growth = 1 + information / _PRIOR_PRECISION
        boundary = np.sqrt(growth / (growth - 1) * np.log(growth / alpha**2))
        return np.asarray(boundary * self._small_sample_factor(freedom))

    def p(self, statistic: float, information: float, freedom: float = math.inf) -> float:
        """Corrected for the family and the looks. Under `alpha` just when the interval leaves out 0."""
        if not self.sequential:
            return min(1.0, self.family * tail(statistic, freedom))
        growth = 1 + information / _PRIOR_PRECISION
        normal = statistic / self._small_sample_factor(freedom)
        return min(1.0, self.family * math.sqrt(growth) * math.exp(-normal * normal * (1 - 1 / growth) / 2))

    def _small_sample_factor(self, freedom: float) -> float:
        alpha = self.alpha / self.family
        return critical_value(alpha, freedom) / critical_value(alpha)
