"""Keeps an attempt's whole requests and replies, and answers from them in a replay."""

from __future__ import annotations

import base64
import difflib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import httpx2

from pytest_agentbench.gateway.access import Grant
from pytest_agentbench.gateway.routes import Route
from pytest_agentbench.gateway.split_secrets import with_secrets_joined
from pytest_agentbench.llm.apis import APIS
from pytest_agentbench.llm.apis.api import Api, Target
from pytest_agentbench.llm.conversation import Message
from pytest_agentbench.llm.json_values import Object, as_object, dump, load
from pytest_agentbench.llm.sse import SERVER_SENT_EVENTS
from pytest_agentbench.redaction import MARK, REDACTED, Redactor
from pytest_agentbench.store.deltas import DeltaWriter, applied
from pytest_agentbench.store.evidence import RECORDING, append_line
from pytest_agentbench.store.hashing import digest
from pytest_agentbench.store.recordings import LARGEST_FILE, RECORDING_FORMAT, recorded_lines
from pytest_agentbench.text import clip

_NOT_ASKED = ("metadata", "client_metadata", "user", "safety_identifier", "prompt_cache_key")
"""Keys of a request that say who sent it, and do not change the reply."""
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_ALWAYS_VARY = (_UUID.pattern, r"sk-agentbench-[0-9a-f]{40}")
_MOST_READ = 4 * 2**30
_SHOWN_LINES, _SHOWN_WIDTH = 24, 160


class NotRecorded(Exception):
    """The message shows how the request differs from the nearest one that is."""


@dataclass
class _Recorded:
    request: str
    """As JSON."""
    reply: Object
    used: bool = False


