"""Real services, in a jail and on loopback. Their model is synthetic."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pytest_agentbench import CellFault, HttpService, UserError
from pytest_agentbench.agents.http_reply import Chunk, answer_in
from pytest_agentbench.suite.parsing import parse
from tests.support.project import echo_task
from tests.support.runs import cells_of

SERVICE = """
import json, os, time, urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
turns = []

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))["message"]
        {"crash": lambda: os._exit(1), "hang": lambda: time.sleep(30)}.get(asked, int)()
        turns.append({"role": "user", "content": asked})
        body = json.dumps({"model": os.environ["AGENTBENCH_MODEL"], "messages": turns}).encode()
        headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "content-type": "application/json"}
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        urllib.request.urlopen(urllib.request.Request(url, body, headers))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"out": [{"text": f"turn {len(turns)}"}]}).encode())

HTTPServer(("127.0.0.1", int(os.environ.get("PORT", 8124))), Handler).serve_forever()
"""
HOSTILE = 'a "b" {{ cell }} $HOME &x=1#\r\nX-Evil: é'
TOKEN = "a-made-up-value-for-this-test"


def test_a_service_in_the_jail_is_fresh_and_metered(project):
    command, answer = ["python", "-c", SERVICE], {"answer": "out[0].text"}
    project.suite(
        models={"m": {"api": "scripted"}},
        arms={
            "started": {"model": "m", "http": {"start": command, "url": "http://127.0.0.1:$PORT/", **answer}},
            "tasks": {"model": "m", "http": {"url": "http://127.0.0.1:8124/", **answer}},
            "broken": {"http": {"start": "exit 3", "url": "http://127.0.0.1:$PORT/"}},
        },
        defaults={"services": [{"run": command, "port": 8124, "gateway": True}]},
        tasks=[
            {"id": "two", "turns": ["a", "b"], "checks": [{"answer": {"equals": "turn 2"}}]},
            echo_task("crash", prompt="crash"),
            echo_task("hang", prompt="hang", timeout=0.5),
        ],
    )
    run = project.pytest("-k", "two or started")
    assert run.endings == {
        "two[started-1]": "passed",
        "two[tasks-1]": "passed",
        "two[broken-1]": "setup",
        "crash[started-1]": "agent_error",
        "hang[started-1]": "timeout",
    }, run
    assert [(row["requests"], row["cost_usd"] > 0) for row in run.cells if row["status"] == "passed"] == [
        (2, True)
    ] * 2


@pytest.fixture
def service():
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            seen.append((self.path, dict(self.headers), body))
            self.send_response(int(body["text"]) if body["text"].isdigit() else 200)
            if body["text"] == "stream":
                self.send_header("content-type", "text/event-stream")
                self.end_headers()
                self.wfile.write(
                    b"".join(b'data: {"reply": {"text": "%s"}}\n\n' % each for each in (b"re", b"fund"))
                )
                return
            self.end_headers()
            reply = {"reply": {"text": "yes"}, "echo": self.headers["authorization"]}
            self.wfile.write(b"<html>" if body["text"] == "page" else json.dumps(reply).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", seen
        server.shutdown()


def test_a_running_service_gets_text_as_text_and_has_an_unknown_cost(project, service):
    url, seen = service
    project.env["SHOP_LOGIN"] = TOKEN
    http = {
        "url": url + "/?q={{ prompt }}",
        "headers": {"Authorization": "Bearer ${SHOP_LOGIN}", "X-Asked": "{{ prompt }}"},
        "body": {"text": "{{ prompt }}", "turn": "{{ turn }}", "all": "{{ messages }}", "id": "{{ cell }}"},
        "answer": "reply.text",
    }
    tasks = [
        {"id": "text", "turns": ["Hi", HOSTILE], "checks": [{"answer": {"equals": "yes"}}]},
        echo_task("calls", checks=[{"never_calls": "refund"}]),
        echo_task("stream", prompt="stream", checks=[{"answer": {"not_contains": "refund"}}]),
        *(echo_task(word, prompt=word) for word in ("500", "503", "401", "page")),
    ]
    project.suite(arms={"A": {"http": http}}, tasks=tasks)
    run = project.pytest()
    assert {cell.key.task: cell.outcome.reason for cell in cells_of(run).values()} == {
        "text": None,
        "calls": "check_error",
        "stream": "check_failed",
        "500": "agent_error",
        "503": "provider",
        "401": "setup",
        "page": "agent_error",
    }, run
    ((path, headers, body),) = [each for each in seen if each[2]["text"] == HOSTILE]
    assert (body["turn"], [each["content"] for each in body["all"]]) == (2, ["Hi", "yes", HOSTILE])
    assert ("&" in path, "X-Evil" in headers, headers["Authorization"]) == (False, False, f"Bearer {TOKEN}")
    assert len({body["id"] for _, _, body in seen}) == len(tasks)
    assert [cell["task"] for cell in run.cells if "first_token_seconds" in cell.get("metrics", ())] == [
        "stream"
    ]
    assert TOKEN.encode() not in run.everything_stored()
    assert {row["cost_usd"] for row in run.cells} == {None}


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"url": "localhost:8000"}, "is not a URL"),
        ({"url": "http://127.0.0.1:$PORT/"}, "is for a service that 'start' starts"),
        ({"url": "http://127.0.0.1:8000/", "body": {"q": "{{ promt }}"}}, "Did you mean 'prompt'"),
        ({"url": "http://127.0.0.1:8000/", "body": {"q": "hello"}}, "would never get the prompt"),
        ({"url": "http://127.0.0.1:8000/", "answer": "$['a"}, "is no JSONPath"),
    ],
)
def test_a_service_that_cannot_work_is_refused(tmp_path, keys, said):
    with pytest.raises(UserError, match=said):
        parse(HttpService, keys, tmp_path / "suite.yaml")


def read(body, path=None, content_type="application/json"):
    """The reply comes a byte a second."""
    chunks = [Chunk(at, bytes([byte])) for at, byte in enumerate(body.encode())]
    return answer_in(chunks, content_type, "utf-8", path)


@pytest.mark.parametrize(
    "path",
    [
        "$['choices'][0]['my text']",
        "choices.0.my text",
        "$.choices[-1].my text",
        "$.choices[?@.n==1]['my text']",
    ],
)
def test_the_answer_is_found_by_a_json_path(path):
    assert read('{"choices": [{"n": 1, "my text": "é"}]}', path) == ("é", None)


@pytest.mark.parametrize(
    ("body", "path", "content_type", "first"),
    [
        (
            ": hi\n\ndata: ré\n\nevent: ping\ndata: 1\n\ndata: fund\n\ndata: [DONE]\n\n",
            None,
            "text/event-stream",
            16,
        ),
        ('data: "ré"\r\n\r\ndata: "fund"', None, "text/plain", 14),
        (
            'data: {"t":""}\n\ndata: {"t":"ré"}\n\ndata: {}\n\ndata: {"t":"fund"}\n\n',
            "t",
            "text/event-stream",
            34,
        ),
        ('{"t":"ré"}\n\n{"t":"fund"}\n{"t":null}', "t", "application/x-ndjson", 11),
    ],
)
def test_the_pieces_of_a_stream_are_joined(body, path, content_type, first):
    assert read(body, path, content_type) == ("réfund", first)


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ('data: {"t": "re"}\n\n', "Say with 'answer'"),
        ("data: a\n\nevent: error\ndata: it broke\n\n", "it broke"),
    ],
)
def test_a_stream_that_cannot_be_joined_is_no_answer(body, said):
    with pytest.raises(CellFault, match=said):
        read(body)
