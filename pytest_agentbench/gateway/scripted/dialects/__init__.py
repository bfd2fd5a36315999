"""The provider's side of each wire format: reads its requests and writes its replies."""

from __future__ import annotations

from collections.abc import Mapping

from pytest_agentbench.gateway.scripted.dialects.base import Dialect
from pytest_agentbench.gateway.scripted.dialects.chat import ChatDialect
from pytest_agentbench.gateway.scripted.dialects.gemini import GeminiDialect
from pytest_agentbench.gateway.scripted.dialects.messages import MessagesDialect
from pytest_agentbench.gateway.scripted.dialects.responses import ResponsesDialect

DIALECTS: Mapping[str, Dialect] = {
    dialect.wire.name: dialect
    for dialect in (ChatDialect(), ResponsesDialect(), MessagesDialect(), GeminiDialect())
}