class Recording:
    """One session's part of the file. A line has only what is new in its request."""

    def __init__(self, grant: Grant, redactor: Redactor) -> None:
        self._grant, self._keys, self._own = grant, redactor, Redactor(grant.secrets)
        self._deltas = DeltaWriter()
        self._written = 0

    def add(self, route: Route, target: Target, asked: Object, status: int, kind: str, body: bytes) -> None:
        if self._written >= LARGEST_FILE:
            return
        reply: Object = {"status": status, "content_type": kind}
        try:
            reply["text"] = self._clean(body).decode()
        except UnicodeDecodeError:
            reply["base64"] = base64.b64encode(self._clean(body)).decode()
        record = {
            "format": RECORDING_FORMAT,
            "purpose": self._grant.purpose,
            "seed": self._grant.seed,
            "first": not self._written,
            "request": self._deltas.write(self._text_of(route, target, asked)),
            "reply": reply,
        }
        self._written += append_line(self._grant.evidence / RECORDING, dump(record))

    def without_split_secrets(self, api: Api, body: bytes, said: Message) -> bytes | None:
        """Returns the reply with each secret in one piece, or None if that cannot be done."""
        if not self._holds_secret(_all_text(said)) or load(body) is not None:
            return body
        if api.framing is SERVER_SENT_EVENTS:
            body = with_secrets_joined(body, self._holds_secret)
        reader, splitter = api.reader({}), api.framing.splitter()
        for event in splitter.feed(body):
            for cleaned in api.framing.splitter().feed(api.framing.rewrite(event.raw, self._clean)):
                reader.feed(cleaned.data)
        return None if self._holds_secret(_all_text(reader.message())) else body

    def answer(self, route: Route, target: Target, asked: Object) -> httpx2.Response:
        """Equal requests get their replies in the recorded order, and then the last one again."""
        request = self._text_of(route, target, asked)
        if not (equal := self._recorded.get(digest(self._lines_of(request)))):
            raise NotRecorded(self._difference(self._lines_of(request)))
        # A UUID that the recording has too was not drawn for this run, and so tells requests apart.
        ours = set(enumerate(_UUID.findall(request)))
        shared = [len(ours.intersection(enumerate(_UUID.findall(each.request)))) for each in equal]
        equal = [each for each, count in zip(equal, shared, strict=True) if count == max(shared)]
        found = next((each for each in equal if not each.used), equal[-1])
        found.used, reply = True, found.reply
        body = base64.b64decode(reply["base64"]) if "base64" in reply else reply["text"].encode()
        headers = {"content-type": reply["content_type"]}
        return httpx2.Response(reply["status"], headers=headers, content=self._own.restored_data(body))

    def _holds_secret(self, text: str) -> bool:
        return self._own.text(self._keys.text(text)) != text

    def _clean(self, data: bytes) -> bytes:
        return self._own.data(self._keys.data(data))

    def _text_of(self, route: Route, target: Target, asked: Object) -> str:
        return self._clean(dump(_request(route, target, asked))).decode()

    @cached_property
    def _recorded(self) -> dict[str, list[_Recorded]]:
        """By a hash of what must be equal."""
        found = defaultdict(list)
        for file in self._grant.replay.files if self._grant.replay else ():
            for each in _read(file, self._grant.purpose):
                found[digest(self._lines_of(each.request))].append(each)
        return found

    @cached_property
    def _varying(self) -> Sequence[re.Pattern[str]]:
        return [
            re.compile(each)
            for each in (*_ALWAYS_VARY, *(self._grant.replay.ignore if self._grant.replay else ()))
        ]

    def _lines_of(self, text: str) -> list[str]:
        text = MARK.sub(REDACTED, self._own.text(text))  # Format 2 redacted less, and named no secret.
        request = load(text) or {"unreadable": text}
        name = as_object(request.get("agentbench")).get("api")
        messages = [each for api in APIS if api.name == name for each in api.request.messages(request)]
        # An agent may make up its calls' ids, so only their order counts.
        ids = dict.fromkeys(call.id for message in messages for call in message.tool_calls if call.id)
        return self._lines(request, "", {id: f"<call {number}>" for number, id in enumerate(ids, 1)})

    def _lines(self, value: object, path: str, calls: Mapping[str, str]) -> list[str]:
        """One for each line of each value, so that they compare as the request does, and read well in a diff."""
        if isinstance(value, dict) and "call_id" in value:
            value = {key: item for key, item in value.items() if key != "id"}
        if isinstance(value, dict | list) and value:
            items = sorted(value.items()) if isinstance(value, dict) else enumerate(value)
            return [line for key, item in items for line in self._lines(item, f"{path}.{key}", calls)]
        if not isinstance(value, str):
            return [f"{path[1:]} = {json.dumps(value)}"]
        value = calls.get(value, value) if path.endswith(("id", "Id")) else value
        for pattern in self._varying:
            value = pattern.sub("<varies>", value)
        return [f"{path[1:]}: {line}" for line in value.split("\n")]

    def _difference(self, lines: list[str]) -> str:
        if not (recorded := [each for equal in self._recorded.values() for each in equal]):
            return f"the recording has no request of the {self._grant.purpose} in this task and trial."
        ours, likeliest = set(lines), [each for each in recorded if not each.used] or recorded
        nearest = min(
            (self._lines_of(each.request) for each in likeliest),
            key=lambda theirs: len(ours.symmetric_difference(theirs)),
        )
        changes = [
            line
            for line in difflib.unified_diff(nearest, lines, n=0, lineterm="")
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


def _all_text(message: Message) -> str:
    thoughts = (dump(each).decode() for each in message.reasoning.values())
    return "\n".join([message.text, *(call.arguments_text for call in message.tool_calls), *thoughts])


def _read(file: Path, purpose: str) -> Iterator[_Recorded]:
    """Up to the first line that is damaged. What follows is then not recorded."""
    texts: list[str] = []
    room = _MOST_READ
    for line in recorded_lines(file):
        if line.get("purpose", purpose) != purpose:
            continue
        try:
            if line["format"] > RECORDING_FORMAT or not (
                line["reply"].keys() >= {"status", "content_type"}
                and line["reply"].keys() & {"text", "base64"}
            ):
                return
            texts = [] if line.get("first") else texts  # A regrade's judge begins anew.
            texts.append(
                _of_format_2(line, texts) if "sent" in line else applied(line["request"], texts, room)
            )
        except (LookupError, TypeError, AttributeError, ValueError):
            return
        room -= len(texts[-1])
        yield _Recorded(texts[-1], line["reply"])


def _of_format_2(line: Object, earlier: Sequence[str]) -> str:
    previous = json.loads(earlier[-1]) if earlier else {}
    request = {key: previous[key] for key in line["repeated"]} | line["sent"]
    if line["earlier"]:
        request[line["history"]] = previous[line["history"]][: line["earlier"]] + request[line["history"]]
    return dump(request).decode()


def _around_change(line: str, others: Iterable[str]) -> str:
    """A long line is cut to where it parts from its counterpart."""
    if len(line) <= _SHOWN_WIDTH:
        return line
    same = max((_shared_start(line[1:], each[1:]) for each in others if each[0] != line[0]), default=0)
    head = line.partition(": ")[0]
    start = max(same - _SHOWN_WIDTH // 4, len(head) + 2)
    return f"{clip(head, 80)}: {'...' * (start > len(head) + 2)}{line[start : start + _SHOWN_WIDTH]}"


def _shared_start(one: str, other: str) -> int:
    differing = (place for place, (old, new) in enumerate(zip(one, other, strict=False)) if old != new)
    return next(differing, min(len(one), len(other)))
