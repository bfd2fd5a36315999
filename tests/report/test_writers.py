import json

import pytest
from junitparser import JUnitXml, Properties

from pytest_agentbench.analysis.findings import build_findings
from pytest_agentbench.report.files import write_reports
from pytest_agentbench.report.terminal import summary_lines
from pytest_agentbench.store.records import ModelInfo, RunInfo
from tests.support.results import HOSTILE, request, results_of, with_outcomes, with_requests


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)

    def written(results):
        write_reports(results, build_findings(results), tmp_path / "out")
        return {path.name: path.read_text() for path in (tmp_path / "out").iterdir()}

    return written


def test_the_json_has_the_promised_shape(write):
    files = write(results_of({"A": "PF FF", "B": "PP PF"}, gates=("B.pass_rate >= 0.7",)))
    assert files.keys() == {"results.jsonl", "report.json", "report.md", "report.html", "junit.xml"}
    report = json.loads(files["report.json"])
    assert {"format": 3, "complete": True, "stop_reason": None, "synthetic": False}.items() <= report.items()
    assert report["spend"].keys() >= {"budget_usd", "settled_usd", "held_usd"}
    suite = report["suites"]["demo"]
    arm, (comparison,), (gate,) = suite["arms"]["B"], suite["comparisons"], suite["gates"]
    assert arm["pass_rate"].keys() == {"value", "low", "high", "general"}
    assert (arm["pass_at_k"], arm["pass_all_k"]) == ({"1": 0.75, "2": 1}, {"1": 0.75, "2": 0.5})
    assert {"arm": "B", "control": "A", "metric": "pass_rate", "value": 0.5}.items() <= comparison.items()
    assert comparison["general"].keys() == {"low", "high", "p", "verdict"}
    assert {"gate": "B.pass_rate >= 0.7", "outcome": "passed", "value": 0.75}.items() <= gate.items()


def test_each_planned_cell_is_a_line_in_which_unknown_is_null(write):
    run = with_requests(results_of({"A": "P N"}), lambda cell: [request(cell, None)])
    ran, waiting = map(json.loads, write(run)["results.jsonl"].splitlines())
    assert (ran["cost_usd"], ran["input_tokens"], ran["requests"], ran["order"]) == (None, 100, 1, 1)
    assert (waiting["status"], waiting["reason"], waiting["requests"]) == ("not_run", "stopped", None)


@pytest.mark.parametrize(
    "arms", [{}, {"A": "P"}, {"A": "M", "B": "M"}, {"A": "E", "B": "N"}, {"A": "F", "B": "P P"}]
)
def test_the_smallest_runs_give_reports_with_no_nan(write, arms):
    run = with_outcomes(
        results_of(arms, gates=("low(cost) < 1",)), lambda cell: {"seconds": 1, "metrics": {"x": 7}}
    )
    files = write(with_requests(run, lambda cell: [request(cell)]))
    assert (
        json.loads(files["report.json"], parse_constant=pytest.fail)["suites"]["demo"]["arms"].keys()
        == arms.keys()
    )
    assert "nan" not in files["report.md"]


@pytest.mark.parametrize(("gates", "failed_as"), [((), "Failure"), (("A.pass_rate > 0.9",), "Skipped")])
def test_junit_has_a_case_for_each_cell_and_gate(write, gates, failed_as):
    (suite,) = JUnitXml.fromstring(write(results_of({"A": "PFEN"}, gates=gates))["junit.xml"].encode())
    kinds = [[type(result).__name__ for result in case.result] for case in suite]
    assert kinds == [[], [failed_as], ["Error"], ["Skipped"], *[["Failure"]] * len(gates)]
    properties = {each.name: each.value for each in next(iter(suite)).child(Properties)}
    assert properties == {"suite": "demo", "task": "t0", "arm": "A", "trial": "1", "status": "passed"}


