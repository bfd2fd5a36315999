"""What one attempt at a cell may ask of the gateway, and what became of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pytest_agentbench.gateway.routes import Route
from pytest_agentbench.store.records import CellKey, Fault, Purpose


@dataclass(frozen=True, slots=True)
class Grant:
    attempt: int
    cell: CellKey
    seed: int
    routes: Mapping[str, Route]
    """By role. The main one is `model`."""
    evidence: Path
    """The attempt's folder."""
    budget: int | None = None
    max_requests: int | None = None
    secrets: tuple[str, ...] = field(default=(), repr=False)
    purpose: Purpose = "agent"


@dataclass(frozen=True, slots=True)
class SessionResult:
    fault: Fault | None = None
    """Overrides whatever the agent did."""
    reached_model: bool = False
