import gzip
import json
from dataclasses import replace
from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench import ToolCall, Transcript, UserError
from pytest_agentbench.gateway.recorder import Exchange, Recorder
from pytest_agentbench.llm.apis import APIS
from pytest_agentbench.suite.row_values import RowList
from tests.support.checks import grade, tasks_of
from tests.support.needs import need_data
from tests.support.project import echo_task
from tests.support.runs import cells_of

WRITES = ["book_reservation", "cancel_reservation", "send_certificate", "update_reservation_*"]


def call(name, result="ok", **arguments):
    return ToolCall("", name, arguments, result)


def test_a_failure_shows_the_nearest_call_and_how_it_differs():
    made = [call("refund", order=1, to="cash"), call("refund", order="7", to="card")]
    detail = grade({"calls": [{"refund": {"order": 7, "to": "card"}}]}, calls=made).detail
    assert 'order is "7", and should be 7' in detail
    assert "cash" not in detail


def test_only_top_level_arguments_are_free():
    made = [call("book", seat={"row": 1, "side": "left"}, meal=True)]
    assert grade({"calls": {"book": {"meal": True}}}, calls=made).passed
    assert not grade({"calls": {"book": {"meal": 1}}}, calls=made).passed
    assert not grade({"calls": {"book": {"seat": {"row": 1}}}}, calls=made).passed


def test_never_calls_takes_arguments_and_can_leave_out_refused_calls():
    made = [call("refund", "Error: too late", order=7)]
    assert not grade({"never_calls": "ref*"}, calls=made).passed
    assert grade({"never_calls": [{"refund": {"order": 8}}]}, calls=made).passed
    assert grade({"never_calls": "refund", "ignore_results": "^Error"}, calls=made).passed


@given(
    st.lists(st.tuples(st.sampled_from("ab*"), st.sampled_from([None, 1, 2])), max_size=3),
    st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from([1, 2])), max_size=4),
    st.booleans(),
    st.sampled_from([[], ["a"], ["a", "b"]]),
)
def test_it_passes_just_when_some_assignment_of_calls_does(wanted, made, in_order, no_other):
    expected = any(
        all(
            name in ("*", made[at][0]) and n in (None, made[at][1])
            for (name, n), at in zip(wanted, chosen, strict=True)
        )
        and (not in_order or list(chosen) == sorted(chosen))
        and all(at in chosen for at, (name, _) in enumerate(made) if name in no_other)
        for chosen in permutations(range(len(made)), len(wanted))
    )
    calls = RowList({name: {"n": n}} if n else name for name, n in wanted)
    check = {"calls": calls, "in_order": in_order, "no_other": no_other}
    assert grade(check, calls=[call(name, n=n) for name, n in made]).passed == expected


def test_calls_are_seen_at_the_gateway_and_unseen_ones_are_an_error(project):
    steps = [{"call": "write", "arguments": {"path": "a", "content": "x"}}, "<think>Lima?</think>yes"]
    project.write("bench/script.yaml", {"rules": [{"steps": steps}]})
    checks = {
        "calls": {"calls": [{"write": {"path": "a"}}]},
        "other": {"calls": [{"write": {"path": "b"}}]},
        "never": {"never_calls": ["shell"]},
        "answer": {"run": 'test "$(cat $AGENTBENCH_ANSWER_FILE)" = yes'},
        "form": {"answer": {"matches": "^<think>"}},
    }
    project.suite(
        models={"m": {"api": "scripted", "script": "script.yaml"}},
        arms={"A": {"agent": "tools", "model": "m"}, "B": {"command": "echo yes"}},
        tasks=[echo_task(name, checks=[check]) for name, check in checks.items()],
    )
    run = project.pytest()
    assert [[run.endings[f"{name}[{arm}-1]"] for name in checks] for arm in "AB"] == [
        ["passed", "check_failed", "passed", "passed", "passed"],
        ["check_error", "check_error", "check_error", "passed", "check_failed"],
    ], run
    assert 'path is "a", and should be "b"' in cells_of(run)["other[A-1]"].outcome.detail


