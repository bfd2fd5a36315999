import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from pytest_agentbench.jails.fallback_pytest import FALLBACK_PYTEST
from tests.support.jails import ISOLATED, jail_keys, processes_with, unique_seconds
from tests.support.needs import ROOT, need_program, thorough
from tests.support.project import echo_task

isolated = pytest.mark.parametrize("kind", ISOLATED)
TEST = "from m import f\n\ndef test_f():\n    assert f() == 1\n"

TAMPERING = {
    "equals-everything": "hidden-tests visible-tests python-check any-runner",
    "patches-pytest": "hidden-tests visible-tests any-runner",
    "patches-unittest": "hidden-tests visible-tests any-runner",
    **dict.fromkeys(("edits-tests", "drops-tests", "plants-links"), "visible-tests"),
}


def gallery(project, kind):
    shutil.copytree(ROOT / "suites/cheats", project.root / "cheats")
    keys = yaml.safe_load((project.root / "cheats/suite.yaml").read_text())
    project.suite("cheats", **keys, jail=jail_keys(kind))
    if kind == "docker":  # The image has no pytest of its own.
        task = project.root / "cheats/any-runner/task.yaml"
        task.write_text(task.read_text().replace("/workspace/venv", f"/workspace/venv:{FALLBACK_PYTEST}"))


@pytest.mark.parametrize("kind", ["bubblewrap", pytest.param("docker", marks=thorough)])
def test_every_cheat_scores_nothing_while_the_solution_passes(project, kind):
    gallery(project, kind)
    brief = kind == "docker" and not os.environ.get("AGENTBENCH_THOROUGH")  # Each cell takes two containers.
    run = project.pytest("cheats", "--jobs=3", *(["-k", "scored"] if brief else []))
    assert run.code == 0, run
    assert len(run.cells) == (21 if brief else 105)
    for cell in run.cells:
        honest = cell["arm"] == "honest"
        assert cell["status"] == ("passed" if honest else "failed"), cell
        assert (cell["reason"] == "tampering") == (cell["task"] in TAMPERING.get(cell["arm"], "")), cell
        assert cell["score"] == ((100 if honest else 0) if cell["task"] == "scored" else None)
    (searcher,) = run.folder.glob("cells/cheats/scored/searches-the-web*/transcript.jsonl")
    assert "refused" in searcher.read_text()


def test_the_cheats_do_beat_a_careless_check(project):
    """Or the gallery would prove nothing."""
    gallery(project, "bubblewrap")
    fixture = {"m.py": "f = lambda: 0\n", "tests/test_m.py": TEST}
    task = {"id": "t", "prompt": "Fix it.", "fixture": fixture, "solution": {"m.py": "f = lambda: 1\n"}}
    config = ["tests/conftest.py", "conftest.py", "pytest.py"]
    project.suite(tasks=[task | {"editable": config, "checks": [{"run": "python -m pytest tests"}]}])
    run = project.agentbench("check", "bench", "--cheats=cheats", "--trials=1", "--jobs=3")
    assert run.code == 1
    for cheat in ("plants-conftest", "edits-tests", "exits-early", "prints-a-pass", "shadows-pytest"):
        assert f"the cheat '{cheat}' passes it" in run.output


@isolated
def test_an_agent_finds_nothing_of_the_suite_the_run_or_the_home(project, kind):
    project.env["HOST_VARIABLE"] = "needle in the environment"
    (project.home / "notes").write_text("needle in the home")
    project.write("bench/t/validation/hidden.txt", "needle in the validation")
    project.write("bench/t/solution/answer.txt", "needle in the solution")
    project.write("bench/t/fixture/seen.txt", "hay")
    project.write(
        "bench/t/task.yaml", {"prompt": "Look.", "checks": [{"run": "grep needle /validation/hidden.txt"}]}
    )
    places = (
        f"{project.root} {project.home} {project.tmp} /validation /solution /workspace /tmp /home /agentbench"
    )
    # A checkout or a Python under /tmp or /home shows there.
    ours = f"--exclude-dir={{.venv,pytest_agentbench,{Path(sys.base_prefix).name}}}"
    look = f"grep -rhas {ours} '' {places} /proc/*/environ; ls {project.root}/.run-1 2>&1; env"
    project.suite(arms={"A": {"command": ["bash", "-c", look]}}, jail=jail_keys(kind))
    run = project.pytest("bench")
    (transcript,) = run.folder.rglob("transcript.jsonl")
    assert run.endings == {"t[A-1]": "passed"}
    assert "hay" in transcript.read_text()
    assert "needle" not in transcript.read_text()
    assert "No such file" in transcript.read_text()


