import re
import shutil
import sqlite3
from collections import Counter

import pytest

from pytest_agentbench import read_results
from pytest_agentbench.analysis import figures
from tests.support.project import echo_task

NO_BREAK, NO_SLIP = "--gate=pr.broken_tasks == 0", "--gate=high(pr.pass_rate - main.pass_rate) >= 0"
SCRIPT = """
    from pathlib import Path

    def reply(conversation):
        outage = Path(__file__).with_name("outage")  # No part of any fingerprint, as a provider's state is not.
        failing = conversation.system.split() + (outage.read_text().split() if outage.exists() else [])
        unlucky = conversation.task.startswith("coin") and conversation.random.random() < 0.5
        return "no" if conversation.task in failing or unlucky else "yes"
"""


def write_suite(project, main="Hello.", pr="Hi.", tasks=("a", "b", "c"), **keys):
    """An arm fails the tasks that its system prompt names."""
    project.write("bench/script.py", SCRIPT)
    project.suite(
        models={
            "m": {
                "api": "scripted",
                "script": "script.py",
                "max_output": 2,
                "price": {"input": 0, "output": 4},
            }
        },
        arms={
            name: {"agent": "chat", "model": "m", "system": text}
            for name, text in (("main", main), ("pr", pr))
        },
        tasks=[echo_task(task) if isinstance(task, str) else task for task in tasks],
        jail={"kind": "none"},
        **keys,
    )


def make_history(project, trials=4, name="main"):
    return project.pytest("--arms=main", f"--trials={trials}", into=f"history/{name}")


def bought(run):
    return Counter((cell["arm"], cell["role"]) for cell in run.cells if not cell["reused_from"])


def reused(run):
    return Counter(cell["arm"] for cell in run.cells if cell["reused_from"])


def outcomes(run):
    return Counter((cell["task"], cell["arm"], cell["role"], cell["status"]) for cell in run.cells)


def said(run):
    return " ".join(run.output.split())


def findings(run, arm="pr"):
    return run.report["suites"]["bench"]["arms"][arm]


def test_a_broken_task_is_named_alike_in_every_way_of_running(project):
    write_suite(project, pr="b")
    history = make_history(project)
    runs = [
        project.pytest("--reuse=history", "--confirm", NO_BREAK, way) for way in ("-n0", "--jobs=3", "-n2")
    ]
    for run in runs:
        assert (run.code, findings(run)["broken_tasks"], run.report["complete"]) == (1, ["b"], True), run
        assert bought(run) == {
            ("pr", "trial"): 3,
            ("pr", "confirm"): 7,
            ("main", "confirm"): 4,
        }
        assert run.endings == runs[0].endings
        assert "skipped" not in run.output
        assert "[100%]" in run.output
    run = runs[0]
    assert {cell["reused_from"] for cell in run.cells} == {None, history.report["run"]["id"]}
    assert (findings(run)["planned"], findings(run)["pass_rate"]["value"]) == (3, pytest.approx(2 / 3))
    assert run.report["spend"]["settled_usd"] == pytest.approx(
        sum(c["cost_usd"] for c in run.cells if not c["reused_from"])
    )
    assert findings(run, "main")["reused"]["saved_usd"] == history.report["spend"]["settled_usd"]
    assert "pr broke 1 task: b." in said(run)
    assert "main: 12 cells reused from 1 run" in said(run)
    project.agentbench("clean", "history", "--keep=0", "--yes")
    assert not history.folder.exists()
    (broken,) = findings(run)["confirmation"]["broken"]
    for cell, word in ((broken["before"], "yes"), (broken["after"], "check_failed"), ("a[main-1]", "yes")):
        assert word in project.agentbench("show", run.folder, cell).output


def test_older_history_picks_suspects_and_a_control_that_fails_too_clears_the_arm(project):
    write_suite(project, main="d", tasks="abcd")
    make_history(project)
    write_suite(project, main="b d", pr="b c", tasks="abcde")
    run = project.pytest("--reuse=history", "--confirm", NO_BREAK)
    found = findings(run)["confirmation"]
    assert [
        findings(run)["broken_tasks"],
        *map(found.get, ("control_fails", "newly_passing", "unjudged")),
    ] == [["c"], ["b"], ["d"], ["e"]], run
    assert (reused(run), bought(run)["main", "trial"]) == ({}, 1)
    assert "main now fails too, so pr is not shown to have broken: b." in said(run)
    assert "the arm has changed (system prompt)" in said(run)


