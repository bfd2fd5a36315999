"""Answers a request's bytes with a provider's bytes, as the script says."""

from __future__ import annotations

import asyncio
import hashlib
import math
from collections import namedtuple
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from random import Random

from pytest_agentbench.errors import UserError
from pytest_agentbench.gateway.scripted.conversation import ScriptedConversation
from pytest_agentbench.gateway.scripted.refusals import REFUSALS, RateLimit, refusal_of
from pytest_agentbench.gateway.scripted.script import Script
from pytest_agentbench.gateway.scripted.steps import LAST_WORD, ScriptStep, StepUsage
from pytest_agentbench.llm.apis import APIS, find_target
from pytest_agentbench.llm.apis.api import Target
from pytest_agentbench.llm.apis.request import Output
from pytest_agentbench.llm.apis.response import Completion
from pytest_agentbench.llm.conversation import Message, ToolCall
from pytest_agentbench.llm.json_values import Object, as_object, as_text, dump, load
from pytest_agentbench.store.records import CellKey, Tokens

BYTES_A_TOKEN = 4
_JSON = {"content-type": "application/json"}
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
    stalls: bool = False
    """Nothing follows the last chunk, and the connection stays."""
    keep_alives: Sequence[tuple[bytes, float]] = ()
    """What comes before the chunks, each with the pause after it."""

    async def paced(self) -> AsyncIterator[bytes]:
        for chunk, pause in self.keep_alives:
            yield chunk
            await asyncio.sleep(pause)
        for index, chunk in enumerate(self.chunks):
            if index and self.pace:
                await asyncio.sleep(self.pace)
            yield chunk
        if self.stalls:
            await asyncio.Event().wait()


class ScriptedProvider:
    def __init__(self, script: Script) -> None:
        self._script = script
        self._rate_limit = RateLimit(script.limits.requests_per_minute)

    async def reply(
        self, path: str, content: bytes, headers: Mapping[str, str], caller: Caller
    ) -> HttpResponse:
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
        if target.endpoint.output is Output.FREE:
            count = _input_tokens(conversation)
            return HttpResponse(
                200, _JSON, [dump({"input_tokens": count, "totalTokens": count, "inputTokens": count})]
            )
        limits = self._script.limits
        if refusal := refusal_of(target, body, headers, limits.max_output, limits.strict):
            return _error(target, 400, refusal)
        if wait := self._rate_limit.take():
            hints = {"retry-after": str(math.ceil(wait)), "retry-after-ms": f"{wait * 1000:.0f}"}
            return _error(target, 429, _MESSAGES[429], hints)
        conversation = replace(
            conversation,
            max_output=limits.max_output if conversation.max_output is None else conversation.max_output,
        )
        conversation = _placed(conversation, caller)
        try:
            step = await self._script.step(conversation)
        except UserError as error:
            return _error(target, 422, str(error))
        response = replace(_perform(step, conversation, target, body), delay=step.delay, pace=step.pace)
        if not (step.keep_alive and response.status == 200):
            return response
        filler = b" " if response.headers is _JSON else target.api.writer.keep_alive
        return replace(
            response,
            delay=0,
            keep_alives=[(filler, step.keep_alive)] * math.ceil(step.delay / step.keep_alive),
        )


def _error(
    target: Target, status: int, message: str, headers: Mapping[str, str] = {}, **more: object
) -> HttpResponse:
    body = target.api.writer.error(status, message)
    as_object(body.get("error", body)).update(more)
    return HttpResponse(status, {**_JSON, **headers}, [dump(body)])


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


def _perform(
    step: ScriptStep, conversation: ScriptedConversation, target: Target, body: Object
) -> HttpResponse:
    writer = target.api.writer
    fault = step.fault if step.times is None or conversation.repeat < step.times else None
    streamed = target.endpoint.stream or bool(body.get("stream"))
    if fault is not None and fault.isdigit():
        status = int(fault)
        wait = {} if step.retry_after is None else {"retry-after": f"{step.retry_after:g}"}
        return _error(target, status, step.message or _MESSAGES.get(status, "A scripted fault."), wait)
    if fault is not None and fault in REFUSALS:
        status, message, fields = REFUSALS[fault]
        return _error(target, status, step.message or message, {}, **fields)
    headers = {"content-type": target.api.framing.content_type} if streamed else _JSON
    if fault == "error":
        message = step.message or "The provider is overloaded."
        return HttpResponse(
            200, headers, [writer.error_event(529, message) if streamed else dump(writer.error(529, message))]
        )

    answer = _answer(ScriptStep(say="") if fault == "empty" else step, conversation)
    billed = answer.tokens and writer.billable(answer.tokens)
    answer = replace(answer, tokens=None if fault == "no_usage" else billed)
    chunks = list(writer.events(answer, body)) if streamed else [dump(writer.whole(answer))]
    if fault in ("broken", "stall"):
        chunks = chunks[: -writer.closing_events] if streamed else [chunks[0][: len(chunks[0]) // 2]]
    return HttpResponse(200, headers, chunks, billed, breaks=fault == "broken", stalls=fault == "stall")


def _answer(step: ScriptStep, conversation: ScriptedConversation) -> Completion:
    text = step.say if step.say is not None else "" if step.call else LAST_WORD
    wanted = _count(text) + (_count(step.call + dump(step.arguments).decode()) if step.call else 0)
    limit = math.inf if conversation.max_output is None else conversation.max_output
    thought = int(min(step.think, limit))
    output = int(min(wanted, limit - thought))
    # A call is whole or missing, and only thinking can leave no room for it.
    cut_off = output < wanted and (step.call is None or step.think > 0)
    usage = step.usage or StepUsage()
    tokens = Tokens(
        input=_input_tokens(conversation) if usage.input is None else usage.input,
        output=output + thought + usage.reasoning
        if usage.output is None
        else max(usage.output, usage.reasoning),
        cache_read=usage.cache_read,
        cache_write=max(usage.cache_write, usage.cache_write_1h),
        cache_write_1h=usage.cache_write_1h,
        reasoning=thought + usage.reasoning,
    )
    if cut_off:
        text = text.encode(errors="replace")[: output * BYTES_A_TOKEN].decode(errors="ignore")
    identity = f"{conversation.random.getrandbits(96):024x}"
    calls = (ToolCall("", step.call, step.arguments),) if step.call and not cut_off else ()
    return Completion(identity, conversation.model, Message("model", text, calls), tokens, cut_off)


def _input_tokens(conversation: ScriptedConversation) -> int:
    tools = (tool.name + tool.description + dump(tool.parameters).decode() for tool in conversation.tools)
    texts = (conversation.system, *(message.text for message in conversation.messages), *tools)
    return max(sum(map(_count, texts)), 1)


def _count(text: str) -> int:
    return -(-len(text.encode(errors="replace")) // BYTES_A_TOKEN)
