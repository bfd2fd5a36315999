"""`agentbench mine`, on a small history that is made here."""

import json
import os
import shutil
import signal
import subprocess

import pytest
import yaml

from tests.support.needs import need_program, thorough
from tests.support.project import wait_until

# Quick, and with no registry: it borrows pytest from the Python that the jail shows to a build.
BUILD = """python3 -m venv --without-pip .venv && for name in pytest _pytest pluggy iniconfig packaging pygments py; do
cp -r "$(python3 -c "import $name as m; print(getattr(m, '__path__', 0) and m.__path__[0] or m.__file__)")" \
.venv/lib/*/site-packages; done"""
OLD = "NOTE = 'This file is only renamed.'\n"
ADD = "def add(a, b):\n    return a + b\n"
TESTS = "import pytest, sums\n\ndef test_zero():\n    assert sums.add(0, 0) == 0\n"
TEST_ADD = "\ndef test_add():\n    assert sums.add(2, 3) == 5\n"
TEST_ADD += "\n@pytest.mark.skip\ndef test_windows(): pass\n"
TEST_ADD += "\n@pytest.mark.parametrize('n', [__import__('random').random()])\ndef test_unsteady(n): pass\n"
DOUBLE = "\ndef twice(number, *, strict=False):\n    return add(number, number) + 0 * number\n"
TEST_DOUBLE = "\ndef test_twice():\n    assert sums.twice(2, strict=True) == 4\n"


def commit(project, message, files):
    for name, text in files.items():
        project.write(name, text) if text is not None else (project.root / name).unlink()
    project.git("add", "-A", *files)
    project.git("commit", "-m", message)


def history(project):
    project.git("init", "-b", "main")
    start = {
        "sums.py": ADD.replace("+", "*"),
        "tests/test_sums.py": TESTS,
        "CLAUDE.md": "Old rules.",
        "old.py": OLD,
    }
    commit(project, "Start", start)
    commit(
        project,
        "Fix",
        {"sums.py": ADD, "tests/test_sums.py": TESTS + TEST_ADD, "old.py": None, "new.py": OLD},
    )
    commit(project, "Rules", {"CLAUDE.md": "New rules.", "README.md": "Hello."})
    commit(project, "Tidy", {"sums.py": ADD + "\n", "tests/test_more.py": TESTS})
    message = "Add a way to double a number, which our users have long asked for"
    commit(project, message, {"sums.py": ADD + DOUBLE, "tests/test_sums.py": TESTS + TEST_ADD + TEST_DOUBLE})


def rows_of(project):
    return list(map(json.loads, (project.root / "bench/tasks.jsonl").read_text().splitlines()))


def state(project):
    command = "git status -s -uno; git reflog; git branch -a; git worktree list"
    return subprocess.check_output(command, shell=True, cwd=project.root)


def test_commits_become_sound_tasks_that_only_their_fix_passes(project):
    history(project)
    project.write("sums.py", "not committed")
    before = state(project)
    with project.start(
        "mine", "--out=bench", f"--build={BUILD}", "--jobs=1", module="pytest_agentbench"
    ) as first:
        wait_until((project.root / "bench/seen.jsonl").exists)
        first.send_signal(signal.SIGINT)
    (double,) = rows_of(project)
    project.write("bench/tasks.jsonl", json.dumps(double | {"prompt": double["prompt"] + " Edited."}))
    mined = project.agentbench("mine", "--out=bench", f"--build={BUILD}")
    double, fix = rows_of(project)
    assert (mined.code, state(project), "building" in mined.output) == (0, before, False), mined
    for said in ("Of 5 commits, 3 gave no task", "1  its tests pass without it", "1 task tagged thin"):
        assert said in mined.output
    assert (fix["fail_to_pass"], fix["pass_to_pass"]) == (
        ["tests.test_sums::test_add"],
        ["tests.test_sums::test_zero"],
    )
    assert (fix["tags"], double["tags"], double["prompt"][-7:]) == (["thin"], [], "Edited.")
    assert ("function `twice`" in double["prompt"], "parameter `strict`" in double["prompt"]) == (True, True)

    checked = project.agentbench("check", "bench", "--trials=1", "--jobs=2")
    assert "2 tasks sound, 0 broken" in checked.output, checked
    keys = yaml.safe_load((project.root / "bench/suite.yaml").read_text())
    look = "cat CLAUDE.md; git log --all --oneline | wc -l; grep -rls 'def twice' /workspace /tmp /home $HISTORY; true"
    keys["arms"]["bare"] = {"command": look, "env": {"HISTORY": f"{project.root} {project.home}"}}
    project.suite(**keys)
    run = project.pytest("bench", "-k", fix["id"])
    said = [
        json.loads(path.read_text().splitlines()[-1]) for path in sorted(run.folder.rglob("transcript.jsonl"))
    ]
    assert [each["text"].strip() for each in said] == ["1", "New rules.1"], run
    assert set(run.endings.values()) == {"check_failed"}


