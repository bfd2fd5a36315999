import pytest

from tests.support.jails import processes_with, unique_seconds
from tests.support.project import echo_task, finish, matching, wait_until

ARMS = {"A": {"command": "sh"}, "B": {"agent": "idle"}}


@pytest.mark.parametrize("way", ["-n0", "-n2", "--jobs=2"])
def test_python_tasks_are_cells(project, way):
    project.suite(arms=ARMS, trials=2)
    project.write(
        "bench/test_tasks.py",
        """
        import pytest
        from pytest_agentbench import CellFault

        @pytest.mark.agentbench(tags=["files"], setup=["echo hello > start"])
        @pytest.mark.parametrize("word", ["one"])
        def test_writes(agent, workspace, jail, ledger, task, arm, trial, word):
            (workspace / "name.txt").write_text(word)
            agent.run("cat start name.txt > hello.txt")
            assert jail.run("cat hello.txt").stdout == "hello\\none"
            assert (ledger.cost_usd, ledger.tokens, task.id, arm.name) == (0, 0, "test_writes[one]", "A")

        @pytest.mark.agentbench(timeout=2)
        def test_hides_a_timeout(agent):
            try:
                agent.run("sleep 20")
            except CellFault:
                pass
        """,
    )
    run = project.pytest(way, "--trials=1")
    assert run.endings == {
        "test_writes[one][A-1]": "passed",
        "test_writes[one][B-1]": "check_failed",
        "test_hides_a_timeout[A-1]": "timeout",
        "test_hides_a_timeout[B-1]": "passed",
    }, run
    assert 'assert jail.run("cat hello.txt")' in run.output
    assert len(project.pytest("-m", "files", "--arms=A").cells) == 2


def test_a_conftest_wraps_and_replaces_fixtures_of_yaml_tasks(project):
    tasks = [echo_task("wrapped", "yes", prompt="cat added"), echo_task("replaced", "mine")]
    project.suite(arms={"A": ARMS["A"]}, tasks=tasks)
    project.write(
        "bench/conftest.py",
        """
        import types, pytest

        @pytest.fixture
        def workspace(workspace):
            (workspace / "added").write_text("yes")
            return workspace

        @pytest.fixture
        def agent(agent, task):
            return agent if task.id == "wrapped" else types.SimpleNamespace(run=lambda prompt: "mine")
        """,
    )
    run = project.pytest()
    assert (run.code, len(run.cells)) == (0, 2), run


PATIENT_WITH_QUICK = """
    import pytest

    def pytest_itemcollected(item):
        if item.name.startswith("quick"):
            item.add_marker(pytest.mark.timeout(300))
"""


@pytest.mark.parametrize(
    ("options", "reason"),
    [([], "timeout"), (["-n2"], "timeout"), (["-n2", "--timeout-method=thread"], "cancelled")],
)
def test_pytests_timeout_ends_the_cell_and_its_processes(project, options, reason):
    project.write("conftest.py", PATIENT_WITH_QUICK)
    mark = unique_seconds()
    tasks = [echo_task("slow", prompt=f"sleep {mark}"), echo_task("quick", prompt="echo yes")]
    project.suite(arms={"A": ARMS["A"]}, tasks=tasks)
    run = project.pytest("--timeout=3", *options)
    assert run.endings == {"slow[A-1]": reason, "quick[A-1]": "passed"}, run
    assert not processes_with(mark)
    assert not list(project.tmp.glob("agentbench*"))


@pytest.mark.parametrize("way", ["-n2", "--jobs=2"])
def test_a_crashed_workers_cell_is_counted_once(project, way):
    project.write(
        "bench/arms.py", "import os\ndef act(cell):\n    return os._exit(1) if cell.trial == 2 else 'yes'"
    )
    project.suite(arms={"A": {"python": "arms:act"}}, tasks=[echo_task()], trials=6)
    run = project.pytest(way)
    assert run.endings == {
        f"t[A-{trial}]": "cancelled" if trial == 2 else "passed" for trial in range(1, 7)
    }, run
    assert (run.code, "5 passed, 1 error" in run.output) == (10, True), run


