"""The providers' own SDKs, unchanged, against the gateway."""

import json
from contextlib import contextmanager

import anthropic
import httpx2
import openai
import pytest
from google import genai

from pytest_agentbench.gateway import answering
from pytest_agentbench.jails.port_forward import loopback_address

USAGE = {"input": 11, "cache_read": 53, "cache_write": 17, "cache_write_1h": 7, "output": 41, "reasoning": 13}
TEXT = "A reply that is long enough to come in several pieces: naïve \u2028 café."
STEP = {"say": TEXT, "call": "look", "arguments": {"at": "sky"}, "usage": USAGE}
SCHEMA = {"type": "object", "properties": {"at": {"type": "string"}}}
HELLO = [{"role": "user", "content": "Hello"}]


@contextmanager
def sdk(cell, wire):
    path = str(cell.bench.gateway.socket_path)
    with httpx2.Client(transport=httpx2.HTTPTransport(uds=path, verify=False)) as http:
        if wire == "gemini":
            yield genai.Client(
                api_key=cell.key, http_options={"base_url": "http://gateway", "httpx_client": http}
            )
        elif wire == "messages":
            yield anthropic.Anthropic(api_key=cell.key, base_url="http://gateway", http_client=http)
        else:
            yield openai.OpenAI(api_key=cell.key, base_url="http://gateway/v1", http_client=http)


def chat(client, stream):
    tools = [{"type": "function", "function": {"name": "look", "parameters": SCHEMA}}]
    options = {"model": "paid-1", "messages": HELLO, "tools": tools}
    if stream:
        with client.chat.completions.stream(**options) as events:
            reply = events.get_final_completion()
    else:
        reply = client.chat.completions.create(**options)
    message = reply.choices[0].message
    return message.content, json.loads(message.tool_calls[0].function.arguments)


def responses(client, stream):
    options = {
        "model": "paid-1",
        "input": "Hello",
        "tools": [{"type": "function", "name": "look", "parameters": SCHEMA}],
    }
    if stream:
        with client.responses.stream(**options) as events:
            reply = events.get_final_response()
    else:
        reply = client.responses.create(**options)
    return reply.output_text, json.loads(reply.output[1].arguments)


def messages(client, stream):
    options = {
        "model": "paid-1",
        "messages": HELLO,
        "max_tokens": 99,
        "tools": [{"name": "look", "input_schema": SCHEMA}],
    }
    if stream:
        with client.messages.stream(**options) as events:
            reply = events.get_final_message()
    else:
        reply = client.messages.create(**options)
    return reply.content[0].text, reply.content[1].input


def gemini(client, stream):
    config = {"tools": [{"function_declarations": [{"name": "look", "parameters_json_schema": SCHEMA}]}]}
    options = {"model": "paid-1", "contents": "Hello", "config": config}
    replies = (
        client.models.generate_content_stream(**options)
        if stream
        else [client.models.generate_content(**options)]
    )
    parts = [part for reply in replies for part in reply.candidates[0].content.parts]
    return "".join(part.text or "" for part in parts), parts[-1].function_call.args


CALLS = {call.__name__: call for call in (chat, responses, messages, gemini)}


def test_ledger_equals_the_providers_own_bill(bench, wire, stream):
    upstream, cell = bench.paid(STEP, wire)
    with sdk(cell, wire) as client:
        assert CALLS[wire](client, stream) == (TEXT, {"at": "sky"})
    verdict = cell.end()

    (row,), tally = cell.rows, upstream.tally
    tokens = row.trace.tokens
    assert (row.state, row.cost) == ("settled", tally.cost)
    assert (tokens.input, tokens.output, tokens.cache_read) == (tally.input, 41, 53)
    assert (tokens.cache_write or 0, tokens.reasoning) == (tally.cache_write, 13)
    assert (row.trace.served, row.trace.tool_calls, row.trace.finished) == ("paid-1", ("look",), True)
    assert 0 < row.trace.first_content_seconds <= row.trace.seconds
    assert (verdict.fault, len(cell.rows), verdict.reached_model) == (None, 1, True)


def test_sdk_does_not_retry_a_refusal_for_lack_of_budget(bench, wire, stream, monkeypatch):
    bench.start(budget=1)
    upstream, cell = bench.paid(STEP, wire)
    sent = []
    real = httpx2.HTTPTransport.handle_request
    monkeypatch.setattr(httpx2.HTTPTransport, "handle_request", lambda *args: sent.append(1) or real(*args))
    errors = (openai.APIStatusError, anthropic.APIStatusError, genai.errors.ClientError)
    with sdk(cell, wire) as client, pytest.raises(errors, match="the run's budget"):
        CALLS[wire](client, stream)
    assert (len(sent), upstream.requests) == (1, [])


def test_model_lists_and_token_counts_are_free(bench):
    cell = bench.cell({"api": "scripted", "id": "paid-1"})
    with sdk(cell, "chat") as client:
        assert [model.id for model in client.models.list()] == ["paid-1"]
        assert client.responses.input_tokens.count(model="paid-1", input="Hello").input_tokens == 2
    with sdk(cell, "messages") as client:
        assert client.models.retrieve("paid-1").id == "paid-1"
        assert client.messages.count_tokens(model="paid-1", messages=HELLO).input_tokens == 2
    with sdk(cell, "gemini") as client:
        assert [model.name for model in client.models.list()] == ["models/paid-1"]
        assert client.models.count_tokens(model="paid-1", contents="Hello").total_tokens == 2
    assert cell.rows == []


@pytest.mark.parametrize(
    "trouble",
    [{"fault": 429, "retry_after": 0.9, "times": 1}, {"delay": 0.9, "keep_alive": 0.1}],
    ids=["wait", "thought"],
)
def test_sdks_own_timeout_does_not_fire_while_it_waits_and_it_is_billed_once(
    bench, monkeypatch, trouble, stream
):
    monkeypatch.setattr(answering, "KEEP_ALIVE_SECONDS", 0.1)
    upstream, url = bench.upstream(trouble | {"say": "At last"}), loopback_address
    messages = [{"role": "user", "content": "Hi"}]

    def through_openai(key):
        client = openai.OpenAI(
            base_url=f"{url(bench.gateway.socket_path)}/v1", api_key=key, timeout=0.7, max_retries=0
        )
        reply = client.chat.completions.create(model="", messages=messages, stream=stream)
        return (
            "".join(chunk.choices[0].delta.content or "" for chunk in reply)
            if stream
            else reply.choices[0].message.content
        )

    def through_anthropic(key):
        client = anthropic.Anthropic(
            base_url=url(bench.gateway.socket_path), api_key=key, timeout=0.7, max_retries=0
        )
        if not stream:
            return client.messages.create(model="", messages=messages, max_tokens=9).content[0].text
        with client.messages.stream(model="", messages=messages, max_tokens=9) as reply:
            return reply.get_final_text()

    def through_gemini(key):
        client = genai.Client(
            api_key=key, http_options={"base_url": url(bench.gateway.socket_path), "timeout": 700}
        )
        if not stream:
            return client.models.generate_content(model="gemini", contents="Hi").text
        return "".join(
            chunk.text or "" for chunk in client.models.generate_content_stream(model="gemini", contents="Hi")
        )

    for api, ask in {
        "openai": through_openai,
        "anthropic": through_anthropic,
        "gemini": through_gemini,
    }.items():
        assert ask(bench.cell(upstream.model(api, id=api, retry_for=60)).key) == "At last"
    assert upstream.tally.requests == 3
