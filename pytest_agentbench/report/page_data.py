"""What the page's script is given, in `report.html` and by the viewer alike: the grid, and one cell's evidence."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from pytest_agentbench.analysis import figures
from pytest_agentbench.analysis.findings import SuiteFindings
from pytest_agentbench.analysis.usage import all_figures, cell_figures
from pytest_agentbench.report.evidence_excerpts import excerpts_of
from pytest_agentbench.report.steps import ShownStep, shortened, steps_of
from pytest_agentbench.report.why import cell_groups
from pytest_agentbench.store.evidence import EXCHANGES, TRANSCRIPT, evidence_path
from pytest_agentbench.store.records import COUNTED_ROLES, IN_PROGRESS, RUNNING, CheckResult, Status
from pytest_agentbench.store.results import CellResult, Results
from pytest_agentbench.text import clip, printable

BASELINE = "baseline."
"""Starts the name of a baseline's column."""
_FIGURES = ("score", "seconds", "cost", "tokens")
CELL_FIELDS = ("order", "column", "trial", "status", "reason", *_FIGURES, "reused", "purpose", "uncounted")
_ROLES = {
    "recheck": "run to see drift",
    "confirm": "run to confirm, and in no figure",
    "screen": "run to choose which tasks to retest, and in no figure",
    "retest": "run afresh beside the other arm, and only in that comparison",
}
LETTERS = dict(zip(Status, "PFMEN", strict=True))


class Column(NamedTuple):
    name: str
    role: str
    before: str | None = None
    """The baseline's column that it is compared with."""


def columns_of(arms: Sequence[str], suite: SuiteFindings | None) -> list[Column]:
    compared = suite.baseline.comparisons if suite and suite.baseline else ()
    before = {each.arm: each.control for each in compared}
    own = [
        Column(arm, "control" if place == 0 and len(arms) > 1 else "", before.get(arm))
        for place, arm in enumerate(arms)
    ]
    return [*(Column(name, "baseline") for name in dict.fromkeys(before.values())), *own]


def grid_of(
    results: Results, name: str, suite: SuiteFindings | None, baseline: Results | None
) -> dict[str, object]:
    """`suite` is None while the run is going."""
    info = results.suites[name]
    own = [cell for cell in results.cells if cell.key.suite == name]
    arms = list(suite.arms if suite else (arm.name for arm in info.arms))
    columns = columns_of(arms, suite if baseline else None)
    planned = {cell.key.task for cell in own}
    tasks = dict.fromkeys(
        [*(task for task in info.tasks if task in planned), *(cell.key.task for cell in own)]
    )
    rows: dict[str, list[list[object]]] = {task: [] for task in tasks}
    places = {column.name: place for place, column in enumerate(columns)}
    same_as = info.schedule.same_as if info.schedule else {}
    columns_of_arm: dict[str, list[int]] = {}
    for arm in arms:
        columns_of_arm.setdefault(same_as.get(arm, arm), []).append(places[arm])
    for cell in own:
        for place in columns_of_arm.get(cell.key.arm, ()):
            rows[cell.key.task].append(cell_row(cell, place))
    changed = set(suite.baseline.changed if suite and suite.baseline else ())
    for cell in baseline.cells if baseline else ():
        key = cell.key
        if (
            key.suite == name
            and key.task in rows
            and key.task not in changed
            and BASELINE + key.arm in places
        ):
            rows[key.task].append(cell_row(cell, places[BASELINE + key.arm], -cell.order))
    tags = {task: [printable(tag) for tag in info.tasks[task].tags] for task in tasks if task in info.tasks}
    numbers = {task: number for number, task in enumerate(rows)}
    return {
        "name": name,
        "columns": [column._asdict() for column in columns],
        "scored": suite is not None and suite.headline == "score",
        "broken": [task for arm in suite.arms.values() for task in arm.broken_tasks or ()] if suite else [],
        "groups": [
            {"key": key, "label": printable(label[:120]), "tasks": sorted({numbers[task] for task in named})}
            for key, label, named in (cell_groups(suite) if suite else ())
        ],
        "shown": {text: printable(text) for text in (*places, *tasks) if printable(text) != text},
        "fields": CELL_FIELDS,
        "tasks": [
            {
                "name": task,
                "tags": tags.get(task, []) + ["changed since the baseline"] * (task in changed),
                "rows": cells,
            }
            for task, cells in rows.items()
        ],
    }


def cell_row(cell: CellResult, column: int, number: int | None = None) -> list[object]:
    """Returns the values of `CELL_FIELDS`, less the empty ones at the end, since there may be 100,000 rows."""
    outcome = cell.outcome
    known = all_figures(cell) if outcome.metrics else cell_figures(cell)  # The same here, and quicker.
    fields: list[object] = [number or cell.order, column, cell.key.trial, LETTERS[outcome.status]]
    fields.append(outcome.reason and printable(outcome.reason))
    fields += [
        None if (value := known.get(each)) is None else round(value, 9 if each == "cost" else 4)
        for each in _FIGURES
    ]
    fields += [cell.reused_from and printable(cell.reused_from), _ROLES.get(cell.role)]
    fields.append(cell.role not in COUNTED_ROLES or None)
    while fields[-1] is None:
        fields.pop()
    return fields


def steps_in(results: Results, cell: CellResult) -> list[ShownStep]:
    folder = results.evidence(cell)
    if folder and cell.outcome.reason == RUNNING and not (folder / TRANSCRIPT).exists():
        from pytest_agentbench.gateway.partial_transcript import entries_so_far

        return steps_of(entries_so_far(folder / EXCHANGES, cell.requests), cell.requests)
    return steps_of(results.transcript(cell), cell.requests)


def evidence_of(
    results: Results, cell: CellResult, steps: Sequence[ShownStep], limit: int, shared: Collection[str] = ()
) -> dict[str, object]:
    """Each part is cut to about `limit` characters. `shared` are the keys of steps that the other arms have too."""
    outcome, folder, excerpts = cell.outcome, results.evidence(cell), excerpts_of(results, cell, limit)
    recorded = {
        **outcome.labels,
        **{name: figures.figure(name, value) for name, value in outcome.metrics.items()},
    }
    task = results.suites[cell.key.suite].tasks.get(cell.key.task)
    has_ended = outcome.reason not in IN_PROGRESS and outcome.status.final
    return {
        "detail": excerpts.detail,
        "recorded": printable(clip(", ".join(f"{name}: {word}" for name, word in recorded.items()), limit)),
        "checks": list(_checks(outcome.checks, excerpts.log, task.rubrics if task else {})),
        "diff": excerpts.diff if folder and has_ended else None,
        "steps": list(shortened(steps, limit, shared)),
        "requests": excerpts.requests,
        "folder": folder and str(evidence_path(cell.key, cell.attempt or 0)),
    }


def _checks(
    checks: Sequence[CheckResult], log: str, rubrics: Mapping[str, str]
) -> Iterator[dict[str, object]]:
    """Only the log has what a passed check said, such as a judge's reasons."""
    headings = [
        printable(f"== {each.name}: {'passed' if each.passed else each.reason} ==") for each in checks
    ]
    for place, check in enumerate(checks):
        _, found, rest = log.partition(headings[place])
        end = min((at for later in headings[place + 1 :] if (at := rest.find(later)) >= 0), default=len(rest))
        log = rest[end:] if found else log
        said = rest[:end].strip("\n") or printable(check.detail)
        yield {
            "name": printable(check.name),
            "passed": check.passed,
            "score": check.score,
            "said": said,
            "rubric": printable(clip(rubrics.get(check.name, ""), 4000)),
            "required": check.required,
        }
