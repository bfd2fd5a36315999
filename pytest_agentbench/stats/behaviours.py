"""The exact test of a difference between two arms with tasks as strata, and the correction for many such tests."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pytest_agentbench.stats.distributions import tail
from pytest_agentbench.stats.stratified import Counts

_NORMAL_FROM = 50
"""From this variance on, the normal curve is as good as the exact sum."""


class ExactTest(NamedTuple):
    p: float
    least_p: float
    """The lowest p that any split of the same cells could have given."""


def exact_test(ours: Counts, theirs: Counts) -> ExactTest:
    """Tests two-sidedly whether each task's hits could have fallen on either arm. On single pairs it is McNemar's."""
    hits, size = ours.passes + theirs.passes, ours.trials + theirs.trials
    tells = (hits > 0) & (hits < size) & (ours.trials > 0) & (theirs.trials > 0)
    mine, hits, size, seen = ours.trials[tells], hits[tells], size[tells], int(ours.passes[tells].sum())
    variance = float((mine * (size - mine) * hits * (size - hits) / size**2 / (size - 1)).sum())
    if variance > _NORMAL_FROM:
        excess = abs(seen - float((mine * hits / size).sum()))
        return ExactTest(tail(max(excess - 0.5, 0) / variance**0.5), 0)
    chances = np.ones(1)
    for drawn, marked, total in np.column_stack((mine, hits, size)).astype(int).tolist():
        counts = range(max(0, drawn + marked - total), min(drawn, marked) + 1)
        ways = math.comb(total, drawn)
        chances = np.convolve(
            chances, [math.comb(marked, n) * math.comb(total - marked, drawn - n) / ways for n in counts]
        )
        seen -= counts[0]
    p = 2 * float(min(chances[: seen + 1].sum(), chances[seen:].sum()))
    return ExactTest(min(p, 1), min(2 * float(min(chances[0], chances[-1])), 1))


def corrected_level(tests: Sequence[ExactTest], alpha: float = 0.05) -> float:
    """Returns the p under which a test counts. By Tarone's rule, one that could never reach it takes no share."""
    shares = 1
    while sum(test.least_p <= alpha / shares for test in tests) > shares:
        shares += 1
    return alpha / shares
