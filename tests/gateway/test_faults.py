import asyncio
import socket
import time
from email.utils import formatdate

import httpx
import pytest
from aiohttp import web

from pytest_agentbench.gateway.faults import Cause, classify, pause_after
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


def test_error_inside_a_200_is_retried_unseen_and_stays_held(bench, wire, stream):
    _, cell = bench.paid({"fault": "error", "times": 1, "say": "Fine"}, wire)
    text = cell.ask(wire, stream=stream).text
    assert "Fine" in text
    assert "overloaded" not in text
    assert [row.state for row in cell.rows] == ["held", "settled"]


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
    with pytest.raises(httpx.RemoteProtocolError):
        cell.ask(wire, stream=True)
    assert cell.end().fault.reason == "provider"
    assert [(row.state, row.trace.finished) for row in cell.rows] == [("held", False)]


def test_stalled_attempt_is_the_providers_fault_and_stays_held(bench):
    (script := bench.folder / "script.yaml").write_text("rules: [{steps: [{delay: 60}]}]")
    cell = bench.cell({"api": "scripted", "script": script, "timeout": 0.02})
    assert cell.ask().status_code == 502
    assert cell.end().fault.reason == "provider"
    assert [row.state for row in cell.rows] == ["held"] * 3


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
        (200, {"type": "overloaded_error"}, Cause.OUTAGE),
        (200, {"type": "invalid_request_error"}, Cause.BAD_REQUEST),
        (422, {}, Cause.BAD_REQUEST),
    ],
)
def test_error_is_classed_by_its_name_then_its_code_then_the_status(status, error, cause):
    assert classify(status, error, {}).cause is cause


def test_pause_obeys_retry_after_with_jitter():
    def pause(value):
        return pause_after(classify(429, {}, {"retry-after": value}), retry=0)

    pauses = {pause("8") for _ in range(20)}
    assert len(pauses) > 1
    assert 8 <= min(pauses) <= max(pauses) <= 10
    assert pause(formatdate(time.time() - 100, usegmt=True)) == 0
    assert pause("3600") is None
    assert 0 < pause("soon") < 1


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
