"""Gives up reused results once a provider is seen to serve another version of a model than it did for them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from pytest_agentbench.scheduling.protocol import Progress, Proposal
from pytest_agentbench.store.records import COUNTED_ROLES
from pytest_agentbench.store.results import CellResult


def next_step(progress: Progress) -> Proposal | None:
    reused = [cell for cell in progress.cells if cell.reused_from and cell.role in COUNTED_ROLES]
    before, now = _served(reused), _served(cell for cell in progress.cells if not cell.reused_from)
    for asked in sorted(before.keys() & now.keys()):
        if newer := now[asked] - before[asked]:
            why = f"the provider now serves {min(newer)} for {asked}, where it served {min(before[asked])}"
            arms = tuple(arm.name for arm in progress.suite.arms)
            return Proposal(
                schedule={"drift": why, "retested": arms}, set_aside=[cell.key for cell in reused]
            )
    return None


def _served(cells: Iterable[CellResult]) -> dict[str, set[str]]:
    found = defaultdict(set)
    for cell in cells:
        for request in (*cell.requests, *cell.side_requests):
            if request.trace.served:
                found[request.trace.asked].add(request.trace.served)
    return found
