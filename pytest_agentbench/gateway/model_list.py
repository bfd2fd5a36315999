"""What all the APIs' servers do alike: take a key, and list their models."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from pytest_agentbench.llm.json_values import Object

if TYPE_CHECKING:
    from aiohttp import web

_PATH = re.compile(r"/v1(?:beta|alpha)?/models(?:/(.+))?")


def presented_key(request: web.Request) -> str:
    headers = request.headers
    bearer = headers.get("authorization", "").partition(" ")[2].strip()
    named = next(filter(None, map(headers.get, ("x-api-key", "x-goog-api-key", "api-key"))), None)
    signed = re.match(r"Credential=([^/]+)", bearer)
    return named or (signed[1] if signed else bearer) or request.query.get("key", "")


def describe_models(path: str, model_ids: Iterable[str]) -> Object | None:
    """The list of models, or one of them, with the fields that each API's SDK reads."""
    if not (found := _PATH.fullmatch(path)):
        return None
    entries = {
        model_id: {
            "id": model_id,
            "name": f"models/{model_id}",
            "display_name": model_id,
            "object": "model",
            "type": "model",
            "owned_by": "agentbench",
            "created": 0,
            "created_at": "1970-01-01T00:00:00Z",
        }
        for model_id in model_ids
    }
    if found[1]:
        return entries.get(found[1])
    listed = list(entries.values())
    return {"object": "list", "data": listed, "has_more": False, "models": listed}
