"""`--trials=auto` against a control's history: one more block of the arm, on the tasks that tell most."""

from __future__ import annotations

import numpy as np

from pytest_agentbench.scheduling.protocol import Pair, Progress, Proposal
from pytest_agentbench.stats.stratified import gap, telling_trials

_PASSES = 1.7
_FAR_AHEAD = 0.5
"""In standard errors. An arm whose first trial is this far above the history has hardly ever slipped."""


def next_step(progress: Progress) -> Proposal | None:
    schedule, found = progress.schedule, progress.gates
    if not schedule.auto or schedule.screen_bought or schedule.ended_by == "errors":
        return None
    wanted: dict[Pair, int] = {}
    for screen in filter(None, map(found.screen, found.gates)):
        if screen.clears and (screen.is_slight or gap(screen.ours, screen.history).z >= _FAR_AHEAD):
            continue
        tasks = screen.tallies.tasks
        costs = np.array([progress.costs[task] for task in tasks])
        # Only the history chooses. The arm's own results would bias its pass rate.
        trials = telling_trials(
            screen.history.rates(), costs, _PASSES, np.maximum(schedule.trials - screen.ours.trials, 0)
        )
        for task, number in zip(tasks, trials.tolist(), strict=True):
            wanted[task, screen.arm] = max(number, wanted.get((task, screen.arm), 0))
    wanted = {
        pair: wanted[pair] for pair in progress.pairs if wanted.get(pair) and pair not in progress.stuck
    }
    return Proposal(wanted, "extra", {"screen_bought": True}) if wanted else None
