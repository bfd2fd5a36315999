"""A task's `history`, checks on one turn, and a judge that sees the context. The models are scripted."""

import json

import pytest

from tests.support.project import echo_task

HISTORY = [
    {"role": "user", "content": "I bought a kettle."},
    {"role": "assistant", "content": "Which order?"},
]
SCRIPT = """
def reply(talk):
    texts = [message.text for message in talk.messages]
    if talk.model == "grader":
        return "VERDICT: " + ("PASS" if talk.system.split("The rubric:")[1].split()[0] in texts[0] else "FAIL")
    if talk.prompt == "Look." and not talk.step:
        return {"shell": "echo seen"}
    return "|".join(texts) if talk.task == "t" else f"Said to {talk.prompt}"
"""
ARMS = """
    def echoes(cell):
        return "|".join([*(each["content"] for each in cell.history), cell.prompt])

    def retrieves(cell):
        return cell.model().ask(f"PASSAGE-7\\n{cell.prompt}")[:4]
"""
SERVER = """
    import http.server, json, os

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            messages = json.loads(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.end_headers()
            self.wfile.write("|".join(each["content"] for each in messages).encode())

    http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
COMMAND = (
    "import json, os, sys; said = json.load(open(os.environ['AGENTBENCH_HISTORY_FILE']));"
    " print('|'.join([*(each['content'] for each in said), sys.stdin.read()]))"
)


def suite(project, arms, **keys):
    project.write("bench/script.py", SCRIPT)
    project.write("bench/arms.py", ARMS)
    models = {name: {"api": "scripted", "script": "script.py"} for name in ("worker", "grader")}
    project.suite(models=models, judge="grader", arms=arms, jail={"kind": "none"}, **keys)


def test_every_arm_that_can_take_a_history_gets_it_and_a_judge_sees_it(project):
    project.write(
        "shop.py", "echoes = lambda said, history: '|'.join([*(each['content'] for each in history), said])"
    )
    server = project.write("server.py", SERVER)
    http = {"start": f"python3 {server}", "url": "http://127.0.0.1:$PORT", "body": "{{ messages }}"}
    arms = {name: {"agent": name, "model": "worker"} for name in ("chat", "tools")}
    arms |= {
        "python": {"python": "arms:echoes"},
        "function": {"function": "shop:echoes"},
        "command": {"command": ["python3", "-c", COMMAND]},
        "http": {"http": http},
    }
    checks = [{"answer": {"equals": "I bought a kettle.|Which order?|Order 7."}}, {"judge": '"earlier"'}]
    suite(project, arms, tasks=[echo_task(prompt="Order 7.", history=HISTORY, checks=checks)])
    run = project.pytest()
    assert run.endings == {f"t[{name}-1]": "passed" for name in arms}, run


@pytest.mark.parametrize(
    ("arm", "fix"),
    [
        ({"http": {"url": "http://127.0.0.1:1"}}, "Put {{ messages }} in its 'body'"),
        ({"agent": "claude-code", "program": "/bin/true", "model": "worker"}, "Choose another agent"),
    ],
    ids=["http", "preset"],
)
def test_an_arm_that_would_lose_the_history_is_refused(project, arm, fix):
    suite(project, {"A": arm}, tasks=[echo_task(history=HISTORY)])
    run = project.pytest()
    assert (run.code, f"cannot be given the 'history' of task 't'. {fix}" in run.output) == (4, True), run


def test_a_function_that_would_lose_the_history_is_not_called(project):
    project.write("shop.py", "answer = lambda prompt: 'yes'")
    suite(project, {"A": {"function": "shop:answer"}}, tasks=[echo_task(history=HISTORY)])
    run = project.pytest()
    assert (run.endings, "a parameter 'history'" in run.output) == ({"t[A-1]": "setup"}, True), run


def test_a_check_looks_at_its_own_turn_also_in_a_regrade(project):
    passing = [
        {"answer": {"contains_all": ["Said", "Hello."]}, "turn": 1},
        {"answer": {"not_contains": "Hello."}, "turn": 2},
        {"calls": ["shell"], "turn": 2},
        {"never_calls": "*", "turn": 1},
        {"never_calls": "*", "turn": 3},
        {"judge": "Hello.", "turn": 1},
    ]
    failing = [
        {"answer": {"contains_all": ["Said", "Hello."]}},
        {"calls": ["shell"], "turn": 3},
        {"never_calls": "*", "turn": 2},
        {"judge": "Bye.", "turn": 2, "sees": "transcript"},
    ]

    def write(checks):
        task = {"id": "talk", "turns": ["Hello.", "Look.", "Bye."], "checks": checks}
        suite(project, {"A": {"agent": "tools", "model": "worker"}}, tasks=[task])

    write(passing)
    assert project.pytest(into="run").endings == {"talk[A-1]": "passed"}
    write(passing + failing)
    assert project.agentbench("regrade", "run", into="run").endings == {"talk[A-1]": "check_failed"}
    cell = project.agentbench("show", "run", "talk[A-1]").output
    assert (cell.count(": passed =="), cell.count(": check_failed ==")) == (len(passing), len(failing)), cell
    assert "does not contain 'Hello.'" in cell
    write([{"answer": {"equals": "x"}, "turn": 4}])
    assert "has a check on turn 4, and 3 turns" in project.pytest().output


def test_only_a_judge_that_sees_the_context_sees_what_the_agent_retrieved(project):
    arms = {"A": {"python": "arms:retrieves", "model": "worker"}, "unseen": {"command": "echo yes"}}
    tasks = [echo_task(sees, checks=[{"judge": "PASSAGE-7", "sees": sees}]) for sees in ("answer", "context")]
    suite(project, arms, tasks=tasks)
    assert project.pytest().endings == {
        "answer[A-1]": "check_failed",
        "context[A-1]": "passed",
        "answer[unseen-1]": "check_failed",
        "context[unseen-1]": "check_error",
    }


def test_a_datasets_check_is_only_for_the_rows_of_its_when(project):
    rows = f'id,history,wanted\nwith,"{json.dumps(HISTORY).replace(chr(34), chr(34) * 2)}",no\nwithout,,\n'
    project.write("bench/rows.csv", rows)
    checks = [
        {"answer": {"contains": "Hi."}},
        {"answer": {"equals": "{{ row.wanted }}"}, "when": "{{ row.wanted }}"},
    ]
    dataset = {
        "file": "rows.csv",
        "id": "{{ row.id }}",
        "history": "{{ row.history }}",
        "prompt": "Hi.",
        "checks": checks,
    }
    suite(project, {"A": {"python": "arms:echoes"}}, datasets=[dataset])
    assert project.pytest().endings == {"with[A-1]": "check_failed", "without[A-1]": "passed"}
    assert "I bought a kettle.|Which order?|Hi." in project.agentbench("show", ".run-1", "with[A-1]").output
