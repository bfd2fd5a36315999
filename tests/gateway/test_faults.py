import asyncio
import inspect
import json
import socket
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from types import SimpleNamespace

import httpx2
import pytest
from aiohttp import web

from pytest_agentbench.gateway.faults import Cause, classify
from pytest_agentbench.gateway.limiter import Limiter, Retries
from pytest_agentbench.suite.models import Model
from tests.support.project import wait_until
from tests.support.upstream import Upstream


def test_retryable_fault_is_retried_for_free(bench, wire, stream):
    upstream, cell = bench.paid({"fault": 429, "times": 2, "retry_after": 0, "say": "At last"}, wire)
    assert "At last" in cell.ask(wire, stream=stream).text
    assert cell.end().fault is None
    rows = [(row.trace.retry, row.trace.status, row.cost) for row in cell.rows]
    assert rows == [(0, 429, 0), (1, 429, 0), (2, 200, upstream.tally.cost)]


@pytest.mark.parametrize(("status", "reason"), [(429, "rate_limit"), (500, "provider"), (529, "provider")])
def test_fault_that_outlasts_three_attempts_is_not_the_agents(bench, status, reason):
    _, cell = bench.paid({"fault": status})
    assert cell.ask().status_code == status
    verdict = cell.end()
    assert (verdict.fault.reason, len(cell.rows), verdict.reached_model) == (reason, 3, False)
    assert (bench.settled, bench.stops) == (0, [])


def test_agents_own_retry_is_metered_and_mends_the_fault_without_using_a_turn(bench):
    upstream = bench.upstream({"fault": 503, "times": 4})
    cell = bench.cell(upstream.model(), max_requests=1)
    assert (cell.ask().status_code, cell.ask().status_code) == (503, 200)
    verdict = cell.end()
    assert (verdict.fault, len(cell.rows)) == (None, len(upstream.requests))


def test_error_inside_a_200_is_retried_unseen_and_costs_nothing(bench, wire, stream):
    _, cell = bench.paid({"fault": "error", "times": 1, "say": "Fine"}, wire)
    text = cell.ask(wire, stream=stream).text
    assert "Fine" in text
    assert "overloaded" not in text
    assert [row.state for row in cell.rows] == ["settled", "settled"]
    assert cell.rows[0].cost == 0


def test_empty_reply_is_billed_and_retried(bench, wire, stream):
    upstream, cell = bench.paid({"fault": "empty"}, wire)
    assert cell.ask(wire, stream=stream).status_code == 502
    assert cell.end().fault.detail == "the reply was empty"
    assert (upstream.tally.requests, bench.settled) == (3, upstream.tally.cost)


def test_model_may_have_nothing_to_add_to_a_tools_result(bench):
    _, cell = bench.paid({"say": ""}, "messages")
    cell.ask("messages", [{"type": "tool_result", "tool_use_id": "1", "content": "ok"}])
    verdict = cell.end()
    assert (verdict.fault, len(cell.rows)) == (None, 1)


def test_stream_that_breaks_is_held_and_breaks_for_the_agent_too(bench, wire):
    _, cell = bench.paid({"fault": "broken", "say": "Half of it"}, wire)
    with pytest.raises(httpx2.RemoteProtocolError):
        cell.ask(wire, stream=True)
    assert cell.end().fault.reason == "provider"
    assert [(row.state, row.trace.finished) for row in cell.rows] == [("held", False)]


def test_stalled_attempt_is_the_providers_fault_and_stays_held(bench):
    (script := bench.folder / "script.yaml").write_text("rules: [{steps: [{delay: 60}]}]")
    cell = bench.cell({"api": "scripted", "script": script, "timeout": 0.02})
    assert cell.ask().status_code == 502
    assert cell.end().fault.reason == "provider"
    assert [row.state for row in cell.rows] == ["held"] * 5


def test_provider_that_cannot_be_reached_costs_nothing(bench):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        _, cell = bench.paid(base_url=f"http://127.0.0.1:{closed.getsockname()[1]}")
        assert "could not be reached" in cell.ask().text
    assert [(row.state, row.cost) for row in cell.rows] == [("settled", 0)] * 3
    assert not cell.end().reached_model


@pytest.mark.parametrize(
    ("status", "words"), [(401, "refused the key"), (402, "no credit"), (404, "know the model")]
)
def test_fault_of_the_set_up_stops_the_run_at_once(bench, wire, status, words):
    upstream, cell = bench.paid({"fault": status}, wire)
    later = bench.cell({"api": "scripted"})
    assert (cell.ask(wire).status_code, cell.ask(wire).status_code) == (status, 402)
    assert later.ask().status_code == 402
    assert [words in sentence for sentence in bench.stops] == [True]
    assert (len(upstream.requests), cell.end().fault.reason, later.end().fault.reason) == (
        1,
        "provider",
        "stopped",
    )


