"""`--reuse --trials=auto` on one arm keeps up its history, in which the results of its earlier versions count."""

from __future__ import annotations

from pytest_agentbench.analysis.gates.control import LEAST_WINDOW
from pytest_agentbench.scheduling.protocol import Progress, Proposal


def next_step(progress: Progress) -> Proposal | None:
    suite, schedule = progress.suite, progress.schedule
    if not (schedule.auto and schedule.screens and len(suite.arms) == 1):
        return None
    least = min(LEAST_WINDOW, schedule.trials)
    levels = {
        (task, arm): least - len(suite.history.window.get(task, ""))
        for task, arm in progress.pairs
        if suite.tasks[task].checked and (task, arm) not in progress.stuck
    }
    wanted = progress.up_to(levels)
    return Proposal(wanted) if wanted else None
