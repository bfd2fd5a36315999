import csv
import gzip
import json
import os
import runpy
import shutil
from dataclasses import replace

import pytest

from tests.suites.shipped import Shipped, sent_by
from tests.support.needs import need_data
from tests.support.runs import cells_of, without_waits
from tests.support.upstream import KEY, KEY_VARIABLE, Upstream

THOROUGH = os.environ.get("AGENTBENCH_THOROUGH")
SOME = " or ".join(f"HumanEval/{number}[" for number in (0, 23, 41, 84))

# Each task is one case. The function should double its argument.
CASES = """
RIGHT, HALF, WRONG = "    return 2 * x", "    return 4", "    return None"
DRAWS = {"selected": [WRONG, HALF, RIGHT, "    return x + x", WRONG], "repaired": [WRONG] * 5}
PLANS = {
    "selected": "Multiply.\\n```python\\nLEAK = 1\\n```\\nThen stop.\\n```\\nLEAK = 2",
    "repaired": "```python\\nLEAK = 3",
}

def reply(talk):
    if "asserts" in talk.system:
        return "None." if talk.task == "unsignalled" else "\\n".join(f"assert f({n}) == {2 * n}" for n in range(3, 11))
    if "plan" in talk.system:
        return PLANS.get(talk.task, "Multiply.")
    if "Repair" in talk.prompt:
        return {"repaired": RIGHT if HALF in talk.prompt else HALF, "stuck": WRONG}[talk.task]
    return DRAWS.get(talk.task, [HALF + " # " + "x" * 3000 + str(n) for n in range(5)])[talk.repeat]
"""


def with_humaneval(project):
    suite = Shipped(project, "arena")
    for name in ("HumanEval.jsonl.gz", "gpt4-single.jsonl", "gpt4-reflexion.jsonl"):
        shutil.copy(need_data(f"humaneval/{name}"), suite.folder)
    return suite


def sets_of(suite):
    return json.loads((suite.folder / "sets.json").read_text())["sets"]


def with_cases(project):
    suite = Shipped(project, "arena")
    names = ("selected", "repaired", "stuck", "unsignalled")
    problems = [
        {
            "task_id": name,
            "prompt": 'def f(x):\n    """Double x.\n'
            + "    >>> f(2)\n    4\n" * (name != "unsignalled")
            + '    """\n',
            "entry_point": "f",
            "test": "def check(candidate):\n    assert candidate(50) == 100",
        }
        for name in names
    ]
    suite.write("cases.jsonl", "\n".join(map(json.dumps, problems)))
    suite.write("sets.json", json.dumps({"format": 1, "sets": {"control": names}}))
    suite.write("script.py", CASES)
    suite.change(datasets=[{"format": "humaneval", "file": "cases.jsonl"}])
    return suite


def test_shipped_sets_are_what_gpt4_failed_and_20_that_it_solved(project):
    sets = sets_of(Shipped(project, "arena"))
    with need_data("humaneval/expected.csv").open() as file:
        failed = {
            row["task"] for row in csv.DictReader(file) if (row["arm"], row["passed"]) == ("single", "0")
        }
    assert (set(sets["hard"]), len(failed)) == (failed, 24)
    assert len(set(sets["control"]) - failed) == 20


