"""Joins a secret that a stream has in pieces, so that it can be found and redacted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from pytest_agentbench.llm.json_values import dump, load
from pytest_agentbench.llm.sse import EventSplitter


def with_secrets_joined(stream: bytes, holds_secret: Callable[[str], bool]) -> bytes:
    """Moves the whole of a streamed text that holds one into its first event. A client reads the same text."""
    splitter = EventSplitter()
    events = [(event, load(event.data)) for event in (*splitter.feed(stream), *splitter.flush())]
    texts = defaultdict(list)
    for _, content in events:
        for place, holder, key in _texts_in(content, ()):
            texts[place].append((holder, key))
    for pieces in texts.values():
        whole = "".join(holder[key] for holder, key in pieces)
        if holds_secret(whole):
            for holder, key in pieces:
                holder[key], whole = whole, ""
    return b"".join(
        event.raw.replace(event.data, dump(content)) if content else event.raw for event, content in events
    )


def _texts_in(value: Any, place: tuple[object, ...]) -> Iterator[tuple[tuple[object, ...], Any, str]]:
    """Yields each piece of streamed text, with a place that all pieces of that text share."""
    if isinstance(value, list):
        for item in value:
            yield from _texts_in(item, place)
    elif isinstance(value, dict):
        place = (*place, *(repr(value.get(key)) for key in ("index", "item_id", "thought")))
        place += () if "function" in value else (repr(value.get("type")),)
        for key, item in value.items():
            if not isinstance(item, str):
                yield from _texts_in(item, (*place, key))
            elif key in ("delta", "text") or ("delta" in place and key not in ("type", "id", "name", "role")):
                yield (*place, key), value, key