def test_a_plugin_that_reruns_failures_cannot_reroll_a_cell(project):
    project.write(
        "conftest.py",
        """
        from _pytest.runner import runtestprotocol

        def pytest_runtest_protocol(item, nextitem):
            runtestprotocol(item, nextitem=nextitem, log=False)
            runtestprotocol(item, nextitem=nextitem)
            return True
        """,
    )
    project.write("bench/arms.py", "said = ['yes', 'no']\ndef act(cell):\n    return said.pop()")
    project.suite(arms={"A": {"python": "arms:act"}}, tasks=[echo_task()])
    run = project.pytest()
    assert (run.code, run.endings) == (1, {"t[A-1]": "check_failed"})


def test_lf_reruns_failed_cells_and_answers_no_gate(project):
    project.suite(arms=ARMS, tasks=[echo_task(prompt="echo yes")], gates=["B.pass_rate >= 1"], trials=2)
    assert project.pytest().code == 1
    run = project.pytest("--lf")
    assert list(run.endings) == ["t[B-1]", "t[B-2]"]
    suite = run.report["suites"]["bench"]
    assert not suite["comparisons"]
    assert {gate["outcome"] for gate in suite["gates"]} <= {"undecided"}


@pytest.mark.parametrize("way", ["-n0", "--jobs=3"])
def test_stop_early_ends_a_settled_run_and_it_counts_as_whole(project, way):
    tasks = [echo_task(f"t{number}", prompt="echo yes") for number in range(12)]
    project.suite(arms=ARMS, tasks=tasks, gates=["A.pass_rate - B.pass_rate >= 0"], trials=10)
    run = project.pytest("--stop-early", way)
    ran = [cell for cell in run.cells if cell["status"] != "not_run"]
    assert (run.code, len(run.cells), len(ran) % 2) == (0, 240, 0), run
    assert 24 <= len(ran) < 120
    assert run.report["suites"]["bench"]["comparisons"][0]["verdict"] == "worse"


def test_a_run_with_too_many_errors_stops(project):
    project.suite(
        arms=ARMS, tasks=[echo_task(setup=["false"])], trials=10, max_errors={"cells": 3, "share": 0.15}
    )
    run = project.pytest()
    assert list(run.endings.values()) == ["setup"] * 4 + ["breaker"] * 16
    assert (run.code, run.report["complete"]) == (10, False)


def test_a_baseline_gates_a_later_run(project):
    project.suite(arms={"A": ARMS["A"]}, tasks=[echo_task(prompt="echo yes")], trials=12)
    project.pytest(into="old")
    gate = "--gate=high(A.pass_rate - baseline.A.pass_rate) >= 0"
    assert project.pytest("--baseline=old", gate).code == 0
    project.suite(arms={"A": ARMS["B"]}, tasks=[echo_task(prompt="echo yes")], trials=12)
    assert project.pytest("--baseline=old", gate).code == 1
    assert project.pytest(gate).code == project.pytest("--baseline=missing").code == 4


def test_one_task_that_the_provider_refuses_does_not_stop_the_others(project):
    project.write(
        "bench/script.yaml", {"rules": [{"task": "bad*", "steps": [{"fault": 400}]}, {"steps": ["yes"]}]}
    )
    arms = {name: {"agent": "chat", "model": "m"} for name in "ABC"}
    models = {"m": {"api": "scripted", "script": "script.yaml"}}
    project.suite(models=models, arms=arms, tasks=[echo_task("bad"), echo_task("good")])
    assert sorted(project.pytest().endings.values()) == ["passed"] * 3 + ["provider"] * 3
    project.suite(models=models, arms=arms, tasks=[echo_task("bad"), echo_task("bad2")])
    assert list(project.pytest(into="out").endings.values()) == ["provider"] * 4 + ["breaker"] * 2
    assert list(project.pytest("--resume", into="out").endings.values()) == ["provider"] * 6


def test_says_when_a_gate_cannot_fail_and_when_an_agent_cannot_start(project):
    arms = {"A": {"command": "echo yes"}, "B": {"command": "no-such-agent"}}
    project.suite(arms=arms, tasks=[echo_task()], gates=["high(B.pass_rate - A.pass_rate) >= 0"])
    small = project.pytest("--trials=2")
    assert (small.code, "B crashed in every cell" in small.output) == (10, True)
    project.suite("same", arms={"A": arms["A"], "B": {"command": "echo  yes"}}, tasks=[echo_task()])
    same = project.pytest("same", "--trials=2", "--gate=high(B.pass_rate - A.pass_rate) >= 0")
    assert (same.code, "it cannot fail" in same.output) == (0, True), same
    large = project.pytest("bench", "--trials=8", "--gate=high(A.pass_rate - B.pass_rate) >= 0")
    assert (large.code, "cannot fail" in large.output) == (1, False)


