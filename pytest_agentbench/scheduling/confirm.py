"""`--confirm`: runs a surprising failure again until it passes, and if it never does, runs the control too."""

from __future__ import annotations

from pytest_agentbench.analysis.confirmation import Suspects
from pytest_agentbench.scheduling.protocol import Progress, Proposal
from pytest_agentbench.scheduling.reruns import within_patience


def next_step(progress: Progress) -> Proposal | None:
    if not progress.schedule.confirm:
        return None
    suspects, reruns = Suspects(progress.suite, progress.cells), {}
    for pair in suspects.failing:
        passes, failures = suspects.reruns(*pair)
        # Most suspects pass at once, so the first reruns come singly.
        level = (
            failures + 1 if failures < 2 else 4 if failures < 4 else suspects.screening(*pair) + suspects.runs
        )
        reruns[pair] = 0 if passes else level - failures
    of_control = {
        (task, suspects.control): suspects.passes_lacking(task) or 0
        for task, arm in suspects.failing
        if suspects.never_passes(task, arm)
    }
    wanted = within_patience(progress, reruns, "confirm") or within_patience(progress, of_control, "confirm")
    return Proposal(wanted, "confirm") if wanted else None