def test_a_node_project_with_a_model_that_writes_the_prompts(project):
    need_program("node")
    test = "require('node:test')('%s', () => require('assert').equal(require('../m').%s, 5));\n"
    project.git("init", "-b", "main")
    commit(project, "Start", {"package.json": "{}", "m.js": "exports.add = () => 0;\n"})
    add = "exports.add = (first, second) => first + second;\n"
    commit(project, "Add", {"m.js": add, "test/add.js": test % ("adds", "add(2, 3)")})
    commit(project, "Five", {"m.js": add + "exports.five = 5;\n", "test/five.js": test % ("five", "five")})
    assert "needs a budget" in project.agentbench("mine", "--out=bench", "--model=m").output
    assert project.agentbench("mine", "--out=bench", "--commits=1").code == 0
    assert "`five`, in m.js" in rows_of(project)[0]["prompt"]
    report = "The sum of two and three comes out as zero, and should be five."
    rules = [{"system": "no code at all", "steps": [report]}, {"steps": [f"{report} Write {add}"]}]
    project.write("bench/script.yaml", {"rules": rules})
    keys = yaml.safe_load((project.root / "bench/suite.yaml").read_text())
    project.suite(**keys, models={"m": {"api": "scripted", "script": "script.yaml"}})
    poor = project.agentbench("mine", "--out=bench", "--model=m", "--budget=0.00001")
    assert (poor.code, "Run the command again" in poor.output, len(rows_of(project))) == (4, True, 1), poor
    mined = project.agentbench("mine", "--out=bench", "--model=m", "--budget=1")
    row = rows_of(project)[1]
    assert (row["tags"], row["prompt"].endswith(report), "The model cost $" in mined.output) == (
        ["model-written"],
        True,
        True,
    )
    assert "2 tasks sound" in project.agentbench("check", "bench", "--trials=1").output


@thorough
@pytest.mark.parametrize(
    ("runner", "version", "start"),
    [("jest", "29", ""), ("mocha", "10", ""), ("vitest", "3", "import { it } from 'vitest';")],
)
def test_each_node_runner_is_found_and_installed_from_the_real_registry(project, runner, version, start):
    need_program("npm")
    project.env |= {name: value for name, value in os.environ.items() if "CERT" in name}
    project.git("init", "-b", "main")
    commit(project, "Start", {"package.json": json.dumps({"devDependencies": {runner: version}}), "m.js": ""})
    test = f"{start} it('is five', () => require('assert').equal(require('../m.js').five, 5));"
    commit(project, "Five", {"m.js": "exports.five = 5;", "test/m.test.js": test})
    assert project.agentbench("mine", "--out=bench").code == 0
    assert "1 task sound" in project.agentbench("check", "bench", "--trials=1").output


def test_a_shallow_clone_and_a_folder_with_no_history_get_their_fix(project):
    assert "no git repository" in project.agentbench("mine", "--out=bench").output
    history(project)
    project.git("clone", "--depth=2", f"file://{project.root}", "shallow")
    assert "git fetch --unshallow" in project.agentbench("mine", "shallow", "--out=bench").output
    assert not (project.root / "bench").exists()
    shutil.rmtree(project.root / "shallow")
