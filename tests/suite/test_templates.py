import pytest

from pytest_agentbench import ToolCall, UserError
from tests.support.checks import grade, tasks_of

EQUALS = [{"answer": {"equals": "{{ row.t }}"}}]


@pytest.mark.parametrize("written", ["2.50", "0.00001", "true", "1E3", "7"])
def test_a_json_target_keeps_its_spelling(project, written):
    (task,) = tasks_of(project, "d.jsonl", f'{{"t": {written}}}', prompt="Say {{ row.t }}", checks=EQUALS)
    assert (task.prompt, task.checks[0].answer.equals) == (f"Say {written}", written)


def test_an_object_is_json_in_a_prompt_and_python_in_python(project):
    value = '{"é": [true, null, 2.50]}'
    keys = {"system": "{{ row.t }}", "prompt": "Use {{ row.t }}", "checks": [{"python": "x = {{ row.t }}"}]}
    (task,) = tasks_of(project, "d.jsonl", f'{{"t": {value}}}', **keys)
    assert (task.system, task.prompt) == (value, f"Use {value}")
    assert task.checks[0].python == "x = {'é': [True, None, 2.5]}"


@pytest.mark.parametrize(
    "rule", [{"contains": "{{ row.t }}"}, {"matches": r"\b{{ row.t }}"}, {"number": "{{ row.t }}"}], ids=str
)
@pytest.mark.parametrize(
    ("file", "rows"),
    [
        ("d.csv", "q,t\n1,2\n1, \n"),
        ("d.csv", "q,t\n1,2\n1,NaN\n"),
        ("d.csv", "q,t\n1,2\n1\n"),
        ("d.csv", "q,t\n1,2\n1,#DIV/0!\n"),
        ("d.csv", '"q","t"\n1,"2"\n1,NA\n'),
        ("d.jsonl", '{"t": 1}\n\n{"t": NaN}'),
        ("d.jsonl", '{"t": 1}\n\n{"t": null}'),
        ("d.yaml", "- t: 1\n\n- t: .nan"),
    ],
)
def test_a_missing_target_is_refused_with_its_line(project, file, rows, rule):
    with pytest.raises(UserError, match=f"{file}:3: this row's 't' is .* a missing value"):
        tasks_of(project, file, rows, checks=[{"answer": rule}])


@pytest.mark.parametrize(
    ("file", "rows", "fits"),
    [
        ("d.jsonl", '{"n": 7}', [7]),
        ("d.jsonl", '{"n": "7"}', ["7"]),
        ("d.yaml", "- n: 7", [7]),
        ("d.csv", "n\n7\n", [7, "7"]),
    ],
)
def test_a_whole_value_keeps_its_type_in_a_call_and_is_text_elsewhere(project, file, rows, fits):
    checks = [{"calls": [{"refund": {"order": "{{ row.n }}"}}]}]
    (task,) = tasks_of(project, file, rows, checks=checks, data={"n": "{{ row.n }}"})
    met = [
        n for n in (7, "7", 8) if grade(task.checks[0], calls=[ToolCall("", "refund", {"order": n})]).passed
    ]
    assert (met, task.data) == (fits, {"n": "7"})


def test_a_cell_of_a_table_may_hold_calls_as_json_and_a_padded_tag(project):
    rows = 'tag,actions\n geo ,"[{""refund"": {""order"": 7}}]"\n'
    (task,) = tasks_of(
        project, "d.csv", rows, tags=["{{ row.tag }}"], checks=[{"calls": "{{ row.actions }}"}]
    )
    assert (task.tags, task.checks[0].calls[0].arguments) == (("geo",), {"order": 7})
