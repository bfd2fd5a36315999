"""The cell as an agent sees it. A `python` arm is handed one."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

from pytest_agentbench.agents.client import ModelAccess, ModelClient
from pytest_agentbench.agents.mcp import McpServers
from pytest_agentbench.agents.notes import Notes
from pytest_agentbench.agents.time_limit import TimeLimit
from pytest_agentbench.errors import CellFault, suggest
from pytest_agentbench.gateway.routes import provider_of
from pytest_agentbench.jails.port_forward import loopback_address
from pytest_agentbench.jails.protocol import INBOX, Completed, Jail
from pytest_agentbench.llm.conversation import Message
from pytest_agentbench.store import trees
from pytest_agentbench.suite.arms import MAIN_ROLE, Arm
from pytest_agentbench.suite.tasks import Task
from pytest_agentbench.text import clip, encodable

GATEWAY_FORWARD = "gateway"
PROMPT_FILE = "prompt.txt"
ARM_SKILLS = f"{INBOX}.skills"
_A_WEEK = 7 * 24 * 3600

T = TypeVar("T")


class Memory(Protocol):
    """Texts that a cell keeps by name in the journal, so that they outlast a resume."""

    def recall(self, name: str) -> str | None:
        """None if nothing was kept under this name."""

    def remember(self, name: str, value: str) -> None:
        """Keeps a text, in place of any earlier one."""


@dataclass
class Cell:
    """What an agent is handed: one trial of one task under one arm, with its jail and its models."""

    task: Task
    """Without its checks, validation and solution."""
    arm: Arm
    trial: int
    seed: int
    """The same under every arm of a block, so that arms can be compared on the same draws."""
    workspace: Path
    """On the host. Code that ran in the jail may have left links to anywhere in it."""
    jail: Jail
    access: Mapping[str, ModelAccess]
    """By role."""
    notes: Notes
    memory: Memory = field(repr=False)
    prompt: str = ""
    """Of this turn."""
    turn: int = 0
    """Counted from 1."""
    last_turn: bool = True
    """Whether the jail is stopped after this turn."""
    deadline: float = math.inf
    state: dict[str, Any] = field(default_factory=dict)
    """Kept from turn to turn, for such things as a conversation."""
    time_limit: TimeLimit = field(default_factory=TimeLimit, repr=False)
    mcp: McpServers = field(default_factory=McpServers, repr=False)
    history: list[dict[str, str]] = field(init=False)
    """What was said before this turn's prompt, as `role` and `content`: the task's `history`, then earlier turns."""

    def __post_init__(self) -> None:
        self.history = [each.model_dump() for each in self.task.history]

    @property
    def earlier_messages(self) -> list[Message]:
        """The task's `history`, as a model is given it."""
        return [
            Message("user" if each.role == "user" else "model", each.content) for each in self.task.history
        ]

    @property
    def system(self) -> str | None:
        """The arm's system prompt, or else the task's."""
        return self.arm.system or self.task.system

    @property
    def tools(self) -> Sequence[str] | None:
        """The only tools allowed: the arm's list, or else the task's. None allows all."""
        return self.task.tools if self.arm.tools is None else self.arm.tools

    @property
    def skills(self) -> Sequence[str]:
        """The folders of skills in the jail: the task's, and then the arm's."""
        return list(filter(None, (self.task.skills, ARM_SKILLS if self.arm.skills else None)))

    @property
    def own_tools(self) -> Sequence[str] | None:
        """`tools`, less the names of MCP servers and their tools."""
        return self.tools and [name for name in self.tools if not self.mcp.is_named_by(name)]

    @property
    def seconds_left(self) -> float:
        """Raises the cell's timeout once there are none. A wait in the gateway adds to them."""
        left = self.deadline - time.monotonic()
        if self.time_limit.expired or (left <= 0 and not self.time_limit.is_watched):
            raise self.timed_out()
        return max(left, 0.001)

    def timed_out(self) -> CellFault:
        """The fault to raise when the cell's time is up."""
        return CellFault("timeout", f"the agent did not end in {self.task.timeout:g} s (timeout)")

    def run(
        self,
        command: str | Sequence[str],
        *,
        stdin: str | bytes = "",
        env: Mapping[str, str] | None = None,
        timeout: float = math.inf,
        last: bool = False,
    ) -> Completed:
        """Runs a command in the jail with the agent's variables, for no longer than the cell has left."""
        left, limit = self.seconds_left, self.time_limit
        variables = {**self.environment(), **(env or {})}
        most = min(timeout, _A_WEEK if limit.is_watched else left)
        try:
            with limit.interrupting(self.jail.interrupt):
                done = self.jail.run(command, stdin=stdin, env=variables, timeout=most, last=last)
        except CellFault:
            if limit.expired:
                raise self.timed_out() from None
            raise
        if limit.expired or (done.timed_out and most < timeout):
            self.notes.say("agent", done.stdout)
            self.notes.say("stderr", done.stderr)
            raise self.timed_out()
        return done

    def model(self, role: str = MAIN_ROLE) -> ModelClient:
        """A metered client for the arm's `model`, or for one of its `models`."""
        if role not in self.access:
            fix = suggest(role, self.access) if self.access else "Give the arm a 'model'."
            raise CellFault("setup", f"arm '{self.arm.name}' has no model in the role '{role}'. {fix}")
        return ModelClient(self, role)

    @property
    def env(self) -> dict[str, str]:
        """The variables that a `command` gets, for a framework or a process on the host."""
        return self._variables(str(self.jail.spec.inbox), lambda access: loopback_address(access.gateway))

    def environment(self) -> dict[str, str]:
        """The same variables, for a command in the jail."""
        return self._variables(INBOX, lambda _: self.jail.address(GATEWAY_FORWARD))

    def _variables(self, inbox: str, address: Callable[[ModelAccess], str]) -> dict[str, str]:
        def write(name: str, content: bytes) -> str:
            if trees.read_file(self.jail.spec.inbox, name) != content:
                trees.write_file(self.jail.spec.inbox, name, content)
            return f"{inbox}/{name}"

        env = {
            "AGENTBENCH_TASK": self.task.id.replace("\0", ""),
            "AGENTBENCH_ARM": self.arm.name,
            "AGENTBENCH_TRIAL": str(self.trial),
            "AGENTBENCH_TURN": str(self.turn),
            "AGENTBENCH_SEED": str(self.seed),
            "AGENTBENCH_PROMPT_FILE": f"{inbox}/{PROMPT_FILE}",
            "AGENTBENCH_MODEL": "",
        }
        # The main model comes last, and so wins where two speak one API.
        for role, access in reversed(list(self.access.items())):
            suffix = "" if role == MAIN_ROLE else "_" + role.upper().replace("-", "_")
            env[f"AGENTBENCH_MODEL{suffix}"] = access.route.model.id
            env |= provider_of(access.route).agent_variables(address(access), access.key, write)
        for name, url in (self.mcp.jail_urls if inbox == INBOX else self.mcp.urls).items():
            env[f"AGENTBENCH_MCP_{name.upper().replace('-', '_')}"] = url
        if self.skills:
            env["AGENTBENCH_SKILLS"] = ":".join(self.skills)
        if self.system:
            env["AGENTBENCH_SYSTEM"] = self.system
        return env | self.arm.env

    def record(self, name: str, value: float) -> None:
        """Sets a metric of this cell, which reports show and gates can name."""
        if not (name.isidentifier() and math.isfinite(value)):
            raise ValueError(f"a metric needs an identifier and a finite number, not {name!r} and {value!r}")
        self.notes.metrics[name] = float(value)

    def count(self, name: str, amount: float = 1) -> None:
        """Adds to a metric."""
        self.record(name, self.notes.metrics.get(name, 0) + amount)

    def label(self, name: str, word: str) -> None:
        """Notes a word, such as how a loop ended. Reports count each."""
        self.notes.labels[encodable(name)] = clip(encodable(str(word)), 200)

    def offer(self, candidate: str) -> None:
        """Adds an answer that was considered. It is graded too, once the final answer is locked."""
        self.notes.candidates.append(candidate)

    def remember(self, name: str, decide: Callable[[], T]) -> T:
        """Calls `decide` once for this cell. If the cell is run again after a resume, the same value is used."""
        if (stored := self.memory.recall(name)) is None:
            stored = json.dumps(decide())
            self.memory.remember(name, stored)
        value: T = json.loads(stored)
        return value
