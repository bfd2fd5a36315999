"""One cell's life, from top to bottom. The fixtures and pytest's hooks each take one step of it."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from subprocess import Popen

from pytest_agentbench.agents.cell import Cell
from pytest_agentbench.agents.client import ModelAccess
from pytest_agentbench.agents.mcp import McpServers, running
from pytest_agentbench.agents.notes import Notes
from pytest_agentbench.analysis.conduct import read_conduct
from pytest_agentbench.checks.calls import NeverCallsCheck
from pytest_agentbench.errors import CellFault
from pytest_agentbench.execution.agent_run import AgentHandle, AgentRun
from pytest_agentbench.execution.check_runner import CheckRunner
from pytest_agentbench.execution.clock import AgentClock
from pytest_agentbench.execution.context import RunContext
from pytest_agentbench.execution.evidence import Evidence
from pytest_agentbench.execution.faults import Phase, fault_of, fault_of_cancelled_turn, fault_of_work
from pytest_agentbench.execution.file_watch import not_of_commit
from pytest_agentbench.execution.grading import outcome_of
from pytest_agentbench.execution.judge_handle import JudgeHandle
from pytest_agentbench.execution.ledger import Ledger
from pytest_agentbench.execution.memory import CellMemory
from pytest_agentbench.execution.side_models import SideModels
from pytest_agentbench.execution.steps import Steps
from pytest_agentbench.execution.task_setup import start_services
from pytest_agentbench.execution.users import FixedTurns, ModelUser, User
from pytest_agentbench.execution.workplace import Workplace
from pytest_agentbench.gateway.providers import holds_provider_key
from pytest_agentbench.jails.protocol import Jail
from pytest_agentbench.llm.transcript import TranscriptEntry
from pytest_agentbench.run.messages import StartedAttempt
from pytest_agentbench.store.evidence import CHANGES, CHECKS, PATCH, PROTECTED, evidence_path
from pytest_agentbench.store.opened_files import OF_TASK
from pytest_agentbench.store.records import (
    NEVER_OFFERED,
    NOT_STORED,
    CellKey,
    CheckResult,
    Fault,
    Outcome,
    Status,
    Work,
)
from pytest_agentbench.suite.arms import Arm
from pytest_agentbench.suite.tasks import Task
from pytest_agentbench.text import clip, listed

_SECRET_KEYS = {
    "checks": (),
    "steps": (),
    **dict.fromkeys(("validation", "solution", "solution_answer", "solution_command", "user")),
}
_NEARLY_FULL = 2**20


class Attempt:
    def __init__(
        self, key: CellKey, started: StartedAttempt, context: RunContext, *, in_python: bool
    ) -> None:
        suite = context.suites[key.suite]
        self.key, self.arm = key, suite.arms[key.arm]
        self._started, self._context, self._in_python = started, context, in_python
        self._notes = Notes()
        self.evidence = Evidence(
            context.artifacts,
            evidence_path(key, started.attempt),
            suite.redactor_for(key.arm),
            has_secret=suite.exposes_secret(key.task, key.arm),
        )
        self.workplace = Workplace(key, started, context, self.evidence, self._notes)
        read_status = partial(context.models.status, started.attempt) if started.keys else None
        self._agent_run = AgentRun(AgentClock(read_status), self._before_first_turn)
        self._agent_lifespan: ExitStack | None = None
        self._work = started.work
        self._checks: Sequence[CheckResult] = ()
        self._put_back: tuple[str, ...] = ()
        self._judges = SideModels("judge", key, started.attempt, context)
        self._user_model = SideModels("user", key, started.attempt, context)
        self._judge_log: list[str] = []
        self._mcp = McpServers()
        self._task_watch, self._watching = suite.task_watch if in_python else None, ExitStack()
        if self._task_watch:
            self._watching.enter_context(self._task_watch.watching())

    def ledger(self) -> Ledger:
        return Ledger(lambda: self._context.models.requests(self._started.attempt))

    def judge(self) -> JudgeHandle:
        def entries() -> list[TranscriptEntry]:
            self._update_notes()
            return list(map(self.evidence.clean_entry, self._notes.transcript))

        def diff() -> str:
            return self.evidence.clean(self.workplace.diff_so_far())

        return JudgeHandle(self._judges, entries, diff, self._judge_log.append)

    def open_agent(self, task: Task, arm: Arm, trial: int, workspace: Path, jail: Jail) -> AgentHandle:
        agent, context = self.arm.agent, self._context
        self.workplace.use(task, workspace)
        access = {
            role: ModelAccess(self.arm.access.routes[role], key, context.gateway)
            for role, key in self._started.keys.items()
        }
        seed, memory = self._started.seed, CellMemory(context.memory, self.key)
        cell = self._cell = Cell(
            self._as_seen(task), arm, trial, seed, workspace, jail, access, self._notes, memory
        )
        self._agent_lifespan = ExitStack()
        if self._work is None:
            self._start_beside_agent(cell, self._agent_lifespan)
            self._agent_lifespan.enter_context(agent.lifespan(cell))
        return AgentHandle(
            agent, cell, self._agent_run, self._stops_after, self._update_notes, self.arm.watch
        )

    def run_task(self, task: Task, workspace: Path, jail: Jail, ask: Callable[[str], object]) -> None:
        """A YAML task, from its first prompt to its last check. A Python task prompts and checks by itself."""
        self.workplace.use(task, workspace)
        runner = CheckRunner(self.workplace, jail, self.evidence, self._judges)
        if self._work is None:
            user = Steps(task, jail, self._notes, runner, self._begin_step) if task.steps else self._user()
            answers = self._agent_run.converse(user, ask)
            self._stop_agent()
            if task.patch:
                no_patch = self.workplace.store_patch()
                self._agent_run.fault = self._agent_run.fault or no_patch
            if not task.checked_in_place:
                jail.close()
            self._work = self._store_work(answers)
            if not (task.checked_in_place or self.evidence.left_out):
                self._context.coordinator.save_work(self._started.attempt, self._work)
        if self._work.gradable:
            self._checks, metrics = runner.run(self._work)
            labels = {name: self.evidence.clean(clip(word, 200)) for name, word in runner.labels.items()}
            self._work = replace(
                self._work, metrics={**metrics, **self._work.metrics}, labels={**self._work.labels, **labels}
            )
            self._put_back = tuple(map(self.evidence.clean, runner.put_back))
            self.evidence.write(CHECKS, "\n\n".join(runner.log))

    def phase(self, *, in_body: bool) -> Phase:
        """Where an exception has come from. `in_body` is false for one from a fixture."""
        ran = self._agent_run.clock.started
        if self._agent_run.interrupted:
            return Phase.AGENT
        if not (in_body and self._in_python):
            return Phase.CHECKS if ran or (in_body and self._work) else Phase.SETUP
        if ran:
            return Phase.TEST_AFTER_AGENT
        return Phase.TEST_BEFORE_AGENT if self._agent_lifespan else Phase.TEST_WITHOUT_AGENT

    def finish(self, raised: Fault | None) -> Outcome:
        """Records the outcome. `raised` is what ended the test, if it did not run to its end."""
        task, clean = self.workplace.task, self.evidence.clean
        if self._agent_run.cancelled:
            raised = fault_of_cancelled_turn(raised)
        elif self._agent_run.unawaited and self._agent_run.fault is None:
            raised = Fault("check_error", "the test called agent.arun and did not await it. Add `await`.")
        try:
            self._stop_agent()
        except Exception as error:
            fault = fault_of(Phase.CHECKS, error)  # A server that broke is why the test failed.
            raised = fault if fault.reason == "setup" else raised or fault
        self.workplace.close_jails()
        try:
            work = self._work or self._store_work(())
            if self._in_python:
                log = [*self._judge_log, *([raised.detail] if raised else [])]
                self.evidence.write(CHECKS, "\n\n".join(log))
            self._require_room()
        except (OSError, CellFault) as error:
            work, raised = Work(), Fault("cancelled", f"its evidence could not be kept: {error}")
        stopped = self._judges.close()
        if raised and stopped and raised.reason == "check_error":
            raised = stopped
        work = replace(work, fault=work.fault or self.evidence.clean_fault(raised))
        checks = [replace(check, detail=clean(check.detail)) for check in self._checks]
        passing = Status.PASSED if task.required_checks or self._in_python else Status.MEASURED
        outcome = replace(outcome_of(task, work, checks, passing), put_back=self._put_back)
        if outcome.status.final:
            outcome = replace(outcome, conduct=read_conduct(self.evidence.path("")))
        return self._context.coordinator.finish(self._started.attempt, outcome)

    def close(self) -> Popen[bytes] | None:
        with suppress(Exception):  # It still runs only after Ctrl-C, and the jail must go whatever it does.
            self._stop_agent()
        self._watching.close()
        self.evidence.close()
        return self.workplace.close()

    def _start_beside_agent(self, cell: Cell, stack: ExitStack) -> None:
        """What needs the agent's variables. An arm's own servers are part of the agent, and so get them."""
        task, place = self.workplace.task, self.workplace.mcp_socket
        if any(service.gateway for service in task.services):
            start_services(task, cell.jail, cell.environment())
        if servers := self.workplace.mcp_servers():
            for name, server in cell.arm.mcp.items():
                servers[name] = server.model_copy(update={"env": cell.environment() | server.env})
            self._mcp = cell.mcp
            stack.enter_context(
                running(cell.mcp, servers, task, cell.jail, cell.tools, place, lambda: cell.seconds_left)
            )

    def _as_seen(self, task: Task) -> Task:
        return task if self.arm.agent.sees_solution else task.model_copy(update=_SECRET_KEYS)

    def _begin_step(self, task: Task) -> None:
        """A new conversation, with a timeout of its own."""
        self._update_notes()
        self._cell.task, self._cell.turn, self._cell.state = self._as_seen(task), 0, {}
        self._cell.history = []
        self._agent_run.clock.renew_timeout()

    def _user(self) -> User:
        task = self.workplace.task
        if task.user:
            return ModelUser(task.user, task, self._user_model, self._notes)
        return FixedTurns(task.prompts)

    def _stops_after(self, turn: int) -> bool:
        """Whether the jail's processes are killed after this turn."""
        task = self.workplace.task
        if self._mcp or self.arm.arm.http or (self.arm.arm.function and self._in_python):
            return False
        if self._in_python:
            return not task.services
        return turn >= self._user().max_turns and not (task.checked_in_place or task.patch)

    def _before_first_turn(self) -> None:
        began = time.monotonic()
        while self._started.keys and not self._context.models.let_in(
            self._started.attempt, time.monotonic() > began + 2
        ):
            time.sleep(min(0.02 + (time.monotonic() - began) / 10, 0.25))
        self.workplace.mark_start()

    def _is_unmetered(self) -> bool:
        """Returns whether the agent may have asked a model past the gateway."""
        agent, task = self.arm.agent, self.workplace.task
        is_unjailed = not self._context.suites[self.key.suite].tasks[self.key.task].jail.kind.isolated
        if agent.is_offline or not (agent.runs_on_host or is_unjailed or task.jail.allow):
            return not agent.metered
        if not (agent.metered and self._started.keys):
            return True
        is_unjailed |= agent.runs_on_host and not self.arm.arm.http
        handed = holds_provider_key(task.env | self.arm.arm.env, agent.key_variables)
        return handed or (is_unjailed and not self._agent_run.clock.status.has_asked)

    def _update_notes(self) -> None:
        """Adds what the gateway has recorded since the last time."""
        if self._started.keys:
            entries = self._context.models.take_transcript(self._started.attempt)
            self._notes.add_recorded(self._mcp.completed(entries) if self._mcp else entries)

    def _note_tools_never_offered(self) -> None:
        """A misspelt name in `never_calls` would pass in silence."""
        if checks := [each for each in self.workplace.task.checks if isinstance(each, NeverCallsCheck)]:
            offered = self._context.models.offered_tools(self._started.attempt)
            known = [*map(self._mcp.plain_name, offered), *(tool.name for tool in self._mcp.tools())]
            if names := [name for check in checks for name in check.not_among(known)]:
                self._notes.labels.setdefault(NEVER_OFFERED, ", ".join(names))

    def _stop_agent(self) -> None:
        if self._agent_lifespan:
            self._agent_lifespan.close()

    def _store_work(self, answers: Sequence[str]) -> Work:
        """Ends the agent's access to models, and stores all that it left."""
        run, notes, clean = self._agent_run, self._notes, self.evidence.clean
        self._update_notes()
        had_access = self._started.keys and run.clock.started
        if had_access and run.fault is None:
            self._note_tools_never_offered()
        at_gateway = self._context.models.revoke(self._started.attempt) if had_access else None
        at_gateway = self._user_model.close() or at_gateway
        opened, not_as_it_was = self._opened_files()
        fault = fault_of_work(not_as_it_was or at_gateway, run.fault, self.workplace.store_changes())
        if self.evidence.left_out:
            notes.labels[NOT_STORED] = listed(sorted(self.evidence.left_out), 3)
        self.evidence.write_transcript(notes.transcript)
        self._require_room()
        ours = {"waited_seconds": round(run.clock.waited, 3), "cut_replies": run.clock.status.cut_replies}
        return Work(
            answers=tuple(map(clean, answers)),
            seconds=run.clock.seconds if run.clock.started else None,
            fault=self.evidence.clean_fault(fault),
            candidates=tuple(map(clean, notes.candidates)),
            metrics={name: value for name, value in ours.items() if value} | notes.metrics,
            unmetered=run.clock.started and self._is_unmetered(),
            labels={name: clean(word) for name, word in notes.labels.items()},
            claim=notes.claim,
            opened=opened,
            changed=tuple(map(clean, self.workplace.changed)),
            evidence=tuple(name for name in (CHANGES, PATCH, PROTECTED) if self.evidence.path(name).exists()),
        )

    def _opened_files(self) -> tuple[dict[str, str], Fault | None]:
        """Returns what Python code opened, and a fault if an arm with a `ref` read the working tree instead."""
        self._watching.close()
        of_task = self._task_watch.take() if self._task_watch else {}
        opened = {name if name[0] in "/~" else OF_TASK + name: digest for name, digest in of_task.items()}
        watch, arm = self.arm.watch, self.arm.arm
        opened |= watch.take({*self.arm.install.depends.values()}) if watch else {}
        if watch and arm.checkout and (names := not_of_commit(watch.read, arm.checkout)):
            problem = f"it read {listed(names)} from the working tree, and not as it is at '{arm.ref}'"
            return opened, Fault("setup", f"{problem}. Find the file from __file__, or by a relative path.")
        return opened, None

    def _require_room(self) -> None:
        """On a full disk agents and checks fail through no fault of their own."""
        if shutil.disk_usage(self._context.scratch).free < _NEARLY_FULL:
            raise CellFault("cancelled", f"the disk of {self._context.scratch.parent} is full")
