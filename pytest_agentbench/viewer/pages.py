"""What the viewer answers at each path: pages for people, and JSON for the pages' script."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import urlencode

from pytest_agentbench.report import figures
from pytest_agentbench.report.findings import Findings
from pytest_agentbench.report.writers.page_data import BASELINE, LETTERS, cell_row, evidence_of, grid_of
from pytest_agentbench.report.writers.templates import render
from pytest_agentbench.store.evidence import JOURNAL
from pytest_agentbench.store.folder import is_locked
from pytest_agentbench.store.journal import Journal
from pytest_agentbench.store.records import NANO, Revision
from pytest_agentbench.store.results import cells_of, read_selected
from pytest_agentbench.store.runs import StoredRun
from pytest_agentbench.store.selection import changed_since, of_task
from pytest_agentbench.viewer.runs import NotFound, Runs
from pytest_agentbench.viewer.task_history import history_of
from pytest_agentbench.viewer.trends import trends

_RUNS_ON_A_PAGE = 20


class Query(dict[str, str]):
    def __missing__(self, name: str) -> str:
        raise NotFound(f"The address lacks '{name}'.")


class _Paging(NamedTuple):
    runs: Sequence[StoredRun]
    newer: str | None
    older: str | None


def _list(runs: Runs, query: Query) -> str:
    every = runs.all()
    paging = _paging(every, query)
    summaries = [runs.summary(run) for run in paging.runs]
    plots = list(trends([each.findings for each in summaries if each.findings]))
    return _html(
        "runs.html", {}, root=str(runs.root), every=every, paging=paging, summaries=summaries, trends=plots
    )


def _run(runs: Runs, query: Query) -> str:
    run = runs.named(query["run"])
    if is_locked(run.folder):
        with Journal.open(run.folder / JOURNAL, verify=False) as journal, journal.snapshot():
            state = {"suites": journal.suites(), "after": journal.revision(), "spending": _spending(journal)}
        return _html("live.html", {"run": run.name}, run=run, **state)
    findings = _findings(runs, query)
    return _html("report.html", query, findings=findings, grid=lambda _: None, excerpts=(), has_evidence=True)


def _task(runs: Runs, query: Query) -> str:
    suite, task, paging = query["suite"], query["task"], _paging(runs.all(), query)
    history = history_of(suite, task, paging.runs)
    arms = list(dict.fromkeys(arm for each in history for arm in each.arms))
    return _html(
        "task.html", {}, suite=suite, task=task, history=history, arms=arms, paging=paging, letters=LETTERS
    )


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
            return json.dumps(evidence_of(results, cell, sys.maxsize))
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
    return json.dumps(news | {"cells": [[*cell.key[:2], cell_row(cell, cell.key.arm)] for cell in cells]})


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
    spent, budget = journal.spent(), journal.run().budget
    return figures.spending(spent / NANO, None if budget is None else budget / NANO)


def _paging(every: Sequence[StoredRun], query: Query) -> _Paging:
    page = int(query["page"]) if query.get("page", "").isdecimal() else 1
    end = max(page, 1) * _RUNS_ON_A_PAGE
    newer, older = (f"?{urlencode({**query, 'page': number})}" for number in (page - 1, page + 1))
    return _Paging(
        every[end - _RUNS_ON_A_PAGE : end], newer if page > 1 else None, older if end < len(every) else None
    )


def _html(template: str, query: Mapping[str, str], **values: object) -> str:
    own = {name: query[name] for name in ("run", "baseline") if name in query}
    return "".join(render(template, __package__, viewer={"query": urlencode(own)}, **values))


PAGES: Mapping[str, tuple[Callable[[Runs, Query], str], str]] = {
    "/": (_list, "text/html"),
    "/run": (_run, "text/html"),
    "/task": (_task, "text/html"),
    "/grid": (_grid, "application/json"),
    "/cell": (_cell, "application/json"),
    "/changes": (_changes, "application/json"),
}
