"""Why an arm did as it did, in plain words, for `agentbench explain` and the top of every report."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from pytest_agentbench.analysis import figures
from pytest_agentbench.analysis.behaviour import Behaviour
from pytest_agentbench.analysis.failures import NO_CAUSE, task_of
from pytest_agentbench.analysis.findings import SuiteFindings
from pytest_agentbench.analysis.lost_tasks import LostTask
from pytest_agentbench.report.sentences import all_comparisons
from pytest_agentbench.text import count

MOST_IN_PAGE = 50
_MOST_ARMS = 2
_BEHAVIOURS = {
    "calls": "called {}",
    "tool_error": "got an error from {}",
    "repeats_call": "repeated a call with the same arguments",
    "no_call": "made no tool call",
    "no_change": "changed no file",
}


class WhyItem(NamedTuple):
    text: str
    details: Sequence[str] = ()
    cell: str = ""
    """An example, as `agentbench show` takes it."""
    message: str = ""
    """That cell's."""
    address: Mapping[str, str] = {}
    """What shows its cells in the page."""


class WhySection(NamedTuple):
    kind: Literal["tasks", "behaviour", "failures", "flags"]
    title: str
    items: Sequence[WhyItem]
    note: str = ""
    left_out: int = 0

    def first(self, most: int) -> WhySection:
        return self._replace(items=self.items[:most], left_out=max(len(self.items) - most, 0))


def all_sections(suite: SuiteFindings, arms: Collection[str] | None = None) -> list[WhySection]:
    arms = suite.arms if arms is None else arms
    found = (*_lost(suite, arms), _behaviour(suite, arms), *_failures(suite, arms), _flags(suite, arms))
    return [section for section in found if section.items]


def top_sections(suite: SuiteFindings, most: int = sys.maxsize) -> list[WhySection]:
    """Returns those that lead a report. Failures are told of the arms that did worse, or else of those under test."""
    worse = [
        each.arm for each in all_comparisons(suite) if each.verdict == "worse" and each.kind == "difference"
    ]
    worse += [name for name, arm in suite.arms.items() if arm.broken_tasks]
    tested = list(suite.arms)[len(suite.arms) > 1 :]
    tested = tested if len(tested) <= _MOST_ARMS or is_red(suite) else []
    arms = list(dict.fromkeys(worse or tested))[:_MOST_ARMS]
    lost = _lost(suite, arms if worse or is_red(suite) else ())
    explained = [name for name in arms if any(each.summary != NO_CAUSE for each in suite.arms[name].failures)]
    found = (*lost, _behaviour(suite, suite.arms), *_failures(suite, explained), _flags(suite, suite.arms))
    return [section.first(most) for section in found if section.items]


def is_red(suite: SuiteFindings) -> bool:
    return any(gate.outcome != "passed" for gate in suite.gates)


def red_first(suites: Mapping[str, SuiteFindings]) -> list[tuple[int, str, SuiteFindings]]:
    """Returns each suite with its place and its name."""
    places = [(place, name, suite) for place, (name, suite) in enumerate(suites.items())]
    return sorted(places, key=lambda each: not is_red(each[2]))


def cell_groups(suite: SuiteFindings) -> Iterator[tuple[str, str, list[str]]]:
    """Yields the key, the label and the tasks of each filter that a `WhyItem` leads to."""
    for name, arm in suite.arms.items():
        for place, group in enumerate(() if arm.same_as else arm.failures[:MOST_IN_PAGE]):
            label = f"{name}: {_failure(group.check, group.summary)}"
            yield f"failure:{name}:{place + 1}", label, [task_of(cell, name) for cell in group.cells]
        for flag in arm.flags:
            yield (
                f"flag:{name}:{flag.kind}",
                f"{name} {flag.summary}",
                [task_of(cell, name) for cell in flag.cells],
            )


def _failure(check: str | None, summary: str) -> str:
    return summary if check is None else f"{summary} (check {check})"


def _lost(suite: SuiteFindings, arms: Collection[str]) -> Iterator[WhySection]:
    for (arm, control, confirmed), tasks in groupby(
        suite.lost_tasks, lambda each: (each.arm, each.control, each.confirmed)
    ):
        if arm in arms:
            title = (
                f"Tasks that {arm} broke"
                if confirmed
                else f"Tasks on which {arm} fell furthest below {control}"
            )
            note = "" if confirmed else "A single task can fall by chance."
            yield WhySection("tasks", title, list(map(_lost_task, tasks)), note)


def _lost_task(lost: LostTask) -> WhyItem:
    before, after = lost.before, lost.after
    counts = f"{lost.arm} passed {after.passed} of {after.cells}, and {lost.control} {before.passed} of {before.cells}"
    details = [f"Why: {_failure(lost.check, lost.summary)}."] * (lost.summary != NO_CAUSE)
    details += [f"{when}: {side.did}" for when, side in (("Before", before), ("After", after)) if side.did]
    trial, beside = (side.example.rpartition("-")[2][:-1] for side in (after, before))
    address = {
        "task": lost.task,
        "arm": lost.arm,
        "trial": trial,
        "beside": lost.control,
        "beside_trial": beside,
    }
    return WhyItem(f"{lost.task}: {counts}.", details, after.example, address=address)


def _behaviour(suite: SuiteFindings, arms: Collection[str]) -> WhySection:
    noun = "task" if suite.trials == 1 else "cell"
    items = [WhyItem(_difference(each, noun)) for each in suite.behaviour if each.arm in arms]
    return WhySection(
        "behaviour", "Differences in behaviour", items, "They are not shown to cause the results."
    )


def _difference(each: Behaviour, noun: str) -> str:
    theirs = f"{each.control_count:,}" + f" of {each.control_cells:,}" * (each.control_cells != each.cells)
    return (
        f"{each.arm} {_BEHAVIOURS[each.kind].format(each.tool)} in {each.count:,} of {count(each.cells, noun)};"
        f" {each.control} in {theirs if each.control_count else 'none'} ({figures.p_value(each.p)})."
    )


def _failures(suite: SuiteFindings, arms: Collection[str]) -> Iterator[WhySection]:
    for name in arms:
        arm = suite.arms[name]
        items = [
            WhyItem(
                f"{count(group.count, 'cell')}: {_failure(group.check, group.summary)}",
                cell=group.cells[0],
                message=group.example,
                address={"filter": f"failure:{name}:{place + 1}"},
            )
            for place, group in enumerate(() if arm.same_as else arm.failures)
        ]
        yield WhySection("failures", f"Why {name} failed {count(arm.failed, 'cell')}", items)


def _flags(suite: SuiteFindings, arms: Collection[str]) -> WhySection:
    items = [
        WhyItem(
            f"In {count(flag.count, 'cell')}, {name} {flag.summary}.",
            cell=flag.cells[0],
            address={"filter": f"flag:{name}:{flag.kind}"},
        )
        for name in arms
        for flag in suite.arms[name].flags
    ]
    return WhySection("flags", "Work that a person should look at", items)
