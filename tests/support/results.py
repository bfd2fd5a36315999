"""Builds results for the reports to read, with no run."""

import json
from dataclasses import replace

from pytest_agentbench.store import evidence
from pytest_agentbench.store.journal import Journal, encode
from pytest_agentbench.store.records import (
    NANO,
    ArmInfo,
    CellKey,
    Outcome,
    Request,
    RunInfo,
    Status,
    SuiteInfo,
    TaskInfo,
    Tokens,
    Trace,
)
from pytest_agentbench.store.results import CellResult, Results

OUTCOMES = {
    "P": Outcome(Status.PASSED),
    "F": Outcome.of("check_failed"),
    "M": Outcome(Status.MEASURED),
    "E": Outcome.of("provider"),
    "N": Outcome.of("stopped"),
}
HOSTILE = "</script><img src=x onerror=alert(1)> \x1b[2J\x1b[31mred\x00 =cmd() | `x` ]]> @team \u202e"


def results_of(arms, *, run=None, tasks=(), **suite):
    """`{"A": "PF PP"}` is two tasks, t0 and t1, of two trials each. The letters are those of OUTCOMES."""
    known = {task.id: task for task in tasks}
    cells = []
    for arm, words in arms.items():
        for number, word in enumerate(words.split()):
            task = known.setdefault(f"t{number}", TaskInfo(f"t{number}", checked="M" not in word))
            for trial, letter in enumerate(word, 1):
                order = len(cells) + 1
                attempt = None if letter == "N" else order
                cells.append(
                    CellResult(CellKey("demo", task.id, arm, trial), order, OUTCOMES[letter], attempt)
                )
    info = SuiteInfo("demo", tuple(map(ArmInfo, arms)), known, **suite)
    return Results(run or RunInfo(id="run"), {"demo": info}, cells)


def request(
    cell, usd=0.01, *, tokens=(100, 10), state="settled", model="small", role="model", started=0.0, **trace
):
    cost = None if usd is None or state != "settled" else round(usd * NANO)
    seen = Trace(**{"tokens": Tokens(*tokens), "status": 200, **trace})
    return Request(0, cell.attempt, model, role, state, NANO // 10, cost, started, seen)


def with_requests(results, requests_of):
    cells = [replace(cell, requests=requests_of(cell)) if cell.attempt else cell for cell in results.cells]
    return replace(results, cells=cells)


def with_outcomes(results, changes_of):
    cells = [replace(cell, outcome=replace(cell.outcome, **changes_of(cell))) for cell in results.cells]
    return replace(results, cells=cells)


def save_run(results, folder, said=None):
    """Writes a run's folder. `said(cell)` is the text that fills each cell's evidence."""
    folder.mkdir(parents=True, exist_ok=True)
    with Journal.create(folder / evidence.JOURNAL, results.run) as journal, journal.transaction():
        for suite in results.suites.values():
            journal.save_suite(suite)
        journal.plan(cell.key for cell in results.cells)
        ids = journal.cells()
        for cell in results.cells:
            if cell.attempt is None:
                continue
            attempt = journal.begin(ids[cell.key])
            journal.finish(ids[cell.key], attempt, cell.outcome)
            for each in cell.requests:
                row = (attempt, each.model, each.role, each.state, each.reserved, each.cost, each.started)
                journal.write(
                    "INSERT INTO requests VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, 0)", *row, encode(each.trace)
                )
            if said:
                _save_evidence(folder / evidence.evidence_path(cell.key, attempt), said(cell))
    return folder


def _save_evidence(folder, text):
    folder.mkdir(parents=True)
    turns = [{"role": "user", "text": "Fix the parser."}, {"role": "agent", "text": text}]
    (folder / evidence.TRANSCRIPT).write_text("".join(json.dumps(turn) + "\n" for turn in turns))
    (folder / evidence.DIFF).write_text(f"--- a/parser.py\n+++ b/parser.py\n@@ -1 +1 @@\n-old\n+{text}\n")
    (folder / evidence.CHECKS).write_text(f"check said: {text}\n")
    (folder / evidence.EXCHANGES).write_text(
        json.dumps({"request": 1, "sent": "hello", "reply": text}) + "\n"
    )