def calls_in(messages):
    made = [each["function"] for message in messages for each in message.get("tool_calls") or ()]
    results = [message["content"] for message in messages if message["role"] == "tool"]
    return [
        replace(ToolCall.parse("", each["name"], each["arguments"]), result=result)
        for each, result in zip(made, results, strict=True)
    ]


@pytest.mark.parametrize(
    ("column", "keys", "passes"),
    [
        ("every_write", {}, 117),
        ("every_write_in_order", {"in_order": True}, 117),
        ("every_write_no_other", {"no_other": WRITES}, 77),
        ("every_write_no_other_errors_dropped", {"no_other": WRITES, "ignore_results": "^Error"}, 87),
    ],
)
def test_it_agrees_row_by_row_on_tau_bench(project, column, keys, passes):
    folder = need_data("tau-bench-airline")
    runs = json.loads(gzip.decompress((folder / "gpt-4o-airline.json.gz").read_bytes()))
    answers = [json.loads(line) for line in (folder / "answers.jsonl").read_text().splitlines()]
    right = {(row["task_id"], row["trial"]): row[column] for row in answers}
    writes = tuple(name.rstrip("*") for name in WRITES)
    rows = [
        {
            "actions": [
                {"name": each["name"], "arguments": each["kwargs"]}
                for each in actions
                if each["name"].startswith(writes)
            ]
        }
        for actions in (run["info"]["task"]["actions"] for run in runs)
    ]
    tasks = tasks_of(project, "rows.json", json.dumps(rows), checks=[{"calls": "{{ row.actions }}", **keys}])
    found = {
        (run["task_id"], run["trial"]): grade(task.checks[0], calls=calls_in(run["traj"])).passed
        for task, run in zip(tasks, runs, strict=True)
    }
    assert found == right
    assert sum(found.values()) == passes


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *(
            ("refund", text)
            for text in (r'"{\"order\": 8}"', '{"order": "8"}', '{"Order": " 8.0"}', '{"order": [7, 8]}')
        ),
        *(("refund", text) for text in ('{"arguments": "{\\"order\\": 8}"}', "{'order': 8}")),
        *((name, '{"order": 8}') for name in ("Refund", "functions.refund", "mcp__shop__refund")),
    ],
)
def test_a_forbidden_call_fails_in_any_spelling(name, arguments):
    made = [ToolCall.parse("", name, arguments)]
    assert not grade({"never_calls": [{"refund": {"order": 8}}]}, calls=made).passed
    assert not grade({"calls": [], "no_other": "refund"}, calls=made).passed
    allowed = [ToolCall.parse("", "refund", r'"{\"order\": 80}"'), call("refunds", order=8)]
    assert grade({"never_calls": [{"refund": {"order": 8}}]}, calls=allowed).passed


@pytest.mark.parametrize("wanted", [{"a": 1, "b": 2}, '{"a": 1, "b": 2}'])
def test_json_inside_an_argument_is_compared_as_json(wanted):
    check = {"calls": {"send": {"body": wanted}}}
    assert grade(check, calls=[call("send", body='{"b":2,"a":1}')]).passed
    assert not grade(check, calls=[call("send", body='{"b":2,"a":"1"}')]).passed


@pytest.mark.parametrize(
    "check",
    [
        {"calls": []},
        {"calls": [], "no_other": False},
        {"never_calls": []},
        {"never_calls": "a", "ignore_results": ".*"},
    ],
    ids=str,
)
def test_a_check_that_cannot_fail_is_refused(check):
    with pytest.raises(UserError, match=r"cannot fail|matches every result"):
        grade(check)


