"""Runs today's control on tasks that an arm fails, where history cannot say whether the control passes them.

Such a task is new, or the control has only lately come to pass it. Without this, a pull request could undo that unseen.
"""

from __future__ import annotations

from pytest_agentbench.analysis.tallies import Tallies
from pytest_agentbench.scheduling.protocol import Progress, Proposal
from pytest_agentbench.scheduling.reruns import within_patience
from pytest_agentbench.stats.confirming import LEAST_HISTORY, is_steady
from pytest_agentbench.store.records import COUNTED_ROLES


def next_step(progress: Progress) -> Proposal | None:
    suite, schedule, control = progress.suite, progress.schedule, progress.control
    screens = [screen for gate in progress.gates.gates if (screen := progress.gates.screen(gate))]
    names_tasks = schedule.confirm and suite.history.exists
    if not (names_tasks or any(not screen.shows_noise for screen in screens)):
        return None
    tallies, wanted = Tallies(suite, progress.cells), {}
    own = tallies.of(control, (*COUNTED_ROLES, "screen"))
    for arm in {arm for _, arm in progress.pairs} - {control}:
        ours = tallies.of(arm, (*COUNTED_ROLES, "screen"))
        for task, passes, trials, its_passes, its_trials in zip(tallies.tasks, *ours, *own, strict=True):
            before = suite.history.totals.get(task, (0, 0))
            is_open = before[1] < LEAST_HISTORY or (screens and not (names_tasks and is_steady(*before)))
            if is_open and trials and not passes and its_passes == its_trials < LEAST_HISTORY:
                wanted[task, control] = 1
    wanted = within_patience(progress, wanted, "screen")
    return Proposal(wanted, "screen") if wanted else None
