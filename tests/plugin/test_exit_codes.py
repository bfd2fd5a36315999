import signal

import junitparser
import pytest

from tests.support.project import echo_task, finish, matching, wait_until

ARMS = {"A": {"command": "echo no"}, "B": {"command": "echo yes"}}
BROKEN = echo_task("broken", setup=["false"])
PAID = {"A": {"agent": "chat", "model": "openai/gpt-5-mini"}}
WAYS = pytest.mark.parametrize("way", ["-n0", "-n2", "--jobs=2"])


@pytest.mark.parametrize(
    ("keys", "options", "code"),
    [
        ({}, ["--arms=B"], 0),
        ({}, [], 1),
        ({"gates": ["B.pass_rate >= 1"]}, ["-x"], 0),
        ({"gates": ["A.pass_rate >= 1"]}, [], 1),
        ({"gates": ["B.pass_rate >= 1"]}, ["--arms=A"], 10),
        ({"gates": ["B.pass_rate >= 0.9"], "tasks": [echo_task(), BROKEN]}, [], 10),
        ({"gates": ["B.pass_rate >= 0.5"], "tasks": [echo_task(), BROKEN]}, [], 0),
        (
            {"gates": ["B[rare].pass_rate >= 1"], "tasks": [echo_task(), echo_task("u", tags="rare")]},
            ["-m", "not rare"],
            10,
        ),
        ({"tasks": [echo_task(), BROKEN]}, ["--arms=B"], 10),
        ({"tasks": [echo_task(), BROKEN]}, [], 1),
        ({"arms": PAID}, [], 10),
        ({"arms": PAID, "optional": True}, [], 10),
        ({}, ["-k", "nothing"], 5),
        ({}, ["--gate=C.pass_rate > 0"], 4),
    ],
)
def test_the_exit_code_follows_the_table(project, keys, options, code):
    project.suite(**{"arms": ARMS, "tasks": [echo_task()]} | keys)
    run = project.pytest("bench", *options)
    assert run.code == code, run


@WAYS
@pytest.mark.parametrize(("optional", "code"), [(True, 0), (False, 10)])
def test_a_skipped_suite_says_how_to_get_what_it_needs(project, optional, code, way):
    project.suite(arms={"A": ARMS["B"]}, tasks=[echo_task()])
    project.suite("paid", arms=PAID, tasks=[echo_task()], optional=optional, trials=5)
    run = project.pytest(way)
    assert run.code == code, run
    assert "OPENAI_API_KEY" in run.output
    assert "1 passed, 1 skipped" in run.output


@WAYS
def test_an_ordinary_failure_fails_a_run_whose_gates_pass(project, way):
    project.suite(arms=ARMS, tasks=[echo_task()], gates=["B.pass_rate >= 1"])
    project.write("test_plain.py", "def test_good(): pass\ndef test_bad(): assert 1 == 2")
    run = project.pytest(way)
    assert (run.code, "1 failed, 2 passed, 1 xfailed" in run.output) == (1, True), run


@WAYS
def test_x_stops_the_run_and_marks_it_incomplete(project, way):
    project.suite(arms=ARMS, tasks=[echo_task()], trials=30)
    run = project.pytest("bench", "-x", way)
    assert (run.code, run.report["complete"], len(run.cells)) == (1, False, 60)
    assert "stopped" in run.endings.values()


@WAYS
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_writes_its_reports_and_leaves_nothing(project, way, sent):
    project.suite(arms={"A": {"command": "touch here; sleep 50"}}, tasks=[echo_task()], trials=4)
    process = project.start("bench", way, "--run-dir=out")
    wait_until(lambda: matching(project.tmp, "*/workspace-*/here"))
    process.send_signal(sent)
    run = finish(process, project.root / "out")
    assert (run.code, run.report["complete"]) == (2, False), run
    assert set(run.endings.values()) == {"cancelled", "stopped"}
    assert not list(project.tmp.glob("agentbench*"))


@WAYS
def test_junit_has_each_cell_and_gate_and_stays_small(project, way):
    noise = "printf '\\033[2J\\033]0;x\\007\\0]]></a>'; head -c 50000000 /dev/zero"
    tasks = [echo_task(), echo_task("noisy", checks=[{"run": noise + "; false"}])]
    project.suite(arms=ARMS, tasks=tasks, gates=["B.pass_rate >= 0.9"], jail={"output": "100m"})
    run = project.pytest("bench", way, "--junitxml=junit.xml", "-rx")
    assert "\x1b" not in run.output
    for path in (project.root / "junit.xml", run.folder / "junit.xml"):
        assert path.stat().st_size < 100_000
        cases = {case.name: case for suite in junitparser.JUnitXml.fromfile(str(path)) for case in suite}
        facts = {each.name: each.value for each in cases["t[A-1]"].child(junitparser.Properties)}
        assert facts.items() >= {"task": "t", "arm": "A", "trial": "1", "status": "failed"}.items()
        (gate,) = [case for name, case in cases.items() if "pass_rate" in name]
        assert (len(cases), [type(result) for result in gate.result]) == (5, [junitparser.Failure])


def test_a_failed_cell_shows_the_checks_output_and_no_traceback(project):
    project.suite(arms={"A": ARMS["A"]}, tasks=[echo_task(checks=[{"run": "echo what went wrong; false"}])])
    run = project.pytest("bench")
    evidence = run.output.partition("Evidence: ")[2].split()[0]
    assert "what went wrong" in run.output
    assert "what went wrong" in (project.root / evidence / "checks.log").read_text()
    assert "pytest_agentbench/" not in run.output


def test_one_task_one_trial_and_one_arm_give_a_report_with_width(project):
    project.suite(arms={"B": ARMS["B"]}, tasks=[echo_task()])
    run = project.pytest("bench")
    rate = run.report["suites"]["bench"]["arms"]["B"]["pass_rate"]
    assert rate["low"] < rate["value"] == rate["high"] == 1
    assert "NaN" not in (run.folder / "report.json").read_text()
