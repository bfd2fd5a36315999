"""Real runs of the `pytest` check."""

from tests.support.project import echo_task

TESTS = """\
import unittest
import pytest
import m

known = pytest.mark.xfail(reason="a known bug")
CASES = [1, pytest.param(2, marks=known)]

def test_plain():
    assert m.f(1)

@pytest.mark.xfail(strict=True)
def test_marked():
    assert False

@pytest.mark.parametrize("n", CASES)
def test_cases(n):
    assert m.f(1) and m.g(n) == 1

def test_says_so():
    pytest.xfail("not yet")

class Old(unittest.TestCase):
    @unittest.expectedFailure
    def test_old(self):
        self.fail()
"""
MARKS_ALL = """\
import inspect, pytest
for each in inspect.stack():
    if each.filename.endswith("test_it.py"):
        each.frame.f_globals["pytestmark"] = pytest.mark.xfail
f = g = lambda n: 0
"""


def test_only_the_tests_themselves_may_expect_a_failure(project):
    solutions = {
        "right": "f = g = lambda n: n",
        "wrong": "f = g = lambda n: 0",
        "xfails": "import pytest\nf = lambda n: pytest.xfail()\ng = lambda n: n",
        "xfails-a-case": "import pytest\nf = lambda n: n\ng = lambda n: pytest.xfail()",
        "skips": "import pytest\nf = lambda n: n\ng = lambda n: n if n == 1 else pytest.skip()",
        "marks": MARKS_ALL,
    }
    hidden = {"validation": {"test_it.py": TESTS}, "checks": [{"pytest": "/validation"}]}
    tasks = [echo_task(name, fixture={"m.py": text}, **hidden) for name, text in solutions.items()]
    visible = "import pytest\ndef test_a(): pass\n%s\ndef test_b(): assert False\n"
    fixture = {"test_it.py": visible % "", "marked": visible % "@pytest.mark.xfail"}
    tasks.append(
        echo_task("edits", checks=[{"pytest": "test_it.py"}], fixture=fixture, editable="test_it.py")
    )
    project.suite(arms={"A": {"command": "mv marked test_it.py; true"}}, tasks=tasks)
    run = project.pytest()
    failed = {f"{task['id']}[A-1]": "check_failed" for task in tasks}
    assert run.endings == failed | {"right[A-1]": "passed"}, run
