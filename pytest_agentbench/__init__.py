"""Benchmarks AI agents with pytest. All that is public is named here, and imported at its first use.

PYTEST_DONT_REWRITE: the `agentbench` command imports this before it starts pytest, which would warn of that.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_agentbench.agents.cell import Cell as Cell
    from pytest_agentbench.agents.client import ModelClient as ModelClient
    from pytest_agentbench.agents.client import ModelError as ModelError
    from pytest_agentbench.agents.conversation import Message as Message
    from pytest_agentbench.agents.conversation import Reply as Reply
    from pytest_agentbench.agents.conversation import Tool as Tool
    from pytest_agentbench.agents.conversation import ToolCall as ToolCall
    from pytest_agentbench.agents.conversation import ToolError as ToolError
    from pytest_agentbench.agents.loop import ToolLoop as ToolLoop
    from pytest_agentbench.agents.protocol import Agent as Agent
    from pytest_agentbench.agents.protocol import Install as Install
    from pytest_agentbench.agents.toolbox import Toolbox as Toolbox
    from pytest_agentbench.cell.handles import AgentHandle as AgentHandle
    from pytest_agentbench.cell.handles import Ledger as Ledger
    from pytest_agentbench.checks.code import code_of as code_of
    from pytest_agentbench.checks.protocol import Check as Check
    from pytest_agentbench.checks.protocol import Submission as Submission
    from pytest_agentbench.errors import CellFault as CellFault
    from pytest_agentbench.errors import Unavailable as Unavailable
    from pytest_agentbench.errors import UserError as UserError
    from pytest_agentbench.jails.protocol import Completed as Completed
    from pytest_agentbench.jails.protocol import Jail as Jail
    from pytest_agentbench.jails.protocol import JailSpec as JailSpec
    from pytest_agentbench.store.records import CheckResult as CheckResult
    from pytest_agentbench.store.results import Results as Results
    from pytest_agentbench.store.results import read_results as read_results
    from pytest_agentbench.suite.arms import Arm as Arm
    from pytest_agentbench.suite.datasets import Dataset as Dataset
    from pytest_agentbench.suite.datasets import Draft as Draft
    from pytest_agentbench.suite.tasks import Task as Task

_HOMES = {
    "Agent": "agents.protocol",
    "AgentHandle": "cell.handles",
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
    "Ledger": "cell.handles",
    "Message": "agents.conversation",
    "ModelClient": "agents.client",
    "ModelError": "agents.client",
    "Reply": "agents.conversation",
    "Results": "store.results",
    "Submission": "checks.protocol",
    "Task": "suite.tasks",
    "Tool": "agents.conversation",
    "ToolCall": "agents.conversation",
    "ToolError": "agents.conversation",
    "ToolLoop": "agents.loop",
    "Toolbox": "agents.toolbox",
    "Unavailable": "errors",
    "UserError": "errors",
    "code_of": "checks.code",
    "read_results": "store.results",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(_HOMES)
