"""Writes a conversation in each API's format, and puts a reply together again. None of it does I/O."""

from __future__ import annotations

from collections.abc import Mapping

from pytest_agentbench.agents.dialects.anthropic import Anthropic
from pytest_agentbench.agents.dialects.base import Dialect
from pytest_agentbench.agents.dialects.gemini import Gemini
from pytest_agentbench.agents.dialects.openai import OpenAI

DIALECTS: Mapping[str, type[Dialect]] = {"openai": OpenAI, "anthropic": Anthropic, "gemini": Gemini}
