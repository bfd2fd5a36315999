"""Gives each task its first trials under each arm, as far as reused results have not."""

from __future__ import annotations

from pytest_agentbench.analysis.confirmation import BROKEN_TASKS
from pytest_agentbench.analysis.gates.parsing import parse_gate
from pytest_agentbench.analysis.gates.screening import no_worse_arm
from pytest_agentbench.scheduling.protocol import Progress, Proposal
from pytest_agentbench.stats.confirming import LEAST_HISTORY
from pytest_agentbench.store.records import SuiteInfo


def next_step(progress: Progress) -> Proposal | None:
    schedule = progress.schedule
    if not schedule.uneven:  # Its first trials are the cells that pytest collected.
        return None
    known = {(task, progress.control) for task in known_from_history(progress.suite)}
    level = 1 if schedule.auto or schedule.stop_early else schedule.trials
    wanted = progress.up_to({pair: level for pair in progress.pairs if pair not in known})
    return Proposal(wanted) if wanted else None


def known_from_history(suite: SuiteInfo) -> set[str]:
    """Returns the tasks that the control need not run, since its earlier versions tell all that the gates ask."""
    schedule, control, history = suite.schedule, suite.arms[0].name, suite.history
    if schedule is None or len(suite.arms) < 2 or schedule.same_as or control in schedule.retested:
        return set()
    gates = [parse_gate(text, suite) for text in suite.gates]
    on_control = [
        gate
        for gate in gates
        if any(each.metric != BROKEN_TASKS and each.arm in (None, control) for each in gate.references)
    ]
    if schedule.auto and on_control and all(no_worse_arm(gate, suite) for gate in on_control):
        return {
            task for task, marks in history.window.items() if len(marks) >= LEAST_HISTORY and schedule.screens
        }
    if schedule.confirm and not on_control and (gates if schedule.auto else schedule.trials == 1):
        return {task for task, (_, trials) in history.totals.items() if trials >= LEAST_HISTORY}
    return set()
