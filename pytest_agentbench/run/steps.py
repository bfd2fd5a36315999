"""A schedule as a list of steps, and the cells that each step may choose from.

Every cell that could be needed has its step before anything runs. pytest's items come in that order, so a worker
only ever waits for items before its own, however they are handed out.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Literal, NamedTuple

from pytest_agentbench.run.schedule import sampled
from pytest_agentbench.stats.confirming import TOLERATED, runs_needed
from pytest_agentbench.store.records import CellKey, Role, Schedule, Slot, SuiteInfo

Pair = tuple[str, str]
"""A task and an arm."""
_SECOND_RECHECK = 4
_LOOKS = ((0.3, 0.02, None), (0.6, 0.05, 0.999), (1.0, 0.13, 0.32))
"""For each block of `auto`: its share of `max_trials`, and then the `share` and `hopeless` of the look before it."""


class Step(NamedTuple):
    kind: Literal["first", "recheck", "replace", "rerun", "control", "refresh", "trial", "look"]
    level: int = 0
    """How many cells a task has under an arm once this step is done, at most. Of reruns, if it confirms."""
    room: int = 0
    """How many it may add."""
    share: float = 0
    """Of the 5% error, for the look before it. The last look gets all that is left."""
    hopeless: float | None = None
    """The error of the narrow interval with which a gate that passes is not worth more trials."""


def steps_of(suite: SuiteInfo) -> list[Step]:
    schedule = suite.schedule or Schedule()
    first = 1 if schedule.auto or schedule.stop_early else schedule.trials
    steps = [Step("first", first), Step("recheck"), Step("replace", first, first)]
    if schedule.confirm:
        runs = runs_needed(len(suite.tasks) * (len(suite.arms) - 1))
        steps += [
            Step("rerun", 1, 1),
            Step("rerun", 2, 1),
            Step("rerun", 4, 2),
            Step("rerun", runs + 1, runs - 2),
        ]
        steps += [Step("control", room=room) for room in (runs - TOLERATED, TOLERATED, TOLERATED)]
        steps.append(Step("refresh", first, first))
    if schedule.auto:
        reached = 1
        for part, share, hopeless in _LOOKS:
            if (level := math.ceil(part * schedule.trials)) > reached:
                steps.append(Step("look", level, level - reached, share, hopeless if reached > 1 else None))
                reached = level
    elif schedule.stop_early:
        steps += [Step("trial", trial, 1) for trial in range(2, schedule.trials + 1)]
    return steps


def is_fixed(schedule: Schedule | None) -> bool:
    """Whether its cells are those that pytest collected."""
    return schedule is None or not (schedule.uneven or schedule.confirm)


def fixed_slots(suite: SuiteInfo, keys: Iterable[CellKey]) -> dict[CellKey, Slot]:
    later = {
        step.level: Slot(number, "extra")
        for number, step in enumerate(steps_of(suite))
        if step.kind == "trial"
    }
    return {key: later.get(key.trial, Slot()) for key in keys}


def lay_out(
    suite: SuiteInfo,
    pairs: Iterable[Pair],
    reused: Mapping[Pair, int],
    rechecks: Mapping[str, float],
    unbought: Collection[Pair],
    seed: int,
) -> dict[CellKey, Slot]:
    """All cells but the reused ones, which take each pair's first trials.

    `rechecks` has the share of its tasks to run again for each arm, and the `unbought` pairs get no first trial.
    """
    steps, control = steps_of(suite), suite.arms[0].name
    first: set[Pair] = set()
    second: Counter[Pair] = Counter()
    for arm, share in rechecks.items():
        tasks = sampled([task for (task, its), cells in reused.items() if its == arm and cells], seed)
        if size := math.ceil(share * len(tasks) - 1e-9):
            first.update((task, arm) for task in tasks[:size])
            second.update(
                (tasks[(size + place) % len(tasks)], arm) for place in range(max(size, _SECOND_RECHECK))
            )
    slots: dict[CellKey, Slot] = {}
    for pair in pairs:
        (task, arm), have = pair, reused.get(pair, 0)
        lacking = 0 if pair in unbought else max(steps[0].level - have, 0)
        own = [Slot()] * lacking or [Slot(role="recheck")] * (pair in first)
        for number, step in enumerate(steps[1:], 1):
            role: Role = (
                "confirm"
                if step.kind in ("rerun", "control")
                else "trial"
                if step.kind == "replace"
                else "extra"
            )
            rooms = {
                "recheck": second[pair],
                "replace": step.room * bool(have),
                "rerun": step.room * (arm != control and suite.tasks[task].checked),
                "control": step.room * (arm == control and suite.tasks[task].checked),
                "refresh": step.room * (arm == control and bool(have)),
            }
            own += [Slot(number, role, needed=False)] * rooms.get(step.kind, step.room)
        slots |= {CellKey(suite.name, task, arm, trial): slot for trial, slot in enumerate(own, have + 1)}
    return slots
