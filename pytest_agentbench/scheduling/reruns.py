"""What the policies share that run a task until they have enough results of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from pytest_agentbench.scheduling.protocol import Pair, Progress
from pytest_agentbench.store.records import Role

_MOST_LOST = 2


def within_patience(progress: Progress, wanted: Mapping[Pair, int], role: Role) -> dict[Pair, int]:
    """Leaves out the pairs whose cells of this role keep ending with no result, and those that were deselected."""
    lost = Counter(
        cell.key[1:3] for cell in progress.cells if cell.role == role and not cell.outcome.status.final
    )
    open_pairs = set(progress.pairs) - progress.stuck
    return {
        pair: number
        for pair, number in wanted.items()
        if number > 0 and pair in open_pairs and lost[pair] < _MOST_LOST
    }
