"""A transcript as a reader takes it in: one step a message, each call with its result, and what the step cost."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from pytest_agentbench.analysis import figures
from pytest_agentbench.llm.transcript import TranscriptEntry
from pytest_agentbench.store.records import NANO, Request
from pytest_agentbench.text import clip, printable

_OF_MODEL = ("model", "agent", "call")
_CHARACTERS_A_STEP = 400
_STEPS_BY_NAME = 100
"""For each step whose text is kept, so many more keep their calls' names."""


@dataclass
class ShownCall:
    name: str
    arguments: str
    result: str | None = None
    failed: bool = False


@dataclass
class ShownStep:
    """Every text is printable."""

    role: str
    name: str = ""
    text: str = ""
    calls: list[ShownCall] = field(default_factory=list)
    usage: str = ""

    @cached_property
    def key(self) -> str:
        """Is equal for steps that make the same calls or, with none, say the same, however they are cut later."""
        said = [(call.name, call.arguments) for call in self.calls] or self.text.strip()
        return _digest([self.role in _OF_MODEL or self.role, said])


def steps_of(entries: Iterable[TranscriptEntry], requests: Sequence[Request]) -> list[ShownStep]:
    paid = {request.id: request for request in requests}
    steps: list[ShownStep] = []
    by_message: dict[int, ShownStep] = {}
    waiting: list[tuple[int | None, ShownCall]] = []
    for entry in entries:
        role, text, name = entry["role"][:40], printable(entry["text"]), printable(entry.get("name", "")[:80])
        asked = next((pair for pair in waiting if pair[0] == entry.get("call")), None)
        if role == "tool" and asked:
            waiting = [pair for pair in waiting if pair is not asked]
            asked[1].result, asked[1].failed = text, bool(entry.get("failed"))
            continue
        step = by_message.get(entry.get("message", -1))
        if step is None:
            steps.append(step := ShownStep("model" if role == "call" else printable(role)))
            if role in _OF_MODEL and "message" in entry:
                by_message[entry["message"]] = step
        if role == "call":
            step.calls.append(ShownCall(name, text))
            waiting.append((entry.get("call"), step.calls[-1]))
        else:
            step.text, step.name = step.text + text, name
        if request := paid.get(entry.get("request", 0)):
            step.usage = usage_of(request)
    return steps


def usage_of(request: Request) -> str:
    trace, tokens = request.trace, request.trace.tokens
    cost = figures.dollars(None if request.cost is None else request.cost / NANO)
    cached = f" + {tokens.cache_read:,} cached" if tokens.cache_read else ""
    parts = (
        "" if tokens.total is None else f"{tokens.input:,}{cached} in, {tokens.output:,} out",
        f"cost {cost}" if request.state == "settled" else f"{figures.dollars(request.reserved / NANO)} held",
        "" if trace.seconds is None else figures.figure("seconds", trace.seconds),
    )
    return ", ".join(filter(None, parts))


def shortened(steps: Sequence[ShownStep], limit: int, shared: Collection[str]) -> Iterator[dict[str, object]]:
    """Yields the steps with about `limit` characters of text. Those whose key is in `shared` lose theirs first."""
    most = max(limit // _CHARACTERS_A_STEP, 4)
    places = sorted(range(len(steps)), key=lambda at: (steps[at].key in shared, min(at, len(steps) - 1 - at)))
    kept, end = set(places[:most]), most * _STEPS_BY_NAME
    share = _fair_share([len(text) for place in kept for text in _texts(steps[place])], limit)
    for place, step in enumerate(steps):
        if place in kept:
            calls = [
                vars(call)
                | {
                    "arguments": clip(call.arguments, share),
                    "result": call.result and clip(call.result, share),
                }
                for call in step.calls
            ]
            yield vars(step) | {"text": clip(step.text, share), "calls": calls}
        elif place < end:
            yield {"role": step.role, "key": step.key, "cut": ", ".join(call.name for call in step.calls)}
    if rest := [step.key for place, step in enumerate(steps) if place >= end and place not in kept]:
        yield {"role": "model", "key": _digest(rest), "cut": f"{len(rest):,} more steps"}


def _texts(step: ShownStep) -> list[str]:
    return [step.text, *(text for call in step.calls for text in (call.arguments, call.result or ""))]


def _fair_share(lengths: Sequence[int], room: int) -> int:
    """Returns the most that one text may keep. Short ones stay whole, and the long ones share what room is left."""
    share = room
    for index, length in enumerate(sorted(lengths)):
        share = room // (len(lengths) - index)
        if length > share:
            break
        room -= length
    return max(share, 100)


def _digest(value: object) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=6).hexdigest()