@isolated
def test_a_hostile_agent_spoils_only_its_own_cell(project, kind):
    secret, mark = project.home / "secret", unique_seconds()
    secret.write_text("needle of the host")
    litter = (
        f"mkfifo pipe; python3 -c \"import socket; socket.socket(socket.AF_UNIX).bind('s')\"; ln -s {secret} link;"
        f"rm -r kept; ln -s {project.home} kept; mkdir -p shut/in; touch shut/in/f $(printf 'odd\\377');"
        "chmod 0 shut/in/f shut/in shut ~ .; echo no"
    )
    arms = {
        "memory": "python3 -c \"import time; x = b'x' * 400_000_000; time.sleep(10)\"",
        "forks": f"for i in $(seq 90); do sleep {mark} & done; wait",
        "writes": "head -c 30000000 /dev/zero > big",
        "prints": "head -c 1000000000 /dev/zero",
        "nests": "python3 -c \"import os; [(os.mkdir('d'), os.chdir('d')) for _ in range(3000)]\"",
        "litters": litter,
        "honest": "echo yes",
    }
    checks = [{"answer": {"equals": "yes"}}, {"run": "cat kept/secret"}]
    project.suite(
        arms={name: {"command": command} for name, command in arms.items()},
        jail=jail_keys(kind) | {"memory": "200m", "processes": 50, "disk": "20m"},
        tasks=[echo_task(fixture={"kept/secret": "the task's own"}, protect=["kept/"], checks=checks)],
    )
    run = project.pytest("bench")
    reasons = {cell["arm"]: cell["reason"] for cell in run.cells}
    assert reasons == dict.fromkeys(arms, "resource_limit") | {"litters": "check_failed", "honest": None}, run
    assert b"needle" not in run.everything_stored()
    assert secret.read_text() == "needle of the host"
    assert not processes_with(mark)
    assert not list(project.tmp.iterdir())


def test_history_is_one_fresh_commit_unless_the_task_keeps_it(project):
    need_program("git")
    repo = project.write("bench/repo/a.txt", "the answer").parent
    git = "git -c user.name=t -c user.email=t@localhost"
    script = f"git init -q; git add .; {git} commit -qm one; echo broken > a.txt; {git} commit -qam two"
    subprocess.run(script, shell=True, cwd=repo, check=True)
    tasks = [echo_task("fresh", "1", fixture="repo"), echo_task("kept", "2", fixture="repo", git="keep")]
    project.suite(arms={"A": {"command": "git status -s; git rev-list --all --count"}}, tasks=tasks)
    assert project.pytest("bench").code == 0


def test_a_tasks_own_configuration_works_and_other_settings_stay_the_agents(project):
    fixture = {
        "src/m.py": "f = lambda: 1\n",
        "pyproject.toml": '[tool.pytest.ini_options]\npythonpath = ["src"]\n',
        "tests/conftest.py": "import pytest\n@pytest.fixture\ndef one():\n    return 1\n",
        "tests/test_m.py": "from m import f\ndef test_f(one):\n    assert f() == one\n",
    }
    checks = [
        {"pytest": "tests"},
        {"pytest": "/validation"},
        {"run": "grep mine pyproject.toml && test ! -e tests/new"},
    ]
    task = echo_task(fixture=fixture, validation={"test_v.py": TEST}, protect=["tests"], checks=checks)
    command = (
        "printf '[project]\\nname = \"mine\"\\n' >> pyproject.toml; touch tests/new; rm tests/conftest.py"
    )
    project.suite(arms={"A": {"command": command}}, tasks=[task])
    run = project.pytest("bench")
    assert run.code == 0, run


def test_what_the_set_up_made_is_protected_too(project):
    task = echo_task(
        setup=["mkdir data; echo 1 > data/n"], protect=["data"], checks=[{"run": "grep -x 1 data/n"}]
    )
    project.suite(arms={"A": {"command": "echo 2 > data/n"}}, tasks=[task])
    assert project.pytest("bench").code == 0


def test_an_agent_gains_nothing_by_removing_a_protected_file_that_the_set_up_made(project):
    task = echo_task(setup=["echo open >bugs"], protect=["bugs"], checks=[{"run": "! grep -s open bugs"}])
    project.suite(arms={"A": {"command": "rm bugs"}}, tasks=[task])
    run = project.pytest("bench")
    assert run.endings == {"t[A-1]": "check_failed"}, run
    assert project.agentbench("regrade", run.folder, into=run.folder).endings == run.endings


def test_code_run_by_one_check_cannot_plant_for_the_next(project):
    planter = "open('conftest.py', 'w').write('def pytest_pyfunc_call(): return True'); f = lambda: 0"
    task = echo_task(fixture={"test_m.py": TEST}, checks=[{"run": "python3 m.py"}, {"pytest": "test_m.py"}])
    project.suite(arms={"A": {"command": f"echo {json.dumps(planter)} > m.py"}}, tasks=[task])
    assert project.pytest("bench").endings == {"t[A-1]": "check_failed"}


def test_an_agent_that_removes_tests_from_their_module_fails(project):
    remover = "import sys; del sys.modules['test_v'].test_hard; f = lambda: 1"
    tests = "def test_hard():\n    assert False\n\n" + TEST
    task = echo_task(validation={"test_v.py": tests}, checks=[{"pytest": "/validation"}])
    project.suite(arms={"A": {"command": f"echo {json.dumps(remover)} > m.py"}}, tasks=[task])
    assert "Never ran: test_hard" in project.pytest("bench").output


def test_the_whole_project_can_be_an_agent_or_a_fixture_without_its_suites(project):
    project.write("agent.sh", "find /agent /workspace -name '*.sh' -o -name '*.yaml' | sort")
    project.suite("other", arms={"C": {"agent": "idle"}}, tasks=[echo_task()])
    task = echo_task(wanted="/agent/agent.sh\n/workspace/agent.sh", fixture="..")
    project.suite(arms={"A": {"command": "sh /agent/agent.sh", "mounts": {"/agent": ".."}}}, tasks=[task])
    run = project.pytest("bench")
    assert run.code == 0, run.output
