"""Stops buying trials when some tasks only ever end in errors, and the gates cannot be answered without them."""

from __future__ import annotations

from pytest_agentbench.analysis.stopping import gates_on_trials
from pytest_agentbench.scheduling.protocol import Progress, Proposal
from pytest_agentbench.stats.confidence import Confidence

_IN_THE_END = Confidence(alpha=0.32)
"""Gives about the interval that the remaining trials would lead to."""


def next_step(progress: Progress) -> Proposal | None:
    schedule, found = progress.schedule, progress.gates
    is_needed = (
        bool(progress.stuck) and (schedule.auto or schedule.screens) and schedule.ended_by in (None, "errors")
    )
    is_blocked = is_needed and any(
        not screen.clears
        if (screen := found.screen(gate))
        else "undecided" in found.evaluator(_IN_THE_END).outcomes(gate)
        for gate in gates_on_trials(found)
        if any(arm in found.arms_of(gate) for _, arm in progress.stuck)
    )
    if is_blocked == (schedule.ended_by == "errors"):
        return None
    return Proposal(schedule={"ended_by": "errors" if is_blocked else None})  # A resume may have mended them.
