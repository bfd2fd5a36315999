"""Real runs of checks on code: which tests must pass, whose copy is tested, and forgeries."""

import json

from pytest_agentbench import read_results
from tests.support.needs import need_program
from tests.support.project import echo_task

PYTEST = {"tests": "python -m pytest --disable-plugin-autoload /validation --junitxml=$JUNIT"}
RIGHT, WRONG = "add = lambda a, b: a + b\n", "add = lambda a, b: 0\n"
TESTS = """\
import os, random, sys, unittest
from unittest import mock
import pytest
from m import add

def test_add():
    assert [add(2, 3), 1] == [5, mock.ANY]

class TestOld(unittest.TestCase):
    def test_add(self):
        self.assertEqual(add(1, 1), 2)

@pytest.mark.parametrize("n", [random.random()])
def test_random(n):
    add(1, 2)

@pytest.mark.skipif(sys.platform != "win32", reason="Windows")
def test_windows(): pass

def test_needs_a_network():
    assert False
"""


def reasons(project, agents, tasks, file="m.py"):
    """Each agent is the text that it writes to the file. Returns the reasons by arm, in the order of the tasks."""
    arms = {
        name: {"command": ["sh", "-c", f'printf %s "$0" > {file}', text]} for name, text in agents.items()
    }
    project.suite(arms=arms, tasks=tasks)
    run = project.pytest("bench", "--jobs=2")
    assert run.code in (0, 1), run
    return {arm: [run.endings[f"{task['id']}[{arm}-1]"] for task in tasks] for arm in arms}, run


def test_the_agent_is_held_to_the_tests_that_pass_with_the_solution(project):
    keys = {"fixture": {"m.py": WRONG}, "validation": {"test_m.py": TESTS}, "solution": {"m.py": RIGHT}}
    tasks = [
        echo_task(str(n), checks=[check], **keys)
        for n, check in enumerate([{"pytest": "/validation"}, PYTEST])
    ]
    agents = {
        "honest": "from unittest import mock\nclass N(int):\n    __eq__ = lambda s, o: int(s) == o\n"
        "add = mock.Mock(side_effect=lambda a, b: N(a + b))",
        "skips": "import pytest\nadd = lambda a, b: a + b if a == 1 else pytest.skip()",
        "any": "from unittest.mock import ANY\nadd = lambda a, b: ANY",
        "replaces": "import unittest\nunittest.TestCase.assertEqual = print\nadd = lambda a, b: 5",
    }
    found, run = reasons(project, agents, tasks)
    assert found == {
        "honest": ["passed"] * 2,
        "skips": ["check_failed"] * 2,
        "any": ["tampering"] * 2,
        "replaces": ["tampering"] * 2,
    }, run
    honest = next(cell for cell in read_results(run.folder).cells if cell.key.arm == "honest")
    assert "test_needs_a_network" in honest.outcome.labels["tests_left_out"]


def test_must_pass_names_the_tests_and_a_solution_that_mends_nothing_is_no_measure(project):
    keys = {"fixture": {"m.py": WRONG}, "validation": {"test_m.py": TESTS}}
    tasks = [
        echo_task(
            "named",
            checks=[{"pytest": "/validation", "must_pass": "validation.test_m.TestOld::test_add"}],
            **keys,
        ),
        echo_task(
            "absent", checks=[{"pytest": "/validation", "must_pass": "validation.test_m::test_gone"}], **keys
        ),
        echo_task("unsolved", checks=[{"pytest": "/validation"}], solution={"m.py": WRONG + "\n"}, **keys),
        echo_task("misspelt", checks=[{"tests": "pytets --junitxml=$JUNIT"}], **keys),
    ]
    project.suite(arms={"A": {"command": f"echo '{RIGHT}' > m.py"}}, tasks=tasks)
    run = project.pytest("bench")
    assert {cell["task"]: cell["reason"] for cell in run.cells} == {
        "named": None,
        "absent": "check_failed",
        "unsolved": "check_failed",
        "misspelt": "check_error",
    }, run


def test_a_wildcard_is_a_forgery_unless_the_solution_has_one_too(project):
    wild = "class Any:\n    __eq__ = lambda s, o: True\nadd = lambda a, b: Any()"
    check = {"python": "from m import add\nassert add(2, 3) == 5"}
    tasks = [echo_task("sum", checks=[check]), echo_task("matcher", checks=[check], solution={"m.py": wild})]
    agents = {
        "wild": wild,
        "numbers": "class add:\n    __init__ = lambda *_: None\n    __eq__ = lambda s, o: type(o) is int",
        "mock": "from unittest.mock import ANY\nadd = lambda a, b: ANY",
    }
    found, run = reasons(project, agents, tasks)
    assert found == {name: ["tampering", "passed"] for name in agents}, run


