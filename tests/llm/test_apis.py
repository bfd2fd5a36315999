"""Each format's decoder on literal replies, so that the scripted provider cannot agree with a mistake."""

import json
from dataclasses import asdict, replace
from decimal import Decimal
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench.gateway.bounds import IMAGE_TOKENS, bound
from pytest_agentbench.gateway.routes import resolve_route
from pytest_agentbench.llm.apis import APIS
from pytest_agentbench.llm.apis.api import Target
from pytest_agentbench.llm.apis.request import Endpoint, Refusal
from pytest_agentbench.llm.conversation import Conversation, Message, ToolCall
from pytest_agentbench.llm.json_values import dump, load
from pytest_agentbench.store.records import Tokens
from pytest_agentbench.suite.models import Model

CHAT, RESPONSES, MESSAGES, GEMINI, CONVERSE, *_ = APIS
WINDOW = 200_000


def read(api, *events):
    reader = api.reader({})
    for event in events:
        reader.feed(json.dumps(event).encode())
    return reader


def prepare(api, body, headers=None, **model):
    price = {"input": 1, "output": 4, "tool_call": 0.01}
    entry = {"api": api.vendor.name, "price": price, "context_window": WINDOW, "max_output": 4096} | model
    route = resolve_route("m", Model.model_validate(entry), offline=True)
    request = bound(Target(api, Endpoint("ask")), body, headers or {}, route)
    sent = request.with_limit(request.output_limit)
    most = request.output_tokens(request.output_limit)
    return SimpleNamespace(
        **asdict(replace(request, form=None)) | {"body": sent, "content": dump(sent), "output_tokens": most}
    )


def test_chat_input_leaves_out_cached_tokens_and_running_usage_counts_once():
    usage = {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 10}}
    reader = read(
        CHAT,
        {"choices": [{"delta": {"content": "a"}}], "usage": usage | {"completion_tokens": 1}},
        {"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": usage | {"completion_tokens": 9}},
    )
    assert reader.tokens == Tokens(input=30, output=9, cache_read=60, cache_write=10)


def test_reasoning_that_only_the_total_shows_is_still_output():
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 45}
    assert read(CHAT, {"usage": usage}).tokens == Tokens(input=10, output=35)


def test_usage_of_all_zeros_is_unknown():
    assert read(CHAT, {"usage": {"prompt_tokens": 0, "completion_tokens": 0}}).tokens.total is None


