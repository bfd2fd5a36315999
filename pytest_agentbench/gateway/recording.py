"""Keeps an attempt's whole requests and replies, and answers from them in a replay."""

from __future__ import annotations

import base64
import difflib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import httpx

from pytest_agentbench.gateway.access import Grant
from pytest_agentbench.gateway.request_log import shared_start
from pytest_agentbench.gateway.routes import Route
from pytest_agentbench.llm.apis.api import Target
from pytest_agentbench.llm.json_values import Object, dump, load
from pytest_agentbench.store.evidence import RECORDING
from pytest_agentbench.store.recordings import LARGEST_FILE, recorded_lines
from pytest_agentbench.store.records import FORMAT
from pytest_agentbench.text import Redactor, clip

_NOT_ASKED = ("metadata", "client_metadata", "user", "safety_identifier", "prompt_cache_key")
"""Keys of a request that say who sent it, and do not change the reply."""
_ALWAYS_VARY = (r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", r"sk-agentbench-[0-9a-f]{40}")
_SHOWN_LINES, _SHOWN_WIDTH = 24, 160


class NotRecorded(Exception):
    """The message shows how the request differs from the nearest one that is."""


@dataclass
class _Recorded:
    request: Object
    reply: Object
    used: bool = False
    lines: list[str] = field(default_factory=list)


class Recording:
    """One session's part of the file. A line has only what is new in its request since the line before."""

    def __init__(self, grant: Grant, redactor: Redactor) -> None:
        self._grant, self._redactors = grant, (redactor, Redactor(grant.secrets))
        self._previous: Object = {}
        self._written = 0

    def add(self, route: Route, target: Target, asked: Object, status: int, kind: str, body: bytes) -> None:
        request, previous, history = (
            _request(route, target, asked),
            self._previous,
            target.api.request.history,
        )
        repeated = [
            key for key, value in request.items() if key != history and previous.get(key, ...) == value
        ]
        sent = {key: value for key, value in request.items() if key not in repeated}
        if earlier := shared_start(previous.get(history), request.get(history)):
            sent[history] = sent[history][earlier:]
        reply: Object = {"status": status, "content_type": kind}
        try:
            reply["text"] = self._clean(body).decode()
        except UnicodeDecodeError:
            reply["base64"] = base64.b64encode(self._clean(body)).decode()
        record = {
            "format": FORMAT,
            "purpose": self._grant.purpose,
            "seed": self._grant.seed,
            "repeated": repeated,
        }
        line = self._clean(
            dump(record | {"history": history, "earlier": earlier, "sent": sent, "reply": reply})
        )
        if self._written + len(line) < LARGEST_FILE:
            self._previous = request
            self._grant.evidence.mkdir(parents=True, exist_ok=True)
            with (self._grant.evidence / RECORDING).open("ab") as file:
                self._written += file.write(line + b"\n")

    def answer(self, route: Route, target: Target, asked: Object) -> httpx.Response:
        """Equal requests get their replies in the recorded order, and then the last one again."""
        lines = self._lines(load(self._clean(dump(_request(route, target, asked)))) or {})
        equal = [each for each in self._recorded if each.lines == lines]
        if not equal:
            raise NotRecorded(self._difference(lines))
        found = next((each for each in equal if not each.used), equal[-1])
        found.used, reply = True, found.reply
        body = base64.b64decode(reply["base64"]) if "base64" in reply else reply["text"].encode()
        return httpx.Response(reply["status"], headers={"content-type": reply["content_type"]}, content=body)

    def holds_secret(self, text: str) -> bool:
        return any(each.text(text) != text for each in self._redactors)

    def _clean(self, data: bytes) -> bytes:
        return self._redactors[1].data(self._redactors[0].data(data))

    @cached_property
    def _recorded(self) -> list[_Recorded]:
        files = self._grant.replay.files if self._grant.replay else ()
        found = [each for file in files for each in _read(file, self._grant.purpose)]
        for each in found:
            each.lines = self._lines(each.request)
        return found

    @cached_property
    def _varying(self) -> Sequence[re.Pattern[str]]:
        return [
            re.compile(each)
            for each in (*_ALWAYS_VARY, *(self._grant.replay.ignore if self._grant.replay else ()))
        ]

    def _lines(self, value: object, path: str = "") -> list[str]:
        """One for each line of each value, so that they compare as the request does, and read well in a diff."""
        if isinstance(value, dict | list) and value:
            items = sorted(value.items()) if isinstance(value, dict) else enumerate(value)
            return [line for key, item in items for line in self._lines(item, f"{path}.{key}")]
        if not isinstance(value, str):
            return [f"{path[1:]} = {json.dumps(value)}"]
        for pattern in self._varying:
            value = pattern.sub("<varies>", value)
        return [f"{path[1:]}: {line}" for line in value.split("\n")]

    def _difference(self, lines: list[str]) -> str:
        if not self._recorded:
            return f"the recording has no request of the {self._grant.purpose} in this task and trial."
        ours = set(lines)
        nearest = min(
            self._recorded, key=lambda each: (each.used, len(ours.symmetric_difference(each.lines)))
        )
        changes = [
            line
            for line in difflib.unified_diff(nearest.lines, lines, n=0, lineterm="")
            if line[:2] not in ("--", "++", "@@")
        ]
        shown = "\n".join(_around_change(line, changes[:_SHOWN_LINES]) for line in changes[:_SHOWN_LINES])
        return (
            f"this request is not in the recording.\nThe nearest that is (-) differs from it (+) so:\n{shown}\n"
            "Record again, or name a part that may vary under 'replay: {ignore: [PATTERN]}' in suite.yaml."
        )


def _request(route: Route, target: Target, asked: Object) -> Object:
    """All that decides the reply."""
    ours = {"api": target.api.name, "endpoint": target.endpoint.output.name, "stream": target.endpoint.stream}
    ours |= {"model": route.model.id, "settings": route.model.settings, "max_output": route.model.max_output}
    return {key: value for key, value in asked.items() if key not in _NOT_ASKED} | {"agentbench": ours}


def _read(file: Path, purpose: str) -> Iterator[_Recorded]:
    """Up to the first line that is damaged. What follows is then not recorded."""
    previous: Object = {}
    for line in recorded_lines(file):
        if line.get("purpose", purpose) != purpose:
            continue
        try:
            request, reply = {key: previous[key] for key in line["repeated"]} | line["sent"], line["reply"]
            if line["earlier"]:
                request[line["history"]] = (
                    previous[line["history"]][: line["earlier"]] + request[line["history"]]
                )
            if line["format"] > FORMAT or not (
                reply.keys() >= {"status", "content_type"} and reply.keys() & {"text", "base64"}
            ):
                return
        except (LookupError, TypeError, AttributeError):
            return
        yield _Recorded(previous := request, reply)


def _around_change(line: str, others: Iterable[str]) -> str:
    """A long line is cut to where it parts from its counterpart."""
    if len(line) <= _SHOWN_WIDTH:
        return line
    same = max((shared_start([*line[1:]], [*each[1:]]) for each in others if each[0] != line[0]), default=0)
    head = line.partition(": ")[0]
    start = max(same - _SHOWN_WIDTH // 4, len(head) + 2)
    return f"{clip(head, 80)}: {'...' * (start > len(head) + 2)}{line[start : start + _SHOWN_WIDTH]}"
