"""Whether fresh cells agree with the history of their tasks."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from pytest_agentbench.stats.distributions import tail

Recheck = tuple[Sequence[float], Sequence[float]]
"""One task's earlier values, and its fresh ones."""


def passes_p(tasks: Sequence[Recheck]) -> float:
    """The two-sided chance of so few or so many passes, by Fisher's exact test with each task as a stratum."""
    chances, seen = np.ones(1), 0
    for earlier, fresh in tasks:
        size, passes = len(earlier) + len(fresh), round(sum(earlier) + sum(fresh))
        ways = [
            math.comb(passes, k) * math.comb(size - passes, len(fresh) - k) for k in range(len(fresh) + 1)
        ]
        chances = np.convolve(chances, [each / sum(ways) for each in ways])
        seen += round(sum(fresh))
    return min(1.0, 2 * float(min(chances[: seen + 1].sum(), chances[seen:].sum())))


def scores_p(tasks: Sequence[Recheck]) -> float:
    """The same for scores, by Student's t. It is 1 where no task has the two earlier values that show its noise."""
    freedom = sum(len(earlier) - 1 for earlier, _ in tasks)
    if not freedom:
        return 1.0
    variance = sum(float(np.var(earlier)) * len(earlier) for earlier, _ in tasks) / freedom
    shift = sum(float(np.mean(fresh) - np.mean(earlier)) for earlier, fresh in tasks)
    error = (variance * sum(1 / len(earlier) + 1 / len(fresh) for earlier, fresh in tasks)) ** 0.5
    if error > 1e-9:
        return tail(shift / error, freedom)
    # Scores that never varied: all that counts is whether each is still the same.
    return passes_p(
        [([1] * len(earlier), [math.isclose(each, earlier[0]) for each in fresh]) for earlier, fresh in tasks]
    )
