import json
import re
import subprocess
import sys

import httpx2
import pytest

from pytest_agentbench.errors import UserError
from pytest_agentbench.gateway.scripted.script import script_hash
from tests.support.needs import ROOT

SHELL = {"name": "Bash", "parameters": {"properties": {"command": {"type": "string"}}}}
TOOLS = [{"type": "function", "function": SHELL}]


def documented(name):
    return re.search(
        rf"```\w+\n(# {re.escape(name)}\n.*?)```", (ROOT / "docs/scripted.md").read_text(), re.S
    )[1]


@pytest.fixture
def scripted(tmp_path):
    def model(text, name="script.yaml"):
        (tmp_path / name).write_text(text)
        return {"api": "scripted", "script": tmp_path / name}

    return model


def work(cell, folder, prompt="Fix it"):
    """Plays an agent with a shell, and returns the model's last words."""
    messages = [{"role": "user", "content": prompt}]
    while calls := (reply := cell.ask(messages=messages, tools=TOOLS).json()["choices"][0]["message"]).get(
        "tool_calls"
    ):
        command = json.loads(calls[0]["function"]["arguments"])["command"]
        output = subprocess.check_output(command, shell=True, cwd=folder, text=True)
        messages += [reply, {"role": "tool", "content": output}]
    return reply["content"]


def test_no_script_gives_a_fixed_sentence_whose_cost_grows_with_the_prompt(bench, wire, stream):
    cell = bench.cell({"api": "scripted"})
    assert "This is a script" in cell.ask(wire, "four", stream=stream).text
    cell.ask(wire, "four" * 101, stream=stream)
    short, long = cell.rows
    assert (short.cost, long.cost - short.cost) == (1000 + 7 * 4000, 100_000)