def test_with_no_history_the_gate_is_undecided_and_says_how_to_make_some(project):
    write_suite(project, pr="a", trials=5)
    run = project.pytest("--reuse", "bench", "--confirm", NO_BREAK)
    assert (run.code, len(run.cells)) == (10, 6), run
    assert "--arms=main --trials=10" in said(run)


def test_a_missing_history_and_a_missing_control_are_pointed_out(project):
    write_suite(project)
    run = project.pytest("--reuse=histroy", "--confirm", "--arms=pr")
    assert "There is no folder histroy" in said(run)
    assert "it takes a control and another arm" in said(run)


def test_a_gate_on_the_broken_tasks_of_the_control_cannot_pass(project):
    write_suite(project, pr="b")
    project.pytest("--trials=3", into="history/both")
    run = project.pytest(
        "--reuse=history", "--confirm", "--arms=pr,main", NO_BREAK, "--gate=broken_tasks == 0"
    )
    named, every_arm = run.report["suites"]["bench"]["gates"]
    assert (run.code, named["outcome"], every_arm["outcome"]) == (10, "undecided", "passed"), run
    assert "pr is the control, since it comes first" in named["reason"]


def test_after_a_drift_both_arms_run_afresh_and_a_second_run_buys_nothing(project):
    write_suite(project)
    make_history(project)
    project.write("bench/outage", "a b")
    options = ("--reuse=history", "--confirm", "--trials=auto", NO_BREAK, NO_SLIP)
    run = project.pytest(*options, into="history/first")
    rates = [findings(run, arm)["pass_rate"]["value"] for arm in ("main", "pr")]
    assert (run.code, rates) == (0, pytest.approx([1 / 3] * 2)), run
    assert "so main and pr ran afresh" in said(run)
    assert "this covers 1 of the" in said(run)
    project.pytest("--arms=main", "--trials=2", into="history/newer")
    again = project.pytest(*options)
    assert (again.code, bought(again), outcomes(again)) == (0, {}, outcomes(run)), again


def test_a_slip_leads_the_summary_and_a_newer_history_drops_none_of_its_results(project):
    write_suite(project, pr="coin1 coin2", tasks=["a", "coin1", "coin2"], max_trials=6)
    make_history(project, 8)
    options = (
        "--reuse=history",
        "--confirm",
        "--trials=auto",
        "--gate=low(pr.pass_rate - main.pass_rate) >= 0",
    )
    first = project.pytest(*options, into="history/first")
    assert re.search(r"pr is worse than main.*pr is not shown to have broken", said(first)), first
    assert "Each task weighs the same" in said(first)
    project.write("bench/outage", "coin1 coin2")
    project.pytest("--arms=main", "--trials=20", into="history/more")
    second = project.pytest(*options)
    assert not {each for each in outcomes(first) - outcomes(second) if each[1] == "pr"}, second


def test_only_what_changed_runs_and_a_changed_check_regrades(project):
    write_suite(project)
    project.pytest("--trials=2", into="history/one")
    tasks = [echo_task("a", prompt="Say it now."), echo_task("b", wanted="no"), "c"]
    write_suite(project, tasks=tasks)
    run = project.pytest("--reuse=history", "--jobs=2", into="history/two")
    assert [cell["task"] for cell in run.cells if not cell["reused_from"]] == ["a", "a"], run
    assert [cell["status"] for cell in run.cells if cell["task"] == "b"] == ["failed"] * 4
    assert "since the task has changed (prompt)" in said(run)
    again = project.pytest("--reuse=history")
    assert (bought(again), again.endings, findings(again)["reused"]["regraded"]) == ({}, run.endings, 0), (
        again
    )


