"""Keeps what was sent and what came back in an attempt's evidence."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from pytest_agentbench.llm.json_values import Object, dump
from pytest_agentbench.redaction import Redactor, Secret
from pytest_agentbench.store.evidence import EXCHANGES, append_line
from pytest_agentbench.text import clip

LONGEST_TEXT = 20_000
LONGEST_LINE = 256_000
LARGEST_FILE = 8_000_000
_DEEPEST = 40


class RequestLog:
    """Writes of each request only what is new in its role.

    `repeated` names the keys that were left out of `sent` as unchanged, and `earlier` is how many
    messages were, because an earlier request had them.
    """

    def __init__(self, folder: Path, redactor: Redactor, secrets: Iterable[Secret] = ()) -> None:
        self._path = folder / EXCHANGES
        self._shared, self._own = redactor, Redactor(secrets)
        self._previous: dict[str, Object] = {}
        self._seen: dict[str, set[tuple[int, int]]] = defaultdict(set)
        self._written = 0

    def append(self, request: int, role: str, body: Object, history: str, reply: Object) -> None:
        if self._written >= LARGEST_FILE:
            return
        previous, self._previous[role] = self._previous.get(role, {}), body
        repeated = [key for key, value in body.items() if key != history and previous.get(key, ...) == value]
        sent = {key: value for key, value in body.items() if key not in repeated}
        earlier = 0
        if isinstance(messages := body.get(history), list):
            sent[history] = self._new(messages, self._seen[role])
            earlier = len(messages) - len(sent[history])
        record = {"request": request, "role": role, "repeated": repeated, "earlier": earlier}
        record |= {"sent": self._safe(sent), "reply": self._safe(reply)}
        line = dump(record)
        if len(line) > LONGEST_LINE:
            line = dump(
                record | {"sent": {"clipped": clip(dump(record["sent"]).decode(), LONGEST_LINE // 4)}}
            )
        if self._written + len(line) >= LARGEST_FILE:
            line = dump(
                {"request": request, "sent": {}, "reply": {"error": "The log is full, and ends here."}}
            )
            self._written = LARGEST_FILE
        self._written += append_line(self._path, self._own.data(self._shared.data(line)))

    def _new(self, messages: list[object], seen: set[tuple[int, int]]) -> list[object]:
        """A message that a conversation has twice is new the second time too."""
        new, times = [], Counter[int]()
        for message in messages:
            times[key := hash(dump(message))] += 1
            if (key, times[key]) not in seen:
                seen.add((key, times[key]))
                new.append(message)
        return new

    def _safe(self, value: object, depth: int = 0) -> object:
        if isinstance(value, str):
            # Clipping first could cut a key in two, and leave half of it.
            return (
                value
                if len(value) <= LONGEST_TEXT
                else clip(self._own.text(self._shared.text(value)), LONGEST_TEXT)
            )
        if depth > _DEEPEST:
            return "[nested too deeply]"
        if isinstance(value, dict):
            return {key: self._safe(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [self._safe(item, depth + 1) for item in value]
        return value