def test_charge_on_the_users_own_key_includes_the_providers_bill():
    usage = {"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}
    assert read(CHAT, {"usage": usage}).charge == Decimal("0.3")


def test_failed_response_still_reports_its_usage():
    usage = {"input_tokens": 10, "input_tokens_details": {"cached_tokens": 4}, "output_tokens": 3}
    response = {"status": "failed", "error": {"code": "server_error", "message": "Oops"}, "usage": usage}
    reader = read(RESPONSES, {"type": "response.failed", "response": response})
    assert (reader.tokens, reader.error["message"]) == (Tokens(input=6, output=3, cache_read=4), "Oops")


def test_anthropic_running_totals_replace_and_do_not_add():
    opening = {
        "input_tokens": 10,
        "output_tokens": 1,
        "cache_read_input_tokens": 200,
        "cache_creation_input_tokens": 50,
        "cache_creation": {"ephemeral_1h_input_tokens": 20},
    }
    closing = {"input_tokens": 12, "output_tokens": 30, "cache_read_input_tokens": None}
    reader = read(
        MESSAGES,
        {"type": "message_start", "message": {"usage": opening}},
        {"type": "message_delta", "usage": {"output_tokens": 7}},
        {"type": "message_delta", "usage": closing | {"server_tool_use": {"web_search_requests": 2}}},
    )
    assert reader.tokens == Tokens(input=12, output=30, cache_read=200, cache_write=50, cache_write_1h=20)
    assert reader.provider_calls == 2


def test_anthropic_compaction_is_billed_beside_the_reply():
    passes = [
        {"type": "compaction", "input_tokens": 900, "output_tokens": 80},
        {"type": "message", "input_tokens": 9},
    ]
    usage = {"input_tokens": 9, "output_tokens": 2, "iterations": passes}
    assert read(MESSAGES, {"type": "message_delta", "usage": usage}).tokens == Tokens(input=909, output=82)


def test_gemini_output_includes_thoughts():
    usage = {"promptTokenCount": 100, "cachedContentTokenCount": 40, "thoughtsTokenCount": 25}
    reader = read(GEMINI, {"usageMetadata": usage}, {"usageMetadata": usage | {"candidatesTokenCount": 5}})
    assert reader.tokens == Tokens(input=60, output=30, cache_read=40, reasoning=25)


@pytest.mark.parametrize(
    ("api", "body", "sent", "most"),
    [
        (CHAT, {}, {"max_completion_tokens": 4096}, 4096),
        (CHAT, {"max_tokens": -1}, {"max_completion_tokens": 4096}, 4096),
        (CHAT, {"max_tokens": 10, "n": 5}, {"max_completion_tokens": 10}, 50),
        (RESPONSES, {"max_output_tokens": None}, {"max_output_tokens": 4096}, 4096),
        (MESSAGES, {"max_tokens": 32_000}, {"max_tokens": 32_000}, 32_000),
        (GEMINI, {}, {"generationConfig": {"maxOutputTokens": 4096}}, 4096),
        (
            GEMINI,
            {"generation_config": {"max_output_tokens": 9000, "candidate_count": 2}},
            {"generationConfig": {"maxOutputTokens": 9000, "candidateCount": 2}},
            18_000,
        ),
    ],
)
def test_output_is_bounded_by_a_limit_that_the_provider_is_told(api, body, sent, most):
    call = prepare(api, body)
    assert call.output_tokens == most
    assert {key: value for key, value in load(call.content).items() if key != "model"}.items() >= sent.items()


def content(key, *parts):
    return {key: [{"role": "user", "parts" if key == "contents" else "content": list(parts)}]}


@pytest.mark.parametrize(
    ("api", "body", "least"),
    [
        (CHAT, content("messages", *[{"type": "image_url"}] * 2), 2 * IMAGE_TOKENS),
        (CHAT, content("messages", {"type": "file"}), WINDOW),
        (RESPONSES, {"previous_response_id": "resp_1"}, WINDOW),
        (RESPONSES, {"input": [{"id": "msg_1"}]}, WINDOW),
        (
            MESSAGES,
            content("messages", {"type": "tool_result", "content": [{"type": "image"}]}),
            IMAGE_TOKENS,
        ),
        (MESSAGES, content("messages", {"type": "document"}), WINDOW),
        (GEMINI, {"cached_content": "cachedContents/1"}, WINDOW),
        (GEMINI, content("contents", {"file_data": {"file_uri": "a-video"}}), WINDOW),
    ],
)
def test_input_that_is_larger_than_its_bytes_is_reserved_for(api, body, least):
    assert least <= prepare(api, body).input_tokens <= WINDOW


@pytest.mark.parametrize(
    ("api", "body", "name"),
    [
        (CHAT, {"web_search_options": {}}, "web_search"),
        (CHAT, {"plugins": [{"id": "web"}]}, "web"),
        (RESPONSES, {"tools": [{"type": "web_search_preview"}]}, "web_search"),
        (RESPONSES, {"input": [{"type": "additional_tools", "tools": [{"type": "mcp"}]}]}, "mcp"),
        (MESSAGES, {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "web_search"),
        (MESSAGES, {"mcp_servers": [{"url": "elsewhere"}]}, "mcp_servers"),
        (
            MESSAGES,
            content(
                "messages",
                {
                    "type": "tool_addition",
                    "tool": {"type": "tool_definition", "definition": {"type": "web_search_20250305"}},
                },
            ),
            "web_search",
        ),
        (CONVERSE, {"toolConfig": {"tools": [{"systemTool": {"name": "nova_grounding"}}]}}, "nova_grounding"),
        (GEMINI, {"tools": [{"googleSearch": {}}]}, "google_search"),
        (GEMINI, {"tools": {"url_context": {}}}, "url_context"),
    ],
)
def test_providers_own_tools_are_refused_unless_the_suite_allows_them(api, body, name):
    with pytest.raises(Refusal, match="provider_tools"):
        prepare(api, body)
    call = prepare(api, body, provider_tools=name)
    assert (call.input_tokens, call.provider_calls) == (WINDOW, 20)


@pytest.mark.parametrize(
    ("api", "body"),
    [
        (CHAT, {"service_tier": "priority"}),
        (CHAT, {"models": ["a-dearer-one"]}),
        (CHAT, {"n": "100"}),
        (CHAT, content("messages", {"type": "input_audio"})),
        (RESPONSES, {"background": True}),
        (MESSAGES, {"speed": "fast"}),
        (CONVERSE, {"serviceTier": {"type": "priority"}}),
        (CONVERSE, {"additionalModelRequestFields": {"max_tokens": 10**6}}),
        (GEMINI, {"service_tier": "priority"}),
        (GEMINI, {"generationConfig": {"responseModalities": ["IMAGE"]}}),
    ],
)
def test_request_that_we_cannot_price_is_refused(api, body):
    with pytest.raises(Refusal):
        prepare(api, body)


def test_typed_tools_that_the_client_runs_are_not_the_providers():
    tools = [{"type": kind} for kind in ("browser_toolset_20260801", "wait_20261101", "bash_20250124")]
    assert prepare(MESSAGES, {"tools": tools}).provider_calls == 0


def test_setting_that_the_agents_version_of_the_api_lacks_is_refused_with_the_reason():
    with pytest.raises(Refusal, match="has no 'temperature'"):
        prepare(MESSAGES, {}, {"anthropic-version": "2026-10-21"}, settings={"temperature": 0})


def test_limit_of_zero_only_warms_the_cache():
    assert prepare(MESSAGES, {"max_tokens": 0}).body["max_tokens"] == 0


def test_suite_may_choose_a_dearer_rate_that_it_has_priced():
    assert prepare(MESSAGES, {}, settings={"speed": "fast"}).body["speed"] == "fast"


@pytest.mark.parametrize(
    ("api", "expected"),
    [
        (CHAT, {"temperature": 0, "max_completion_tokens": 50, "reasoning_effort": "low"}),
        (RESPONSES, {"temperature": 0, "max_output_tokens": 50, "reasoning": {"effort": "low"}}),
        (MESSAGES, {"temperature": 0, "max_tokens": 50, "output_config": {"effort": "low"}}),
        (
            GEMINI,
            {
                "generationConfig": {
                    "temperature": 0,
                    "maxOutputTokens": 50,
                    "thinkingConfig": {"thinkingLevel": "low"},
                }
            },
        ),
    ],
)
def test_settings_overrule_the_agent_in_each_formats_own_words(api, expected):
    sampling = (
        {"generationConfig": {"temperature": 1, "topP": 0.5}}
        if api is GEMINI
        else {"temperature": 1, "top_p": 0.5}
    )
    chosen = {"temperature": 0, "max_tokens": 50, "reasoning_effort": "low", "top_p": None}
    call = prepare(api, sampling, settings=chosen)
    call.body.pop("model", None)
    assert (call.body, call.output_tokens) == (expected, 50)


def test_system_hash_follows_the_system_prompt_alone():
    def hashed(*system, user="Hi"):
        blocks = [{"type": "text", "text": text} for text in system]
        return prepare(
            MESSAGES, {"system": blocks, "messages": [{"role": "user", "content": user}]}
        ).system_hash

    assert hashed("Be brief.") == hashed("x-anthropic-billing-header: 123", "Be brief.", user="Bye")
    assert hashed("Be brief.") != hashed("Be brief!")
    assert hashed() is None


KEYS = [
    *("type", "choices", "delta", "message", "content", "usage", "error", "response", "output", "item"),
    *("messages", "input", "tools", "role", "text", "parts", "contents", "candidates", "usageMetadata"),
    *("tool_calls", "function", "model", "n", "max_tokens", "generationConfig", "finish_reason", "cost"),
]
LEAVES = st.sampled_from(
    [None, True, -1, 3, 1e400, "", "\ud800", "user", "message_delta", "response.completed"]
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4),
    max_leaves=8,
)


@given(st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=5))
def test_json_of_any_shape_is_read_or_refused(value):
    for api in APIS:
        reader = read(api, value)
        reader.feed_whole(json.dumps(value).encode())
        assert reader.tokens.total is None or reader.tokens.total >= 0
        assert all(
            isinstance(each.text, str) for each in (reader.message(), *api.request.read(value).messages)
        )
        try:
            call = prepare(api, value)
        except Refusal:
            continue
        assert load(call.content) is not None
        assert call.output_tokens >= 0


