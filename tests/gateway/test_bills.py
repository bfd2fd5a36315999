"""Literal replies that name another rate, another model or another field, and what each must cost."""

import json

import pytest
from aiohttp import web
from backports import zstd
from genai_prices import Usage, calc_price

from pytest_agentbench.gateway import billing
from pytest_agentbench.gateway.routes import resolve_route
from pytest_agentbench.llm.apis import openai_chat
from pytest_agentbench.suite.models import Model
from tests.support.dates import set_price_date
from tests.support.upstream import Upstream

CHAT = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}
COUNTS = {"prompt_tokens": 200, "completion_tokens": 10}
MESSAGE = {"content": [{"type": "text", "text": "Hi"}], "stop_reason": "end_turn"}
USAGE = {"input_tokens": 200, "output_tokens": 10}
WRITES = {"cache_write_tokens": 100, "cache_write_tokens_details": {"ttl_12h_tokens": 40}}
ADVICE = {"type": "advisor_message", "model": "wise", "input_tokens": 100, "output_tokens": 50}


class Literal(Upstream):
    async def handle(self, request):
        return web.json_response(self.reply)


@pytest.mark.parametrize(
    ("wire", "reply", "micro_dollars"),
    [
        ("chat", CHAT | {"usage": COUNTS, "service_tier": "default"}, 240),
        ("chat", CHAT | {"usage": COUNTS, "service_tier": "priority"}, 480),
        ("chat", CHAT | {"usage": COUNTS | {"prompt_cache_hit_tokens": 180}}, 78),
        ("chat", CHAT | {"usage": COUNTS | {"prompt_tokens_details": WRITES}}, 100 + 125 + 50 + 40),
        ("messages", MESSAGE | {"usage": USAGE | {"inference_geo": "us"}}, 264),
        (
            "messages",
            MESSAGE | {"usage": USAGE | {"iterations": [ADVICE, USAGE | {"type": "message"}]}},
            240 + 1500,
        ),
        (
            "messages",
            MESSAGE
            | {
                "usage": USAGE
                | {"cache_creation_input_tokens": 50, "cache_creation": {"ephemeral_12h_input_tokens": 50}}
            },
            340,
        ),
    ],
)
def test_bill_follows_what_the_reply_says(bench, wire, reply, micro_dollars):
    upstream = bench.stack.enter_context(Literal())
    upstream.reply, api = reply, "openai" if wire == "chat" else "anthropic"
    advisor = upstream.model(api, id="wise", price={"input": 5, "output": 20})
    cell = bench.cell(upstream.model(api), others={"advisor": advisor})
    cell.ask(wire)
    assert ([row.cost for row in cell.rows], bench.stops) == ([micro_dollars * 1000], [])


@pytest.mark.parametrize("wire", ["chat", "messages"])
def test_first_reply_at_the_dearest_tier_and_region_stays_within_the_budget(bench, wire):
    class Dearest(Upstream):
        async def handle(self, request):
            limit = (await request.json())["max_tokens"]
            usage = {"output_tokens": limit, "service_tier": "priority", "inference_geo": "us"}
            chat = CHAT | {"usage": COUNTS | {"completion_tokens": limit}, "service_tier": "priority"}
            return web.json_response(chat if wire == "chat" else MESSAGE | {"usage": USAGE | usage})

    bench.start(budget=10**8)
    model = bench.stack.enter_context(Dearest()).model("openai" if wire == "chat" else "anthropic")
    cell = bench.cell(model)
    while cell.ask(wire).status_code == 200:
        assert cell.rows[-1].cost <= cell.rows[-1].reserved
    assert (0.8 * 10**8 < bench.settled <= 10**8, bench.stops) == (True, [])


def test_empty_reply_to_a_prewarm_is_paid_for_once(bench):
    upstream, cell = bench.paid({"fault": "empty"})
    assert cell.ask("responses", prompt_cache_options={"prewarm": True}).status_code == 200
    assert (len(upstream.requests), cell.end().fault) == (1, None)


def test_advisor_with_no_known_price_is_held_and_not_left_out(bench):
    upstream = bench.stack.enter_context(Literal())
    upstream.reply = MESSAGE | {"usage": USAGE | {"iterations": [ADVICE]}}
    cell = bench.cell(upstream.model("anthropic"))
    cell.ask("messages")
    assert [row.state for row in cell.rows] == ["held"]


@pytest.mark.parametrize(
    ("model", "provider", "tier", "hour"),
    [
        ({"api": "openai", "id": "gpt-5"}, "openai", "priority", 12),
        ({"api": "openai", "id": "gpt-5"}, "openai", "flex", 12),
        (
            {"api": "openai", "id": "deepseek-chat", "base_url": "https://api.deepseek.com"},
            "deepseek",
            None,
            12,
        ),
        (
            {"api": "openai", "id": "deepseek-chat", "base_url": "https://api.deepseek.com"},
            "deepseek",
            None,
            20,
        ),
    ],
)
def test_listed_model_costs_what_the_table_says_for_its_tier_and_hour(
    monkeypatch, model, provider, tier, hour
):
    moment = set_price_date(monkeypatch, hour)
    reader = openai_chat.API.reader({})
    reader.feed_whole(json.dumps(CHAT | {"usage": COUNTS, "service_tier": tier}).encode())
    context = {"service_tier": tier} if tier else None
    listed = calc_price(
        Usage(input_tokens=200, output_tokens=10),
        model["id"],
        provider_id=provider,
        genai_request_timestamp=moment,
        price_context=context,
    )
    route = resolve_route("m", Model.model_validate(model))
    assert billing.bill_of(route, reader, 0, ()) == listed.total_price * 10**9


@pytest.mark.parametrize("path", ["embeddings", "responses/compact"])
def test_embeddings_and_compaction_are_metered_with_no_limit_and_no_turn(bench, path):
    upstream = bench.upstream({"usage": {"input": 70}})
    cell = bench.cell(upstream.model(max_output=10, settings={"temperature": 0}), max_requests=0)
    headers = {"authorization": f"Bearer {cell.key}"}
    assert bench.http.post(f"/v1/{path}", json={"input": "Hi"}, headers=headers).status_code == 200
    assert upstream.requests[0].body == {"input": "Hi", "model": "paid-1"}
    assert cell.rows[0].cost == upstream.tally.cost >= 70_000
    assert bench.gateway.take_transcript(cell.grant.attempt) == []


def test_packed_body_and_the_accounts_headers_reach_the_provider(bench, monkeypatch):
    monkeypatch.setenv("TEAM", "the-blue-team")
    upstream, cell = bench.paid(headers={"X-Team": "id ${TEAM}"})
    headers = {"authorization": f"Bearer {cell.key}", "content-encoding": "zstd", "openai-project": "p1"}
    packed = zstd.compress(json.dumps({"input": "Hi"}).encode())
    assert bench.http.post("/v1/responses", content=packed, headers=headers).status_code == 200
    assert (
        upstream.requests[0].headers.items() >= {"x-team": "id the-blue-team", "openai-project": "p1"}.items()
    )
