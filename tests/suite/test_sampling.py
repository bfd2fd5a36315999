import json
from collections import Counter

import pytest

from pytest_agentbench.suite.sampling import sample
from pytest_agentbench.suite.tasks import Task

SIZES = {"django": 231, "sympy": 75, "sphinx": 44, "flask": 1, "astropy": 149}
TASKS = [
    Task(id=f"{tag}-{number}", tags=[tag, ("easy", "hard")[number % 2]])
    for tag, size in SIZES.items()
    for number in range(size)
]


@pytest.mark.parametrize("seed", range(5))
def test_each_tag_keeps_its_share(seed):
    chosen = sample(TASKS, 50, seed)
    found = Counter(task.tags[0] for task in TASKS if task.id in chosen)
    assert all(abs(found[tag] - size / 10) < 2 for tag, size in SIZES.items()), found
    hard = sum(task.tags == ("django", "hard") for task in TASKS if task.id in chosen)
    assert abs(hard - found["django"] / 2) <= 1


def test_it_depends_on_the_seed_alone_and_grows():
    assert sample(TASKS, 20, 0) == sample(TASKS[::-1], 20, 0) != sample(TASKS, 20, 1)
    assert sample(TASKS, 20, 0) < sample(TASKS, 21, 0) < sample(TASKS, 200, 0)


def test_a_run_takes_it_whatever_its_own_seed_and_the_report_says_so(project):
    rows = [{"id": f"q{number}", "kind": "ab"[number % 2]} for number in range(40)]
    project.write("bench/rows.json", json.dumps(rows))
    keys = {"id": "{{ row.id }}", "tags": "{{ row.kind }}", "prompt": "Hello.", "checks": "none"}
    project.suite(
        arms={"A": {"agent": "idle"}}, datasets=[{"file": "rows.json", "sample": 4, "seed": 3, **keys}]
    )
    run = project.pytest("bench", "--seed=9")
    assert {cell["task"] for cell in run.cells} == sample(
        [Task(id=r["id"], tags=r["kind"]) for r in rows], 4, 3
    )
    assert "rows.json gave a sample of 4 of its 40 tasks, from seed 3." in run.output