def test_each_result_counts_once_under_whatever_name_and_damage_is_passed_over(project):
    write_suite(project)
    history = make_history(project, 2).folder
    project.pytest("--reuse=history", "--arms=main", "--trials=3", into="history/more")
    for name in ("copy", "cut", "garbled"):
        shutil.copytree(history, history.with_name(name))
    (history.with_name("cut") / "journal.sqlite").write_bytes(
        (history / "journal.sqlite").read_bytes()[:5000]
    )
    with sqlite3.connect(history.with_name("more") / "journal.sqlite") as connection:
        connection.execute("UPDATE results SET outcome = json_set(outcome, '$.seconds', 'x') WHERE id = 1")
    connection.close()
    (history.with_name("garbled") / "journal.sqlite").unlink()
    write_suite(project, main="New.", pr="Hello.")
    run = project.pytest("--reuse=history")
    assert reused(run) == {"pr": 6}, run
    assert all(f"history/{name} was passed over" in said(run) for name in ("cut", "garbled", "more"))


def test_running_a_pull_request_again_rolls_nothing_again(project):
    write_suite(project, pr="a", tasks=["a", "coin1", "coin2"])
    make_history(project)
    options = ("--reuse=history", "--confirm", "--trials=auto", NO_BREAK, NO_SLIP)
    first = project.pytest(*options, into="history/first")
    second = project.pytest(*options, "--seed=1", into="history/second")
    assert (bought(second), outcomes(second), second.code) == ({}, outcomes(first), 1), second
    assert bought(first)["pr", "extra"] > 0
    write_suite(project, main="a", pr="Next.", tasks=["a", "coin1", "coin2"])
    assert reused(project.pytest("--reuse=history")) == {"main": 3}


def test_arms_that_are_the_same_buy_nothing_and_pass_their_gates(project):
    write_suite(project, pr="Hello.")
    make_history(project)
    run = project.pytest("--reuse=history", "--confirm", "--trials=auto", NO_BREAK, NO_SLIP)
    assert (run.code, bought(run), run.report["spend"]["settled_usd"]) == (0, {}, 0), run
    assert "pr is the same arm as main" in said(run)
    assert "add trials" not in said(run).lower()


def test_a_noisy_arm_that_slips_is_failed_by_fresh_cells_alone_and_stays_failed(project):
    tasks = [f"coin{number}" for number in range(6)]
    write_suite(project, pr=" ".join(tasks[:5]), tasks=tasks)
    make_history(project, 10)
    run = project.pytest("--reuse=history", "--trials=auto", NO_SLIP, "-n2", into="history/first")
    (compared,) = (
        each for each in run.report["suites"]["bench"]["comparisons"] if each["metric"] == "pass_rate"
    )
    assert (run.code, compared["basis"], compared["verdict"]) == (1, "retest", "worse"), run
    assert bought(run)["main", "retest"] == bought(run)["pr", "retest"] == compared["pairs"]
    assert run.report["suites"]["bench"]["gates"][0]["value"] == compared["high"]
    for options in (("--trials=auto",), ("--trials=1", "--seed=5")):
        again = project.pytest("--reuse=history", *options, NO_SLIP)
        assert (again.code, bought(again)) == (1, {}), again


def test_times_are_not_compared_with_reused_ones(project):
    write_suite(project)
    make_history(project)
    run = project.pytest("--reuse=history", "--trials=4")
    assert not [each for each in run.report["suites"]["bench"]["comparisons"] if "seconds" in each["metric"]]
    gated = project.pytest("--reuse=history", "--trials=4", "--gate=pr.seconds / main.seconds < 1000")
    assert (gated.code, bought(gated)["main", "trial"]) == (0, 12), gated


def test_a_later_run_of_one_task_does_not_hide_the_history_of_the_others(project):
    write_suite(project)
    make_history(project)
    write_suite(project, main="Newer.", pr="b")
    project.pytest("--arms=main", "--trials=20", "-k", "a[main", into="history/one-task")
    run = project.pytest("--reuse=history", "--confirm", NO_BREAK)
    assert (run.code, findings(run)["broken_tasks"]) == (1, ["b"]), run
    assert "--confirm found nothing" not in said(run)


def test_a_pull_request_that_undoes_what_the_last_merge_gained_is_stopped(project):
    write_suite(project, main="b")
    make_history(project, 10)
    write_suite(project, main="Mended.", pr="b")
    for name in ("before", "after"):  # Whether or not main's job has run since that merge.
        run = project.pytest("--reuse=history", "--confirm", "--trials=auto", NO_BREAK, NO_SLIP)
        assert (run.code, findings(run)["broken_tasks"]) == (1, ["b"]), run
        merged = project.pytest(
            "--arms=main", "--reuse=history", "--trials=auto", "--gate=pass_rate >= 0", into=f"history/{name}"
        )
        assert bought(merged) == ({("main", "trial"): 3} if name == "before" else {}), merged


