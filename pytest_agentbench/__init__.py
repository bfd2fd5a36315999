"""Benchmarks AI agents with pytest. All that is public is named here, and imported at its first use.

PYTEST_DONT_REWRITE: the `agentbench` command imports this before it starts pytest, which would warn of that.
"""

from __future__ import annotations

import importlib

_HOMES = {
    "Agent": "agents.protocol",
    "AgentHandle": "execution.agent_run",
    "Arm": "suite.arms",
    "Cell": "agents.cell",
    "CellFault": "errors",
    "Check": "checks.protocol",
    "CheckResult": "store.records",
    "Completed": "jails.protocol",
    "Dataset": "suite.datasets",
    "Draft": "suite.datasets",
    "Install": "agents.protocol",
    "Jail": "jails.protocol",
    "JailSpec": "jails.protocol",
    "Ledger": "execution.ledger",
    "Message": "llm.conversation",
    "ModelClient": "agents.client",
    "ModelError": "agents.client",
    "Reply": "llm.conversation",
    "Results": "store.results",
    "Submission": "checks.protocol",
    "Task": "suite.tasks",
    "Tool": "llm.conversation",
    "ToolCall": "llm.conversation",
    "ToolError": "llm.conversation",
    "ToolLoop": "agents.loop",
    "Toolbox": "agents.toolbox",
    "Transcript": "llm.transcript",
    "TranscriptEntry": "llm.transcript",
    "Unavailable": "errors",
    "UserError": "errors",
    "code_of": "checks.code",
    "read_results": "store.results",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(_HOMES)
