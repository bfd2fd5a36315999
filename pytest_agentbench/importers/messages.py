"""Reads a conversation in OpenAI's chat format, as a table's column `messages` has it."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter

from pytest_agentbench.importers.logs.samples import Record, TranscriptBuilder, Words
from pytest_agentbench.llm.transcript import TranscriptEntry

_ROLES = {"assistant": "model", "developer": "system"}


class _ChatFunction(Record):
    name: Words
    arguments: Any = None


class _ChatCall(Record):
    id: str | None = None
    function: _ChatFunction | Words
    """Some harnesses write only the name here, and `args` beside it."""
    args: Any = None


class _ChatMessage(Record):
    role: Words
    content: Any = None
    tool_calls: list[_ChatCall] | None = None
    function_call: _ChatFunction | None = None
    tool_call_id: str | None = None
    error: Any = None
    """The format has no mark for a call that failed. Harnesses add one of these two."""
    is_error: Any = None


_CONVERSATION = TypeAdapter(list[_ChatMessage])


def transcript_of(messages: object) -> list[TranscriptEntry]:
    """Raises `ValueError` if this is no list of messages."""
    builder = TranscriptBuilder()
    waiting: list[tuple[str | None, str]] = []
    for message in _CONVERSATION.validate_python(messages):
        if message.role in ("tool", "function"):
            # Ids may repeat or be missing, so a result goes to the first call that fits it.
            asked = next(
                (pair for pair in waiting if pair[0] == message.tool_call_id), waiting[0] if waiting else None
            )
            waiting = [pair for pair in waiting if pair is not asked]
            failed = bool(message.error or message.is_error)
            builder.result(asked[1] if asked else None, message.content or message.error, failed=failed)
            continue
        builder.say(_ROLES.get(message.role, message.role), message.content)
        waiting = []
        for call in message.tool_calls or (
            [_ChatCall(function=message.function_call)] if message.function_call else ()
        ):
            function = call.function
            name, arguments = (
                (function, call.args) if isinstance(function, str) else (function.name, function.arguments)
            )
            with suppress(TypeError, ValueError):
                arguments = json.loads(arguments)
            waiting.append((call.id, str(len(builder.entries))))
            builder.call(waiting[-1][1], name, arguments)
    return builder.entries
