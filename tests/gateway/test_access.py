"""Who may ask for what, and what is kept from whom."""

import json
import socket

import pytest

from pytest_agentbench.gateway import request_log
from pytest_agentbench.gateway.request_log import RequestLog
from pytest_agentbench.jails.port_forward import loopback_port_for, splice
from pytest_agentbench.redaction import Redactor
from tests.support.upstream import KEY

BODY = {"model": "paid-1", "messages": [{"role": "user", "content": "Hello"}]}


def test_key_dies_with_its_cell(bench):
    upstream, cell = bench.paid()
    cell.end()
    assert (cell.ask().status_code, cell.ask(key=KEY).status_code, upstream.requests) == (401, 401, [])


def test_key_does_not_open_another_cells_model(bench):
    upstream, cell = bench.paid()
    bench.cell(upstream.model(id="paid-2"))
    response = cell.ask(model="paid-2")
    assert (response.status_code, upstream.requests) == (403, [])
    assert "Did you mean 'paid-1'?" in response.text


def test_request_is_charged_to_the_role_whose_model_it_names(bench):
    upstream = bench.upstream()
    cell = bench.cell(
        upstream.model(), others={"small": upstream.model(id="tiny"), "critic": upstream.model()}
    )
    cell.ask(), cell.ask(model="tiny"), cell.ask(key=cell.keys["critic"])
    assert [(row.role, row.model) for row in cell.rows] == [
        ("model", "paid-1"),
        ("small", "tiny"),
        ("critic", "paid-1"),
    ]


@pytest.mark.parametrize(
    ("method", "path", "content", "status"),
    [
        ("POST", "/v1/files", b"{}", 404),
        ("GET", "/v1/responses/resp_1", None, 404),
        ("POST", "/v1/messages/batches", b"{}", 404),
        ("POST", "/v1/messages", json.dumps(BODY), 400),
        ("POST", "/v1/chat/completions", b"[1]", 400),
        ("POST", "/v1/chat/completions", b"\xff{", 400),
        ("POST", "/v1/chat/completions", b'{"a":' * 5000, 400),
        ("POST", "/v1/chat/completions", json.dumps(BODY | {"tools": [{"type": "web_search"}]}), 400),
    ],
    ids=["files", "stored", "batch", "other-format", "list", "not-json", "deep", "web-search"],
)
def test_only_model_calls_are_forwarded(bench, method, path, content, status):
    upstream, cell = bench.paid()
    response = bench.http.request(method, path, content=content, headers={"x-api-key": cell.key})
    assert (response.status_code, response.headers["x-should-retry"]) == (status, "false")
    assert response.json()["error"]["message"].startswith("agentbench: ")
    assert (upstream.requests, bench.stops) == ([], [])


def test_provider_gets_the_real_key_and_none_of_the_agents_credentials(bench):
    upstream, cell = bench.paid(wire="messages")
    headers = {"anthropic-beta": "long-cache", "cookie": "a=1", "openai-organization": "theirs"}
    bench.http.post(f"/v1/messages?key={cell.key}", json=BODY, headers=headers)
    (got,) = upstream.requests
    assert (got.path, got.headers["x-api-key"], got.headers["anthropic-beta"]) == (
        "/v1/messages",
        KEY,
        "long-cache",
    )
    assert not got.headers.keys() & {"cookie", "openai-organization", "authorization"}


def test_model_id_stays_text_in_the_address(bench):
    upstream, cell = bench.paid(wire="gemini", id="a/../b?c#d")
    path = "/v1beta/models/a%2F..%2Fb%3Fc%23d:generateContent"
    assert (
        bench.http.post(path, json={"contents": []}, headers={"x-goog-api-key": cell.key}).status_code == 200
    )
    assert upstream.requests[0].path == path


def test_providers_usual_key_is_not_sent_to_another_address(bench, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    upstream = bench.upstream(key="")
    assert bench.cell(upstream.model(api_key_env=None)).ask().status_code == 200
    assert "authorization" not in upstream.requests[0].headers


@pytest.mark.parametrize("fault", [401, "error"])
def test_key_that_the_provider_repeats_reaches_no_agent_and_no_file(bench, wire, stream, fault, caplog):
    step = {"fault": fault, "message": f"Bad key {KEY}", "times": 3}
    _, cell = bench.paid(step, wire)
    seen = cell.ask(wire, f"I found {KEY}", stream=stream).text
    told = f"{seen} {cell.end()} {bench.stops} {caplog.text}"
    assert "[redacted]" in seen
    assert KEY not in told
    assert not [
        path for path in bench.folder.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()
    ]


def test_log_has_only_what_is_new_in_each_request(bench):
    _, cell = bench.paid({"say": "Noted"})
    tools = [{"type": "function", "function": {"name": "look"}}]
    first = [{"role": "user", "content": "One"}]
    added = [{"role": "assistant", "content": "Noted"}, {"role": "user", "content": "Two \ud800"}]
    cell.ask(messages=first, tools=tools), cell.ask(messages=first + added, tools=tools)
    cell.end()
    one, two = cell.exchanges
    assert [one["request"], two["request"]] == [row.id for row in cell.rows]
    assert (one["sent"]["tools"], one["reply"]["text"]) == (tools, "Noted")
    assert (two["sent"], two["earlier"], "tools" in two["repeated"]) == ({"messages": added}, 1, True)


def test_log_is_bounded_and_clips_no_key_in_half(tmp_path, monkeypatch):
    monkeypatch.setattr(request_log, "LARGEST_FILE", 200_000)
    log = RequestLog(tmp_path, Redactor([KEY]))
    for number in range(30):
        log.append(number, "model", {"messages": ["x" * number + KEY * 10_000]}, "messages", {})
    (written,) = (path.read_text() for path in tmp_path.iterdir())
    assert len(written) < 201_000
    assert KEY[:6] not in written
    assert KEY[-6:] not in written
    assert "full" in json.loads(written.splitlines()[-1])["reply"]["error"]


def test_proxy_from_the_environment_carries_all_but_loopback(bench, monkeypatch):
    proxy, local = bench.upstream("Through the proxy"), bench.upstream("Direct")
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "unused.invalid")
    assert bench.cell(proxy.model(base_url="http://provider.invalid/v1")).say() == "Through the proxy"
    assert bench.cell(local.model()).say() == "Direct"


def test_network_in_no_proxy_is_reached_directly(bench, monkeypatch):
    proxy, local = bench.upstream("Through the proxy"), bench.upstream("Direct")
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "0.0.0.0/8")  # This machine again, by an address that is not loopback's.
    assert bench.cell(local.model(base_url=local.url.replace("127.0.0.1", "0.0.0.0"))).say() == "Direct"


def test_socks_proxy_carries_the_request(bench, monkeypatch):
    upstream, asked = bench.upstream("Through SOCKS"), []

    def serve(inside):
        inside.recv(16)
        inside.sendall(bytes([5, 0]))
        asked.append(inside.recv(300))
        inside.sendall(bytes([5, 0, 0, 1, *[0] * 6]))
        with socket.create_connection(("127.0.0.1", int(upstream.url.rpartition(":")[2]))) as outside:
            splice(inside, outside)

    monkeypatch.setenv("http_proxy", f"socks5://127.0.0.1:{loopback_port_for(serve)}")
    monkeypatch.setenv("no_proxy", "unused.invalid")
    assert bench.cell(upstream.model(base_url="http://provider.invalid/v1")).say() == "Through SOCKS"
    assert b"provider.invalid" in asked[0]
