"""One cell's life: workspace, jail, agent, frozen work, checks, outcome. The fixtures each take one step of it."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from subprocess import Popen
from typing import Literal

from pytest_agentbench.agents.cell import GATEWAY_DOOR, Cell, ModelAccess, Notes
from pytest_agentbench.errors import CellFault
from pytest_agentbench.execution.check_runner import CheckRunner
from pytest_agentbench.execution.diff import diff_of
from pytest_agentbench.execution.evidence import Evidence
from pytest_agentbench.execution.grading import outcome_of
from pytest_agentbench.execution.handles import AgentHandle, Ledger
from pytest_agentbench.execution.prepare.suite import PreparedSuite
from pytest_agentbench.execution.protected_files import ProtectedFiles
from pytest_agentbench.execution.scratch_pool import ScratchPool
from pytest_agentbench.execution.task_setup import set_up
from pytest_agentbench.execution.workspace import Changes, FileIndex, Workspace
from pytest_agentbench.jails.limits import disk_breach
from pytest_agentbench.jails.port_forward import forward_to
from pytest_agentbench.jails.protocol import Jail, JailSpec, PortForward
from pytest_agentbench.jails.proxy import Proxy
from pytest_agentbench.run.artifact_store import Site
from pytest_agentbench.run.messages import StartedAttempt
from pytest_agentbench.run.schedule import cell_seed
from pytest_agentbench.store import trees
from pytest_agentbench.store.evidence import CHANGES, CHECKS, DIFF, PROTECTED, evidence_path
from pytest_agentbench.store.records import (
    STATUS_OF_REASON,
    CellKey,
    CheckResult,
    Fault,
    Outcome,
    Status,
    Work,
)
from pytest_agentbench.suite.arms import Arm
from pytest_agentbench.suite.tasks import Task

_SECRET_KEYS = {
    "checks": (),
    **dict.fromkeys(("validation", "solution", "solution_answer", "solution_command")),
}
_NEARLY_FULL = 2**20
_MANY_FILES = 1000


class Attempt:
    def __init__(
        self,
        key: CellKey,
        begun: StartedAttempt,
        prepared: PreparedSuite,
        site: Site,
        scratch_pool: ScratchPool,
        *,
        in_python: bool,
    ) -> None:
        self.key = key
        self.phase: Literal["setup", "agent", "checks"] = "setup"
        self._begun, self._prepared, self._site, self.in_python = begun, prepared, site, in_python
        self._prepared_arm = prepared.arms[key.arm]
        self.task, self.arm = prepared.tasks[key.task].task, self._prepared_arm.arm
        self.evidence_folder = evidence_path(key, begun.attempt)
        self._evidence = Evidence(site, self.evidence_folder, prepared.redactor)
        self._folder = site.scratch / f"workspace-{begun.attempt}"
        self._scratch_pool = scratch_pool
        self._notes = Notes()
        self._jails, self._loans = ExitStack(), ExitStack()
        self._workspace: Workspace | None = None
        self._agent_jail: Jail | None = None
        self._at_start: FileIndex | None = None
        self._changes: Changes | None = None
        self._seconds: float | None = None
        self._fault: Fault | None = None
        self._work = begun.work
        self._checks: Sequence[CheckResult] = ()

    def open_workspace(self, task: Task) -> Path:
        trees.remove(self._folder)
        fixture = task.fixture if isinstance(task.fixture, Path) else None
        self._workspace = workspace = Workspace(self._folder, fixture, task.jail)
        try:
            workspace.fill()
        except CellFault as fault:
            raise CellFault("setup", fault.detail) from None
        if self._work is not None:
            self._evidence.fetch_work()
            if self._evidence.path(CHANGES).exists():
                trees.unpack(self._evidence.path(CHANGES), workspace.path)
        for name, source in self._prepared_arm.files.items():
            if self._work is None and not name.startswith("~/"):
                trees.lay(source, workspace.path, name)
        return workspace.path

    def open_jail(self, task: Task, workspace: Path) -> Jail:
        arm = self._prepared_arm
        forwards = {GATEWAY_DOOR: forward_to(self._site.gateway)} if self._begun.keys else {}
        jail = self._new_jail(
            task, workspace, {**arm.mounts, **arm.agent.mounts(task)}, {}, forwards, arm.install.path
        )
        self._agent_jail = jail
        if self._work is None:
            for name, source in arm.files.items():
                if name.startswith("~/"):
                    trees.lay(source, jail.spec.home, name[2:])
            set_up(task, jail, self._notes)
        return jail

    def open_agent(self, task: Task, arm: Arm, trial: int, workspace: Path, jail: Jail) -> AgentHandle:
        prepared_arm, site = self._prepared_arm, self._site
        access = {
            role: ModelAccess(prepared_arm.access.routes[role], key, site.gateway)
            for role, key in self._begun.keys.items()
        }
        self.use(task, workspace)
        seen = task if prepared_arm.agent.sees_solution else task.model_copy(update=_SECRET_KEYS)
        cell = Cell(
            seen, arm, trial, cell_seed(site.seed, self.key), workspace, jail, access, self._notes, self
        )
        return AgentHandle(prepared_arm.agent, cell, self)

    def ledger(self) -> Ledger:
        return Ledger(partial(self._site.coordinator.requests, self._begun.attempt))

    def recall(self, name: str) -> str | None:
        return self._site.coordinator.recall(self.key, name)

    def remember(self, name: str, value: str) -> None:
        self._site.coordinator.remember(self.key, name, self._evidence.clean(value))

    def use(self, task: Task, workspace: Path) -> Workspace:
        """Takes the task and workspace that the fixtures gave, which a `conftest.py` may have replaced."""
        self.task = task
        if self._workspace is None or self._workspace.path != workspace:
            self._workspace = Workspace(workspace, None, task.jail)
        return self._workspace

    def stops_after(self, turn: int) -> bool:
        if self.in_python:
            return not self.task.services
        return turn >= len(self.task.prompts) and not self.task.checked_in_place

    @contextmanager
    def working(self) -> Iterator[float]:
        """The agent's time. Gives the seconds that it has used before."""
        if self.phase == "agent":
            yield self._seconds or 0.0
            return
        if self._at_start is None and self._workspace:
            self._at_start = self._workspace.snapshot()
            self._guard(self._workspace).save_start(Changes.between(self._workspace.at_copy, self._at_start))
        self.phase, started = "agent", time.monotonic()
        try:
            yield self._seconds or 0.0
        except CellFault as fault:
            self._fault = self._fault or Fault(fault.reason, fault.detail)
            self.phase = "checks"
            raise
        else:
            self.phase = "checks"
        finally:
            self._seconds = (self._seconds or 0.0) + time.monotonic() - started

    def play(self, task: Task, workspace: Path, jail: Jail, ask: Callable[[str], object]) -> None:
        """A YAML task, from its first prompt to its last check."""
        space = self.use(task, workspace)
        if self._work is None:
            answers = []
            for prompt in task.prompts:
                try:
                    with self.working():
                        answers.append(str(ask(prompt) or ""))
                except CellFault as fault:
                    self._fault = self._fault or Fault(fault.reason, fault.detail)
                    break
            if not task.checked_in_place:
                jail.close()
            self._work = self._lock(answers)
            if not task.checked_in_place:
                self._site.coordinator.save_work(self._begun.attempt, self._work)
        self.phase = "checks"
        if self._work.fault is None or STATUS_OF_REASON[self._work.fault.reason] is Status.FAILED:
            new_jail = partial(self._new_jail, task, workspace, forwards={})
            examiner = CheckRunner(task, space, self._guard(space), new_jail, self._changes, jail)
            self._checks, metrics = examiner.examine(self._work)
            self._work = replace(self._work, metrics={**self._work.metrics, **metrics})
            self._evidence.write(CHECKS, "\n\n".join(examiner.log))

    def conclude(self, raised: Fault | None) -> Outcome:
        """Records the outcome. `raised` is what ended the test, if it did not run to its end."""
        self._jails.close()
        try:
            work = self._work or self._lock(())
            if raised and self.in_python:
                self._evidence.write(CHECKS, raised.detail)
            self._require_room()
        except (OSError, CellFault) as error:
            work, raised = Work(), Fault("cancelled", f"its evidence could not be kept: {error}")
        work = replace(work, fault=work.fault or (raised and self._clean(raised)))
        checks = [replace(check, detail=self._evidence.clean(check.detail)) for check in self._checks]
        passing = Status.PASSED if self.task.checks or self.in_python else Status.MEASURED
        return self._site.coordinator.finish(
            self._begun.attempt, outcome_of(self.task, work, checks, passing)
        )

    def close(self) -> Popen[bytes] | None:
        """A large workspace is removed by a process that the caller waits for later."""
        self._jails.close()
        self._loans.close()
        self._evidence.close()
        if self._at_start and len(self._at_start) > _MANY_FILES:
            return trees.start_removing(self._folder)
        trees.remove(self._folder)
        return None

    def _lock(self, answers: Sequence[str]) -> Work:
        """Ends the agent's access, and stores all that it left."""
        if self._begun.keys and self._seconds is not None:
            self._fault = self._site.coordinator.revoke(self._begun.attempt) or self._fault
        evidence, notes = self._evidence, self._notes
        if self._workspace and self._at_start is not None:
            try:
                now = self._workspace.snapshot()
                usage = (sum(size for _, size, _, _ in now.values()), len(now))
                if self._agent_jail and (breach := disk_breach(self._agent_jail.spec, usage)):
                    raise breach
            except CellFault as fault:
                # An agent that crashed here most likely met a write that the limit refused.
                if self._fault is None or self._fault.reason == "agent_error":
                    self._fault = Fault(fault.reason, fault.detail)
            else:
                self._changes = Changes.between(self._workspace.at_copy, now)
                evidence.write_changes(self._workspace.path, self._changes)
                own = Changes.between(self._at_start, now)
                evidence.write(DIFF, diff_of(own, self._workspace.fixture, self._workspace.path))
        evidence.write_transcript(notes.transcript)
        self._require_room()
        return Work(
            answers=tuple(map(evidence.clean, answers)),
            seconds=self._seconds,
            fault=self._fault and self._clean(self._fault),
            candidates=tuple(map(evidence.clean, notes.candidates)),
            metrics=dict(notes.metrics),
            labels={name: evidence.clean(word) for name, word in notes.labels.items()},
            claim=notes.claim,
        )

    def _require_room(self) -> None:
        """On a full disk agents and checks fail through no fault of their own."""
        if shutil.disk_usage(self._site.scratch).free < _NEARLY_FULL:
            raise CellFault("cancelled", f"the disk of {self._site.scratch.parent} is full")

    def _clean(self, fault: Fault) -> Fault:
        return Fault(fault.reason, self._evidence.clean(fault.detail))

    def _guard(self, workspace: Workspace) -> ProtectedFiles:
        return ProtectedFiles(self.task, workspace, self._evidence.path(PROTECTED))

    def _new_jail(
        self,
        task: Task,
        workspace: Path,
        mounts: dict[str, Path],
        env: Mapping[str, str],
        forwards: Mapping[str, PortForward],
        path: Sequence[str] = (),
    ) -> Jail:
        if task.jail.allow:
            forwards = {
                **forwards,
                "proxy": Proxy(task.jail.allow, partial(self._notes.say, "setup", name="proxy")),
            }
        spec = JailSpec(
            task.jail,
            workspace,
            self._loans.enter_context(self._scratch_pool.lend()),
            mounts=mounts,
            hidden=self._prepared.hidden,
            env={**task.env, **env},
            path=path,
            forwards=forwards,
            owner=self._site.scratch,
        )
        return self._jails.enter_context(self._prepared.tasks[self.key.task].jail.kind(spec))