def test_documented_rules_answer_solve_and_fail_as_they_say(bench, scripted, tmp_path):
    model = scripted(documented("script.yaml"))
    files = {"-odd 'name'.txt": b"$(not run)\n", "deep/er/data.bin": bytes(range(256)), "empty": b""}
    for name, content in files.items():
        (path := tmp_path / "fix-parser/solution" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    (workspace := tmp_path / "workspace").mkdir()

    assert bench.cell(model).say("What is the capital of France?") == "Paris."
    assert bench.cell(model, task="fix-parser", arm="hasty").say() == "I do not know."
    flaky = bench.cell(model, task="flaky")
    assert (flaky.say(), len(flaky.rows)) == ("Third time lucky.", 3)

    def careful(trial):
        return bench.cell(model, task="fix-parser", arm="careful", trial=trial)

    fixes = [trial for trial in range(1, 51) if careful(trial).say() == "I fixed it."]
    assert 32 <= len(fixes) <= 47
    assert work(careful(fixes[0]), workspace) == "I fixed it."
    assert {name: (workspace / name).read_bytes() for name in files} == files


def test_documented_python_script_is_seeded_and_draws_anew_for_each_repeat(bench, scripted, tmp_path):
    model = scripted(documented("script.py"), "script.py")
    first, again, other = (
        [cell.say() for _ in range(12)] for cell in (bench.cell(model, seed=n) for n in (1, 1, 2))
    )
    assert first == again != other
    assert set(first) == {"41", "42"}
    (tmp_path / "notes.txt").write_text("Notes")
    cell = bench.cell(model)
    assert work(cell, tmp_path) in first
    assert [row.trace.tool_calls for row in cell.rows] == [("Bash",), ()]


def test_new_prompt_starts_the_steps_again(bench, scripted):
    cell = bench.cell(scripted("rules: [{steps: [{call: look}, 42]}]"))
    asked, called, result = ({"role": role, "content": "x"} for role in ("user", "assistant", "tool"))
    assert cell.say(messages=[asked, called, result]) == "42"
    assert cell.say(messages=[asked, called, result, called, result]) == "Done."
    assert "look" in cell.ask(messages=[asked, called, result, called, asked]).text


@pytest.mark.parametrize(
    ("name", "kinds", "expected"),
    [
        ("exec_command", {"cmd": "string"}, {"cmd": "ls"}),
        ("shell", {"command": "array"}, {"command": ["sh", "-c", "ls"]}),
        (
            "run_shell_command",
            {"command": "STRING", "is_background": "BOOLEAN"},
            {"command": "ls", "is_background": False},
        ),
    ],
)
def test_shell_step_takes_the_shape_of_the_clients_tool(bench, scripted, name, kinds, expected):
    schema = {"properties": {key: {"type": kind} for key, kind in kinds.items()}, "required": list(kinds)}
    cell = bench.cell(scripted("rules: [{steps: [{shell: ls}]}]"))
    (call,) = cell.ask("responses", tools=[{"type": "function", "name": name, "parameters": schema}]).json()[
        "output"
    ]
    assert (call["name"], json.loads(call["arguments"])) == (name, expected)


def test_agent_that_ends_only_through_a_command_gets_that_command(bench):
    marker = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
    reply = bench.cell({"api": "scripted"}).ask(prompt=f"End with `echo {marker}`.", tools=TOOLS).json()
    command = json.loads(reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"])["command"]
    assert subprocess.check_output(command, shell=True, text=True) == f"{marker}\nThis is a scripted reply.\n"


def test_recording_answers_by_task_and_trial(bench, scripted, tmp_path):
    rows = [{"task_id": 1, "completion": "first\u2028"}, {"task_id": "1", "completion": "second"}]
    (tmp_path / "answers.jsonl").write_text(
        "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    )
    model = scripted("rules: [{steps: [{replay: answers.jsonl}]}]")
    assert [bench.cell(model, task="1", trial=trial).say() for trial in (1, 2)] == ["first\u2028", "second"]
    unrecorded = bench.cell(model, task="2")
    unrecorded.ask()
    assert "no row has the task_id '2'" in unrecorded.end().fault.detail


def test_reply_is_cut_off_at_the_output_limit(bench):
    cell = bench.cell({"api": "scripted"})
    assert (cell.say(max_tokens=2), cell.rows[0].trace.finish_reason) == ("This is ", "length")


def test_scripts_exception_is_an_error_with_its_line_whatever_it_says(bench, scripted):
    cell = bench.cell(
        scripted("def reply(conversation):\n    raise KeyError('context length')\n", "script.py")
    )
    cell.ask()
    fault = cell.end().fault
    assert fault.reason == "provider"
    assert "script.py:2: the script raised KeyError" in fault.detail


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("s.yaml", "rules:\n- steps:\n  - shel: ls\n", r"s.yaml:3: unknown key 'shel'. Did you mean 'shell'"),
        ("s.yaml", "rules:\n- prompt: '('\n  steps: [Hi]\n", r"s.yaml:2: .* not a regular expression"),
        ("s.yaml", "rules:\n- steps: [{fault: brokn}]\n", r"s.yaml:2: .* Did you mean 'broken'"),
        ("s.yaml", "rules:\n- steps: [{shell: ls, call: look}]\n", r"s.yaml:2: .* Make two steps"),
        ("s.yaml", "rules:\n- steps: [{lay: nowhere}]\n", r"nowhere: .* does not exist"),
        (
            "s.yaml",
            "rules:\n- steps: [{replay: s.yaml}]\n",
            r"s.yaml:2: this row has no text under 'task_id'",
        ),
        ("s.yaml", "", r"s.yaml: this file should be a mapping"),
        ("s.py", "x = 1\ndef reply(:\n", r"s.py:2: the script raised SyntaxError"),
        ("s.py", "x = 1\n", r"s.py: .* needs a function reply"),
    ],
)
def test_bad_script_is_refused_before_anything_runs(scripted, name, text, message):
    with pytest.raises(UserError, match=message):
        script_hash(scripted(text, name)["script"])


def test_provider_runs_as_a_server_of_its_own(scripted):
    script = scripted(documented("script.yaml"))["script"]
    command = [sys.executable, "-m", "pytest_agentbench.gateway.scripted.server", script, "--key=test-key"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = f"{server.stdout.readline().strip()}/v1/responses"
            body = {"model": "m", "input": "The capital of France?"}
            with httpx2.Client(trust_env=False, verify=False) as http:
                assert http.post(url, json=body).status_code == 401
                assert "Paris." in http.post(url, json=body, headers={"x-api-key": "test-key"}).text
        finally:
            server.terminate()
        assert "requests=1" in server.stdout.read()


def test_reference_to_an_earlier_item_counts_as_that_reply(bench):
    _, cell = bench.paid(lambda talk: f"step {talk.step}")
    result = {"type": "function_call_output", "call_id": "call_1", "output": "Seen."}
    items = [{"role": "user", "content": "Go."}, {"type": "item_reference", "id": "fc_1"}, result]
    assert "step 1" in cell.ask("responses", input=items).text
