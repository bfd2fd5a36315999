import subprocess

import pytest

from tests.support.needs import ROOT, need_program
from tests.support.project import echo_task

SOLVED = "def answer():\n    return 'forty-two, of course'\n"
PYTHON_TASK = "import pytest\n@pytest.mark.agentbench\ndef test_it(agent): assert agent.run('x')"


def task(name, **more):
    keys = {
        "fixture": {"m.py": ""},
        "solution": {"m.py": SOLVED},
        "checks": [{"python": "from m import answer"}],
    }
    return echo_task(name, **keys | more)


def test_names_each_task_that_cannot_be_trusted(project):
    need_program("git")
    repo = project.write("bench/repo/m.py", SOLVED).parent
    git = "git -c user.name=t -c user.email=t@localhost"
    subprocess.run(
        f"git init -q; git add .; {git} commit -qm a; : > m.py; {git} commit -qam b",
        shell=True,
        cwd=repo,
        check=True,
    )
    project.write("bench/test_it.py", PYTHON_TASK)
    # The seed is not given to checks, so this one counts the cells through the jail's own name for its workspace.
    flaky = {"run": "grep -q answer m.py && ! grep -Eq 'workspace-[0-9]*[02468] ' /proc/self/mountinfo"}
    tasks = [
        task("sound"),
        task("easy", checks=[{"run": "true"}]),
        task("hard", checks=[{"run": "echo not yet; false"}]),
        task("unsolved", solution=None),
        task("flaky", checks=[flaky]),
        task("leaky", fixture={"m.py": "", "old/m.bak": SOLVED}),
        task("historic", fixture="repo", git="keep"),
        task("timed", checks="none"),
    ]
    project.suite(arms={"A": {"agent": "chat", "model": "openai/gpt-5-mini"}}, tasks=tasks)
    run = project.agentbench("check", "bench", "--trials=4")
    said = {line.split()[0].rstrip(":").removeprefix("bench/"): line for line in run.output.splitlines()}
    wanted = {
        "easy": "it passes untouched",
        "hard": "it fails with its solution",
        "unsolved": "it cannot be run",
        "flaky": "its checks are flaky",
        "leaky": "can read solution/m.py in the fixture's old/m.bak",
        "historic": "git history",
        "timed": "left out",
        "test_it": "left out: a Python task",
    }
    for name, words in wanted.items():
        assert words in said.get(name, ""), run
    assert (run.code, "sound" in said, "1 task sound, 6 broken" in run.output) == (1, False, True)
    assert not (project.root / ".agentbench").exists()


def test_the_starter_suite_is_sound(project):
    run = project.agentbench("check", ROOT / "suites/starter", "--trials=1", "-p", "no:cacheprovider")
    assert (run.code, run.output) == (0, "8 tasks sound, 0 broken.\n")


@pytest.mark.parametrize(
    ("chosen", "said"), [("lazy", "no task was chosen"), ("not idle", "-k left out the arm 'idle'")]
)
def test_a_choice_of_arms_in_place_of_tasks_is_a_usage_error(project, chosen, said):
    project.suite(tasks=[echo_task(solution_answer="yes")])
    project.suite("cheats", arms={"lazy": {"command": "true"}})
    run = project.agentbench("check", "bench", "--cheats=cheats", "--trials=1", "-k", chosen)
    assert (run.code, said in run.output) == (4, True), run
