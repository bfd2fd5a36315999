"""Asks the policies in turn, and numbers the cells that they want."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from pytest_agentbench.scheduling import (
    auto,
    confirm,
    control_recheck,
    errors,
    first_trials,
    follow_up,
    model_version,
    retest,
    screen,
    stop_early,
    upkeep,
)
from pytest_agentbench.scheduling.protocol import Pair, Policy, Progress, Proposal
from pytest_agentbench.store.records import CellKey, Slot, SuiteInfo

POLICIES: tuple[Policy, ...] = (
    first_trials.next_step,
    model_version.next_step,
    upkeep.next_step,
    confirm.next_step,
    control_recheck.next_step,
    errors.next_step,
    screen.next_step,
    follow_up.next_step,
    auto.next_step,
    stop_early.next_step,
    retest.next_step,
)
"""A policy is asked only when none before it wants anything."""


class Decision(NamedTuple):
    suite: SuiteInfo
    """With its schedule brought up to date."""
    cells: Mapping[CellKey, Slot]
    """To run next. None means that the schedule has finished."""
    set_aside: Collection[CellKey]


def decide(progress: Progress, taken: Collection[CellKey]) -> Decision:
    """`taken` are all of the suite's cells that have a number already."""
    set_aside: set[CellKey] = set()
    while step := next(filter(None, (policy(progress) for policy in POLICIES)), None):
        set_aside.update(step.set_aside)
        progress = _after(step, progress)
        if keys := _numbered(step.cells, progress, taken):
            schedule = replace(progress.schedule, step=progress.schedule.step + 1, finished=False)
            slot = Slot(schedule.step, step.role)
            return Decision(replace(progress.suite, schedule=schedule), dict.fromkeys(keys, slot), set_aside)
    return Decision(
        replace(progress.suite, schedule=replace(progress.schedule, finished=True)), {}, set_aside
    )


def _after(step: Proposal, progress: Progress) -> Progress:
    aside = set(step.set_aside)
    suite = replace(
        progress.suite,
        schedule=replace(progress.schedule, **step.schedule),
        settled_after=None if aside else step.settled_after or progress.suite.settled_after,
    )
    cells = [replace(cell, role="screen") if cell.key in aside else cell for cell in progress.cells]
    return replace(progress, suite=suite, cells=cells)


def _numbered(wanted: Mapping[Pair, int], progress: Progress, taken: Collection[CellKey]) -> list[CellKey]:
    last: Counter[Pair] = Counter()
    for key in taken:
        last[key[1:3]] = max(last[key[1:3]], key.trial)
    collected = defaultdict(list)
    for key in sorted(progress.later):
        collected[key[1:3]].append(key)
    keys = []
    for pair, number in wanted.items():
        new = (CellKey(progress.suite.name, *pair, last[pair] + more) for more in range(1, number + 1))
        keys += [*collected[pair], *new][:number]
    return keys
