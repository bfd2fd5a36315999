"""Finds the answer in a service's reply, which may be a stream of events or of JSON lines."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pytest_agentbench.errors import CellFault
from pytest_agentbench.llm.sse import EventSplitter
from pytest_agentbench.suite.http import json_path
from pytest_agentbench.text import clip

_JSON_LINES = re.compile(r"nd-?json|jsonl|json-?lines|json-seq|stream\+json")
_STARTS_EVENTS = re.compile(rb"(?:(?:event|id|retry)?:.*\n[\r\n]*)*data:.*\n\r?\n")
_EVENT_NAME = re.compile(rb"^event: ?(\S+)", re.MULTILINE)
_NO_TEXT = (b"ping", b"heartbeat", b"start", b"end", b"done", b"close", b"metadata")
"""Names of events whose data is no part of an answer."""


class Chunk(NamedTuple):
    seconds: float
    """When it came, counted from the request."""
    data: bytes


class Answer(NamedTuple):
    text: str
    first_seconds: float | None = None
    """When the first piece of a streamed answer came."""


def answer_in(chunks: Sequence[Chunk], content_type: str, encoding: str, path: str | None) -> Answer:
    """Returns what `path` finds in the reply. The pieces of a stream are joined."""
    body = b"".join(chunk.data for chunk in chunks)
    if "event-stream" in content_type or _STARTS_EVENTS.match(body):
        parts, streamed = list(_events(chunks, keep_all=path is not None)), True
    elif streamed := bool(_JSON_LINES.search(content_type)):
        parts = list(_lines(chunks))
    else:
        parts = [Chunk(0, body)]
    texts = [(part.seconds, part.data.decode(encoding, errors="replace")) for part in parts]
    if path is not None:
        query = json_path(path)
        # The library would take a value that is text for JSON, and parse it again.
        found = [
            (at, each)
            for at, text in texts
            for value in _parsed(text)
            for each in query.findall(text if isinstance(value, str) else value)
        ]
        if not found:
            shown = clip(body.decode(encoding, errors="replace"), 2000)
            raise CellFault("agent_error", f"the reply has no JSON with '{path}' in it:\n{shown}")
        texts = [(at, as_text(value)) for at, value in found if value is not None]
    elif streamed:
        texts = _plain_pieces(texts)
    first = next((at for at, text in texts if text), None) if streamed else None
    return Answer("".join(text for _, text in texts), first)


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _parsed(text: str) -> list[Any]:
    try:
        return [json.loads(text.lstrip("\ufeff\x1e"))]
    except (ValueError, RecursionError):
        return []


def _plain_pieces(texts: list[tuple[float, str]]) -> list[tuple[float, str]]:
    values = [value for _, text in texts for value in _parsed(text)]
    if len(values) == len(texts) and all(isinstance(value, str) for value in values):
        return [(at, value) for (at, _), value in zip(texts, values, strict=True)]
    if sum(isinstance(value, dict) for value in values) > len(texts) / 2:
        problem = "the service streams JSON objects. Say with 'answer' where the text is in each"
        raise CellFault("setup", f"{problem}. The first is:\n{clip(texts[0][1], 2000)}")
    return texts


def _events(chunks: Sequence[Chunk], keep_all: bool) -> Iterator[Chunk]:
    splitter = EventSplitter()
    timed = [(chunk.seconds, event) for chunk in chunks for event in splitter.feed(chunk.data)]
    for seconds, event in timed + [(chunks[-1].seconds, event) for event in splitter.flush()]:
        name = found[1] if (found := _EVENT_NAME.search(event.raw)) else b""
        if name == b"error":
            said = clip(event.data.decode(errors="replace"), 2000)
            raise CellFault("agent_error", f"the service's stream ended in an error:\n{said}")
        if event.data and event.data != b"[DONE]" and (keep_all or name not in _NO_TEXT):
            yield Chunk(seconds, event.data)


def _lines(chunks: Sequence[Chunk]) -> Iterator[Chunk]:
    line = bytearray()
    for seconds, data in [*chunks, *(Chunk(last.seconds, b"\n") for last in chunks[-1:])]:
        *ended, rest = data.split(b"\n")
        for end in ended:
            if (line := line + end).strip():
                yield Chunk(seconds, bytes(line))
            line = bytearray()
        line += rest