def test_chat_model_gets_back_what_it_gave_and_another_model_does_not():
    id, signature = "call_1__thought__c2ln/+==", {"google": {"thought_signature": "c2ln"}}
    call = {"index": 0, "id": id, "function": {"name": "look", "arguments": "{}"}, "extra_content": signature}
    deltas = [{"reasoning_content": "I will "}, {"reasoning_content": "look."}, {"tool_calls": [call]}]
    reply = read(CHAT, *({"choices": [{"delta": delta}]} for delta in deltas)).message("own")
    history = [reply, Message.result(reply.tool_calls[0], "Seen.")]
    own, other = (CHAT.request.write(Conversation(messages=history, model=name)) for name in ("own", "other"))
    said, result = own["messages"]
    assert (said["reasoning_content"], said["tool_calls"][0]["extra_content"]) == ("I will look.", signature)
    assert (said["tool_calls"][0]["id"], result["tool_call_id"], "reasoning_details" in said) == (
        id,
        id,
        False,
    )
    assert (b"c2ln" in dump(other), b"I will" in dump(other)) == (False, False)


@pytest.mark.parametrize("api", [CHAT, RESPONSES, MESSAGES, GEMINI, CONVERSE], ids=lambda api: api.name)
def test_image_of_a_result_reaches_the_model_and_is_no_new_prompt(api):
    call = ToolCall("c1", "look", {})
    result = replace(Message.result(call, "Seen."), images=(("image/png", "aW1hZ2U="),))
    body = api.request.write(Conversation(messages=[Message("model", tool_calls=(call,)), result]))
    assert (b"aW1hZ2U=" in dump(body), len(list(api.request.attachments(body)))) == (True, 1)
    assert [message.role for message in api.request.messages(body)] == ["model", "tool"]
