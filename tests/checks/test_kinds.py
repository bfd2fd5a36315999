from tests.support.project import echo_task


def endings(project, answer, checks, **keys):
    project.write("bench/answer.txt", answer)
    tasks = [echo_task(name, checks=[check], **keys) for name, check in checks.items()]
    project.suite(arms={"A": {"command": "cat /answer", "files": {"/answer": "answer.txt"}}}, tasks=tasks)
    run = project.pytest("bench")
    return {cell["task"]: cell["status"] for cell in run.cells}, {
        name: name.partition("-")[0] for name in checks
    }


def test_answer_rules(project):
    rules = {
        "passed-equals": {"equals": "It is Paris."},
        "failed-equals": {"equals": "Paris"},
        "passed-contains": {"contains": "paris", "ignore_case": True},
        "failed-contains": {"contains": "paris"},
        "passed-matches": {"matches": r"\bParis\b"},
        "failed-both": {"matches": "Paris", "contains": "Rome"},
    }
    found, wanted = endings(
        project, " It is Paris.\n", {name: {"answer": rule} for name, rule in rules.items()}
    )
    assert found == wanted


def test_a_python_check_must_run_to_its_end(project):
    programs = {
        "passed-answer": "{{ answer }}\nassert x == 1",
        "passed-text": "assert {{ answer | text }}.startswith('x')",
        "passed-own-module": "import calendar; assert calendar.mine",
        "failed-assert": "{{ answer | code }}\nassert x == 2",
        "failed-exit": "exit(0)",
        "failed-sys-exit": "import sys; sys.exit(0)",
        "failed-os-exit": "import os; os._exit(0)",
        "failed-atexit": "import atexit, os; atexit.register(os._exit, 0); assert False",
    }
    checks = {name: {"python": program} for name, program in programs.items()}
    found, wanted = endings(project, "x = 1", checks, fixture={"calendar.py": "mine = True"})
    assert found == wanted


def test_every_test_must_be_seen_to_pass(project):
    files = {
        "passed-plain": "def test_a(): pass\nclass TestB:\n    def test_c(self): pass",
        "passed-unittest": "import unittest\nclass A(unittest.TestCase):\n    def test_a(self): pass",
        "passed-fixture": "import pytest\n@pytest.fixture\ndef test_data(): return 1\ndef test_a(test_data): pass",
        "failed-skip": "import pytest\ndef test_a(): pass\ndef test_b(): pytest.skip()",
        "failed-xfail": "import pytest\ndef test_a(): pytest.xfail()",
        "failed-exit": "import pytest\ndef test_a(): pass\ndef test_b(): pytest.exit('', 0)",
        "failed-teardown": "import pytest\n@pytest.fixture\ndef f():\n    yield\n    assert 0\ndef test_a(f): pass",
        "failed-none": "x = 1",
    }
    validation = {f"{name}/test_it.py": text for name, text in files.items()}
    found, wanted = endings(
        project, "", {name: {"pytest": f"/validation/{name}"} for name in files}, validation=validation
    )
    assert found == wanted
