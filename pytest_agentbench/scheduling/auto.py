"""`--trials=auto`: up to three more blocks of trials, with a look at the gates before each."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pytest_agentbench.analysis.stopping import gates_on_trials, gates_settled, have_verdicts
from pytest_agentbench.scheduling.protocol import Pair, Progress, Proposal
from pytest_agentbench.stats.allocation import trial_shares
from pytest_agentbench.stats.confidence import Confidence
from pytest_agentbench.stats.samples import Floats, Ints
from pytest_agentbench.store.records import Schedule

_AFFORDABLE = 0.8
"""A block is to fit this share of the money that is left, since its cost is only an estimate."""


class _Look(NamedTuple):
    level: float
    """The trials that a task has after the block, at most: first as a share of `max_trials`, then as a number."""
    share: float
    """Of the 5% error. The last look gets all that is left."""
    narrow: float | None
    """The error of the narrow interval with which a gate that passes is not worth more trials."""


_LOOKS = (_Look(0.3, 0.02, None), _Look(0.6, 0.05, 0.999), _Look(1.0, 0.13, 0.32))


def first_share(schedule: Schedule) -> float:
    """Returns the `look_share` that a schedule starts with."""
    return next((look.share for look in _looks(schedule) if schedule.auto), 1.0)


def next_step(progress: Progress) -> Proposal | None:
    schedule = progress.schedule
    looks = _looks(schedule)
    # The share of the look that is due says which one it is.
    place = next((place for place, look in enumerate(looks) if look.share == schedule.look_share), None)
    if not schedule.auto or schedule.ended_by or place is None:
        return None
    if (done := _is_settled(progress, looks[place])) is not False:
        return Proposal(schedule={"ended_by": "settled"}) if done else None
    level, wanted = _affordable_block(progress, int(looks[place].level))
    if level == looks[place].level and place + 1 < len(looks):
        return Proposal(wanted, "extra", {"look_share": looks[place + 1].share})
    # With no more cells, this look turns out to have been the last.
    used = sum(look.share for look in looks[: place + bool(wanted)])
    ended_by = "budget" if level < looks[place].level else "max_trials"
    return Proposal(wanted, "extra", {"look_share": 1 - used, "ended_by": ended_by})


def _looks(schedule: Schedule) -> list[_Look]:
    looks: list[_Look] = []
    for look in _LOOKS:
        if (level := math.ceil(look.level * schedule.trials)) > (looks[-1].level if looks else 1):
            looks.append(_Look(level, look.share, look.narrow if looks else None))
    return looks


def _is_settled(progress: Progress, look: _Look) -> bool | None:
    """None if the screen answers all gates, so that there is nothing to settle."""
    found = progress.gates
    if not (gates := gates_on_trials(found)):
        return len(found.table.arms) > 1 and have_verdicts(found, found.confidence)
    if not (own := [gate for gate in gates if not found.screen(gate)]):
        return None
    return gates_settled(found, own, Confidence(look.narrow) if look.narrow else None)


def _affordable_block(progress: Progress, most: int) -> tuple[int, dict[Pair, int]]:
    shares = {pair: share for pair, share in _shares(progress).items() if pair not in progress.stuck}
    for level in range(most, 0, -1):
        wanted = progress.up_to({pair: round(level * share) for pair, share in shares.items()})
        price = sum(progress.costs[task] * number for (task, _), number in wanted.items())
        if progress.money_left is None or price <= _AFFORDABLE * progress.money_left:
            break
    return level, wanted


def _shares(progress: Progress) -> dict[Pair, float]:
    """The control's results guide the other arms, and its own trials are spread evenly.

    So no arm's results choose how often that arm runs a task, which would bias its mean.
    """
    table, control = progress.gates.table, progress.control
    shares: Floats = np.ones(len(table.tasks))
    if control in table.arms and any(arm != control for _, arm in progress.pairs):
        cells, size = table.arms[control], len(table.tasks)
        values, costs = cells.values(table.headline), cells.values("cost")
        sizes, means = _by_task(cells.tasks, values, size)
        squares = np.bincount(cells.tasks, np.nan_to_num((values - means[cells.tasks]) ** 2), size)
        spread = float(np.nanvar(values)) if sizes.any() else 0
        shares = trial_shares(squares.astype(float), sizes, spread, _by_task(cells.tasks, costs, size)[1])
    of_task = dict(zip((task.id for task in table.tasks), shares.tolist(), strict=True))
    even = float(shares.mean())
    return {(task, arm): even if arm == control else of_task.get(task, 1) for task, arm in progress.pairs}


def _by_task(tasks: Ints, values: Floats, size: int) -> tuple[Ints, Floats]:
    """Returns how many values each task has, and their mean."""
    known = ~np.isnan(values)
    sizes = np.bincount(tasks[known], minlength=size)
    return sizes, np.where(
        sizes > 0, np.bincount(tasks[known], values[known], size) / np.maximum(sizes, 1), np.nan
    )
