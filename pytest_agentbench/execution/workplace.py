"""Where a cell runs: its workspace, the agent's jail, and fresh jails for checks."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from subprocess import Popen

from pytest_agentbench.agents.cell import GATEWAY_FORWARD
from pytest_agentbench.agents.mcp import MCP_FORWARD
from pytest_agentbench.agents.notes import Notes
from pytest_agentbench.errors import CellFault
from pytest_agentbench.execution import patches
from pytest_agentbench.execution.context import RunContext
from pytest_agentbench.execution.diff import changed_names, diff_of
from pytest_agentbench.execution.evidence import Evidence
from pytest_agentbench.execution.faults import Phase, fault_of
from pytest_agentbench.execution.prepare.snapshots import commit_all
from pytest_agentbench.execution.protected_files import ProtectedFiles
from pytest_agentbench.execution.task_setup import set_up
from pytest_agentbench.execution.workspace import Changes, FileIndex, Workspace
from pytest_agentbench.jails.inbound import INBOUND, Inbound
from pytest_agentbench.jails.limits import disk_breach
from pytest_agentbench.jails.port_forward import forward_to
from pytest_agentbench.jails.protocol import Jail, JailSpec, PortForward
from pytest_agentbench.jails.proxy import AllowListProxy
from pytest_agentbench.run.messages import StartedAttempt
from pytest_agentbench.store import trees
from pytest_agentbench.store.evidence import CHANGES, DIFF, PROTECTED
from pytest_agentbench.store.hashing import digest
from pytest_agentbench.store.records import CellKey, Fault
from pytest_agentbench.suite.mcp import McpServer
from pytest_agentbench.suite.tasks import Task


class Workplace:
    def __init__(
        self, key: CellKey, started: StartedAttempt, context: RunContext, evidence: Evidence, notes: Notes
    ) -> None:
        self._key, self._started, self._context = key, started, context
        self._evidence, self._notes = evidence, notes
        self._suite = context.suites[key.suite]
        self._folder = context.scratch / f"workspace-{started.attempt}"
        self.mcp_socket = context.scratch / f"mcp{started.attempt}"
        self._protected = context.scratch / f"protected-{started.attempt}.tar"
        """The first grading takes these files as they were, whatever could be stored of them."""
        self._jails, self._jail_folders = ExitStack(), ExitStack()
        self._agent_jail: Jail | None = None
        self._at_start: FileIndex | None = None
        self.task = self._suite.tasks[key.task].task
        self.workspace = Workspace(self._folder, None, self.task)
        self.changes: Changes | None = None
        """From the fixture, once they are stored."""
        self.changed: Sequence[str] = ()
        """The names of the agent's own changes, likewise."""

    def open_workspace(self, task: Task) -> Path:
        """The fixture with the arm's files, or with the stored work that is to be graded."""
        self.workspace = self._context.workspaces.acquire(self._folder, task)
        if self._started.work is None:
            files = self._suite.arms[self._key.arm].files
            own = {name: source for name, source in files.items() if not name.startswith("~/")}
            _lay(own, self._folder)
            if own and task.git != "keep" and (self._folder / ".git").exists():
                commit_all(self._folder)  # Or `git diff` would show what the arm took away.
        else:
            self._evidence.fetch_work()
            self._evidence.unpack(self._evidence.path(CHANGES), self._folder)
        return self._folder

    def open_jail(self, task: Task, workspace: Path) -> Jail:
        """The agent's, with the task's set-up done."""
        self.use(task, workspace)
        arm = self._suite.arms[self._key.arm]
        forwards = {GATEWAY_FORWARD: forward_to(self._context.gateway)} if self._started.keys else {}
        servers = self.mcp_servers()
        if servers or arm.arm.http:
            forwards[INBOUND] = Inbound()
        if servers:
            forwards[MCP_FORWARD] = forward_to(self.mcp_socket)
        mounts = {place: path for server in servers.values() for place, path in server.files.items()}
        mounts |= {**arm.mounts, **arm.agent.mounts(task)}
        jail = self._agent_jail = self.new_jail(mounts, {}, forwards, self._key.arm)
        if self._started.work is None:
            _lay(
                {name[2:]: path for name, path in arm.files.items() if name.startswith("~/")}, jail.spec.home
            )
            if task.jail.workdir or arm.agent.calls_tools or arm.arm.command or arm.arm.function:
                jail.warm_up()
            set_up(task, jail, self._notes)
            if task.patch:
                patches.mark_start(jail)
        return jail

    def patched_jail(self, mounts: Mapping[str, Path], env: Mapping[str, str]) -> Jail:
        """For a task with `patch`: one that is as the agent found its own, but for the agent's patch."""
        trees.remove(self.workspace.path)
        self.workspace.fill()
        jail = self.new_jail(mounts, env, {})
        set_up(self.task, jail, Notes())
        patches.apply(jail, self._evidence.read_patch())
        return jail

    def mcp_servers(self) -> dict[str, McpServer]:
        """Those to start: none for work that is only graded, or for an agent that uses no tool."""
        arm = self._suite.arms[self._key.arm]
        return (
            {**self.task.mcp, **arm.arm.mcp} if self._started.work is None and "mcp" in arm.agent.keys else {}
        )

    def use(self, task: Task, workspace: Path) -> None:
        """Takes the task and workspace that the fixtures gave, which a `conftest.py` may have replaced."""
        self.task = task
        if self.workspace.path != workspace:
            self.workspace = Workspace(workspace, None, task)

    def new_jail(
        self,
        mounts: Mapping[str, Path],
        env: Mapping[str, str],
        forwards: Mapping[str, PortForward],
        arm: str | None = None,
        workspace: Path | None = None,
    ) -> Jail:
        """Only the jail of an `arm` has that arm's programs and project."""
        if allowed := self.task.jail.allow:
            forwards = {
                **forwards,
                "proxy": AllowListProxy(allowed, partial(self._notes.say, "setup", name="proxy")),
            }
        spec = JailSpec(
            self.task.jail,
            workspace or self.workspace.path,
            self._jail_folders.enter_context(self._context.scratch_pool.acquire()),
            mounts=mounts,
            hidden=self._suite.hidden,
            env={**self.task.env, **env},
            path=self._suite.arms[arm].install.path if arm else (),
            forwards=forwards,
            owner=self._context.scratch,
        )
        spec = self._suite.with_layers(spec, self._key.task, arm)
        return self._jails.enter_context(self._suite.tasks[self._key.task].jail.kind(spec))

    def task_folder(self) -> Path:
        """Returns the folder for what all of the task's cells on this machine share."""
        return self._context.scratch / "tasks" / digest(self._key[:2])[:24]

    def protected_files(self) -> ProtectedFiles:
        at_start = self._protected if self._started.work is None else self._evidence.path(PROTECTED)
        return ProtectedFiles(self.task, self.workspace, self._evidence, at_start)

    def mark_start(self) -> None:
        """What changes from here on is the agent's work."""
        self._at_start = self.workspace.snapshot()
        self.protected_files().save_start(Changes.between(self.workspace.at_copy, self._at_start))

    def store_patch(self) -> Fault | None:
        """The agent's jail must still be open. Returns why no patch could be had."""
        assert self._agent_jail is not None
        patch, fault = b"", None
        try:
            patch = patches.take(self._agent_jail)
        except CellFault as error:
            fault = fault_of(Phase.AGENT, error)
        self._evidence.write_patch(patch)
        return fault

    def store_changes(self) -> Fault | None:
        """Returns the limit that the agent's files have passed, if any. Nothing is stored then."""
        if self._at_start is None:
            return None
        try:
            now = self.workspace.snapshot()
            usage = (sum(size for _, size, _, _ in now.values()), len(now))
            if self._agent_jail and (breach := disk_breach(self._agent_jail.spec, usage)):
                raise breach
        except CellFault as error:
            return fault_of(Phase.AGENT, error)
        self.changes = Changes.between(self.workspace.at_copy, now)
        self._evidence.write_changes(CHANGES, self.workspace.path, self.changes)
        own = Changes.between(self._at_start, now)
        self.changed = changed_names(own, self._at_start, now)
        if not self.task.patch:
            self._evidence.write(DIFF, diff_of(self.changed, self.workspace.fixture, self.workspace.path))
        return None

    def diff_so_far(self) -> str:
        if self._at_start is None:
            return ""
        now = self.workspace.snapshot()
        names = changed_names(Changes.between(self._at_start, now), self._at_start, now)
        return diff_of(names, self.workspace.fixture, self.workspace.path)

    def close_jails(self) -> None:
        self._jails.close()

    def close(self) -> Popen[bytes] | None:
        """A large workspace is removed by a process that the caller waits for later."""
        self._jails.close()
        self._jail_folders.close()
        self._protected.unlink(missing_ok=True)
        return self._context.workspaces.release(self._folder)


def _lay(files: Mapping[str, Path | None], root: Path) -> None:
    for name, source in files.items():
        if source:
            trees.lay(source, root, name)
        elif os.path.lexists(root / name):
            trees.remove(trees.make_way(root, name))