def test_cells_whose_evidence_is_gone_are_neither_reused_nor_regraded(project):
    write_suite(project)
    history = make_history(project, 1)
    shutil.rmtree(history.folder / "cells/bench/a")
    run = project.pytest("--reuse=history", "--arms=main")
    assert (reused(run), "the evidence of the results is gone" in said(run)) == ({"main": 2}, True), run
    refused = project.agentbench("regrade", history.folder)
    assert (refused.code, "the stored work of a[main-1] is gone" in said(refused)) == (4, True), refused


def test_no_grade_of_the_old_checks_counts_after_a_regrade_was_stopped(project):
    write_suite(project)
    history = make_history(project, 2)
    write_suite(project, tasks=[echo_task(name, wanted="no") for name in "abc"])
    project.write("conftest.py", "def pytest_runtest_setup(item):\n    raise KeyboardInterrupt")
    assert project.agentbench("regrade", history.folder).code == 2
    project.write("conftest.py", "")
    reported = project.agentbench("report", history.folder, "--out=out", into="out")
    assert {cell["status"] for cell in reported.cells} == {"not_run"}, reported
    for run in (
        project.pytest("--reuse=history", "--arms=main"),
        project.pytest("--resume", into=history.folder),
    ):
        assert ({cell["status"] for cell in run.cells}, len(run.cells)) == ({"failed"}, 6), run
        assert sum(cell["requests"] for cell in run.cells) == 6


def test_a_slow_ordinary_test_holds_up_no_cell_and_a_dead_worker_loses_only_its_own(project):
    write_suite(project, max_trials=3)
    project.write(
        "bench/test_slow.py",
        """
        import glob, time

        def test_waits_for_the_last_cell():
            while not glob.glob("out/cells/bench/*/pr-2.*"):
                time.sleep(0.05)
        """,
    )
    run = project.pytest("-n2", "--trials=auto", "--timeout=100", NO_SLIP, into="out")
    assert (run.code, run.report["complete"]) == (0, True), run
    project.write("bench/test_slow.py", "")
    project.write(
        "conftest.py", "import os\ndef pytest_runtest_call(item):\n    item.name == 'a[pr-2]' and os._exit(1)"
    )
    for way in ("-n2", "--jobs=2"):
        run = project.pytest(way, "--trials=auto")
        assert {name: how for name, how in run.endings.items() if how != "passed"} == {
            "a[pr-2]": "cancelled"
        }, run
        assert (len(run.cells), "a[pr-2]" in run.output) == (18, True), run


def test_requests_that_are_always_refused_stop_the_run_early_with_the_providers_message(project):
    write_suite(project, tasks=[f"t{number}" for number in range(20)])
    refusing = """
        def reply(conversation):
            if conversation.arm == "pr" and conversation.task in ("t3", "t4"):
                return {"fault": 400, "message": "Unknown parameter: tone"}
            return "yes"
    """
    project.write("bench/script.py", refusing)
    make_history(project, 3)
    for options, passes in ((["--reuse=history"], 1), ([], 2)):
        run = project.pytest(*options, "--trials=auto", NO_SLIP)
        assert (run.code, bought(run).total()) == (10, 20 * passes), run
        assert "Unknown parameter: tone" in run.report["suites"]["bench"]["gates"][0]["reason"]


def test_results_that_are_too_old_or_of_another_model_version_are_not_reused(project):
    write_suite(project, reuse={"max_age": "0d"})
    history = make_history(project, 2).folder
    old = project.pytest("--reuse=history")
    assert (reused(old), "older than the suite's reuse.max_age" in said(old)) == ({}, True), old
    write_suite(project)
    with sqlite3.connect(history / "journal.sqlite") as connection:
        connection.execute("UPDATE requests SET trace = json_set(trace, '$.served', 'm-2020')")
    connection.close()
    run = project.pytest("--reuse=history")
    assert (findings(run, "main")["planned"], bought(run)) == (
        3,
        {("main", "trial"): 3, ("pr", "trial"): 3},
    ), run
    assert "now serves m for m, where it served m-2020" in said(run)


