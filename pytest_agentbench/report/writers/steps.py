"""A transcript as a reader takes it in: one step a message, each call with its result, and what the step cost."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pytest_agentbench.llm.transcript import TranscriptEntry
from pytest_agentbench.report import figures
from pytest_agentbench.store.records import NANO, Request
from pytest_agentbench.text import clip, printable

_OF_MODEL = ("model", "agent", "call")


@dataclass
class Call:
    name: str
    arguments: str
    result: str | None = None
    failed: bool = False


@dataclass
class Step:
    """Every text is printable."""

    role: str
    name: str = ""
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    usage: str = ""


def steps_of(entries: Iterable[TranscriptEntry], requests: Sequence[Request], limit: int) -> list[Step]:
    """About `limit` characters in all."""
    paid = {request.id: request for request in requests}
    steps: list[Step] = []
    by_message: dict[int, Step] = {}
    waiting: list[tuple[int | None, Call]] = []
    for entry in _shortened(list(entries), limit):
        role, text, name = entry["role"][:40], printable(entry["text"]), printable(entry.get("name", "")[:80])
        asked = next((pair for pair in waiting if pair[0] == entry.get("call")), None)
        if role == "tool" and asked:
            waiting = [pair for pair in waiting if pair is not asked]
            asked[1].result, asked[1].failed = text, bool(entry.get("failed"))
            continue
        step = by_message.get(entry.get("message", -1))
        if step is None:
            steps.append(step := Step("model" if role == "call" else printable(role)))
            if role in _OF_MODEL and "message" in entry:
                by_message[entry["message"]] = step
        if role == "call":
            step.calls.append(Call(name, text))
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


def _shortened(entries: list[TranscriptEntry], limit: int) -> list[TranscriptEntry]:
    most = max(limit // 300, 4)
    if len(entries) > most:
        gap = f"{len(entries) - most // 2 * 2:,} entries are left out here. `agentbench view` has them."
        entries[most // 2 : -(most // 2)] = [{"role": "note", "text": gap}]
    # Short entries stay whole, and the long ones share what room is left.
    room, share = limit, limit
    for index, length in enumerate(sorted(len(entry["text"]) for entry in entries)):
        share = room // (len(entries) - index)
        if length > share:
            break
        room -= length
    return [entry | {"text": clip(entry["text"], max(share, 100))} for entry in entries]