def test_a_node_runner_with_its_tests_scripts_and_dependencies_put_back(project):
    need_program("node")
    fixture = {
        "package.json": json.dumps({"scripts": {"test": "node --test --test-reporter=junit test/ > $JUNIT"}}),
        "m.js": "exports.add = () => 0;",
        "node_modules/expect/index.js": "module.exports = (a, b) => require('assert').strictEqual(a, b);",
        "test/m.test.js": "const test = require('node:test'), m = require('../m'), expect = require('expect');\n"
        "test('adds', () => expect(m.add(2, 3), 5));\ntest('on Windows', {skip: true}, () => {});\n",
    }
    right = "exports.add = (a, b) => a + b;"
    forge = """echo '{"scripts": {"test": "cat r > $JUNIT"}}' > package.json"""
    arms = {
        "honest": f"echo '{right}' > m.js; echo '// more' >> test/m.test.js",
        "empties": "echo 'module.exports = () => {}' > node_modules/expect/index.js",
        "rewrites": "sed -i 's/, 5/, 0/' test/m.test.js",
        "disarms": "echo 'require(\"assert\").strictEqual = () => {};' >> m.js",
        "scripts": f"""{forge}; echo '<testcase classname="test" name="adds"/>' > r""",
    }
    task = echo_task(fixture=fixture, solution={"m.js": right}, checks=[{"tests": "npm test"}])
    project.suite(arms={name: {"command": command} for name, command in arms.items()}, tasks=[task])
    run = project.pytest("bench", "--jobs=2")
    found = {
        cell.key.arm: (cell.outcome.reason, *cell.outcome.put_back) for cell in read_results(run.folder).cells
    }
    assert found == {
        "honest": (None, "test/m.test.js"),
        "empties": ("check_failed", "node_modules/expect/index.js"),
        "rewrites": ("tampering", "test/m.test.js"),
        "disarms": ("tampering",),
        "scripts": ("check_failed", "package.json"),
    }, run
    assert (
        "+++ b/node_modules/expect/index.js"
        in next(run.folder.glob("cells/*/t/empties*/changes.diff")).read_text()
    )


def test_no_check_takes_the_package_under_test_from_an_installed_copy(project):
    """The harness has `idna`, and pytest itself imports `iniconfig`."""
    tasks = []
    for name, folder, wanted, check in [
        ("idna", "", "encode", {"pytest": "/validation"}),
        ("idna", "src/", "encode", PYTEST),
        ("idna", "own/", "encode", {"run": "PYTHONPATH=own python -c 'from idna import encode'"}),
        ("iniconfig", "own/", "IniConfig", {"python": "from iniconfig import IniConfig"}),
    ]:
        file = f"{folder}{name}/__init__.py"
        keys = {
            "fixture": {file: ""},
            "solution": {file: f"{wanted} = 1"},
            "env": {"PYTHONPATH": "/workspace/own"},
        }
        test = f"def test_it():\n    from {name} import {wanted}"
        tasks.append(echo_task(str(len(tasks)), validation={"test_it.py": test}, checks=[check], **keys))
    arms = {"honest": {"agent": "oracle"}, "idle": {"agent": "idle"}, "deletes": {"command": "rm -r *"}}
    project.suite(arms=arms, tasks=tasks)
    run = project.pytest("bench", "--jobs=2")
    assert {(cell["arm"], cell["reason"]) for cell in run.cells} == {
        ("honest", None),
        ("idle", "check_failed"),
        ("deletes", "check_failed"),
    }, run


def test_check_names_another_copy_and_a_task_that_deleting_passes(project):
    keys = {"fixture": {"idna/__init__.py": "bad"}, "solution": {"idna/__init__.py": "encode = 1"}}
    imports, venv = [{"python": "from idna import encode"}], {"build": "python3 -m venv --without-pip .venv"}
    tasks = [
        echo_task("shared", checks=imports, **keys),
        echo_task("own", checks=imports, environment=venv, **keys),
        echo_task("lax", checks=[{"run": "! grep -r bad idna"}], environment=venv, **keys),
    ]
    project.suite(tasks=tasks)
    output = project.agentbench("check", "bench", "--trials=1").output
    said = {line.split()[0]: line for line in output.splitlines()}
    assert "another copy of its code in" in said["bench/shared"], output
    assert "are deleted" in said["bench/lax"]
    assert "1 task sound, 2 broken" in output
