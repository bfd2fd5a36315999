"""Makes a suite's chosen tasks and arms ready to run: copied, fingerprinted, installed and given a jail."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_agentbench.agents.mcp import require_sdk
from pytest_agentbench.agents.protocol import Agent, Install
from pytest_agentbench.errors import Unavailable, UserError
from pytest_agentbench.execution.grading import rubrics_of
from pytest_agentbench.execution.prepare import refs
from pytest_agentbench.execution.prepare.arm_setup import build_arm
from pytest_agentbench.execution.prepare.snapshots import Snapshot, SnapshotStore
from pytest_agentbench.gateway.routes import Route, secrets_of
from pytest_agentbench.jails.choice import Chosen, JailChoice
from pytest_agentbench.run.calls import ControllerCalls
from pytest_agentbench.run.messages import ArmAccess
from pytest_agentbench.store import fingerprint
from pytest_agentbench.store.records import NANO, ArmInfo, TaskInfo
from pytest_agentbench.store.source_files import code_behind, files_in
from pytest_agentbench.suite.arms import Arm, Mount
from pytest_agentbench.suite.fields import Place
from pytest_agentbench.suite.headers import required_secrets
from pytest_agentbench.suite.mcp import McpServer
from pytest_agentbench.suite.suites import Suite
from pytest_agentbench.suite.tasks import Step, Task
from pytest_agentbench.text import Redactor, likely_secrets

_TREES = ("fixture", "validation", "solution")


@dataclass(frozen=True)
class PreparedTask:
    task: Task
    """Its folders are the frozen ones."""
    info: TaskInfo
    jail: Chosen


@dataclass(frozen=True)
class PreparedArm:
    arm: Arm
    info: ArmInfo
    agent: Agent
    install: Install
    access: ArmAccess
    mounts: Mapping[str, Path]
    files: Mapping[str, Path]
    """Into the home (`~/...`) and the workspace."""


@dataclass
class PreparedSuite:
    suite: Suite
    scratch: Path
    root: Path
    """The project. No jail shows it where it lies, but a copy without the secrets may be mounted."""
    secrets: Sequence[Path]
    jails: JailChoice
    controller: ControllerCalls
    began_in: int
    """The format whose defaults the run keeps."""
    tasks: dict[str, PreparedTask] = field(default_factory=dict)
    arms: dict[str, PreparedArm] = field(default_factory=dict)
    routes: dict[str, Route] = field(default_factory=dict)
    side_routes: dict[str, Route] = field(default_factory=dict)
    """Those of judges and simulated users."""

    def __post_init__(self) -> None:
        self.hidden = (self.root, *self.secrets)
        self._snapshots = SnapshotStore(self.scratch / "frozen", self.secrets)
        self._scripts: dict[str, str | None] = {}
        self._model_hashes: dict[str, str] = {}
        self.redactor = Redactor(
            [*likely_secrets(os.environ), *secrets_of(self.suite.settings.models.values())]
        )

    def at_ref(self, arm: Arm) -> Arm:
        """The arm as its `ref` has it, if it has one. What no jail may see is hidden in that commit too."""
        self.suite, arm = refs.at_ref(self.suite, arm, self.scratch)
        if arm.checkout:
            self._snapshots.hide(map(arm.checkout.place_of, self.secrets))
        return arm

    def add_task(self, task: Task, place: Place, source: str | None = None, *, judged: bool = False) -> None:
        """`source` is a Python task's code, and `judged` says that it takes the `judge` fixture."""
        task = fingerprint.with_defaults_of(self.began_in, task)
        try:
            jail = self.jails.choose(task.jail)
        except UserError as error:
            raise place.error(str(error)) if task.jail.image or task.jail.dockerfile else error from None
        frozen = self._frozen_trees(task, task.git)
        steps = tuple(
            step.model_copy(update={name: tree.path for name, tree in self._frozen_trees(step, None).items()})
            for step in task.steps
        )
        if task.mcp or steps:
            task = task.model_copy(update={"mcp": self._frozen_servers(task.mcp, place), "steps": steps})
        answers = [tree for tree in (task.validation, task.solution) if isinstance(tree, Path)]
        settings = jail.kind.prepare(task.jail, [*self.hidden, *answers])
        if described := jail.kind.describe_image(settings):
            jail = jail._replace(version=f"{jail.version}, {described}")
        task = task.model_copy(update={name: tree.path for name, tree in frozen.items()} | {"jail": settings})
        info = TaskInfo(
            id=task.id,
            tags=task.tags,
            group=task.group,
            checked=bool(task.checks or source),
            score_range=task.score_range,
            checked_in_place=task.checked_in_place,
            rubrics=rubrics_of(task),
            fixture=frozen["fixture"].hash[:24] if "fixture" in frozen else None,
        )
        hashes = {name: tree.hash for name, tree in frozen.items()}
        judges = self._judges_of(task, judged)
        for name in judges:
            self.add_side_model(name, place)
        models = {
            fingerprint.JUDGES: sorted(map(self.model_hash, judges)) or None,
            "user's model": task.user and self.model_hash(task.user.model),
        }
        info = fingerprint.of_task(info, task, hashes, source, (jail.name, jail.kind), models)
        self.tasks[task.id] = PreparedTask(task, info, jail)

    def add_arm(self, arm: Arm, kind: type[Agent], trials: int) -> None:
        arm = fingerprint.with_defaults_of(self.began_in, arm)
        arm = arm.model_copy(update={"root": arm.checkout.place_of(self.root) if arm.checkout else self.root})
        arm = arm.model_copy(update={"mcp": self._frozen_servers(arm.mcp, arm.place)})
        served = next((name for name, prepared in self.tasks.items() if prepared.task.mcp), None)
        if served and kind.needs_model and "mcp" not in kind.keys:
            raise arm.place.error(
                f"arm '{arm.name}': {arm.kind} cannot use the MCP servers of task '{served}'. Choose another"
                " agent, or deselect the task."
            )
        if arm.http:
            self.redactor = self.redactor.with_secrets(required_secrets(arm.http.headers, "service"))
        agent = kind(arm)
        routes = {role: self._route(name, arm.place) for role, name in arm.roles.items()}
        install = agent.install(routes, [prepared.task for prepared in self.tasks.values()], trials)
        try:
            files = {place: self._snapshots.mount(Mount(path=path)) for place, path in arm.files.items()}
            mounts = {place: self._snapshots.mount(mount) for place, mount in arm.mounts.items()}
        except UserError as error:
            raise arm.place.error(f"arm '{arm.name}': {error}") from None
        depends = dict(install.depends)
        for path in arm.depends:
            depends |= files_in(path, os.path.relpath(path, arm.place.file.parent))
        contents = fingerprint.ArmContents(
            agent=kind,
            sees_solution=kind.sees_solution,
            files={place: frozen.hash for place, frozen in files.items()},
            mounts={place: frozen.hash for place, frozen in mounts.items()},
            models={role: (route.model, self._scripts[route.name]) for role, route in routes.items()},
            content=install.content,
            parts=install.parts,
            depends=depends,
        )
        info = ArmInfo(
            arm.name,
            agent=arm.kind,
            version=install.version,
            models=arm.roles,
            matrix=arm.in_matrix,
            factors=arm.factors,
        )
        shown = {place: frozen.path for place, frozen in mounts.items()}
        laid = {place: frozen.path for place, frozen in files.items()}
        if arm.setup:
            settings = self.suite.settings.jail
            shown, home = build_arm(
                arm, mounts, install, self.jails.choose(settings), settings, self.hidden, self.scratch
            )
            laid = {"~/": home} | laid
        secrets = tuple(likely_secrets(arm.env))
        self.redactor = self.redactor.with_secrets(secrets)
        self.arms[arm.name] = PreparedArm(
            arm=arm,
            info=fingerprint.of_arm(info, arm, contents),
            agent=agent,
            install=install,
            access=ArmAccess(
                routes,
                None if arm.budget is None else int(arm.budget * NANO),
                arm.max_turns,
                secrets,
                kind.varies,
            ),
            mounts={
                **install.mounts,
                **shown,
                **{place: path for place, path in laid.items() if place[0] == "/"},
            },
            files={place: path for place, path in laid.items() if place[0] != "/"},
        )

    def add_side_model(self, name: str, place: Place) -> None:
        if name not in self.side_routes:
            if lack := self.controller.missing_key(self.suite.model(name, place)):
                raise Unavailable(lack)
            self.side_routes[name] = self._route(name, place)

    def model_hash(self, name: str) -> str:
        """Of all that decides a model's replies."""
        if name not in self._model_hashes:
            model = fingerprint.with_defaults_of(self.began_in, self.suite.model(name, self.suite.place()))
            script = _script_hash(model.script) if model.script else None
            self._model_hashes[name] = fingerprint.of_model(model, name, script)
        return self._model_hashes[name]

    def _frozen_trees(self, owner: Task | Step, git: str | None) -> dict[str, Snapshot]:
        return {
            name: self._snapshots.tree(
                tree or {},
                git if name == "fixture" else None,
                [getattr(owner, other) for other in _TREES if other != name],
            )
            for name in _TREES
            if (tree := getattr(owner, name)) or (name == "fixture" and git)
        }

    def _frozen_servers(self, servers: Mapping[str, McpServer], place: Place) -> dict[str, McpServer]:
        if secrets := require_sdk(servers):
            self.redactor = self.redactor.with_secrets(secrets)
        frozen = {}
        for name, server in servers.items():
            try:
                files = {
                    at: self._snapshots.mount(Mount(path=path)).path for at, path in server.files.items()
                }
            except UserError as error:
                raise place.error(f"MCP server '{name}': {error}") from None
            frozen[name] = server.model_copy(update={"files": files})
        return frozen

    def _judges_of(self, task: Task, judged: bool) -> set[str]:
        """A check of the user's own may ask the suite's judge without saying so."""
        default = self.suite.settings.judge
        names = {name or default for check in task.checks for name in check.judge_models}
        if default and (judged or any(code_behind(type(check)) for check in task.checks)):
            names.add(default)
        return set(filter(None, names))

    def _route(self, name: str, place: Place) -> Route:
        if name not in self.routes:
            model = fingerprint.with_defaults_of(self.began_in, self.suite.model(name, place))
            self._scripts[name] = _script_hash(model.script) if model.script else None
            try:
                self.routes[name] = self.controller.route(name, model, Path.cwd())
            except UserError as error:
                where = self.suite.place("models", name) if name in self.suite.settings.models else place
                raise error if error.file else where.error(str(error)) from None
            self.redactor = self.redactor.with_secrets(secrets_of([model]))
        return self.routes[name]


def require_keys_and_programs(suite: Suite, arms: Sequence[Arm], controller: ControllerCalls) -> None:
    for program in suite.settings.needs:
        if not shutil.which(program):
            raise Unavailable(f"it needs the program '{program}'. Install it, and put it on PATH")
    for arm in arms:
        for name in arm.roles.values():
            if lack := controller.missing_key(suite.model(name, arm.place)):
                raise Unavailable(lack)


def _script_hash(path: Path) -> str:
    from pytest_agentbench.gateway.scripted.script import script_hash

    return script_hash(path)