def test_study_on_humaneval_sends_no_hidden_test_or_result_upstream(project):
    suite = with_humaneval(project)
    shipped_sets, narrower = sets_of(suite), () if THOROUGH else ("-k", SOME)
    with gzip.open(suite.folder / "HumanEval.jsonl.gz") as file:
        problems = [json.loads(line) for line in file]
    stand_in = runpy.run_path(str(suite.folder / "script.py"))["reply"]

    def reply(talk):
        task = next(row["task_id"] for row in problems if talk.prompt.startswith(row["prompt"]))
        return stand_in(replace(talk, task=task))

    project.env[KEY_VARIABLE] = KEY
    with Upstream(reply) as upstream:
        limits = {name: model["concurrency"] for name, model in suite.settings["models"].items()}
        suite.change(
            models={name: upstream.model(id=name, concurrency=most) for name, most in limits.items()}
        )
        earlier = suite.readme(1, "--budget=20", *narrower)
        assert (earlier.code, suite.readme(2).code) == (10, 0), earlier
        run = suite.readme(3, "--budget=20")
    assert run.code == 0, run
    few = {"hard": ["HumanEval/41", "HumanEval/84"], "control": ["HumanEval/0", "HumanEval/23"]}
    assert sets_of(suite) == (shipped_sets if THOROUGH else few)

    sent = json.dumps([each.body for each in upstream.requests])
    assert "Attempt 1:" in sent
    tests = {line.strip() for row in problems for line in row["test"].splitlines() if "candidate(" in line}
    results = {cell.outcome.detail for cell in cells_of(earlier).values()} - {""}
    assert results
    for secret in (*tests, *results, "def check(", "check_failed", "candidate_", "hidden test"):
        assert json.dumps(secret)[1:-1] not in sent

    findings = suite.findings(run)
    hard, control = findings["tags"]["hard"], findings["tags"]["control"]
    assert hard["arms"]["smart"]["value"] > hard["arms"]["blind"]["value"] == 0
    assert control["arms"]["blind"]["value"] == 1
    assert {(each["arm"], each["control"]) for each in hard["comparisons"]} == {
        (arm, "blind") for arm in ("self", "smart", "solo")
    }
    arms = findings["arms"]
    assert [arms[name]["by_role"]["supervisor"]["served"] for name in ("self", "smart")] == [
        ["weak"],
        ["strong"],
    ]
    assert arms["solo"]["figures"]["requests"]["mean"] == 1
    checked = suite.check(*narrower)
    assert checked.code == 0, checked


def test_worker_selects_and_repairs_and_a_plan_loses_its_code(project):
    suite = with_cases(project)
    earlier = suite.pytest("--arms=blind", into="suites/arena/.earlier")
    cells = {cell.key.task: cell for cell in cells_of(earlier).values()}
    assert {
        name: (cell.outcome.labels["ending"], cell.outcome.status, len(cell.requests))
        for name, cell in cells.items()
    } == {
        "selected": ("already passing", "passed", 6),
        "repaired": ("repaired", "passed", 8),
        "stuck": ("out of rounds", "failed", 8),
        "unsignalled": ("no signal", "failed", 6),
    }, earlier
    assert without_waits(cells["selected"].outcome.metrics) == {
        "candidate_first": 0,
        "candidate_mean": 0.4,
        "candidate_any": 1,
    }
    assert cells["repaired"].outcome.metrics["candidate_any"] == 0

    run = suite.pytest("--arms=smart", "-k", "not unsignalled")
    plan, asserts, draw, *_ = (each["sent"] for each in sent_by(run, "selected[smart-1]"))
    assert (plan["temperature"], draw["temperature"]) == (0.2, 0.8)
    assert (plan.get("max_tokens") or plan["max_completion_tokens"]) >= 4000
    assert "under 400 tokens" in json.dumps(plan)
    assert "of 7 visible checks" in json.dumps(plan)
    assert "Multiply" not in json.dumps(asserts)
    assert ("Then stop." in json.dumps(draw), "LEAK" in json.dumps(draw)) == (True, False)
    assert "Follow this plan" not in json.dumps(sent_by(run, "repaired[smart-1]"))
    assert 12_000 < len(sent_by(run, "stuck[smart-1]")[0]["sent"]["messages"][-1]["content"]) < 12_100
    metrics = suite.findings(run)["arms"]["smart"]["metrics"]
    assert [metrics[name]["mean"] for name in ("plan_leaked", "plan_empty")] == pytest.approx([2 / 3, 1 / 3])


def test_run_stops_after_more_than_three_errors(project):
    suite = with_cases(project)
    suite.change(defaults={"setup": ["false"]})
    run = suite.pytest()
    assert [cell["status"] for cell in run.cells].count("error") == 4, run
    assert "max_errors" in run.report["stop_reason"]


def test_stronger_model_is_held_to_its_own_concurrency(project):
    suite = with_cases(project)
    project.env[KEY_VARIABLE] = KEY
    with Upstream({"say": "    return 2 * x", "delay": 0.5}) as upstream:
        models = suite.settings["models"]
        suite.change(models=models | {"strong": upstream.model(concurrency=models["strong"]["concurrency"])})
        run = suite.pytest("--arms=solo", "--jobs=4", "--budget=1")
    assert (list(run.endings.values()), upstream.most_at_once <= 2) == (["passed"] * 4, True), run
