"""What all cells in one process share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_agentbench.execution.memory import MemoryQueue, serve_memory
from pytest_agentbench.execution.prepare.suite import PreparedSuite
from pytest_agentbench.execution.scratch_pool import ScratchPool
from pytest_agentbench.execution.workspace_pool import WorkspacePool
from pytest_agentbench.run.artifact_store import ArtifactStore
from pytest_agentbench.run.calls import CoordinatorCalls, ModelCalls
from pytest_agentbench.run.model_sessions import GATEWAY_SOCKET


@dataclass(frozen=True)
class RunContext:
    suites: Mapping[str, PreparedSuite]
    coordinator: CoordinatorCalls
    models: ModelCalls
    artifacts: ArtifactStore
    scratch: Path

    @cached_property
    def gateway(self) -> Path:
        return self.scratch / GATEWAY_SOCKET

    @cached_property
    def scratch_pool(self) -> ScratchPool:
        return ScratchPool(self.scratch)

    @cached_property
    def workspaces(self) -> WorkspacePool:
        return WorkspacePool(self.scratch)

    @cached_property
    def memory(self) -> MemoryQueue:
        return serve_memory(self.coordinator, lambda key: self.suites[key.suite].redactor_for(key.arm))
