"""The tasks on which an arm did worse than its control, each with a cell from before and one from after."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from pytest_agentbench.analysis.conduct import calls_in
from pytest_agentbench.analysis.failures import failure_groups
from pytest_agentbench.llm.transcript import TranscriptEntry
from pytest_agentbench.store.records import Status
from pytest_agentbench.store.results import CellResult, Results
from pytest_agentbench.text import listed

_MOST = 20
_SMALLEST_DROP = 0.5


@dataclass(frozen=True)
class TaskUnderArm:
    """The counts are of all the task's cells that passed or failed, also of those run to confirm."""

    passed: int
    cells: int
    example: str
    did: str
    """The calls and the answer of that cell, in a few words. Empty if they are not stored."""


@dataclass(frozen=True)
class LostTask:
    arm: str
    control: str
    task: str
    confirmed: bool
    """`--confirm` showed it broken. Any other may have been lost by chance."""
    check: str | None
    summary: str
    before: TaskUnderArm
    after: TaskUnderArm


class ArmCells(NamedTuple):
    results: Results
    arm: str
    cells: Sequence[CellResult]


def lost_tasks(ours: ArmCells, theirs: ArmCells, broken: Collection[str]) -> list[LostTask]:
    """Returns the broken tasks or, if there are none, those whose pass rate fell furthest, and by half at least."""
    after, before = _graded_by_task(ours.cells), _graded_by_task(theirs.cells)
    drops = {task: _rate(before[task]) - _rate(after[task]) for task in after if task in before}
    worst_first = sorted(
        (task for task in drops if drops[task] >= _SMALLEST_DROP), key=lambda task: -drops[task]
    )
    found = []
    for task in list(broken or worst_first)[:_MOST]:
        commonest = failure_groups(after[task], ours.results.suites[after[task][0].key.suite].tasks)[0]
        failed = next(cell for cell in after[task] if str(cell.key) == commonest.cells[0])
        passed = [cell for cell in before[task] if cell.outcome.status is Status.PASSED][-1]
        old, new = list(theirs.results.transcript(passed)), list(ours.results.transcript(failed))
        sides = _under_arm(before[task], passed, old, new), _under_arm(after[task], failed, new, old)
        found.append(
            LostTask(ours.arm, theirs.arm, task, bool(broken), commonest.check, commonest.summary, *sides)
        )
    return found


def _graded_by_task(cells: Iterable[CellResult]) -> dict[str, list[CellResult]]:
    found, graded = defaultdict(list), (Status.PASSED, Status.FAILED)
    for cell in cells:
        if cell.outcome.status in graded:
            found[cell.key.task].append(cell)
    return found


def _rate(cells: Sequence[CellResult]) -> float:
    return _passes(cells) / len(cells)


def _passes(cells: Sequence[CellResult]) -> int:
    return [cell.outcome.status for cell in cells].count(Status.PASSED)


def _under_arm(
    cells: Sequence[CellResult],
    example: CellResult,
    entries: Sequence[TranscriptEntry],
    other: Sequence[TranscriptEntry],
) -> TaskUnderArm:
    """`entries` are the example's. The first call that has other arguments on the `other` side is shown with them."""
    calls, others = (
        [(call.get("name", ""), call["text"]) for call in calls_in(each) or ()] for each in (entries, other)
    )
    names = [name for name, _ in calls]
    for place, (ours, theirs) in enumerate(zip(calls, others, strict=False)):
        if ours != theirs:
            names[place] += f" {_short(ours[1])}" * (ours[0] == theirs[0])
            break
    runs = [(name, len([*same])) for name, same in groupby(names)]
    did = [f"called {listed([name + f' x{number}' * (number > 1) for name, number in runs], 6)}"] * bool(runs)
    if calls_in(entries) == []:
        did.append("called no tool")
    if changed := example.outcome.changed:
        did.append(f"changed {listed(changed, 3)}")
    answers = [entry["text"] for entry in entries if entry["role"] in ("agent", "model")]
    if answers and answers[-1].strip():
        did.append(f'said "{_short(answers[-1])}"')
    return TaskUnderArm(_passes(cells), len(cells), str(example.key), "; ".join(did))


def _short(text: str) -> str:
    line = " ".join(text.split())
    return line[:80] + "..." * (len(line) > 80)
