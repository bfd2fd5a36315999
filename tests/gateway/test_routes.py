import pickle
import re
import socket
import subprocess
import sys
from decimal import Decimal

import genai_prices
import pytest
import yaml
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench.errors import Unavailable, UserError
from pytest_agentbench.gateway import prices
from pytest_agentbench.gateway.routes import (
    cost_of,
    largest_reservation,
    missing_key,
    resolve_route,
    secrets_of,
)
from pytest_agentbench.store.records import Tokens
from pytest_agentbench.suite.models import Model, Price
from tests.support.needs import ROOT
from tests.support.upstream import KEY, Upstream

LOOPBACK = "http://127.0.0.1:8000/v1"
TIERED = Price.model_validate(
    {
        **{
            "input": 1,
            "output": 4,
            "cache_read": 0.1,
            "cache_write": 1.25,
            "cache_write_1h": 2,
            "reasoning": 5,
        },
        "tiers": [{"above": 1000, "input": 10, "output": 20}],
    }
)


def route(**entry):
    return resolve_route("small", Model.model_validate(entry))


def test_each_class_of_token_has_its_own_rate():
    tokens = Tokens(input=100, output=30, cache_read=200, cache_write=50, cache_write_1h=10, reasoning=20)
    assert prices.cost(TIERED, tokens) == 100_000 + 20_000 + 50_000 + 20_000 + 40_000 + 100_000


def test_long_context_tier_prices_the_whole_request_and_counts_cached_input():
    assert prices.cost(TIERED, Tokens(input=1000, output=1)) == 1_004_000
    assert prices.cost(TIERED, Tokens(input=1000, output=1, cache_read=1)) == 10_030_000


def test_part_of_a_nano_dollar_rounds_up():
    assert prices.cost(Price(input=Decimal("0.0001"), output=0), Tokens(input=1, output=0)) == 1


@given(st.lists(st.integers(0, 600), min_size=6, max_size=6), st.integers(0, 500))
def test_no_request_costs_more_than_its_worst_case(counts, slack):
    tokens = Tokens(*counts)
    worst = prices.worst_case(TIERED, tokens.total - tokens.output + slack, tokens.output)
    assert prices.cost(TIERED, tokens) <= worst


@pytest.mark.parametrize(
    ("api", "provider", "model"),
    [
        ("anthropic", "anthropic", "claude-sonnet-4-5"),
        ("openai", "openai", "gpt-5"),
        ("gemini", "google", "gemini-2.5-pro"),
    ],
)
@pytest.mark.parametrize("size", [1000, 300_000])
def test_known_model_costs_what_the_price_table_calculates(api, provider, model, size, price_date):
    usage = genai_prices.Usage(input_tokens=size + 400, cache_read_tokens=400, output_tokens=70)
    expected = genai_prices.calc_price(
        usage, model, provider_id=provider, genai_request_timestamp=price_date
    ).total_price
    known = route(api=api, id=model)
    assert cost_of(known, Tokens(input=size, output=70, cache_read=400)) == expected * 10**9
    assert known.info.price_source.startswith("genai-prices")


def test_unknown_price_is_neither_zero_nor_free():
    for unknown in (route(api="openai"), route(api="openai", id="gpt-5", base_url=LOOPBACK)):
        assert (unknown.paid, unknown.info.price) == (True, None)
        assert cost_of(unknown, Tokens(1, 1)) is largest_reservation(unknown, 1) is None


def test_scripted_and_zero_priced_models_need_no_budget():
    assert not route(api="openai", base_url=LOOPBACK, price={"input": 0, "output": 0}).paid
    scripted = route(api="scripted", max_output=10)
    assert (scripted.paid, scripted.model.id, scripted.info.synthetic) == (False, "small", True)
    assert scripted.info.price == {"input": 1, "output": 4}
    assert largest_reservation(scripted, 100) == 140_000


def test_route_travels_to_workers_without_the_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    original = route(api="openai", price={"input": 1, "output": 2})
    assert KEY.encode() not in pickle.dumps(original)
    assert pickle.loads(pickle.dumps(original)) == original


