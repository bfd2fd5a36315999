from pytest_agentbench.cli import main
from pytest_agentbench.store.records import TaskInfo
from tests.support.results import results_of, save_run


def test_a_regression_fails_its_gate_and_a_changed_task_is_named(tmp_path, capsys):
    old = save_run(results_of({"A": "PP " * 10}, tasks=[TaskInfo("t0", "old")]), tmp_path / "old")
    new = save_run(results_of({"A": "FP " * 5 + "FF " * 5}, tasks=[TaskInfo("t0", "new")]), tmp_path / "new")
    assert main(["compare", str(old), str(new), "--gate=high(A.pass_rate - baseline.A.pass_rate) >= 0"]) == 1
    said = capsys.readouterr().out
    assert "A is worse than baseline.A" in said
    assert "Changed since the baseline, and left out against it: t0." in said


def test_two_tables_pair_up_whatever_their_files_and_arms_are_called(tmp_path, capsys):
    for name, passed in (("june", 0), ("july", 1)):
        rows = "".join(f"{task},{name},{passed}\n" for task in range(9))
        (tmp_path / f"{name}.csv").write_text(f"task,arm,passed\n{rows}")
    assert main(["compare", str(tmp_path / "june.csv"), str(tmp_path / "july.csv")]) == 0
    assert "july is better than baseline.june" in capsys.readouterr().out


def test_runs_that_share_no_task_are_refused(tmp_path, capsys):
    (tmp_path / "other.csv").write_text("task,arm,passed\nx,A,1\n")
    assert (
        main(["compare", str(tmp_path / "other.csv"), str(save_run(results_of({"A": "P"}), tmp_path))]) == 4
    )
    assert "share no task" in capsys.readouterr().err
