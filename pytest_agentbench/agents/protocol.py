"""What every kind of agent is asked for."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from pytest_agentbench.agents.cell import Cell
from pytest_agentbench.gateway.routes import Route
from pytest_agentbench.suite.arms import Arm
from pytest_agentbench.suite.tasks import Task


@dataclass(frozen=True)
class Install:
    """What an agent needs of this machine."""

    mounts: Mapping[str, Path] = field(default_factory=dict)
    """Shown read-only in its jail."""
    path: Sequence[str] = ()
    """Folders to put first on `PATH` there."""
    version: str | None = None
    content: bytes = b""
    """Whatever else makes it the agent that it is. A run cannot be resumed once this has changed."""
    depends: Mapping[str, Path] = field(default_factory=dict)
    """Likewise files on the host, each under the name by which a message should call it."""
    parts: Mapping[str, object] = field(default_factory=dict)
    """Likewise values by name, such as a built-in prompt or a library's version."""


class Agent(ABC):
    """One is made for each arm in each process, and serves all of that arm's cells."""

    keys: ClassVar[frozenset[str]] = frozenset()
    """Which of `system`, `tools`, `max_context`, `program`, `args` and `mcp` it honours. The others are refused."""
    needs_model: ClassVar[bool] = False
    runs_on_host: ClassVar[bool] = False
    """If so, `act` gets a thread, which is left behind when the time is up."""
    runs_programs: ClassVar[bool] = True
    """False if it runs nothing and opens no file. Else `--reuse` takes all that it could read for a part of the arm."""
    sees_solution: ClassVar[bool] = False
    calls_tools: ClassVar[bool] = False
    apis: ClassVar[tuple[str, ...]] = ()
    """Those that it speaks, such as `openai-chat`, if it does not ask through `cell.model()`."""
    is_offline: ClassVar[bool] = False
    """True if it never calls a model. Otherwise, with a network and no model of ours, its cost is unknown."""
    varies: ClassVar[tuple[str, ...]] = ()
    """Regular expressions for what it puts in requests that differs from run to run. A replay ignores those parts."""
    takes_history: bool = False
    """True if it passes `cell.history` on. Otherwise a task with a `history` is refused. `install` may set it."""
    metered: bool = True
    """False if it calls a model past the gateway, so that its cost is unknown."""
    key_variables: Sequence[str] = ()
    """The host's variables that hold the keys of the suite's models. They are set before `install`."""

    def __init__(self, arm: Arm) -> None:
        self.arm = arm

    def install(self, routes: Mapping[str, Route], tasks: Sequence[Task], trials: int) -> Install:
        """Runs before any cell. Raises `Unavailable` for a missing program, and `UserError` for a bad arm."""
        return Install()

    def missing_program(self) -> str | None:
        """What to install before it can run, if anything. `agentbench plan` says it."""
        return None

    def mounts(self, task: Task) -> Mapping[str, Path]:
        """What to show for this task alone."""
        return {}

    def lifespan(self, cell: Cell) -> AbstractContextManager[object]:
        """Entered before the cell's first turn and left after its last, for what must run in between."""
        return nullcontext()

    @abstractmethod
    def act(self, cell: Cell) -> str:
        """Answers `cell.prompt`. Called once for each turn. Raises `CellFault` if the agent fails."""
