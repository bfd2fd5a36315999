"""Finds the first bad commit from noisy trials, by keeping a probability for each commit and for "none".

Commits are numbered from 0, which is said to be good, to `last`, which is said to be bad.
"""

from __future__ import annotations

import numpy as np

from pytest_agentbench.stats.samples import Floats

_RATES = (0.01, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.99)
_SMALLEST_FALL = 0.29
_SURE = 0.95
_ENDS_DIFFER = 0.8
"""Until the two ends differ with this probability, only they are tried."""


class Bisection:
    def __init__(self, last: int) -> None:
        falls = [(before, after) for before in _RATES for after in _RATES if before - after >= _SMALLEST_FALL]
        self._before, self._after = np.array([*falls, *((rate, rate) for rate in _RATES)]).T
        # A row for each commit as the first bad one, and a column for each pair of pass rates. Row 0 is "none".
        self._weights = np.zeros((last + 1, len(self._before)))
        self._weights[0, len(falls) :] = 0.5 / len(_RATES)
        # People look for a commit when the fall is plain to see.
        likelier = (self._before - self._after) ** 2
        self._weights[1:] = 0.5 * likelier / likelier.sum() / last
        self._runnable = np.ones(last + 1, dtype=bool)
        self._last = last

    @property
    def no_fall(self) -> float:
        """The probability that the task passes as often at the last commit as at the first."""
        return float(self._weights[0].sum())

    @property
    def is_settled(self) -> bool:
        return max(self.no_fall, self.suspects()[1]) >= _SURE

    def suspects(self) -> tuple[list[int], float]:
        """Returns the likeliest commit, with any that no trial can tell from it, and their probability."""
        chances, ends = self._weights.sum(axis=1), np.flatnonzero(self._runnable)
        sums = np.diff(chances.cumsum()[ends])
        best = int(sums.argmax())
        return [each for each in range(ends[best] + 1, ends[best + 1] + 1) if chances[each]], float(
            sums[best]
        )

    def next_commit(self) -> int:
        """Returns the commit whose next trial tells most about which is the first bad one."""
        chances = self._weights.sum(axis=1)
        if_good, if_bad = (
            self._weights @ rates / np.maximum(chances, 1e-300) for rates in (self._before, self._after)
        )

        def expected(good: Floats, bad: Floats) -> Floats:
            return np.asarray(chances @ good + np.cumsum(chances * (bad - good)))

        gain = _entropy(expected(if_good, if_bad)) - expected(_entropy(if_good), _entropy(if_bad))
        allowed = self._runnable.copy()
        allowed[1:-1] &= self.no_fall < 1 - _ENDS_DIFFER
        return int(np.where(allowed, gain, -1).argmax())

    def note(self, commit: int, *, passed: bool) -> None:
        is_broken = (np.arange(self._last + 1) <= commit).reshape(-1, 1)
        rates = is_broken * self._after + ~is_broken * self._before
        self._weights *= rates if passed else 1 - rates
        self._weights /= self._weights.sum()

    def pass_over(self, commit: int) -> None:
        """Takes note that a commit between the ends cannot run."""
        self._runnable[commit] = False

    def rule_out(self, first: int, second: int) -> None:
        """Takes note that two commits have the same arm, so that none after the first, up to the second, broke it."""
        fall, others = (
            self._weights[1:].sum(),
            self._weights[1 : first + 1].sum() + self._weights[second + 1 :].sum(),
        )
        if others:  # Else a change was undone and made again.
            self._weights[first + 1 : second + 1] = 0
            self._weights[1:] *= fall / others


def _entropy(chance: Floats) -> Floats:
    chance = np.clip(chance, 1e-12, 1 - 1e-12)
    return np.asarray(-chance * np.log(chance) - (1 - chance) * np.log(1 - chance))
