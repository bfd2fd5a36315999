"""What the presets share: finding a program, giving it one turn, and keeping its own report."""

from __future__ import annotations

import os
import shutil
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from pytest_agentbench.agents.cell import Cell
from pytest_agentbench.agents.programs.installs import locate
from pytest_agentbench.agents.protocol import Agent, Install
from pytest_agentbench.agents.skills import install_skills
from pytest_agentbench.errors import AgentbenchError, CellFault, Unavailable
from pytest_agentbench.gateway.routes import Route
from pytest_agentbench.jails.protocol import INBOX, SYSTEM_PATH
from pytest_agentbench.llm.json_values import Object, as_count, dump, load, merged
from pytest_agentbench.store import trees
from pytest_agentbench.store.records import Claim
from pytest_agentbench.suite.arms import MAIN_ROLE
from pytest_agentbench.suite.tasks import Task
from pytest_agentbench.text import clip

RETRIES = 2
"""For a program's own retries. The gateway has made its own before the program sees a fault."""
PATIENCE_MS = 24 * 3600 * 1000
"""For a program's own timeouts, which must not fire while the gateway makes it wait."""


@dataclass
class ProgramReport:
    """What a program has told of its conversation so far."""

    session: str | None = None
    """What the next turn resumes."""
    answer: str | None = None
    """Of this turn. None until the program has come to its end."""
    error: str | None = None
    tokens: int | None = None
    cost: int | None = None
    metrics: Counter[str] = field(default_factory=Counter)

    def add_tokens(self, usage: Object, *keys: str) -> None:
        self.tokens = (self.tokens or 0) + sum(as_count(usage.get(key)) or 0 for key in keys)


class Program(Agent):
    needs_model = calls_tools = True
    executable: ClassVar[str]
    how_to_install: ClassVar[str]
    skills_folder: ClassVar[str] = ".agents/skills"
    """Where in its home it looks for skills."""
    wires: ClassVar[tuple[str, ...]]
    """The APIs that it speaks."""
    metrics: ClassVar[tuple[str, ...]]
    """Those that it tells, which are therefore 0 when it says nothing of them."""

    def install(self, routes: Mapping[str, Route], tasks: Sequence[Task], trials: int) -> Install:
        arm, self.route = self.arm, routes[MAIN_ROLE]
        spoken = [wire for wire in self.route.wires if wire in self.wires]
        if not spoken:
            raise arm.place.error(
                f"arm '{arm.name}': {arm.kind} speaks only the {' or '.join(self.wires)} API, and model"
                f" '{self.route.name}' has 'api: {self.route.model.api}'. Choose another model or agent."
            )
        self.wire = spoken[0]
        limited = next((task for task in tasks if task.tools is not None), None)
        if limited and "tools" not in self.keys:
            raise arm.place.error(
                f"arm '{arm.name}': {arm.kind} cannot honour the 'tools' of task '{limited.id}'."
                " Remove that key, or deselect the task."
            )
        program = self._find()
        self.located = located = locate(program, arm.kind)
        if located.wrapper and not arm.program:
            raise Unavailable(
                f"{program} is a wrapper that would not work in a jail. Give arm '{arm.name}' the real"
                " file as its 'program'"
            )
        folders = [str(located.node.parent)] if located.node else []
        return Install(
            mounts={str(path): path for path in located.files},
            path=[folder for folder in folders if folder not in SYSTEM_PATH.split(":")],
            version=located.version,
            content=located.fingerprint,
        )

    def missing_program(self) -> str | None:
        try:
            self._find()
        except AgentbenchError as lack:
            return str(lack)
        return None

    def act(self, cell: Cell) -> str:
        report: ProgramReport = cell.state.setdefault("report", ProgramReport())
        report.answer = report.error = None
        cell.notes.claim = None  # If this turn times out, that of earlier turns would be too low.
        self.configure(cell)
        if cell.turn == 1:
            install_skills(cell, self.skills_folder)
        done = cell.run(
            self.command(cell, report.session),
            stdin=cell.prompt,
            env={**self.variables(cell), **cell.arm.env},
            last=cell.last_turn,
        )
        cell.notes.say("stderr", done.stderr)
        for event in self.events(cell, done.stdout):
            self.read(event, report, cell)
        cell.notes.claim = Claim(report.tokens, report.cost)
        for name in self.metrics:
            cell.record(name, report.metrics[name])
        if done.returncode or report.error or report.answer is None:
            ending = f"exited with {done.returncode}" if done.returncode else "gave no answer"
            said = report.error or done.stderr or done.stdout
            raise CellFault("agent_error", f"{self.arm.kind} {ending}\n{clip(said, 2000)}".strip())
        return report.answer

    def configure(self, cell: Cell) -> None:
        """Writes its settings. It runs before each turn, since the gateway's address may have changed."""

    @abstractmethod
    def command(self, cell: Cell, session: str | None) -> list[str]:
        """The prompt is on its standard input."""

    @abstractmethod
    def variables(self, cell: Cell) -> Mapping[str, str]: ...

    def events(self, cell: Cell, stdout: str) -> Iterator[Object]:
        return filter(None, map(load, stdout.split("\n")))

    @abstractmethod
    def read(self, event: Object, report: ProgramReport, cell: Cell) -> None:
        """Adds one event to the report."""

    def _find(self) -> Path:
        arm = self.arm
        if arm.program is None:
            if found := shutil.which(self.executable):
                return Path(found)
            raise Unavailable(f"{arm.kind} is not installed. Install it with: {self.how_to_install}")
        named = os.path.expanduser(arm.program)
        if found := shutil.which(arm.place.file.parent / named if "/" in named else named):
            return Path(found)
        raise arm.place.error(
            f"arm '{arm.name}': there is no program at '{arm.program}'. Correct 'program', or remove it to use PATH."
        )


def write_input(cell: Cell, name: str, text: str) -> str:
    """Writes a file that the jail can read and not change, and returns its path there."""
    trees.write_file(cell.jail.spec.inbox, name, text.encode(errors="replace"))
    return cell.jail.inside(f"{INBOX}/{name}")


def merge_settings(cell: Cell, name: str, *, defaults: Object | None = None, required: Object) -> None:
    """Lays the arm's own JSON file in the home over `defaults`, and `required` over both."""
    home = cell.jail.spec.home
    own = load(trees.read_file(home, name) or b"{}")
    if own is None:
        reason = "setup" if cell.turn == 1 else "agent_error"
        raise CellFault(
            reason, f"~/{name} is not a JSON object. Correct it in the arm's 'files'; it takes no comments."
        )
    trees.write_file(home, name, dump(merged(merged(defaults or {}, own), required)))
