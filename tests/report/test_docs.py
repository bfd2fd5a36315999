"""The commands and gates in the docs on reports really work."""

import re
import shlex

import pytest

from pytest_agentbench.analysis.gates.checking import check_gate
from pytest_agentbench.analysis.metrics import METRICS
from pytest_agentbench.cli import main
from pytest_agentbench.store.records import TaskInfo
from tests.support.needs import ROOT
from tests.support.results import request, results_of, save_run, with_requests

GATES, REPORTS = ((ROOT / "docs" / name).read_text() for name in ("gates.md", "reports.md"))


@pytest.mark.parametrize("command", re.findall(r"^\$ agentbench (.*)", GATES + REPORTS, re.MULTILINE))
def test_a_documented_command_succeeds(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    run = with_requests(results_of({"A": "P F", "B": "P P"}), lambda cell: [request(cell)])
    for name in ("old-run", "new-run"):
        save_run(run, tmp_path / name)
    (tmp_path / "outcomes.csv").write_text(re.search(r"```csv\n(.*?)```", REPORTS, re.DOTALL)[1])
    assert main(shlex.split(command)) == 0


def test_the_documented_gates_are_valid_and_every_metric_is_listed():
    run = results_of(dict.fromkeys(("A", "B", "gpt-5-mini"), "P"), tasks=[TaskInfo("t0", tags=("critical",))])
    gates = re.findall(r"^\| `([^`]* [<>]=? [^`]*)`", GATES, re.MULTILINE)
    assert gates
    for gate in gates:
        check_gate(gate, run.suites["demo"], has_baseline=True)
    assert all(f"`{metric}`" in GATES for metric in METRICS)
