"""Each mistake stops the session before any cell, and says where it is and how to mend it."""

import pytest

ARMS = "arms:\n  A: {command: echo}\n  B: {command: echo}\n"
TASKS = "tasks:\n  - id: t\n    prompt: Hi\n    checks: [{run: 'true'}]\n"
GOOD = ARMS + TASKS


@pytest.mark.parametrize(
    ("text", "options", "said"),
    [
        (GOOD + "    timout: 3", [], "bench/suite.yaml:8: unknown key 'timout'. Did you mean 'timeout'?"),
        (GOOD + "    timout: 3", ["-n2"], "bench/suite.yaml:8: unknown key 'timout'"),
        (GOOD + "    fixture: gone", [], "bench/suite.yaml:8: fixture: bench/gone does not exist. Create it"),
        (
            GOOD + TASKS[7:],
            [],
            "bench/suite.yaml:8: the id 't' is also used at bench/suite.yaml:5. Change one.",
        ),
        (
            ARMS + "tasks: [{id: t, prompt: Hi}]",
            [],
            "bench/suite.yaml:4: task 't' has no checks. Add 'checks'",
        ),
        (GOOD, ["--arms=A,C"], "bench/suite.yaml:1: unknown arm 'C'. Use one of: A, B."),
        (GOOD, ["--arms=a"], "bench/suite.yaml:1: unknown arm 'a'. Did you mean 'A'?"),
        (GOOD, ["--arms=A@big"], "unknown model 'big'"),
        (GOOD, ["--trials=0"], "--trials=0: give a whole number from 1"),
        (GOOD, ["--trials=0", "-n2"], "--trials=0: give a whole number from 1"),
        (GOOD + "trials: 100000000", [], "bench/suite.yaml:8: trials should be less than or equal to 100000"),
        (
            GOOD + "".join(TASKS[7:].replace("id: t", f"id: t{n}") for n in range(5)),
            ["--trials=100000"],
            "has 1,200,000 cells",
        ),
        (GOOD, ["--budget=nan"], "--budget=nan: give US dollars"),
        (GOOD, ["--jail=bubblewrp"], "Did you mean 'bubblewrap'?"),
        (GOOD, ["--gate=A.pass_rate >= 80"], "Write 0.8 or 80%"),
        (GOOD, ["--shard=4/3"], "write I/N"),
        (GOOD + "gates: [C.pass_rate > 0]", [], "bench/suite.yaml:8: "),
        (ARMS, [], "bench/suite.yaml: this suite has no tasks"),
        (TASKS + "trials: 2", [], "bench/suite.yaml: this suite has no arms"),
        (TASKS + "arms: {A: {agent: claude}}", [], "Did you mean 'claude-code'?"),
        (TASKS + "arms: {A: {python: 'gone:f'}}", [], "bench/suite.yaml:5: there is no gone.py"),
        (TASKS + "arms: {A: {command: x, mounts: {/agent: .}}}", [], "this holds tasks' answers"),
        (TASKS + "arms: {A: {command: x, setup: ['exit 3']}}", [], "the setup of arm 'A' exited with 3"),
        (
            TASKS + "arms: {A: {replay: one.jsonl}}",
            ["--trials=2"],
            "one.jsonl: task 't' has 1 recorded answer for 2",
        ),
    ],
)
def test_a_mistake_is_a_usage_error(project, text, options, said):
    project.write("bench/suite.yaml", text)
    project.write("bench/one.jsonl", '{"task_id": "t", "completion": "x"}')
    run = project.pytest("bench", *options)
    assert (run.code, said in run.output, "Traceback" in run.output) == (4, True, False), run
    assert not run.folder.exists()


def test_python_tasks_count_towards_the_limit_on_cells(project):
    project.write("suite.yaml", ARMS + "trials: 100000")
    marks = "@pytest.mark.agentbench\n@pytest.mark.parametrize('n', range(6))"
    project.write("test_a.py", f"import pytest\n{marks}\ndef test_a(agent, n): pass")
    run = project.pytest("test_a.py")
    assert (run.code, "suite.yaml:4: with 6 tasks, 2 arms and 100,000 trials" in run.output) == (4, True), run


def test_a_gate_with_no_suite_is_refused(project):
    project.write("test_plain.py", "def test_good(): pass")
    run = project.pytest("--gate=A.pass_rate > 0")
    assert (run.code, "no suite was found" in run.output) == (4, True)


def test_a_marked_test_needs_a_suite(project):
    project.write("test_a.py", "import pytest\n@pytest.mark.agentbench\ndef test_a(agent): pass")
    run = project.pytest()
    assert (run.code, "Put a suite.yaml" in run.output) == (4, True)


def test_with_no_jail_to_be_had_a_run_is_refused_unless_allowed(project):
    project.write("bench/suite.yaml", GOOD.replace("echo", "/bin/echo").replace("'true'", "':'"))
    project.env |= {"PATH": str(project.home), "DOCKER_HOST": f"unix://{project.home}/no.sock"}
    run = project.pytest()
    assert (run.code, "apt-get install bubblewrap" in run.output, "--jail=none" in run.output) == (
        4,
        True,
        True,
    )
    assert project.pytest("--jail=none").code == 0
    project.write(
        "bench/suite.yaml", (project.root / "bench/suite.yaml").read_text() + "jail: {required: false}"
    )
    assert "unjailed" in project.pytest().output.lower()
