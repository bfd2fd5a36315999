"""Keeps what was sent and what came back in an attempt's evidence."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from pytest_agentbench.llm.json_values import Object, dump
from pytest_agentbench.store.evidence import EXCHANGES
from pytest_agentbench.text import Redactor, clip

LONGEST_TEXT = 20_000
LONGEST_LINE = 256_000
LARGEST_FILE = 8_000_000
_DEEPEST = 40


class RequestLog:
    """Writes of each request only what is new since the last one in its role.

    `repeated` names the keys that were left out of `sent` as unchanged, and `earlier` is how many
    messages at the start of the conversation were.
    """

    def __init__(self, folder: Path, redactor: Redactor, secrets: Iterable[str] = ()) -> None:
        self._path = folder / EXCHANGES
        self._shared, self._own = redactor, Redactor(secrets)
        self._previous: dict[str, Object] = {}
        self._written = 0

    def append(self, request: int, role: str, body: Object, history: str, reply: Object) -> None:
        if self._written >= LARGEST_FILE:
            return
        previous, self._previous[role] = self._previous.get(role, {}), body
        repeated = [key for key, value in body.items() if key != history and previous.get(key, ...) == value]
        sent = {key: value for key, value in body.items() if key not in repeated}
        if earlier := shared_start(previous.get(history), body.get(history)):
            sent[history] = sent[history][earlier:]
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
        if not self._written:
            self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("ab") as file:
            self._written += file.write(self._own.data(self._shared.data(line)) + b"\n")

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


def shared_start(before: object, now: object) -> int:
    if not (isinstance(before, list) and isinstance(now, list)):
        return 0
    differing = (index for index, (old, new) in enumerate(zip(before, now, strict=False)) if old != new)
    return next(differing, min(len(before), len(now)))
