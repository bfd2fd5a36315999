import csv
import os

import pytest

from tests.support.jails import ISOLATED, jail_keys
from tests.support.needs import need_data, thorough


def write_suite(project, kind="bubblewrap"):
    data = need_data("humaneval")
    project.suite(
        arms={name: {"replay": str(data / f"gpt4-{name}.jsonl")} for name in ("single", "reflexion")},
        datasets=[{"file": str(data / "HumanEval.jsonl.gz"), "format": "humaneval", "check_timeout": 8}],
        jail=jail_keys(kind),
    )
    with (data / "expected.csv").open(newline="") as file:
        return {
            (row["task"], row["arm"]): row["passed"].lower() in ("1", "true") for row in csv.DictReader(file)
        }


def passes(run):
    return {(cell["task"], cell["arm"]): cell["status"] == "passed" for cell in run.cells}


@pytest.mark.parametrize("kind", ISOLATED)
def test_recorded_answers_pass_140_and_150_cell_for_cell(project, kind):
    if kind == "docker" and not os.environ.get("AGENTBENCH_THOROUGH"):
        pytest.skip("it starts 328 containers. Set AGENTBENCH_THOROUGH=1")
    expected = write_suite(project, kind)
    run = project.pytest("bench", "-n4", "--gate=reflexion.pass_rate >= 0.9")
    assert passes(run) == expected
    suite = run.report["suites"]["bench"]
    assert [arm["passed"] for arm in suite["arms"].values()] == [140, 150]
    assert [each["verdict"] for each in suite["comparisons"] if each["metric"] == "pass_rate"] == ["better"]
    assert run.code == 0


@thorough
def test_docker_grades_alike_the_tasks_that_tell_the_arms_apart(project):
    expected = write_suite(project, "docker")
    telling = {task for task, _ in expected if expected[task, "single"] != expected[task, "reflexion"]}
    run = project.pytest("bench", "--jobs=3", "-k", " or ".join(f"{task}[" for task in telling))
    assert passes(run) == {cell: passed for cell, passed in expected.items() if cell[0] in telling}
    assert len(telling) >= 10


@thorough
def test_one_process_gives_the_same_and_a_higher_gate_fails_with_its_reason(project):
    expected = write_suite(project)
    run = project.pytest("bench", "-n0", "--gate=reflexion.pass_rate >= 0.95")
    assert passes(run) == expected
    assert run.code == 1
    assert "91.5%, which is under 95.0%" in run.output
