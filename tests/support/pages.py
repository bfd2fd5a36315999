"""Stored runs with every kind of cell, and what must hold for each screen that shows them."""

import json
from dataclasses import replace

from pytest_agentbench.analysis.findings import build_findings
from pytest_agentbench.report.files import write_reports
from pytest_agentbench.store import evidence
from pytest_agentbench.store.records import CheckResult, RunInfo, Status, TaskInfo
from pytest_agentbench.store.results import read_results
from tests.support.needs import ROOT, lacking
from tests.support.results import HOSTILE, request, results_of, save_run, with_outcomes, with_requests

ROWS = ".grid tbody tr"
AS_TEXT = "</script><img src=x onerror=alert(1)> \\x1b[2Jred\\x00 =cmd()"
LOOKS = {
    "desktop": {"width": 1200, "scheme": "light"},
    "dark phone": {"width": 360, "scheme": "dark"},
}


def stored(folder, results, baseline=None, said=lambda cell: "Done."):
    """A task's cells cost a cent more than the one's before, up to 9."""
    priced = with_requests(results, lambda cell: [request(cell, 0.01 * (int(cell.key.task[1]) + 1))])
    save_run(priced, folder, said)
    for cell in read_results(folder).cells:
        if cell.attempt and cell.key.task == "t1":
            _save_conversation(folder / evidence.evidence_path(cell.key, cell.attempt), cell, said(cell))
    results, before = read_results(folder), baseline and read_results(baseline)
    write_reports(results, build_findings(results, before), folder, before)
    return folder


def _save_conversation(folder, cell, text):
    """Arms that pass and arms that fail part at their second call."""
    second = "refund" if cell.outcome.status is Status.PASSED else "escalate"
    entries = [
        {"role": "system", "text": "Be kind."},
        {"role": "user", "text": "Refund order 7."},
        {"role": "call", "name": "lookup", "text": '{"id": 7}', "call": 1, "message": 1},
        {"role": "tool", "name": "lookup", "text": text, "call": 1},
        {"role": "call", "name": second, "text": json.dumps({text: text}), "call": 2, "message": 2},
        {"role": "agent", "text": text, "message": 3, "request": cell.requests[0].id},
    ]
    (folder / evidence.TRANSCRIPT).write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    (folder / evidence.DIFF).write_text("")


def run_info(day, **more):
    return RunInfo(f"run-{day}", f"2026-03-{day:02}T10:00:00+00:00", git_commit=f"{day:x}" * 40, **more)


def every_kind(run):
    """Two suites. The first has 60 tasks, and hostile text wherever a user or an agent can put any."""
    arms = {"A": "PP FF PF MM PN FF " + "PP " * 54, HOSTILE: "PP PP PE MM FF FF " + "PP " * 54}
    tasks = [TaskInfo("t0"), TaskInfo("t1", tags=("parser", HOSTILE))]
    first = results_of(arms, run=run, tasks=tasks, gates=("A.cost < 1",), note=HOSTILE)
    first = with_outcomes(
        first,
        lambda cell: {
            "detail": HOSTILE,
            "labels": {HOSTILE: HOSTILE},
            "checks": (CheckResult(HOSTILE, cell.outcome.status is Status.PASSED, detail=HOSTILE),),
        },
    )
    second = results_of({"x": "P F", "y": "F F"}).cells
    cells = [replace(cell, key=cell.key._replace(suite=HOSTILE)) for cell in second]
    other = replace(results_of({"x": "P F", "y": "F F"}).suites["demo"], name=HOSTILE)
    return replace(first, suites={**first.suites, HOSTILE: other}, cells=[*first.cells, *cells])


def set_look(page, look):
    page.set_viewport_size({"width": LOOKS[look]["width"], "height": 800})
    page.emulate_media(color_scheme=LOOKS[look]["scheme"])


def assert_sound(page):
    """It fits the window, holds no element that a run's text made, and axe finds nothing serious."""
    axe = ROOT / ".tools/axe/node_modules/axe-core/axe.min.js"
    if not axe.exists():
        lacking("axe-core is not installed")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.locator("img").count() == 0
    if not page.evaluate("'axe' in window"):
        page.evaluate(axe.read_text())
    found = page.evaluate("axe.run({resultTypes: ['violations'], preload: false})")["violations"]
    serious = [each for each in found if each["impact"] in ("serious", "critical")]
    assert [(each["id"], each["nodes"][0]["html"]) for each in serious] == []
