"""Reads messages in whichever shape a framework logged them."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress

from pytest_agentbench.importers.traces.spans import first, text_at
from pytest_agentbench.llm.apis import anthropic, gemini, openai_chat, openai_responses
from pytest_agentbench.llm.apis.request import result_for, whole_replies
from pytest_agentbench.llm.conversation import Message, ToolCall
from pytest_agentbench.llm.json_values import Object, as_object, as_objects, as_text, dump, text_of

_HOLDERS = (
    "messages",
    "choices",
    "generations",
    "message",
    "contents",
    "candidates",
    "kwargs",
    "input",
    "output",
)
_PLAIN_TEXT = ("text", "content", "prompt", "question", "query", "answer", "result", "response")
_ROLES = dict.fromkeys(("ai", "aimessage", "aimessagechunk", "model"), "assistant")
_ROLES |= {"human": "user", "humanmessage": "user", "toolmessage": "tool", "systemmessage": "system"}
_ROLES |= {role: role for role in ("user", "assistant", "tool", "function", "system", "developer")}
_CALLS, _RESULTS = ("tool_call", "tool-call"), ("tool_call_response", "tool-result")
_START_OF_MESSAGES = re.compile(r"""\s*[\[{].{0,200}?["'](role|messages|parts|choices|lc)["']\s*:""", re.S)


def decoded(value: object) -> object:
    """Returns the value that a text spells in JSON, once or twice over, or as Python's repr. Other text stays."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[", '"{', '"[')):
        with suppress(ValueError):
            return decoded(json.loads(value))
        with suppress(ValueError, SyntaxError, TypeError, MemoryError):
            return json.loads(json.dumps(ast.literal_eval(value)))
    return value


def is_cut_off(text: str) -> bool:
    """Returns whether it begins as logged messages do, and cannot be read as such."""
    return bool(_START_OF_MESSAGES.match(text)) and decoded(text) is text


def unknown_roles(messages: object) -> list[str]:
    roles = (text_at(each, "role") for each in as_objects(messages))
    return [role for role in roles if role and role.lower() not in _ROLES]


def as_written(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else dump(value).decode()


def call_of(call_id: object, name: object, arguments: object) -> ToolCall:
    found = decoded(arguments) or {}
    return ToolCall(as_text(call_id), as_text(name), found if isinstance(found, dict) else {"input": found})


def messages_in(value: object, role: str) -> list[Message]:
    """Returns the messages without the system's. `role` is `user` or `assistant`: whose plain text is."""
    return [each for each in whole_replies(_messages(decoded(value), role)) if each.role != "system"]


def _messages(value: object, role: str) -> Iterator[Message]:
    if isinstance(value, list):
        is_pair = (
            len(value) == 2 and isinstance(value[0], str) and value[0] in _ROLES
        )  # LangChain's short form.
        for item in [{"role": value[0], "content": value[1]}] if is_pair else value:
            yield from _messages(item, role)
    elif isinstance(value, str):
        yield from _message({"role": role, "content": value})
    elif isinstance(value, dict):
        if "lc" in value and isinstance(path := value.get("id"), list) and path:
            value = {"type": path[-1], **as_object(value.get("kwargs"))}
        kind = text_at(value, "role", "type").lower()
        if kind in _ROLES:
            yield from _message({**value, **as_object(value.get("data")), "role": _ROLES[kind]})
        elif kind.endswith(("_call", "_call_output")):
            yield from openai_responses.API.request.messages({"input": [value]})
        elif "parts" in value or "tool_calls" in value:
            yield from _message({**value, "role": role})
        elif inner := first(value, *_HOLDERS, *_PLAIN_TEXT) or (len(value) == 1 and first(value, *value)):
            yield from _messages(decoded(inner), role)


def _message(item: Object) -> Iterator[Message]:
    role, content = item["role"], item.get("parts", item.get("content"))
    if isinstance(parsed := decoded(content), list) and all("type" in as_object(each) for each in parsed):
        content = parsed or content  # Parts, written as text.
    parts = as_objects(content)
    kinds = {as_text(part.get("type")) for part in parts}
    if role in ("system", "developer"):
        return
    if "parts" in item and kinds == {""}:
        speaker = "model" if role == "assistant" else "user"
        yield from gemini.API.request.messages({"contents": [{"role": speaker, "parts": parts}]})
    elif kinds & {"tool_use", "tool_result"} and not item.get("tool_calls"):
        yield from anthropic.API.request.messages({"messages": [{"role": role, "content": parts}]})
    elif "parts" in item or (kinds & {*_CALLS, *_RESULTS} and not item.get("tool_calls")):
        yield from _of_parts(role, parts)
    elif role in ("tool", "function"):
        failed = item.get("status") == "error"
        yield result_for(
            item.get("tool_call_id"), text_of(content) or as_written(content), item.get("name"), failed
        )
    elif role == "assistant" and (calls := as_objects(decoded(item.get("tool_calls")))):
        yield Message("model", text_of(content), tuple(map(_call, calls)))
    else:
        yield from openai_chat.API.request.messages({"messages": [{**item, "content": content}]})


def _of_parts(role: str, parts: list[Object]) -> Iterator[Message]:
    """Reads the parts of the GenAI conventions, and those of Vercel's SDK."""
    results = [part for part in parts if part.get("type") in _RESULTS]
    for part in results:
        result = as_written(first(part, "response", "result", "output"))
        yield result_for(first(part, "id", "toolCallId"), result, first(part, "name", "toolName"))
    text = "\n".join(text_at(part, "content", "text") for part in parts if part.get("type") == "text")
    if role == "assistant":
        yield Message("model", text, tuple(_call(part) for part in parts if part.get("type") in _CALLS))
    elif role == "user" and (text or not results):
        yield Message("user", text)


def _call(call: Object) -> ToolCall:
    call = as_object(call.get("tool_call")) or call
    inner = as_object(call.get("function")) or call
    arguments = first(inner, "arguments", "args", "input")
    return call_of(first(call, "id", "toolCallId"), first(inner, "name", "toolName"), arguments)