def test_context_limit_is_the_agents_unless_it_recovers(bench):
    too_long = {"fault": 400, "message": "prompt is too long: 300000 tokens > 200000 maximum"}
    upstream = bench.upstream(lambda conversation: too_long if conversation.prompt == "long" else "Fine")
    stuck, compacting = bench.cell(upstream.model()), bench.cell(upstream.model())
    for cell, prompt in ((stuck, "long"), (compacting, "long"), (compacting, "short")):
        cell.ask(prompt=prompt)
    assert (stuck.end().fault.reason, compacting.end().fault, len(upstream.requests)) == (
        "context_limit",
        None,
        3,
    )


@pytest.mark.parametrize(
    ("status", "error", "cause"),
    [
        (429, {"code": "insufficient_quota"}, Cause.NO_CREDIT),
        (400, {"message": "Your credit balance is too low to access the API."}, Cause.NO_CREDIT),
        (400, {"message": "API key not valid. Please pass a valid API key."}, Cause.BAD_KEY),
        (400, {"message": "lab/x is not a valid model ID"}, Cause.UNKNOWN_MODEL),
        (404, {"message": "Previous response with id 'resp_1' not found."}, Cause.BAD_REQUEST),
        (400, {"code": "context_length_exceeded"}, Cause.CONTEXT),
        (403, {"code": 403, "metadata": {"error_type": "content_policy_violation"}}, Cause.DECLINED),
        (200, {"code": 502, "metadata": {"error_type": "max_tokens_exceeded"}}, Cause.DECLINED),
        (200, {"code": 429}, Cause.RATE_LIMIT),
        (200, {"code": 402}, Cause.NO_CREDIT),
        (200, {"type": "overloaded_error"}, Cause.OVERLOAD),
        (200, {"type": "invalid_request_error"}, Cause.BAD_REQUEST),
        (422, {}, Cause.BAD_REQUEST),
        *((status, {"type": "budget_exceeded"}, Cause.NO_CREDIT) for status in (400, 422, 429)),
        *(
            (status, {"type": "throttlingException", "message": "Too many tokens per day"}, Cause.NO_CREDIT)
            for status in (200, 429)
        ),
        (429, {"code": "rate_limit_exceeded", "message": "Request too large for m"}, Cause.BAD_REQUEST),
        (403, {"code": "misalignment_policy_violation"}, Cause.DECLINED),
        (403, {"code": "bio_policy"}, Cause.DECLINED),
        (429, {"details": [{"violations": [{"quotaId": "RequestsPerMinute"}]}]}, Cause.RATE_LIMIT),
        (200, {"type": "throttlingException"}, Cause.RATE_LIMIT),
    ],
)
def test_error_is_classed_by_its_name_then_its_code_then_the_status(status, error, cause):
    assert classify(status, error, {}).cause is cause


@pytest.mark.parametrize(
    ("headers", "error", "seconds"),
    [
        ({"retry-after": "8"}, {}, 8),
        ({"retry-after": "8", "retry-after-ms": "7250"}, {}, 7.25),
        ({"retry-after": formatdate(0, usegmt=True)}, {}, 0),
        ({"retry-after": "soon"}, {}, None),
        ({}, {"details": [{"@type": "google.rpc.RetryInfo", "retryDelay": "37s"}]}, 37),
        ({}, {"message": "Rate limit reached. Please try again in 1m2.5s."}, 62.5),
        ({"x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-tokens": "6m0s"}, {}, 360),
        ({"x-ratelimit-remaining-tokens": "5", "x-ratelimit-reset-tokens": "6m0s"}, {}, None),
        (
            {
                "anthropic-ratelimit-requests-remaining": "0",
                "anthropic-ratelimit-requests-reset": "2020-01-01T00:00:00Z",
            },
            {},
            0,
        ),
    ],
)
def test_every_form_of_retry_hint_is_read(headers, error, seconds):
    assert classify(429, error, headers).retry_after == seconds


def test_pause_obeys_the_hint_with_jitter_and_a_hopeless_one_ends_the_attempts():
    def pause(value):
        limiter = Limiter(Model(api="scripted"))
        return limiter.pause_after(classify(429, {}, {"retry-after": value}), Retries(), time.monotonic())

    pauses = {pause("8") for _ in range(20)}
    assert len(pauses) > 1
    assert 8 <= min(pauses) <= max(pauses) <= 10
    assert pause("3600") is None


def test_trouble_that_outlasts_three_attempts_is_ridden_out(bench):
    _, cell = bench.paid({"fault": 529, "times": 8, "say": "At last"}, retry_for=300)
    assert (cell.say(), len(cell.rows), cell.end().fault) == ("At last", 9, None)
    assert [row.trace.lost for row in cell.rows] == [True] * 8 + [False]


def test_outage_ends_after_retry_for_and_later_requests_fail_quickly(bench, monkeypatch):
    upstream, cell = bench.paid({"fault": 503}, retry_for=300)
    # Each attempt takes a minute, by the limiter's clock.
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + 60 * len(upstream.requests))
    monkeypatch.setattr("pytest_agentbench.gateway.limiter.time", clock)
    assert cell.ask().status_code == 503
    first = len(cell.rows)
    assert cell.ask().status_code == 503
    assert (first > 3, len(cell.rows) - first) == (True, 3)


