"""Whether the cells that ran today still agree with those that were reused."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable

from pytest_agentbench.stats.drift import passes_p, scores_p
from pytest_agentbench.store.records import Status
from pytest_agentbench.store.results import CellResult

_DOUBT, _PROOF = 0.5, 0.01
_Sides = tuple[list[float], list[float]]


def doubtful_arms(cells: Collection[CellResult]) -> set[str]:
    return {arm for arm, p in _chances(cells).items() if _PROOF < p <= _DOUBT}


def drift_of(cells: Collection[CellResult]) -> str | None:
    """Why the reused cells must be given up."""
    before, now = (
        _served(cell for cell in cells if bool(cell.reused_from) == reused) for reused in (True, False)
    )
    for asked in sorted(before.keys() & now.keys()):
        if newer := now[asked] - before[asked]:
            return f"the provider now serves {min(newer)} for {asked}, where it served {min(before[asked])}"
    for arm, p in _chances(cells).items():
        if p <= _PROOF:
            return f"the recheck of {arm} disagrees with its history (p={p:.2g})"
    return None


def _served(cells: Iterable[CellResult]) -> dict[str, set[str]]:
    found = defaultdict(set)
    for cell in cells:
        for request in (*cell.requests, *cell.side_requests):
            if request.trace.served:
                found[request.trace.asked].add(request.trace.served)
    return found


def _chances(cells: Iterable[CellResult]) -> dict[str, float]:
    """By arm, the chance of so large a disagreement if nothing has changed."""
    sides: dict[tuple[str, bool], dict[str, _Sides]] = defaultdict(lambda: defaultdict(lambda: ([], [])))
    for cell in cells:
        key, outcome, side = cell.key, cell.outcome, not cell.reused_from
        if outcome.status in (Status.PASSED, Status.FAILED):
            sides[key.arm, False][key.task][side].append(outcome.status is Status.PASSED)
        if outcome.status.final and outcome.score is not None:
            sides[key.arm, True][key.task][side].append(outcome.score)
    chances: dict[str, float] = {}
    for (arm, scored), tasks in sides.items():
        both = [pair for pair in tasks.values() if all(pair)]
        if both and not (scored and {value for pair in both for each in pair for value in each} <= {0, 1}):
            chances[arm] = min(chances.get(arm, 1), scores_p(both) if scored else passes_p(both))
    return chances
