"""How many fresh runs show that a task broke: Fisher's exact test of an arm that fails them all against its control."""

from __future__ import annotations

import itertools
import math

ALPHA = 0.05
TOLERATED = 2
"""Failures of the control that still leave the test significant."""
LEAST_HISTORY = 3
_STEADY = 0.75


def is_steady(passes: int, trials: int) -> bool:
    return trials >= LEAST_HISTORY and passes >= _STEADY * trials


def fisher_p(runs: int, control_passes: int) -> float:
    """The chance that, of equal arms with so many runs each, the control has all the passes."""
    return math.comb(runs, control_passes) / math.comb(2 * runs, control_passes)


def runs_needed(suspects: int) -> int:
    """Of each arm, for all suspects' tests to hold together."""
    return next(
        runs
        for runs in itertools.count(TOLERATED + 1)
        if fisher_p(runs, runs - TOLERATED) <= ALPHA / max(suspects, 1)
    )


def failures_needed(passes: int, trials: int, tasks: int) -> int:
    """Returns how many failures in a row show that a task with this history has changed, of so many tasks."""
    return next(
        failures
        for failures in itertools.count(1)
        if math.comb(trials, passes) / math.comb(trials + failures, passes) <= ALPHA / tasks
    )