def test_missing_key_names_the_variable(monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    model = Model(api="anthropic")
    assert "set ANTHROPIC_API_KEY" in missing_key(model)
    assert missing_key(Model(api="anthropic", base_url=LOOPBACK)) is None
    monkeypatch.setenv("ANTHROPIC_API_KEY", f"{KEY}\n")
    assert (missing_key(model), secrets_of([model, model])) == (None, [KEY])
    monkeypatch.setenv("ANTHROPIC_API_KEY", f"{KEY}\nmore")
    assert "line break" in missing_key(model)


@pytest.mark.parametrize(
    "url", ["localhost:8000", "http://127.0.0.1:port", f"{LOOPBACK}?key=1", "http://a:b@127.0.0.1"]
)
def test_unusable_address_is_an_error_that_shows_a_good_one(url):
    with pytest.raises(UserError, match=r"model 'small' has a base_url .* like http://"):
        route(api="openai", base_url=url)


def test_provider_tools_need_a_price():
    with pytest.raises(UserError, match=r"price\.tool_call"):
        route(api="openai", price={"input": 1, "output": 1}, provider_tools="web_search")


def test_resolving_a_route_imports_nothing_heavy():
    program = """
import sys
from pytest_agentbench.gateway.routes import resolve_route
from pytest_agentbench.suite.models import Model
resolve_route("m", Model(api="scripted"))
print(sorted({"aiohttp", "httpx2", "genai_prices"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


class OpenRouter(Upstream):
    charge = 0.000123

    async def handle(self, request):
        if request.method == "POST":
            self.requests.append(await request.json())
            usage = {"prompt_tokens": 5, "completion_tokens": 5, "cost": self.charge}
            return web.json_response({"choices": [{"message": {"content": "Hi"}}], "usage": usage})
        if request.path != "/models/lab/small/endpoints":
            return web.Response(status=404)
        longer = {"min_prompt_tokens": 1001, "prompt": "0.000002"}
        free = {"prompt": "0", "completion": "0"}
        endpoints = [
            {"tag": "dear", "pricing": {"prompt": "0.000005", "completion": "0.00001"}},
            {"tag": "router", "pricing": {"prompt": "-1", "completion": "-1"}},
            {
                "tag": "cheap/fp8",
                "pricing": {
                    "prompt": "0.000001",
                    "completion": "0.000003",
                    "internal_reasoning": "0",
                    "overrides": [longer, {"utc_start": "01:00", "utc_end": "02:00", "prompt": "0.0000005"}],
                },
                "supported_parameters": ["max_tokens", "top_p", "tools"],
                "max_completion_tokens": 8000,
            },
            {"tag": "lab/flex", "pricing": free},
            {"tag": "no-tools", "pricing": free, "supported_parameters": []},
        ]
        return web.json_response({"data": {"endpoints": endpoints}})

    def model(self, **more):
        return {"api": "openrouter", "id": "lab/small", "base_url": self.url} | more


@pytest.fixture
def openrouter():
    with OpenRouter() as server:
        yield server


def test_openrouter_is_pinned_to_the_cheapest_endpoint_and_its_charge_is_the_truth(bench, openrouter):
    cell = bench.cell(openrouter.model(settings={"temperature": 0, "top_p": 0.5}))
    cell.ask(provider={"order": ["dear"], "allow_fallbacks": True})

    (sent,), info = openrouter.requests, cell.grant.routes["model"].info
    assert sent["provider"] == {
        "order": ["cheap/fp8"],
        "allow_fallbacks": False,
        "require_parameters": True,
        "max_price": {"prompt": 2, "completion": 3},
    }
    assert (sent["usage"], sent["top_p"], "temperature" in sent) == ({"include": True}, 0.5, False)
    assert info.price == {"input": 1, "output": 3, "tiers": [{"above": 1001, "input": 2, "output": 3}]}
    assert cell.grant.routes["model"].most_output == 8000
    assert info.settings == {"top_p": 0.5}
    assert "temperature" in info.notes[-1]
    assert cell.rows[0].cost == 123_000


def test_openrouter_provider_is_the_suites_choice(openrouter):
    assert route(**openrouter.model(provider="Dear")).price.input == 5
    with pytest.raises(UserError, match="Did you mean 'dear'"):
        route(**openrouter.model(provider="deer"))
    with pytest.raises(UserError, match="no model 'lab/small\\?x'"):
        route(**openrouter.model(id="lab/small?x"))


def test_plan_goes_on_when_openrouter_is_out_of_reach():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        model = Model(
            api="openrouter", id="lab/small", base_url=f"http://127.0.0.1:{closed.getsockname()[1]}"
        )
        assert resolve_route("small", model, offline=True).price is None
        with pytest.raises(Unavailable, match="did not tell the price"):
            resolve_route("small", model)


def test_documented_model_costs_what_the_manual_says():
    manual = (ROOT / "docs/providers.md").read_text() + (ROOT / "docs/money.md").read_text()
    entry = yaml.safe_load(re.search(r"```yaml\n(.*?)```", manual, re.S)[1])["models"]["small"]
    charged = cost_of(route(**entry), Tokens(input=1000, cache_read=10_000, output=500))
    assert f"500 output tokens cost {prices.shown(charged)}." in manual