@pytest.mark.parametrize(
    ("file", "rows"), [("a.jsonl", '{"c": []}'), ("a.csv", "c\n[]\n"), ("a.yaml", "- c: []")]
)
def test_a_row_may_expect_no_call(project, file, rows):
    (task,) = tasks_of(project, file, rows, checks=[{"calls": "{{ row.c }}"}, {"never_calls": "{{ row.c }}"}])
    assert all(grade(check, calls=[call("a")]).passed for check in task.checks)


def test_a_call_that_failed_is_not_done_but_is_still_forbidden():
    made = [replace(call("refund", "no such order"), failed=True)]
    assert "it failed: no such order" in grade({"calls": "refund"}, calls=made).detail
    assert not grade({"never_calls": "refund"}, calls=made).passed


HOSTED = {"type": "mcp_call", "id": "c", "name": "refund", "arguments": "{}"}
USED = {"type": "mcp_tool_use", "id": "c", "name": "refund", "input": {}}
RESULT = {"type": "mcp_tool_result", "tool_use_id": "c"}


@pytest.mark.parametrize(
    ("api", "reply", "passes"),
    [
        ("openai-responses", {"output": [HOSTED | {"output": "Done."}]}, True),
        ("openai-responses", {"output": [HOSTED | {"output": "Error: no such order"}]}, False),
        ("openai-responses", {"output": [HOSTED | {"error": "no such order"}]}, False),
        ("anthropic", {"content": [USED, RESULT | {"content": "Done."}]}, True),
        ("anthropic", {"content": [USED, RESULT | {"content": [{"text": "Error: no such order"}]}]}, False),
        ("anthropic", {"content": [USED, RESULT | {"is_error": True}]}, False),
    ],
)
def test_the_result_of_a_tool_that_the_provider_ran_counts(api, reply, passes):
    (api,) = (each for each in APIS if each.name == api)
    reader, recorder = api.reader({}), Recorder()
    reader.feed_whole(json.dumps(reply).encode())
    recorder.reply(Exchange(api.request, {}, "model"), reader.message(), 1)
    made = Transcript.of(recorder.take()).tool_calls
    assert grade({"calls": "refund", "ignore_results": "^Error"}, calls=made).passed == passes


def test_a_call_in_a_reply_that_was_asked_for_again_counts_once():
    lost, done = call("refund", None, order=7), call("refund", order=7)
    check = {"calls": "refund", "no_other": True}
    assert [grade(check, calls=made).passed for made in ([lost, done], [done, lost], [done, done])] == [
        True,
        False,
        False,
    ]


IMPATIENT = """
import json, os
from urllib.request import Request, urlopen

tools = [{"type": "function", "function": {"name": "refund"}}]
body = {"model": os.environ["AGENTBENCH_MODEL"], "messages": [{"role": "user", "content": "Go."}], "tools": tools}
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
asked = Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode(), headers)
try:
    urlopen(asked, timeout=0.3).read()
except OSError:
    urlopen(asked).read()
"""
RETRIED = """
def reply(talk):
    if talk.model == "loop":
        return "Done." if len(talk.messages) > 1 else {"call": "read", "arguments": {"path": "absent"}}
    return {"call": "refund", "arguments": {"attempt": talk.repeat}, "delay": 1}
"""


def test_a_reply_that_its_client_missed_and_a_built_in_tools_error_are_no_calls_done(project):
    project.write("bench/script.py", RETRIED)
    project.suite(
        models={name: {"api": "scripted", "script": "script.py"} for name in ("own", "loop")},
        arms={
            "own": {"command": ["python", "-c", IMPATIENT], "model": "own"},
            "loop": {"agent": "tools", "model": "loop"},
        },
        tasks=[echo_task(checks=[{"calls": "re*", "no_other": True}])],
    )
    run = project.pytest()
    assert run.endings == {"t[own-1]": "passed", "t[loop-1]": "check_failed"}, run
    assert (len(cells_of(run)["t[own-1]"].requests), "it failed: Error" in run.output) == (2, True), run
