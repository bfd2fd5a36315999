import csv
import io
import json

import pytest

from pytest_agentbench import UserError

WHOLE = {
    "task_id": 11,
    "text": "Write a function to count the links of a chain.",
    "code": "class Link:\r\n\tnext = None\r\ndef length(link):\r\n\treturn 1 + length(link.next) if link else 0",
    "test_setup_code": "chain = Link()\r\nchain.next = Link()",
    "test_list": ["assert length(chain) == 2", "assert length(None) == 0"],
    "challenge_test_list": [],
}
SANITIZED = {
    "task_id": 12,
    "prompt": "Write a function to halve a number.",
    "code": "def half(x):\n  return x / 2",
    "test_imports": ["import math"],
    "test_list": ["assert math.isclose(half(1), 0.5)", "assert half(4) == 2"],
}
DATASET = {"file": "mbpp.jsonl", "format": "mbpp"}


def test_the_reference_passes_and_nothing_or_a_fit_to_the_shown_test_fails(project, run_as_documented):
    project.write("bench/mbpp.jsonl", f"{json.dumps(WHOLE)}\n{json.dumps(SANITIZED)}\n")
    answers = {11: f"Here it is:\n```python\n{WHOLE['code']}\n```\nDone.", 12: "def half(x): return 0.5"}
    project.write(
        "bench/chat.json", json.dumps([{"task_id": n, "completion": a} for n, a in answers.items()])
    )
    run = run_as_documented("mbpp", arms={"chat": {"replay": "chat.json"}})
    passed = {cell for cell, ending in run.endings.items() if ending != "check_failed"}
    assert (len(run.cells), passed) == (6, {"11[oracle-1]", "12[oracle-1]", "11[chat-1]"}), run
    assert set(run.endings.values()) == {"passed", "check_failed"}


def test_the_prompt_shows_one_test(project, load):
    project.write("bench/mbpp.jsonl", json.dumps([SANITIZED], indent=2))
    (task,) = load(DATASET)
    assert task.prompt.startswith(SANITIZED["prompt"])
    assert [test in task.prompt for test in SANITIZED["test_list"]] == [True, False]


@pytest.mark.parametrize("spell", [json.dumps, repr])
def test_a_csv_file_holds_its_lists_as_text(project, load, spell):
    text = io.StringIO()
    cells = [spell(value) if isinstance(value, list) else value for value in SANITIZED.values()]
    csv.writer(text).writerows([SANITIZED, cells])
    project.write("bench/mbpp.csv", text.getvalue().encode())
    project.write("bench/mbpp.jsonl", json.dumps(SANITIZED))
    assert load(DATASET | {"file": "mbpp.csv"}) == load(DATASET)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"test_list": []}, "has no 'test_list'"),
        ({"test_list": "['assert 1' 'assert 2']"}, "'test_list' holds what is not valid Python"),
        ({"test_list": [1]}, "'test_list' should be a list"),
        ({"text": None}, "has no 'text'"),
    ],
)
def test_a_bad_row_is_named(project, load, change, message):
    project.write("bench/mbpp.jsonl", f"{json.dumps(SANITIZED)}\n{json.dumps(WHOLE | change)}\n")
    with pytest.raises(UserError, match=f"mbpp.jsonl:2: .*{message}"):
        load(DATASET)


def test_exclude_leaves_rows_out_by_id(project, load):
    project.write("bench/mbpp.jsonl", json.dumps([WHOLE, SANITIZED]))
    assert [task.id for task in load(DATASET | {"exclude": [11]})] == ["12"]


def test_an_exclude_that_matches_nothing_is_refused(project, load):
    project.write("bench/rows.csv", "name\nfirst\nsecond\nthird\n")
    rows = {"file": "rows.csv", "id": "{{ row.name }}", "prompt": "Go.", "checks": "none"}
    with pytest.raises(
        UserError, match=r"suite.yaml:\d+: 'exclude' has 'secnod', which matches no task. Did you"
    ):
        load(rows | {"exclude": ["first", "secnod"]})
    assert [task.id for task in load(rows | {"exclude": "th*", "limit": 1})] == ["first"]
