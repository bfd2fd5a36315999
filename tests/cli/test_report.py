import json
import shutil
import subprocess
from dataclasses import replace

import pytest

from pytest_agentbench.cli import main
from pytest_agentbench.store.records import TaskInfo
from tests.support.needs import need_data
from tests.support.results import results_of, save_run


@pytest.fixture(autouse=True)
def _no_step_summary(monkeypatch):
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)


def report(source, out, *options):
    code = main(["report", str(source), "--out", str(out), *options])
    return code, json.loads((out / "report.json").read_text())["suites"]


def test_tau_benchs_published_figures_are_reproduced(tmp_path):
    _, suites = report(need_data("results/tau-bench-airline.csv"), tmp_path)
    curve = suites["tau-bench-airline"]["arms"]["gpt-4o"]["pass_all_k"]
    assert [round(value, 3) for value in curve.values()] == [0.420, 0.273, 0.220, 0.200]


def test_swe_benchs_published_figures_are_reproduced(tmp_path):
    code, suites = report(need_data("results/swebench-verified.csv"), tmp_path)
    suite = suites["swebench-verified"]
    arms = {
        name: (arm["passed"], round(arm["spending"]["cost_usd"], 2)) for name, arm in suite["arms"].items()
    }
    assert arms == {"gpt-5": (325, 140.19), "gpt-5-mini": (299, 17.74), "sonnet-4-5": (353, 279.17)}
    pairs = [
        (each["verdict"], moved["wins"], moved["losses"], round(moved["mcnemar_p"], 4))
        for each in suite["comparisons"]
        if (moved := each["turnover"])
    ]
    assert (code, pairs) == (0, [("worse", 28, 54, 0.0054), ("better", 53, 25, 0.0020)])


def test_arms_choose_the_control_and_gates_the_exit_code(tmp_path):
    run = save_run(
        results_of({"A": "P F", "B": "P P", "C": "F F"}, gates=("C.pass_rate > 0",)), tmp_path / "run"
    )
    code, suites = report(run, tmp_path, "--arms=B,A", "--gate=A.pass_rate >= 0.5")
    assert (code, suites["demo"]["comparisons"][0]["control"]) == (0, "B")
    assert report(run, tmp_path)[0] == 1


@pytest.mark.parametrize(
    ("option", "message"), [("--arms=a1", "unknown arm"), ("--gate=B.cost<1", "unknown arm")]
)
def test_a_bad_option_is_a_usage_error(tmp_path, capsys, option, message):
    assert main(["report", str(save_run(results_of({"A": "P"}), tmp_path)), option]) == 4
    assert message in capsys.readouterr().err


def test_a_table_is_never_overwritten_by_its_own_report(tmp_path):
    source = tmp_path / "results.jsonl"
    source.write_text('{"task": 1, "arm": "A", "passed": true, "precious": 1}')
    assert main(["report", str(source), "--out", str(tmp_path)]) == 4
    assert "precious" in source.read_text()


def test_a_run_s_own_tables_give_its_verdict(tmp_path, capsys):
    tasks = [TaskInfo(f"t{n}", group=f"g{n // 2}", tags=("odd",) * (n % 2)) for n in range(6)]
    run = results_of({"-new": "PP PF PP FP PP PP", "old": "FF PF FF FP PF FF"}, tasks=tasks)
    run = replace(run, suites={"demo": replace(run.suites["demo"], arms=run.suites["demo"].arms[::-1])})

    def verdict(source):
        assert main(["report", str(source), "--out", str(tmp_path / "out")]) == 0, capsys.readouterr()
        suite = json.loads((tmp_path / "out/report.json").read_text())["suites"]["demo"]
        return suite["comparisons"][0], suite["groups"], suite["tags"]

    def tables(run, name):
        folder = save_run(run, tmp_path / name)
        main(["report", str(folder), "--out", str(folder)])
        main(["export", str(folder)])
        subprocess.run(["tar", "-xf", "export.tar.gz"], cwd=folder, check=True)
        return verdict(folder), [folder / "results.jsonl", folder / "run/cells.csv"]

    wanted, files = tables(run, "plain")
    assert (wanted[0]["control"], wanted[1]) == ("old", 3)
    for file in files:
        assert verdict(shutil.copy(file, tmp_path)) == wanted
    sequential, files = tables(replace(run, run=replace(run.run, stop_early=True)), "early")
    assert [verdict(file) for file in files] == [sequential] * 2 != [wanted] * 2
