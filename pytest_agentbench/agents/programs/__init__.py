"""The agent programs that we know how to drive, one file each."""

from __future__ import annotations

from collections.abc import Mapping

from pytest_agentbench.agents.programs.base import Program
from pytest_agentbench.agents.programs.claude_code import ClaudeCode
from pytest_agentbench.agents.programs.codex import Codex
from pytest_agentbench.agents.programs.gemini_cli import GeminiCli
from pytest_agentbench.agents.programs.mini_swe_agent import MiniSweAgent
from pytest_agentbench.agents.programs.opencode import OpenCode
from pytest_agentbench.agents.programs.pi import Pi

PROGRAMS: Mapping[str, type[Program]] = {
    "claude-code": ClaudeCode,
    "codex": Codex,
    "gemini-cli": GeminiCli,
    "opencode": OpenCode,
    "pi": Pi,
    "mini-swe-agent": MiniSweAgent,
}
