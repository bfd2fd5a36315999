"""Aligns an earlier run with this one, on the tasks that are the same in both."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pytest_agentbench.analysis.columns import Table, cells_by_arm, table_over
from pytest_agentbench.stats.confidence import Confidence
from pytest_agentbench.stats.samples import Ints
from pytest_agentbench.store import fingerprint
from pytest_agentbench.store.records import FORMAT, RunInfo, SuiteInfo
from pytest_agentbench.store.results import Results


@dataclass(frozen=True)
class Baseline:
    run: RunInfo
    table: Table
    """The earlier run's cells on the shared tasks, numbered as in this run."""
    shared: Ints
    changed: tuple[str, ...]
    added: tuple[str, ...]
    removed: tuple[str, ...]
    confidence: Confidence
    warnings: tuple[str, ...] = ()

    def joined(self, ours: Confidence) -> Confidence:
        """What holds however each of the two runs was stopped."""
        theirs = self.confidence
        return replace(
            ours, family=max(ours.family, theirs.family), sequential=ours.sequential or theirs.sequential
        )


def baseline_pairs(arms: Sequence[str], earlier: Sequence[str]) -> list[tuple[str, str]]:
    """Pairs each arm with its earlier self: the arm of its name, or else the same arm at another `ref`.

    Where no arm has one, an earlier run of a single arm stands for all, as the log of another model does.
    """
    pairs = []
    for arm in arms:
        selves = (name for name in earlier if without_ref(name) == without_ref(arm))
        if found := arm if arm in earlier else next(selves, None):
            pairs.append((arm, found))
    return pairs or [(arm, earlier[0]) for arm in arms if len(earlier) == 1]


def without_ref(arm: str) -> str:
    """Returns `B` for `B:main`. The colon of `B@llama:8b` belongs to its model."""
    name = arm.partition(":")[0]
    return arm if "@" in name else name


def confidence_of(run: RunInfo, suite: SuiteInfo) -> Confidence:
    if suite.schedule and suite.schedule.auto:
        return Confidence(family=1 / suite.schedule.look_share)
    return Confidence(sequential=run.stop_early)


def align_baseline(earlier: Results | None, suite: str, table: Table) -> Baseline | None:
    if earlier is None or suite not in earlier.suites:
        return None
    info, arms = earlier.suites[suite], cells_by_arm(earlier, suite)
    before = {cell.key.task for cells in arms.values() for cell in cells}
    common = [task for task in table.tasks if task.id in before]
    # An external table has no fingerprints, so its tasks are taken on trust.
    known = [(was, task) for task in common if task.hash and (was := info.tasks.get(task.id)) and was.hash]
    changes = {task.id: fingerprint.changes(was, task) for was, task in known if was.hash != task.hash}
    changed = [task for task, parts in changes.items() if parts - {fingerprint.JAIL, fingerprint.SOLUTION}]
    warnings = [
        f"The baseline was stored in format {earlier.run.format}, where {figure.warning}."
        for figure in fingerprint.CHANGED_FIGURES
        if (earlier.run.format or FORMAT) < figure.since_format
        and any(
            figure.affects(info.tasks[cell.key.task], cell.outcome) for each in arms.values() for cell in each
        )
    ]
    if any(fingerprint.JAIL in parts for parts in changes.values()):
        warnings.append(f"The baseline ran in another kind of jail ({info.jail}).")
    same = {task.id for task in common}.difference(changed)
    return Baseline(
        run=earlier.run,
        table=replace(table_over(table.tasks, arms, same), uneven=info.uneven).until(info.settled_after),
        shared=np.array([index for index, task in enumerate(table.tasks) if task.id in same], dtype=np.int64),
        changed=tuple(changed),
        added=tuple(task.id for task in table.tasks if task.id not in before),
        removed=tuple(sorted(before.difference(task.id for task in table.tasks))),
        confidence=confidence_of(earlier.run, info),
        warnings=tuple(warnings),
    )
