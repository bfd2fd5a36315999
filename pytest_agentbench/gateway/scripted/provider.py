"""Answers a request's bytes with a provider's bytes, as the script says."""

from __future__ import annotations

import asyncio
import hashlib
from collections import namedtuple
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from random import Random

from pytest_agentbench.errors import UserError
from pytest_agentbench.gateway.scripted.conversation import ScriptedConversation
from pytest_agentbench.gateway.scripted.script import Script
from pytest_agentbench.gateway.scripted.steps import LAST_WORD, Step, StepUsage
from pytest_agentbench.llm.apis import APIS, find_target
from pytest_agentbench.llm.apis.api import Target
from pytest_agentbench.llm.apis.response import Completion
from pytest_agentbench.llm.conversation import Message, ToolCall
from pytest_agentbench.llm.json_values import Object, as_text, dump, load
from pytest_agentbench.store.records import CellKey, Tokens

BYTES_A_TOKEN = 4
_JSON = {"content-type": "application/json"}
_STREAM = {"content-type": "text/event-stream"}
_Said = namedtuple("Message", "role text")  # type: ignore[name-match]
"""What seeds a reply. Another spelling would change the results of every seed."""
_MESSAGES = {
    401: "The key is not valid.",
    402: "There is no credit left.",
    404: "The model does not exist.",
    429: "Too many requests.",
}


@dataclass(frozen=True, slots=True)
class Caller:
    cell: CellKey = field(default=CellKey("", "", "", 1))
    seed: int = 0
    repeats: dict[bytes, int] = field(default_factory=dict)
    """How often each request has come, by its digest."""


@dataclass(frozen=True, slots=True)
class HttpResponse:
    status: int
    headers: Mapping[str, str]
    chunks: Sequence[bytes]
    billed: Tokens | None = None
    """What a provider would charge for, whether or not the reply tells."""
    delay: float = 0
    pace: float = 0
    breaks: bool = False
    """The connection drops after the last chunk."""

    async def paced(self) -> AsyncIterator[bytes]:
        for index, chunk in enumerate(self.chunks):
            if index and self.pace:
                await asyncio.sleep(self.pace)
            yield chunk


class ScriptedProvider:
    def __init__(self, script: Script) -> None:
        self._script = script

    async def reply(self, path: str, content: bytes, caller: Caller) -> HttpResponse:
        target, body = find_target(path), load(content)
        if target is None or body is None:
            status, message = (
                (404, "There is no such path.") if target is None else (400, "This is not JSON.")
            )
            return HttpResponse(status, _JSON, [dump(APIS[0].writer.error(status, message))])
        model = target.endpoint.model or as_text(body.get("model"))
        conversation = ScriptedConversation.read(
            target.api.request, target.api.request.addressed(body, model), model
        )
        if target.endpoint.free:
            count = _input_tokens(conversation)
            return HttpResponse(200, _JSON, [dump({"input_tokens": count, "totalTokens": count})])
        conversation = _placed(conversation, caller)
        try:
            step = await self._script.step(conversation)
        except UserError as error:
            return HttpResponse(422, _JSON, [dump(target.api.writer.error(422, str(error)))])
        return replace(_perform(step, conversation, target, body), delay=step.delay, pace=step.pace)


def _placed(conversation: ScriptedConversation, caller: Caller) -> ScriptedConversation:
    # Not of the request's bytes: programs put session ids in them, which would make runs differ.
    said = tuple(_Said(message.role, message.text) for message in conversation.messages)
    digest = hashlib.sha256(ascii((conversation.model, conversation.system, said)).encode()).digest()
    repeat = caller.repeats[digest] = caller.repeats.get(digest, -1) + 1
    _, task, arm, trial = caller.cell
    random = Random(ascii((caller.seed, task, arm, trial, digest, repeat)))
    return replace(
        conversation,
        task=task,
        arm=arm,
        trial=trial,
        seed=caller.seed,
        repeat=repeat,
        random=random,
    )


def _perform(step: Step, conversation: ScriptedConversation, target: Target, body: Object) -> HttpResponse:
    writer = target.api.writer
    fault = step.fault if step.times is None or conversation.repeat < step.times else None
    streamed = target.endpoint.stream or bool(body.get("stream"))
    if fault is not None and fault.isdigit():
        status = int(fault)
        error = writer.error(status, step.message or _MESSAGES.get(status, "A scripted fault."))
        wait = {} if step.retry_after is None else {"retry-after": f"{step.retry_after:g}"}
        return HttpResponse(status, _JSON | wait, [dump(error)])
    headers = _STREAM if streamed else _JSON
    if fault == "error":
        message = step.message or "The provider is overloaded."
        return HttpResponse(
            200, headers, [writer.error_event(529, message) if streamed else dump(writer.error(529, message))]
        )

    answer = _answer(Step(say="") if fault == "empty" else step, conversation)
    billed = answer.tokens and writer.billable(answer.tokens)
    answer = replace(answer, tokens=None if fault == "no_usage" else billed)
    chunks = list(writer.events(answer, body)) if streamed else [dump(writer.whole(answer))]
    if fault == "broken":
        chunks = chunks[: -writer.closing_events] if streamed else [chunks[0][: len(chunks[0]) // 2]]
    return HttpResponse(200, headers, chunks, billed, breaks=fault == "broken")


def _answer(step: Step, conversation: ScriptedConversation) -> Completion:
    text = step.say if step.say is not None else "" if step.call else LAST_WORD
    wanted = _count(text) + (_count(step.call + dump(step.arguments).decode()) if step.call else 0)
    output = min(wanted, conversation.max_output or wanted)
    cut_off = output < wanted and step.call is None
    usage = step.usage or StepUsage()
    tokens = Tokens(
        input=_input_tokens(conversation) if usage.input is None else usage.input,
        output=output + usage.reasoning if usage.output is None else max(usage.output, usage.reasoning),
        cache_read=usage.cache_read,
        cache_write=max(usage.cache_write, usage.cache_write_1h),
        cache_write_1h=usage.cache_write_1h,
        reasoning=usage.reasoning,
    )
    if cut_off:
        text = text.encode(errors="replace")[: output * BYTES_A_TOKEN].decode(errors="ignore")
    identity = f"{conversation.random.getrandbits(96):024x}"
    calls = (ToolCall("", step.call, step.arguments),) if step.call else ()
    return Completion(identity, conversation.model, Message("model", text, calls), tokens, cut_off)


def _input_tokens(conversation: ScriptedConversation) -> int:
    tools = (tool.name + tool.description + dump(tool.parameters).decode() for tool in conversation.tools)
    texts = (conversation.system, *(message.text for message in conversation.messages), *tools)
    return max(sum(map(_count, texts)), 1)


def _count(text: str) -> int:
    return -(-len(text.encode(errors="replace")) // BYTES_A_TOKEN)
