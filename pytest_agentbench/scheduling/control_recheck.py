"""After a change to something that the arms share, runs the control again on tasks that it used to pass and failed."""

from __future__ import annotations

from pytest_agentbench.analysis.gates.control import ControlCheck
from pytest_agentbench.scheduling.protocol import Progress, Proposal
from pytest_agentbench.scheduling.reruns import within_patience


def next_step(progress: Progress) -> Proposal | None:
    if not (progress.suite.history.shared_changes and progress.suite.gates):
        return None
    check = ControlCheck(progress.suite, progress.cells)
    lacking, done = check.failures_lacking(), progress.count(["confirm"])
    # One task that is shown to have fallen is enough. A pass ends a task's reruns, so they start small.
    wanted = {
        (task, check.control): min(number, 1 + done[task, check.control])
        for task, number in sorted(lacking.items(), key=lambda each: each[1])[:5]
        if all(lacking.values())
    }
    if wanted := within_patience(progress, wanted, "confirm"):
        return Proposal(wanted, "confirm")
    fell = check.complaint() is not None
    return None if fell == progress.schedule.control_fell else Proposal(schedule={"control_fell": fell})