def test_a_junit_file_of_many_cases_keeps_every_name(write):
    arm = '\N{SNOWMAN}<"&\n' * 20
    (suite,) = JUnitXml.fromstring(write(results_of({arm: "PF " * 300}))["junit.xml"].encode())
    assert [case.name for case in suite] == [f"t{n}[{arm}-{trial}]" for n in range(300) for trial in (1, 2)]


def test_hostile_text_stays_text_and_a_flood_stays_small(write):
    run = results_of({HOSTILE: "F", "B": "P"}, note=HOSTILE)
    run = with_outcomes(run, lambda cell: {"detail": HOSTILE * 100_000, "labels": {HOSTILE: HOSTILE}})
    files = write(run)
    terminal = "\n".join(text for text, _ in summary_lines(build_findings(run)))
    for text in (terminal, *files.values()):
        assert not {"\x00", "\x1b", "\u202e"} & set(text)
        assert len(text) < 100_000
    assert all("<img" not in files[name] for name in ("report.md", "report.html", "junit.xml"))
    assert "@team" not in files["report.md"]
    (suite,) = JUnitXml.fromstring(files["junit.xml"].encode())
    assert next(iter(suite)).result[0].text.startswith("</script><img")


def test_the_markdown_is_added_to_the_step_summary(write, tmp_path, monkeypatch):
    summary = tmp_path / "summary.md"
    summary.write_text("earlier step\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    assert f"earlier step\n{write(results_of({'A': 'P'}))['report.md']}\n" == summary.read_text()


def test_a_step_summary_that_cannot_be_written_costs_no_report(write, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "absent" / "summary.md"))
    assert "report.html" in write(results_of({"A": "P"}))
    assert "GITHUB_STEP_SUMMARY" in capsys.readouterr().err


def test_the_summary_fits_the_terminal_and_says_what_to_distrust():
    arms = {"A": "F " * 30 + "N", "a-long-name-" * 8: "P " * 31}
    models = {"m": ModelInfo("m", "scripted", synthetic=True)}
    run = results_of(arms, run=RunInfo(stop_reason="the budget ran out"), models=models, jail="none")
    lines = summary_lines(build_findings(run))
    assert max(len(text) for text, _ in lines) <= 100
    warned = " ".join(text for text, tone in lines if tone == "warn")
    assert all(
        label in warned for label in ("these figures are synthetic", "unjailed", "incomplete: the budget")
    )
    assert "is better than A on these tasks" in " ".join(
        text.strip() for text, tone in lines if tone == "good"
    )


def test_a_suite_that_one_shard_skipped_shows_the_cells_of_the_others(write):
    run = results_of({"A": "P F"}, skipped="set KEY", gates=("A.pass_rate > 0",))
    files, terminal = write(run), "\n".join(text for text, _ in summary_lines(build_findings(run)))
    for text in (terminal, files["report.md"], files["report.html"]):
        assert "partly skipped: set KEY" in text
        assert "50.0%" in text
        assert "how many cells it lacks" in " ".join(text.split())
    assert json.loads(files["report.json"])["exit_code"] == 10
    assert 'errors="1"' in files["junit.xml"]


def test_a_shards_junit_file_blames_no_cell_that_gates_will_judge(write):
    run = results_of({"A": "P F"}, run=RunInfo(shard=(1, 2)), gates=("A.pass_rate > 0.9",))
    (suite,) = JUnitXml.fromstring(write(run)["junit.xml"].encode())
    assert (suite.tests, suite.failures, suite.errors) == (2, 0, 0)


def test_roles_have_a_table_apart_and_a_ratio_from_one_pair_has_no_interval(write):
    run = with_requests(
        results_of({"A": "P", "B": "P"}), lambda cell: [request(cell), request(cell, role="planner")]
    )
    before, by_role = write(run)["report.md"].split("### Tokens and cost by role")
    assert ("planner" in before, "| A | planner | 1 |" in by_role) == (False, True)
    assert "| cost | 1.00x | undecided (too few to bound it)" in before
