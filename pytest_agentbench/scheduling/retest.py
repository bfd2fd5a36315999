"""Runs both arms afresh when a comparison with earlier results has not passed. Only these cells can fail it."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from pytest_agentbench.analysis.comparisons import compare_all, matches_of
from pytest_agentbench.analysis.gates.screening import RETEST_LOOKS, Screen
from pytest_agentbench.scheduling.auto import first_share
from pytest_agentbench.scheduling.protocol import Progress, Proposal
from pytest_agentbench.stats.stratified import gap, telling_trials
from pytest_agentbench.store.records import COUNTED_ROLES

_FEWEST_TASKS = 12
"""A smaller suite gets as many cells as one of this size, since a few passes over it would show nothing."""


def next_step(progress: Progress) -> Proposal | None:
    schedule, found = progress.schedule, progress.gates
    if not schedule.screens or schedule.ended_by == "errors":
        return None
    screens = [screen for gate in found.gates if (screen := found.screen(gate))]
    doubted = [gate for gate in found.gates if found.needs_retest(gate)]
    only = found.screen(doubted[0]) if len(doubted) == 1 else None
    if only and schedule.auto and only.shows_noise and not any(screen.retested for screen in screens):
        return _targeted_block(progress, only, 0)
    if arms := [arm for gate in doubted for arm in found.arms_of(gate)] or _shown_worse(progress):
        return _whole(progress, arms)
    for screen in screens:
        if screen.retested and -screen.look.fails_at <= gap(*screen.fresh()).z < -screen.look.passes_from:
            return _targeted_block(progress, screen, schedule.retest_blocks)
    return None


def _shown_worse(progress: Progress) -> list[str]:
    """With no gate, the verdict itself is what must not rest on earlier results."""
    table = progress.gates.table
    apart = [
        each for each in matches_of(table, progress.suite.compare) if table.ran_apart(each.arm, each.control)
    ]
    compared = [] if progress.suite.gates else compare_all(apart, [table.headline], progress.gates.confidence)
    return [arm for each in compared if each.high < 0 for arm in (each.arm, each.control)]


def _whole(progress: Progress, arms: Collection[str]) -> Proposal:
    """Starts the schedule over for these arms. The other policies then buy their cells."""
    schedule = progress.schedule
    new = {schedule.same_as.get(arm, arm) for arm in arms}.difference(schedule.retested)
    return Proposal(
        schedule={
            "retested": (*schedule.retested, *sorted(new)),
            "look_share": first_share(schedule),
            "ended_by": None,
        },
        set_aside=[cell.key for cell in progress.cells if cell.key.arm in new and cell.role in COUNTED_ROLES],
    )


def _targeted_block(progress: Progress, screen: Screen, number: int) -> Proposal:
    tasks, (ours, theirs) = screen.tallies.tasks, screen.fresh()
    of_control = screen.history.plus(theirs).rates()
    # A task that the control passes and the arm fails tells as much as a noisy one.
    rates = (of_control + screen.ours.plus(ours).rates(of_control, weight=6)) / 2
    open_pairs = set(progress.pairs) - progress.stuck
    is_open = np.array([{(task, screen.arm), (task, screen.control)} <= open_pairs for task in tasks])
    trials = telling_trials(
        rates,
        np.array([progress.costs[task] for task in tasks]),
        RETEST_LOOKS[number].passes * max(_FEWEST_TASKS / len(tasks), 1),
        is_open * float(progress.schedule.trials),
    )
    if not (trials.any() or screen.retested):
        return _whole(progress, (screen.arm, screen.control))
    cells = {
        (task, arm): each
        for task, each in zip(tasks, trials.tolist(), strict=True)
        for arm in (screen.control, screen.arm)
    }
    return Proposal(cells, "retest", {"retest_blocks": number + 1})