def test_one_rate_limit_pauses_every_cell_and_halves_the_requests_at_once(bench):
    arrivals, all_there = [], threading.Barrier(4, timeout=20)

    def reply(talk):
        arrivals.append((time.monotonic(), upstream._at_once))
        if len(arrivals) <= 4:
            all_there.wait()
            return {"fault": 429, "retry_after": 0.5}
        return {"delay": 0.05}

    upstream = bench.upstream(reply)
    cells = [bench.cell(upstream.model(retry_for=60)) for _ in range(5)]
    with ThreadPoolExecutor(4) as pool:
        first = [pool.submit(cell.ask) for cell in cells[:4]]
        wait_until(lambda: any(row.trace.status == 429 for cell in cells for row in cell.rows))
        assert {cells[4].ask().status_code, *(each.result().status_code for each in first)} == {200}
    assert arrivals[4][0] - arrivals[3][0] >= 0.5
    assert max(at_once for _, at_once in arrivals[4:7]) <= 2


def test_safety_block_is_that_requests_own_business(bench, wire):
    upstream, cell = bench.paid({"fault": "safety"}, wire)
    assert cell.ask(wire).status_code == 403
    assert (bench.stops, len(upstream.requests), cell.end().fault) == ([], 1, None)


@pytest.mark.parametrize("fault", ["spend_cap", "spend_limit", "daily_quota"])
def test_spend_cap_or_daily_quota_stops_the_run(bench, fault):
    wire = "gemini" if fault == "daily_quota" else "messages"
    upstream, cell = bench.paid({"fault": fault}, wire, retry_for=300)
    cell.ask(wire)
    assert (["no credit" in sentence for sentence in bench.stops], len(upstream.requests)) == ([True], 1)


def test_after_one_broken_stream_later_ones_are_retried_unseen(bench, wire):
    _, cell = bench.paid({"fault": "broken", "times": 2, "say": "All of it"}, wire)
    with pytest.raises(httpx2.RemoteProtocolError):
        cell.ask(wire, stream=True)
    assert cell.ask(wire, stream=True).text.count("All of it") == (4 if wire == "responses" else 1) + (
        wire == "responses"
    )
    assert cell.end().fault is None


def test_a_broken_stream_also_guards_its_providers_other_models(bench):
    upstream = bench.upstream({"fault": "broken", "times": 1, "say": "All of it"})
    first, second = (bench.cell(upstream.model(id=name)) for name in ("one", "two"))
    with pytest.raises(httpx2.RemoteProtocolError):
        first.ask(stream=True)
    assert second.ask(prompt="Another", stream=True).text.count("All of it") == 1
    assert [row.trace.lost for row in second.rows] == [True, False]


def test_stalled_stream_is_a_wait_and_keep_alives_are_no_stall(bench):
    def reply(talk):
        return {"delay": 600} if talk.repeat == 0 else {"delay": 2, "keep_alive": 0.05, "say": "Thought."}

    (script := bench.folder / "script.py").write_text(textwrap.dedent(inspect.getsource(reply)))
    cell, began = bench.cell({"api": "scripted", "script": script, "stall_timeout": 1.5}), time.monotonic()
    assert "Thought." in cell.ask(stream=True).text
    stalled, served = cell.rows[0], cell.rows[-1]
    assert ("stall_timeout" in stalled.trace.error, served.trace.error) == (True, None)
    assert 1.5 <= bench.gateway.status(cell.grant.attempt).waited <= time.monotonic() - began - 2


class ErrsThenLingers(Upstream):
    async def handle(self, request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(
            b'data: {"choices": [{"delta": {"content": "Hi"}}]}\n\ndata: {"error": "Oops"}\n\n'
        )
        await asyncio.sleep(60)


def test_error_in_mid_stream_counts_though_the_agent_leaves_before_the_provider(bench):
    cell = bench.cell(bench.stack.enter_context(ErrsThenLingers()).model())
    response = bench.http.send(cell.request(stream=True), stream=True)
    assert any("Oops" in line for line in response.iter_lines())
    response.close()
    assert "Oops" in cell.end(grace=0).fault.detail
    assert [row.state for row in cell.rows] == ["held"]


@pytest.mark.parametrize(
    ("reply", "said", "state"),
    [
        ({"text": "<html>Sign in</html>", "content_type": "text/html"}, "Sign in", "settled"),
        *(
            (
                {"text": json.dumps({"choices": [{"message": {"content": "Ha"}, "finish_reason": why}]})},
                why,
                "held",
            )
            for why in ("abort", "insufficient_system_resource")
        ),
    ],
)
def test_a_200_that_is_no_whole_answer_is_the_providers_fault(bench, reply, said, state):
    class Odd(Upstream):
        async def handle(self, request):
            return web.Response(**reply)

    cell = bench.cell(bench.stack.enter_context(Odd()).model())
    bench.http.send(cell.request())
    fault = cell.end().fault
    assert (fault.reason, said in fault.detail, cell.rows[0].state) == ("provider", True, state)
