"""The wire formats. Each bounds a request and reads a reply's bytes, and knows no socket or ledger."""

from __future__ import annotations

from pytest_agentbench.gateway.wires.base import Target, Wire
from pytest_agentbench.gateway.wires.chat import Chat
from pytest_agentbench.gateway.wires.gemini import Gemini
from pytest_agentbench.gateway.wires.messages import Messages
from pytest_agentbench.gateway.wires.responses import Responses

WIRES: tuple[Wire, ...] = (Chat(), Responses(), Messages(), Gemini())


def find_target(path: str) -> Target | None:
    """None for any path that is not a model call or a token count."""
    return next(filter(None, (wire.target(path) for wire in WIRES)), None)
