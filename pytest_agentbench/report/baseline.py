"""Lines an earlier run up with this one, on the tasks that are the same in both."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pytest_agentbench.report.columns import Table, cells_by_arm, table_over
from pytest_agentbench.stats.samples import Ints
from pytest_agentbench.store.results import Results


@dataclass(frozen=True)
class Baseline:
    run: str
    table: Table
    """The earlier run's cells on the shared tasks, numbered as in this run."""
    shared: Ints
    changed: tuple[str, ...]
    added: tuple[str, ...]
    removed: tuple[str, ...]
    sequential: bool


def line_up(earlier: Results | None, suite: str, table: Table) -> Baseline | None:
    if earlier is None or suite not in earlier.suites:
        return None
    info, arms = earlier.suites[suite], cells_by_arm(earlier, suite)
    before = {cell.key.task for cells in arms.values() for cell in cells}
    hashes = {name: task.hash for name, task in info.tasks.items()}
    common = [task for task in table.tasks if task.id in before]
    # An external table has no hashes, so its tasks are taken on trust.
    changed = [task.id for task in common if task.hash and hashes.get(task.id, "") not in ("", task.hash)]
    same = {task.id for task in common}.difference(changed)
    return Baseline(
        run=earlier.run.id,
        table=table_over(table.tasks, arms, same).until(info.settled_after),
        shared=np.array([index for index, task in enumerate(table.tasks) if task.id in same], dtype=np.int64),
        changed=tuple(changed),
        added=tuple(task.id for task in table.tasks if task.id not in before),
        removed=tuple(sorted(before.difference(task.id for task in table.tasks))),
        sequential=earlier.run.stop_early,
    )
