"""Where trials narrow a mean over tasks most for their price: Neyman's allocation."""

from __future__ import annotations

import numpy as np

from pytest_agentbench.stats.samples import Floats, Ints

_FULL_FROM = 0.9
"""Tasks from this quantile up get every trial, so that one very cheap task does not starve the rest."""
_CHEAPEST = 0.1


def trial_shares(squares: Floats, sizes: Ints, spread: float, costs: Floats) -> Floats:
    """For each task, its share of the most trials: in proportion to its noise over the root of its cost.

    `squares` are about the tasks' own means. `spread` is the variance over all cells, which stands in for the
    noise that a few equal values do not show. An unknown cost is NaN.
    """
    variances = (squares + 2 * (spread or 1)) / (sizes + 1)
    usual = float(np.nanmean(costs)) if np.nansum(costs) > 0 else 1.0
    worth = np.sqrt(variances / np.maximum(np.nan_to_num(costs, nan=usual), _CHEAPEST * usual))
    return np.asarray(np.minimum(worth / np.quantile(worth, _FULL_FROM), 1))
