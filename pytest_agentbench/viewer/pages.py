"""What the viewer answers at each path: pages for people, and JSON for the pages' script."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import urlencode

from pytest_agentbench.analysis import figures
from pytest_agentbench.analysis.findings import Findings
from pytest_agentbench.report.page_data import (
    BASELINE,
    CELL_FIELDS,
    LETTERS,
    cell_row,
    evidence_of,
    grid_of,
    steps_in,
)
from pytest_agentbench.report.templates import render
from pytest_agentbench.store.evidence import JOURNAL
from pytest_agentbench.store.folder import is_locked
from pytest_agentbench.store.journal import Journal
from pytest_agentbench.store.records import NANO, Revision
from pytest_agentbench.store.results import cells_of, read_selected
from pytest_agentbench.store.runs import StoredRun
from pytest_agentbench.store.selection import changed_since, of_task
from pytest_agentbench.viewer.lineage import lineage, marks_of
from pytest_agentbench.viewer.runs import NotFound, Runs
from pytest_agentbench.viewer.task_history import history_of
from pytest_agentbench.viewer.task_table import STATES, task_rows
from pytest_agentbench.viewer.trends import trends

_RUNS_ON_A_PAGE = 20
_OWN = ("run", "baseline")


class Query(dict[str, str]):
    def __missing__(self, name: str) -> str:
        raise NotFound(f"The address lacks '{name}'.")


class _Paging(NamedTuple):
    runs: Sequence[StoredRun]
    newer: str | None
    older: str | None


class Page(NamedTuple):
    template: str
    values: Mapping[str, object]


def _list(runs: Runs, query: Query) -> Page:
    every = runs.all()
    paging, summaries = _paging(every, query), [runs.summary(run) for run in every]
    suites = dict.fromkeys(suite for each in summaries if each.findings for suite in each.suites)
    plots = {suite: trends(lineage(summaries, suite)) for suite in suites}
    listed = [each for each in summaries if each.run in paging.runs]
    return Page(
        "runs.html",
        {"root": str(runs.root), "every": every, "paging": paging, "summaries": listed, "trends": plots},
    )


def _run(runs: Runs, query: Query) -> Page:
    run = runs.named(query["run"])
    if is_locked(run.folder):
        with Journal.open(run.folder / JOURNAL, verify=False) as journal, journal.snapshot():
            state = {"suites": journal.suites(), "after": journal.revision(), "spending": _spending(journal)}
        return Page("live.html", {"run": run, **state})
    values = {
        "findings": _findings(runs, query),
        "grid": lambda _: None,
        "excerpts": (),
        "has_evidence": True,
    }
    return Page("report.html", values)


def _task(runs: Runs, query: Query) -> Page:
    suite, task, paging = query["suite"], query["task"], _paging(runs.all(), query)
    history = history_of(suite, task, paging.runs)
    arms = list(dict.fromkeys(arm for each in history for arm in each.arms))
    return Page(
        "task.html",
        {
            "suite": suite,
            "task": task,
            "history": history,
            "arms": arms,
            "paging": paging,
            "letters": LETTERS,
        },
    )


def _tasks(runs: Runs, query: Query) -> Page:
    suite, summaries = query["suite"], [runs.summary(run) for run in runs.all()]
    rows = task_rows(suite, lineage(summaries, suite), runs.task_counts)
    return Page("tasks.html", {"suite": suite, "rows": rows, "states": STATES})


def _state(runs: Runs, query: Query) -> str:
    return json.dumps(runs.state([query[name] for name in _OWN if name in query]))


def _grid(runs: Runs, query: Query) -> str:
    run, name = runs.named(query["run"]), query["suite"]
    suite = None if is_locked(run.folder) else _findings(runs, query).suites.get(name)
    results, baseline = runs.results(run), suite and _baseline(runs, query)
    if name not in results.suites:
        raise NotFound(f"The run has no suite '{name}'.")
    return json.dumps(grid_of(results, name, suite, runs.results(baseline) if baseline else None))


def _cell(runs: Runs, query: Query) -> str:
    run, arm = runs.named(query["run"]), query["arm"]
    if arm.startswith(BASELINE) and (baseline := _baseline(runs, query)):
        run, arm = baseline, arm.removeprefix(BASELINE)
    results = read_selected(run.folder, of_task(query["suite"], query["task"]))
    if (info := results.suites.get(query["suite"])) and info.schedule:
        arm = info.schedule.same_as.get(arm, arm)
    for cell in results.cells:
        if (cell.key.arm, str(cell.key.trial)) == (arm, query["trial"]):
            if (folder := results.evidence(cell)) and not runs.holds(folder):
                raise NotFound(
                    f"The cell's files lie outside {runs.root}. Name a folder that holds them too."
                )
            return json.dumps(evidence_of(results, cell, steps_in(results, cell), sys.maxsize))
    raise NotFound("The run has no such cell.")


def _changes(runs: Runs, query: Query) -> str:
    run, since = runs.named(query["run"]), query["after"].split(",")
    if len(since) != len(Revision._fields) or not all(part.isdecimal() and len(part) < 18 for part in since):
        raise NotFound("The address has no valid 'after'.")
    going = is_locked(run.folder)
    with Journal.open(run.folder / JOURNAL, verify=False) as journal, journal.snapshot():
        news = {"going": going, "after": journal.revision(), "spending": _spending(journal)}
        journal.select(changed_since(Revision(*map(int, since))))
        cells = cells_of(journal, in_progress=going)
    changes = [
        cell.key._asdict() | {"cell": dict(zip(CELL_FIELDS, cell_row(cell, 0), strict=False))}
        for cell in cells
    ]
    return json.dumps(news | {"cells": changes})


def _baseline(runs: Runs, query: Query) -> StoredRun | None:
    if "baseline" in query:
        return runs.named(query["baseline"])
    return runs.baseline_of(runs.named(query["run"]).info)


def _findings(runs: Runs, query: Query) -> Findings:
    run = runs.named(query["run"])
    if "baseline" in query:
        return runs.compared(run, runs.named(query["baseline"]))
    summary = runs.summary(run)
    if summary.findings is None:
        raise NotFound(f"The run '{run.name}' is {summary.verdict}")
    return summary.findings


def _spending(journal: Journal) -> str:
    reserved, budget = journal.reserved(), journal.run().budget
    said = f"{figures.dollars((journal.spent() - reserved) / NANO)} spent"
    said += "" if budget is None else f" of {figures.dollars(budget / NANO)}"
    return said + f", and {figures.dollars(reserved / NANO)} reserved for open requests" * bool(reserved)


def _paging(every: Sequence[StoredRun], query: Query) -> _Paging:
    page = int(query["page"]) if query.get("page", "").isdecimal() else 1
    end = max(page, 1) * _RUNS_ON_A_PAGE
    newer, older = (f"?{urlencode({**query, 'page': number})}" for number in (page - 1, page + 1))
    return _Paging(
        every[end - _RUNS_ON_A_PAGE : end], newer if page > 1 else None, older if end < len(every) else None
    )


def html(runs: Runs, query: Query, make: Callable[[Runs, Query], Page]) -> tuple[bool, str]:
    """Returns whether the page was found, and its text. Either way, it loads again when its runs change."""
    own = {name: query[name] for name in _OWN if name in query}
    viewer = {"query": urlencode(own), "state": runs.state([*own.values()]), "marks_of": marks_of}
    try:
        found, page = True, make(runs, query)
    except NotFound as error:
        found, page = False, Page("missing.html", {"problem": str(error)})
    return found, "".join(render(page.template, __package__, viewer=viewer, **page.values))


PAGES = {"/": _list, "/run": _run, "/task": _task, "/tasks": _tasks}
DATA = {"/grid": _grid, "/cell": _cell, "/changes": _changes, "/state": _state}
