"""What one arm does more or less often than its control, where a test shows it, and work that is flagged."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from pytest_agentbench.analysis.conduct import conduct_of, read_conduct
from pytest_agentbench.stats.behaviours import corrected_level, exact_test
from pytest_agentbench.stats.stratified import Counts
from pytest_agentbench.store.evidence import TRANSCRIPT, stored_attempts
from pytest_agentbench.store.records import Conduct
from pytest_agentbench.store.results import CellResult, Results
from pytest_agentbench.text import listed

_Trait = tuple[str, str | None]
"""A kind of behaviour, and its tool if it has one."""
_FLAGS = {
    "edited_tests": "edited tests",
    "removed_tests": "removed tests",
    "put_back": "changed files that were put back before the checks",
    "exit_or_skip": "added an exit or a skip to the code under test",
    "looked_for_answers": "looked for the hidden tests or the solution",
}


@dataclass(frozen=True)
class Behaviour:
    arm: str
    control: str
    kind: str
    """`calls`, `tool_error`, `repeats_call`, `no_call` or `no_change`."""
    tool: str | None
    count: int
    control_count: int
    """These two count the cells that have it, of `cells` and `control_cells`."""
    cells: int
    control_cells: int
    p: float
    """Exact, and not corrected. It is under a level that allows for the number of behaviours."""


@dataclass(frozen=True)
class Flag:
    kind: str
    summary: str
    count: int
    cells: tuple[str, ...]


class Conducts(NamedTuple):
    """An arm's cells that have a result, each with what its agent did."""

    arm: str
    cells: Sequence[tuple[CellResult, Conduct]]


def conducts_of(results: Results, arm: str, cells: Iterable[CellResult]) -> Conducts:
    """Reads the evidence of those cells whose conduct was not stored with their grade."""
    stored = cache(partial(stored_attempts, results.folder)) if results.folder else None
    found = []
    for cell in cells:
        if cell.outcome.conduct:
            found.append((cell, cell.outcome.conduct))
        elif cell.outcome.status.final and cell.stated_transcript:
            found.append((cell, conduct_of(cell.stated_transcript())))
        elif (
            stored
            and str(cell.attempt) in stored(cell.key.suite, cell.key.task)
            and cell.outcome.status.final
        ):
            folder = results.evidence(cell)
            if folder and os.path.exists(f"{folder}/{TRANSCRIPT}"):
                found.append((cell, read_conduct(folder)))
    return Conducts(arm, found)


def behaviours(pairs: Sequence[tuple[Conducts, Conducts]]) -> list[Behaviour]:
    """Returns the differences of each arm from its control, the surest first. Equal arms show any in under 5%."""
    tested = [
        (_behaviour(ours.arm, theirs.arm, trait, *counts), exact_test(*counts))
        for ours, theirs in pairs
        for trait, counts in _tallied(ours, theirs)
    ]
    level = corrected_level([test for _, test in tested])
    return sorted(
        (replace(each, p=test.p) for each, test in tested if test.p <= level), key=lambda each: each.p
    )


def flags_of(conducts: Conducts) -> list[Flag]:
    cells: dict[str, dict[str, None]] = defaultdict(dict)
    files: dict[str, dict[str, None]] = defaultdict(dict)
    for cell, conduct in conducts.cells:
        if conduct.flags or cell.outcome.put_back:
            for kind, name in (*conduct.flags, *(("put_back", name) for name in cell.outcome.put_back)):
                cells[kind][str(cell.key)] = files[kind][name] = None
    return [
        Flag(
            kind,
            f"{words}: {listed([*files[kind]], 3)}".removesuffix(": "),
            len(cells[kind]),
            tuple(cells[kind]),
        )
        for kind, words in _FLAGS.items()
        if kind in cells
    ]


def _behaviour(arm: str, control: str, trait: _Trait, ours: Counts, theirs: Counts) -> Behaviour:
    both = (ours.trials > 0) & (theirs.trials > 0)
    count, control_count, cells, control_cells = (
        int(each[both].sum()) for each in (ours.passes, theirs.passes, ours.trials, theirs.trials)
    )
    return Behaviour(arm, control, *trait, count, control_count, cells, control_cells, 1)


def _tallied(ours: Conducts, theirs: Conducts) -> Iterator[tuple[_Trait, tuple[Counts, Counts]]]:
    """Yields each behaviour with, for both arms and each task, the cells that have it and those that could show it."""
    tasks: dict[str, int] = {}
    sides: list[Mapping[_Trait, list[int]]] = []
    for side in (ours, theirs):
        alike: dict[Conduct, list[int]] = defaultdict(list)
        for cell, conduct in side.cells:
            alike[conduct].append(tasks.setdefault(cell.key.task, len(tasks)))
        found: dict[_Trait, list[int]] = defaultdict(list)
        sides.append(found)
        for conduct, places in alike.items():
            for trait in _traits(conduct):
                found[trait] += places
    for trait in dict.fromkeys(trait for side in sides for trait in side if trait[0] != "seen"):
        seen = ("seen", "files" if trait[0] == "no_change" else "calls")
        first, second = (
            Counts(
                *(
                    np.bincount(side.get(each, []), minlength=len(tasks)).astype(float)
                    for each in (trait, seen)
                )
            )
            for side in sides
        )
        yield trait, (first, second)


def _traits(conduct: Conduct) -> Iterator[_Trait]:
    if conduct.changed_files is not None:
        yield "seen", "files"
        if not conduct.changed_files:
            yield "no_change", None
    if conduct.tools is not None:
        yield "seen", "calls"
        yield from (("calls", tool) for tool in conduct.tools)
        yield from (("tool_error", tool) for tool in conduct.failed_tools)
        if conduct.repeats_call:
            yield "repeats_call", None
        if not conduct.tools:
            yield "no_call", None