def test_a_run_that_was_interrupted_while_confirming_is_undecided_and_resumes_to_the_same_end(project):
    write_suite(project, pr="b")
    make_history(project)
    options = ("--reuse=history", "--confirm", NO_BREAK)
    whole = project.pytest(*options)
    project.write(
        "conftest.py",
        "def pytest_runtest_setup(item):\n    if item.name == 'b[pr-4]':\n        raise KeyboardInterrupt",
    )
    cut = project.pytest(*options, into="cut")
    assert (cut.report["complete"], cut.report["suites"]["bench"]["gates"][0]["outcome"]) == (
        False,
        "undecided",
    ), cut
    assert "this covers 2 of the 3 tasks" in said(cut)
    project.write("conftest.py", "")
    assert project.pytest("--resume", "--trials=2", into="cut").code == 4
    resumed = project.pytest("--resume", "--jobs=2", into="cut")
    assert (resumed.code, resumed.endings, resumed.report["complete"]) == (1, whole.endings, True), resumed


def test_auto_gives_noisy_tasks_more_trials_and_each_task_the_same_weight(project):
    write_suite(project, tasks=["a", "b", "coin1", "coin2"], max_trials=6)
    make_history(project, 8)
    run = project.pytest("--reuse=history", "--trials=auto")
    passes = {
        task: [c["status"] == "passed" for c in run.cells if (c["task"], c["arm"]) == (task, "pr")]
        for task in ("a", "b", "coin1", "coin2")
    }
    assert len(passes["a"]) < max(map(len, passes.values())) == 6, run
    assert findings(run)["pass_rate"]["value"] == pytest.approx(
        sum(sum(each) / len(each) for each in passes.values()) / 4
    )
    budget = run.report["spend"]["settled_usd"] * 0.7
    short = project.pytest("--reuse=history", "--trials=auto", f"--budget={budget:.9f}")
    assert (short.report["complete"], short.report["suites"]["bench"]["schedule"]["ended_by"]) == (
        True,
        "budget",
    ), short


def test_python_tasks_are_confirmed_too(project):
    write_suite(project, pr="test_says[b]", tasks=())
    test = """
        import pytest

        @pytest.fixture(scope="module")
        def wanted():
            return "yes"

        @pytest.mark.agentbench
        @pytest.mark.parametrize("word", ["a", "b"])
        def test_says(agent, word, wanted):
            assert agent.run(word) == wanted
    """
    project.write("bench/test_one.py", test)
    project.write("bench/test_two.py", test.replace("test_says", "test_more"))
    make_history(project, 3)
    run = project.pytest("--reuse=history", "--confirm", NO_BREAK)
    assert (run.code, findings(run)["broken_tasks"]) == (1, ["test_says[b]"]), run
    assert {cell.outcome.reason for cell in read_results(run.folder).cells} == {None, "check_failed"}


@pytest.mark.parametrize(
    "options", [("--reuse", "--shard=1/2"), ("--confirm", "--replay=x"), ("--reuse=pytest.ini",)]
)
def test_options_that_do_not_go_together_are_refused(project, options):
    write_suite(project)
    assert project.pytest(*options).code == 4


def test_with_no_gate_an_arm_is_called_worse_only_after_both_ran_afresh(project):
    write_suite(project, pr="a b c d", tasks="abcd")
    make_history(project, 2)
    run = project.pytest("--reuse=history", "--trials=2")
    assert ("pr is worse than main" in said(run), bought(run)["main", "trial"]) == (True, 8), run
    write_suite(project, tasks="abcd")
    project.write("bench/outage", "a b c d")
    assert "worse than" not in said(project.pytest("--reuse=history", "--trials=2"))


def test_plan_gives_the_cost_and_power_of_a_verdict_and_the_cost_of_a_merge(project):
    write_suite(project)
    one_pass = make_history(project, 10).report["spend"]["settled_usd"] / 10
    plan = project.agentbench("plan", "bench", "--reuse=history", "--confirm", NO_BREAK)
    equal, slip, broken = (
        map(float, each) for each in re.findall(r"in (\d+)%.*for ([\d.]+) passes", plan.output)
    )
    assert (next(equal) <= 5, 1 <= next(equal) < 2, next(slip) <= 10, next(broken) >= 90) == (True,) * 4, plan
    assert "with 30 results of main" in plan.output
    assert f"changes the agent costs 1.0 passes ({figures.dollars(one_pass)})" in plan.output