def test_a_slip_in_a_task_is_not_the_agents_failure(project):
    project.suite(arms={"A": ARMS["A"]}, tasks=[echo_task(prompt=":", checks=[{"pytest": "validation"}])])
    body = (
        "import pytest\n@pytest.mark.agentbench\ndef test_a(agent, jail): agent.run(':'); jail.run(':').stdot"
    )
    project.write("bench/test_a.py", body)
    assert set(project.pytest().endings.values()) == {"check_error"}


def test_a_quick_agent_does_not_escape_the_disk_limit(project):
    spread = "for f in /tmp/a ~/a a; do head -c 900000 /dev/zero > $f; done; echo yes"
    project.suite(arms={"A": ARMS["A"]}, tasks=[echo_task(prompt=spread)], jail={"disk": "1m"})
    assert project.pytest().endings == {"t[A-1]": "resource_limit"}


def test_jobs_tear_down_session_fixtures_and_report_their_errors(project):
    project.write(
        "conftest.py",
        """
        import os, pytest

        @pytest.fixture(scope="session", autouse=True)
        def resource():
            yield
            open(f"closed-{os.getpid()}", "w").close()
            raise RuntimeError("it would not close")
        """,
    )
    project.suite(arms={"A": ARMS["A"]}, tasks=[echo_task(prompt="touch here; sleep 50")], trials=2)
    process = project.start("--jobs=2")
    wait_until(lambda: len(matching(project.tmp, "*/workspace-*/here")) == 2)
    process.terminate()
    assert (finish(process, None).code, len(list(project.root.glob("closed-*")))) == (2, 2)
    project.suite(arms={"A": ARMS["A"]}, tasks=[echo_task(prompt="echo yes")], trials=2)
    run = project.pytest("--jobs=2", "--junitxml=junit.xml")
    assert (run.code, "2 passed, 2 errors" in run.output, "would not close" in run.output) == (
        1,
        True,
        True,
    ), run.output


def test_a_job_that_dies_is_replaced(project):
    project.write(
        "bench/arms.py", "import os\ndef act(cell): return os._exit(3) if cell.trial <= 3 else 'yes'"
    )
    project.suite(arms={"A": {"python": "arms:act"}}, tasks=[echo_task()], trials=6)
    run = project.pytest("--jobs=2")
    assert list(run.endings.values()) == ["cancelled"] * 3 + ["passed"] * 3, run


def test_jobs_keep_their_temporary_folders_and_pass_on_warnings_and_exits(project):
    project.write(
        "bench/test_it.py",
        """
        import time, warnings
        import pytest

        @pytest.mark.agentbench
        def test_keeps(tmp_path, trial):
            (tmp_path / "mine").touch()
            warnings.warn(f"mind trial {trial}", type("Local", (UserWarning,), {}) if trial == 1 else UserWarning)
            time.sleep(0.3)
            assert (tmp_path / "mine").exists()

        @pytest.mark.agentbench
        def test_exits():
            pytest.exit("enough", returncode=7)
        """,
    )
    project.suite(arms={"A": {"agent": "idle"}}, trials=4)
    run = project.pytest("--jobs=4", "-k", "keeps", "--basetemp=base")
    assert list(run.endings.values()) == ["passed"] * 4, run
    assert all(f"Warning: mind trial {trial}" in run.output for trial in (1, 2)), run
    run = project.pytest("--jobs=2", "-k", "exits")
    assert (run.code, "enough" in run.output) == (7, True), run


def test_pytest_cov_measures_a_python_arm_in_every_job(project):
    project.blocked_plugins.remove("pytest_cov")
    project.write(
        "bench/arms.py", "def act(cell):\n    if cell.trial == 1:\n        return 'yes'\n    return 'yes'\n"
    )
    project.suite(arms={"A": {"python": "arms:act"}}, tasks=[echo_task()], trials=2)
    run = project.pytest("--jobs=2", "--cov=bench", "--cov-fail-under=100")
    assert "Total coverage: 100.00%" in run.output, run
    assert not list(project.root.glob(".coverage.*"))
