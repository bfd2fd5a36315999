"""What real providers send and the scripted one does not."""

import json

from pytest_agentbench import Message, ToolCall
from pytest_agentbench.llm.apis import APIS
from pytest_agentbench.llm.conversation import Conversation

BY_NAME = {api.name.removesuffix("-chat"): api for api in APIS}


def heard(api, *events):
    reader = BY_NAME[api].reader({})
    for event in events:
        reader.feed(json.dumps(event).encode())
    return reader.message("own")


def written(api, model, *messages):
    return BY_NAME[api].request.write(Conversation(messages=messages, model=model))


def delta(**fields):
    return {"choices": [{"delta": fields}]}


def test_interleaved_calls_are_put_together_and_bad_json_is_no_object():
    message = heard(
        "openai",
        delta(tool_calls=[{"index": 0, "id": "a", "function": {"name": "f", "arguments": '{"x"'}}]),
        delta(tool_calls=[{"index": 1, "id": "b", "function": {"name": "g", "arguments": "[1"}}]),
        delta(tool_calls=[{"index": 0, "function": {"arguments": ": 1}"}}]),
    )
    assert message.tool_calls == (ToolCall("a", "f", {"x": 1}), ToolCall("b", "g", None))


def test_calls_that_share_an_index_are_told_apart_by_their_ids():
    calls = [{"index": 0, "id": id, "function": {"name": "f", "arguments": "{}"}} for id in "ab"]
    message = heard("openai", *(delta(tool_calls=[call]) for call in calls))
    assert message.tool_calls == (ToolCall("a", "f", {}), ToolCall("b", "f", {}))


def test_freeform_call_has_its_text_as_its_input():
    item = {"type": "custom_tool_call", "call_id": "a", "name": "apply_patch", "input": "*** Begin"}
    message = heard("openai-responses", {"type": "response.output_item.done", "item": item})
    assert message.tool_calls == (ToolCall("a", "apply_patch", {"input": "*** Begin"}),)


def test_encrypted_reasoning_goes_back_before_its_call():
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "x"}
    call = {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"}
    done = [{"type": "response.output_item.done", "item": item} for item in (thought, call)]
    closing = {"type": "response.completed", "response": {"output": [thought, call]}}
    assert written("openai-responses", "own", heard("openai-responses", *done, closing))["input"] == [
        thought,
        call,
    ]


def test_signed_thinking_goes_back_only_to_its_own_model():
    message = heard(
        "anthropic",
        {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking", "thinking": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"thinking": "Hm."}},
        {"type": "content_block_delta", "index": 0, "delta": {"signature": "sig"}},
        {"type": "content_block_start", "index": 1, "content_block": {"type": "text", "text": "Hi"}},
    )
    thought, text = (
        {"type": "thinking", "thinking": "Hm.", "signature": "sig"},
        {"type": "text", "text": "Hi"},
    )
    assert written("anthropic", "own", message)["messages"][0]["content"] == [thought, text]
    assert written("anthropic", "other", message)["messages"][0]["content"] == [text]


def test_gemini_gets_its_signature_back_and_its_thoughts_are_no_answer():
    parts = [{"text": "Hm.", "thought": True}, {"functionCall": {"name": "f"}, "thoughtSignature": "sig"}]
    message = heard("gemini", {"candidates": [{"content": {"parts": parts}}]})
    (part,) = written("gemini", "own", message)["contents"][0]["parts"]
    assert part["thoughtSignature"] == "sig"


def test_openrouter_gets_its_reasoning_back_whole():
    piece = {"type": "reasoning.text", "index": 0}
    pieces = ({**piece, "text": "a"}, {**piece, "text": "b", "signature": "sig"})
    message = heard("openai", *(delta(reasoning_details=[each]) for each in pieces))
    (sent,) = written("openai", "own", message)["messages"]
    assert sent["reasoning_details"] == [{**piece, "text": "ab", "signature": "sig"}]


def test_results_of_parallel_calls_share_a_turn_and_have_ids_that_anthropic_takes():
    calls = (ToolCall("functions.f:0", "f", {}), ToolCall("b", "g", {}))
    messages = (Message("model", tool_calls=calls), *(Message.result(call, "ok") for call in calls))
    asked, answered = written("anthropic", "own", *messages)["messages"]
    ids = [block["id"] for block in asked["content"]]
    assert ids == [block["tool_use_id"] for block in answered["content"]]
    assert all(name.replace("_", "").isalnum() for name in ids)
