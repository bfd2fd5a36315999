"""The conversation of a cell that is still running, from its log of requests. Its transcript comes when it ends."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_agentbench.llm.apis import APIS
from pytest_agentbench.llm.json_values import as_object
from pytest_agentbench.llm.transcript import TranscriptEntry
from pytest_agentbench.store.evidence import read_objects
from pytest_agentbench.store.records import Request


def entries_so_far(log: Path, requests: Sequence[Request]) -> Iterator[TranscriptEntry]:
    formats = {api.name: api.request for api in APIS}
    by_id = {request.id: formats.get(request.trace.wire) for request in requests}
    for exchange in read_objects(log):
        if isinstance(number := exchange.get("request"), int) and (form := by_id.get(number)):
            sent, reply = as_object(exchange.get("sent")), as_object(exchange.get("reply"))
            if system := form.system(sent):
                yield {"role": "system", "text": system}
            for message in form.messages(sent):
                if message.role != "model":
                    yield {"role": message.role, "text": message.text}
            if text := reply.get("text"):
                yield {"role": "model", "text": str(text), "request": number}
