"""What one attempt at a cell may ask of the gateway, and what became of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_agentbench.gateway.routes import Route
from pytest_agentbench.redaction import Secret
from pytest_agentbench.store.records import CellKey, Fault, Purpose

ANY_MODEL_PATH = "/any-model"
"""Below this path a request goes to its key's model, whichever it names."""
CELL_KEY_HEADER = "x-agentbench-key"
"""It carries the cell's key for a client that a Python arm made itself, whose own key outlasts the cell."""


@dataclass(frozen=True, slots=True)
class Replay:
    files: Sequence[Path]
    """The recordings that may answer, the likeliest first."""
    ignore: Sequence[str] = ()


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
    secrets: tuple[Secret, ...] = field(default=(), repr=False)
    purpose: Purpose = "agent"
    replay: Replay | None = None


@dataclass(frozen=True, slots=True)
class SessionResult:
    fault: Fault | None = None
    """Overrides whatever the agent did."""
    reached_model: bool = False
    runs_again: bool = False
    """A stream that the agent had begun to get broke or met our limit, and the gateway has learnt to avoid that."""


@dataclass(frozen=True, slots=True)
class SessionStatus:
    """What the agent's clock needs to know."""

    waited: float = 0
    """Seconds so far for which the gateway has kept the agent waiting."""
    silence: float = 0
    """For how long a request that is under way has had no byte."""
    unserved: Fault | None = None
    """The outcome if the agent were to give up now, while a wait has left it without a reply."""
    cut_replies: int = 0
    has_asked: bool = False
    """Whether the agent has made a request to a model."""
