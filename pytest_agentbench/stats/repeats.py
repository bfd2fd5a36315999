"""What several tries at a task would give: pass@k (any of k passes) and pass^k (all k pass)."""

from __future__ import annotations

import numpy as np

from pytest_agentbench.stats.samples import Floats


def pass_all_k(passes: Floats, trials: Floats) -> Floats:
    """C(passes, k) / C(trials, k), averaged over tasks, for k from 1 to the fewest trials of any task."""
    drawn = np.arange(int(trials.min()))
    steps = np.maximum(passes[:, None] - drawn, 0) / (trials[:, None] - drawn)
    return np.asarray(np.cumprod(steps, axis=1).mean(axis=0))


def pass_at_k(passes: Floats, trials: Floats) -> Floats:
    return 1 - pass_all_k(trials - passes, trials)
