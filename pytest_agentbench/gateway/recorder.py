"""Builds one transcript from a cell's requests and replies.

Each request repeats its conversation so far, perhaps shortened or edited, and an agent may hold several at once.
So a request is placed by the last reply in it that is known, and what follows that reply is new.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from pytest_agentbench.llm.apis.request import RequestFormat
from pytest_agentbench.llm.conversation import Message, ToolCall
from pytest_agentbench.llm.json_values import Object
from pytest_agentbench.llm.transcript import TranscriptEntry
from pytest_agentbench.suite.arms import MAIN_ROLE
from pytest_agentbench.text import clip

MOST_CHARACTERS = 32_000_000
"""After this many, each further text is cut short."""
_SHORT_TEXT = 2000
_MOST_CANDIDATES = 200


@dataclass(eq=False, slots=True)
class _Reply:
    """A model's message, and what the last request that ended in it went on with."""

    calls: Sequence[ToolCall] = ()
    first_call: int = 0
    following: Sequence[int] | None = None
    """Those messages' hashes."""
    was_answered: bool = False
    """Whether that request got a reply."""


@dataclass(slots=True)
class Exchange:
    """One request of the agent's, however many attempts it takes."""

    form: RequestFormat
    body: Object
    role: str
    after: _Reply = field(default_factory=_Reply)


class Recorder:
    """Does its work when it is flushed, so that no request waits for it."""

    def __init__(self) -> None:
        self._pending: list[tuple[Exchange, tuple[Message, int] | None]] = []
        self._entries: list[TranscriptEntry] = []
        self._start = _Reply()
        self._replies: dict[object, list[_Reply]] = {}
        self._systems: set[int] = set()
        self.tools: set[str] = set()
        """The names of those that requests offered."""
        self._unanswered: dict[int, ToolCall] = {}
        self._messages = self._calls = self._characters = 0

    def request(self, exchange: Exchange) -> None:
        self._pending.append((exchange, None))

    def reply(self, exchange: Exchange, message: Message, request_id: int) -> None:
        self._pending.append((exchange, (message, request_id)))

    def take(self) -> list[TranscriptEntry]:
        """The entries since the last call."""
        self.flush()
        entries, self._entries = self._entries, []
        return entries

    def flush(self) -> None:
        pending, self._pending = self._pending, []
        for exchange, reply in pending:
            if reply is None:
                self._add_request(exchange)
            else:
                exchange.after.was_answered = True
                self._add_reply(reply[0], exchange.role, reply[1])

    def _add_request(self, exchange: Exchange) -> None:
        form, role = exchange.form, exchange.role
        messages = list(form.messages(exchange.body))
        self._add_system(form.system(exchange.body), role)
        self.tools.update(tool.name for tool in form.tools(exchange.body))
        last, start = (_Reply(), 0) if form.continues(exchange.body) else self._last_known_reply(messages)
        # The agent may have given the calls ids of its own.
        open_calls = dict(enumerate(messages[start - 1].tool_calls if start else (), last.first_call))
        hashes = [hash((message.role, message.text)) for message in messages[start:]]
        known = _shared_start(last.following or (), hashes)
        if last.was_answered and known == len(hashes) and hashes and messages[-1].role == "user":
            known -= 1  # The same question once more.
        last.following, last.was_answered, exchange.after = hashes, False, last
        for place, message in enumerate(messages[start:]):
            if message.answers:
                self._add_result(message, message.answers, open_calls, is_new=place >= known)
            elif message.role == "model":
                last = exchange.after = self._add_reply(message, role)
                last.following = hashes[place + 1 :]
                open_calls = dict(enumerate(message.tool_calls, last.first_call))
            elif message.role == "system":
                self._add_system(message.text, role)
            elif place >= known:
                self._add_message([_entry("request", message.text, role)])

    def _last_known_reply(self, messages: Sequence[Message]) -> tuple[_Reply, int]:
        """That reply, and the place after it."""
        for place in range(len(messages), 0, -1):
            if (message := messages[place - 1]).role == "model":
                recent = self._replies.get(_key(message), [])[: -_MOST_CANDIDATES - 1 : -1]
                best = max(recent, key=lambda reply: _likeness(reply, message), default=None)
                if best and any(_likeness(best, message)[:2]):
                    return best, place
        return self._start, 0

    def _add_system(self, text: str, role: str) -> None:
        if text and hash(text) not in self._systems:
            self._systems.add(hash(text))
            self._add_message([_entry("system", text, role)])

    def _add_reply(self, message: Message, role: str, request_id: int | None = None) -> _Reply:
        """With no `request_id`, the agent wrote it into the history itself."""
        reply = _Reply(message.tool_calls, self._calls)
        self._replies.setdefault(_key(message), []).append(reply)
        parts = [_entry("model", message.text, role)] if message.text or not message.tool_calls else []
        for number, call in enumerate(message.tool_calls, self._calls):
            self._unanswered[number] = call
            parts.append(
                {
                    "role": "call",
                    "text": call.arguments_text,
                    "name": call.name,
                    "id": call.id,
                    "call": number,
                }
            )
        self._calls += len(message.tool_calls)
        if request_id is not None:
            for part in parts:
                part["request"] = request_id
        self._add_message(parts)
        for number, call in enumerate(message.tool_calls, reply.first_call):
            if call.result is not None:  # The provider ran it.
                self._add_result(
                    Message.result(call, call.result, failed=call.failed), call, {number: call}, True
                )
        return reply

    def _add_result(
        self, message: Message, named: ToolCall, open_calls: dict[int, ToolCall], is_new: bool
    ) -> None:
        """Ids may repeat or be missing, so among the calls that fit, a result goes to the first."""
        fitting = (
            *(number for number, call in open_calls.items() if named.id and call.id == named.id),
            *(
                number
                for number in reversed(self._unanswered)
                if named.id and self._unanswered[number].id == named.id
            ),
            *(number for number, call in open_calls.items() if named.name in ("", call.name)),
        )
        entry: TranscriptEntry = {"role": "tool", "text": message.text}
        if fitting:
            open_calls.pop(fitting[0], None)
            if (call := self._unanswered.pop(fitting[0], None)) is None:
                return  # An earlier request had it.
            entry["name"], entry["call"] = call.name, fitting[0]
        elif not is_new:
            return
        if message.failed:
            entry["failed"] = True
        self._add_message([entry])

    def _add_message(self, parts: list[TranscriptEntry]) -> None:
        for part in parts:
            self._characters += len(part["text"])
            if (
                self._characters > MOST_CHARACTERS and part["role"] != "call"
            ):  # Checks read a call's arguments.
                part["text"] = clip(part["text"], _SHORT_TEXT)
            part["message"] = self._messages
        self._messages += 1
        self._entries += parts


def _entry(kind: str, text: str, role: str) -> TranscriptEntry:
    return {"role": kind, "text": text} if role == MAIN_ROLE else {"role": kind, "text": text, "name": role}


def _key(message: Message) -> object:
    """Agents drop or trim the text beside a call."""
    return tuple(call.name for call in message.tool_calls) or hash(message.text.strip())


def _likeness(reply: _Reply, message: Message) -> tuple[bool, bool, bool]:
    pairs = list(zip(reply.calls, message.tool_calls, strict=True))
    return (
        all(made.id and made.id == sent.id for made, sent in pairs),
        all(made.arguments == sent.arguments for made, sent in pairs),
        reply.following is None,
    )


def _shared_start(before: Sequence[int], now: Sequence[int]) -> int:
    differing = (place for place, (old, new) in enumerate(zip(before, now, strict=False)) if old != new)
    return next(differing, min(len(before), len(now)))
