"""Benchmarks AI agents with pytest. All that is public is named here, and imported at its first use.

PYTEST_DONT_REWRITE: the `agentbench` command imports this before it starts pytest, which would warn of that.
"""

from __future__ import annotations

import importlib

_HOMES = {
    "Agent": "agents.protocol",
    "AgentHandle": "execution.agent_run",
    "Arm": "suite.arms",
    "ArmSection": "suite.arms",
    "ArmInfo": "store.records",
    "Schedule": "store.records",
    "ArmReuse": "store.records",
    "ControlHistory": "store.records",
    "Checkout": "suite.arms",
    "Cell": "agents.cell",
    "CellFault": "errors",
    "CellKey": "store.records",
    "CellResult": "store.results",
    "Check": "checks.protocol",
    "CheckResult": "store.records",
    "CheckSpec": "suite.tasks",
    "Claim": "store.records",
    "Conduct": "store.records",
    "GitState": "store.records",
    "EarlierMessage": "suite.tasks",
    "Completed": "jails.protocol",
    "Dataset": "suite.datasets",
    "Experiment": "experiment.driver",
    "Draft": "suite.datasets",
    "Refused": "suite.datasets",
    "FileCopy": "suite.tasks",
    "HttpService": "suite.http",
    "Install": "agents.protocol",
    "Jail": "jails.protocol",
    "JailSettings": "suite.jail",
    "JailSpec": "jails.protocol",
    "JudgeHandle": "execution.judge_handle",
    "Judges": "checks.protocol",
    "Ledger": "execution.ledger",
    "McpServer": "suite.mcp",
    "McpServers": "agents.mcp",
    "Memory": "agents.cell",
    "Layer": "jails.layers",
    "EnvironmentSpec": "suite.environments",
    "Message": "llm.conversation",
    "Model": "suite.models",
    "ModelAccess": "agents.client",
    "ModelClient": "agents.client",
    "ModelError": "agents.client",
    "ModelInfo": "store.records",
    "Mount": "suite.arms",
    "Notes": "agents.notes",
    "Outcome": "store.records",
    "Place": "suite.fields",
    "Price": "suite.models",
    "Reply": "llm.conversation",
    "Request": "store.records",
    "Results": "store.results",
    "Revision": "store.records",
    "Route": "gateway.routes",
    "RunInfo": "store.records",
    "Service": "suite.tasks",
    "SimulatedUser": "suite.tasks",
    "Status": "store.records",
    "Submission": "checks.protocol",
    "SuiteInfo": "store.records",
    "Step": "suite.tasks",
    "MissingImage": "jails.protocol",
    "Task": "suite.tasks",
    "TaskInfo": "store.records",
    "Tier": "suite.models",
    "Tokens": "llm.tokens",
    "TimeLimit": "agents.time_limit",
    "Tool": "llm.conversation",
    "ToolCall": "llm.conversation",
    "ToolError": "llm.conversation",
    "ToolLoop": "agents.loop",
    "Toolbox": "agents.toolbox",
    "Trace": "store.records",
    "Transcript": "llm.transcript",
    "TranscriptEntry": "llm.transcript",
    "Unavailable": "errors",
    "UserError": "errors",
    "Verdict": "checks.judge",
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
