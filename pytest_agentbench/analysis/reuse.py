"""What a suite took from earlier runs, and what its schedule bought besides."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from pytest_agentbench.analysis.spending import spending_of
from pytest_agentbench.store.records import ArmReuse, RunInfo
from pytest_agentbench.store.results import CellResult


@dataclass(frozen=True)
class Reused:
    cells: int
    runs: tuple[str, ...]
    oldest_seconds: float | None
    newest_seconds: float | None
    """Their ages when this run began."""
    saved_usd: float
    """What they cost when they ran, as far as that is known."""
    regraded: int
    fresh: Mapping[str, int]
    """The cells that ran here, by role."""
    lacking: Mapping[str, tuple[str, ...]]
    """From each reason why cells had to run to their tasks."""


def describe_reuse(found: ArmReuse, cells: Sequence[CellResult], run: RunInfo) -> Reused:
    reused = [cell for cell in cells if cell.reused_from]
    began = datetime.fromisoformat(run.started).timestamp() if run.started else 0
    oldest, newest = (
        max(began - when, 0) if when and reused else None for when in (found.oldest, found.newest)
    )
    paid = [each for cell in reused for each in (*cell.requests, *cell.side_requests) if each.reused]
    return Reused(
        cells=len(reused),
        runs=tuple(dict.fromkeys(cell.reused_from for cell in reused if cell.reused_from)),
        oldest_seconds=oldest,
        newest_seconds=newest,
        saved_usd=spending_of(paid).known_usd,
        regraded=found.regraded if reused else 0,
        fresh=Counter(cell.role for cell in cells if cell.attempt and not cell.reused_from),
        lacking=found.lacking,
    )
