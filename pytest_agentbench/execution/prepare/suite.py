"""Makes a suite's chosen tasks and arms ready to run: copied, fingerprinted, installed and given a jail."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pytest_agentbench.agents.cell import ARM_SKILLS
from pytest_agentbench.agents.mcp import require_sdk
from pytest_agentbench.agents.protocol import Agent, Install
from pytest_agentbench.errors import Unavailable, UserError
from pytest_agentbench.execution.file_watch import FileWatch
from pytest_agentbench.execution.grading import rubrics_of
from pytest_agentbench.execution.prepare import inputs, refs
from pytest_agentbench.execution.prepare.arm_project import ArmProject, prepare_project
from pytest_agentbench.execution.prepare.arm_setup import build_arm
from pytest_agentbench.execution.prepare.builds import BuildJail
from pytest_agentbench.execution.prepare.environments import BuiltEnvironment, build_environment
from pytest_agentbench.execution.prepare.project_files import project_files, repository_of
from pytest_agentbench.execution.prepare.secrets import secrets_of_arm, secrets_of_task
from pytest_agentbench.execution.prepare.snapshots import Snapshot, SnapshotStore
from pytest_agentbench.gateway.routes import Route, key_variables_of, secrets_of
from pytest_agentbench.jails.choice import Chosen, JailChoice
from pytest_agentbench.jails.protocol import JailSpec
from pytest_agentbench.redaction import Redactor, is_secret_name, secrets_in
from pytest_agentbench.run.calls import ControllerCalls
from pytest_agentbench.run.messages import ArmAccess
from pytest_agentbench.store import fingerprint
from pytest_agentbench.store.git import state_of
from pytest_agentbench.store.hashing import digest
from pytest_agentbench.store.records import NANO, ArmInfo, Inventory, TaskInfo
from pytest_agentbench.store.source_files import code_behind, files_in
from pytest_agentbench.suite.arms import Arm, Mount
from pytest_agentbench.suite.discovery import SUITE_FILE
from pytest_agentbench.suite.fields import Place
from pytest_agentbench.suite.headers import require_headers, variables_in, with_variables
from pytest_agentbench.suite.mcp import McpServer
from pytest_agentbench.suite.suites import Suite
from pytest_agentbench.suite.tasks import Step, Task

_TREES = ("fixture", "validation", "solution")


@dataclass(frozen=True)
class PreparedTask:
    task: Task
    """Its folders are the frozen ones."""
    info: TaskInfo
    jail: Chosen
    environment: BuiltEnvironment | None = None


@dataclass(frozen=True)
class PreparedArm:
    arm: Arm
    info: ArmInfo
    agent: Agent
    install: Install
    watch: FileWatch | None
    """For an agent that runs in this process."""
    access: ArmAccess
    mounts: Mapping[str, Path]
    files: Mapping[str, Path | None]
    """Into the home (`~/...`) and the workspace. None takes a file away."""
    project: ArmProject | None = None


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
    not_of_project: Sequence[Path] = ()
    """The folders of runs and caches."""
    inventories: dict[str, Inventory] = field(default_factory=dict)
    tasks: dict[str, PreparedTask] = field(default_factory=dict)
    arms: dict[str, PreparedArm] = field(default_factory=dict)
    routes: dict[str, Route] = field(default_factory=dict)
    side_routes: dict[str, Route] = field(default_factory=dict)
    """Those of judges and simulated users."""

    def __post_init__(self) -> None:
        self.hidden = (self.root, *self.secrets)
        self._snapshots = SnapshotStore(self.scratch / "frozen", self.secrets)
        self._environments: dict[object, BuiltEnvironment] = {}
        self._scripts: dict[str, str | None] = {}
        self._model_hashes: dict[str, str] = {}
        self._redactors: dict[str, Redactor] = {}
        self._arms_with_secrets: set[str] = set()
        self.redactor = Redactor([*secrets_in(os.environ), *secrets_of(self.suite.settings.models.values())])

    def at_ref(self, arm: Arm) -> Arm:
        """The arm as its `ref` has it, if it has one. What no jail may see is hidden in that commit too."""
        self.suite, arm = refs.at_ref(self.suite, arm, self.scratch)
        if arm.checkout:
            self._snapshots.hide(map(arm.checkout.place_of, self.secrets))
        return arm

    def add_task(self, task: Task, place: Place, code: fingerprint.TaskCode, *, judged: bool = False) -> None:
        """`judged` says that a Python task takes the `judge` fixture."""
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
            checked=bool(task.required_checks or code.source),
            checks=task.check_names,
            score_range=task.score_range,
            checked_in_place=task.checked_in_place,
            rubrics=rubrics_of(task),
            fixture=frozen["fixture"].hash[:24] if "fixture" in frozen else None,
        )
        hashes = {name: tree.hash for name, tree in frozen.items()}
        if environment := self._environment_of(task, jail, place):
            hashes["environment"] = environment.hash
        judges = self._judges_of(task, judged)
        for name in judges:
            self.add_side_model(name, place)
        models = {
            fingerprint.JUDGES: sorted(map(self.model_hash, judges)) or None,
            "user's model": task.user and self.model_hash(task.user.model),
        }
        info = fingerprint.of_task(info, task, hashes, code, (jail.name, jail.kind), models)
        if secrets := secrets_of_task(task):
            self.redactor = self.redactor.with_secrets(secrets)
        self.tasks[task.id] = PreparedTask(task, info, jail, environment)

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
            require_headers(arm.http.headers, "service")
        self._refuse_unusable_keys(arm, kind)
        as_written, of_host = refs.as_written(arm), variables_in(arm.env)
        if unset := [name for name, value in of_host.items() if not value]:
            raise Unavailable(f"set {unset[0]}, which the 'env' of arm '{arm.name}' names")
        arm = arm.model_copy(update={"env": with_variables(arm.env)})
        agent = kind(arm)
        routes = {role: self._route(name, arm.place) for role, name in arm.roles.items()}
        models = [*self.suite.settings.models.values(), *(route.model for route in routes.values())]
        agent.key_variables = key_variables_of(models)
        tasks = [prepared.task for prepared in self.tasks.values()]
        watch = self._watch(arm) if kind.runs_on_host and not arm.http else None
        with watch.watching() if watch else nullcontext():
            install = agent.install(routes, tasks, trials)
        if not agent.takes_history and (task := next((task for task in tasks if task.history), None)):
            fix = "Put {{ messages }} in its 'body'" if arm.http else "Choose another agent"
            raise arm.place.error(
                f"arm '{arm.name}' cannot be given the 'history' of task '{task.id}'. {fix}, or deselect the task."
            )
        try:
            files = {
                place: self._snapshots.mount(Mount(path=path)) for place, path in arm.files.items() if path
            }
            files |= {ARM_SKILLS: self._snapshots.mount(Mount(path=arm.skills))} if arm.skills else {}
            project = self._project_of(arm)
            mounts = {place: self._snapshots.mount(mount) for place, mount in arm.mounts.items()}
        except UserError as error:
            if arm.ref:
                fix = "If this change mends that, there is no control for it: run its own arm alone, and merge it."
                raise UserError(f"arm '{arm.name}' cannot run at '{arm.ref}': {error}\n{fix}") from None
            raise arm.place.error(f"arm '{arm.name}': {error}") from None
        depends = dict(install.depends)
        for path in arm.depends:
            depends |= files_in(path, os.path.relpath(path, arm.place.file.parent))
        jails = {prepared.jail.kind for prepared in self.tasks.values()}
        found = inputs.inventories(arm, kind, install, jails, lambda: self._repository, self.not_of_project)
        found |= project.inventories if project else {}
        hashes = {name: digest(inventory)[:16] for name, inventory in found.items()}
        self.inventories |= {hashes[name]: inventory for name, inventory in found.items()}
        contents = fingerprint.ArmContents(
            inputs=hashes,
            services=inputs.services(arm, kind, tasks),
            agent=kind,
            sees_solution=kind.sees_solution,
            files={place: files[place].hash if place in files else "" for place in (*arm.files, *files)},
            mounts={place: frozen.hash for place, frozen in mounts.items()},
            models={role: (route.model, self._scripts[route.name]) for role, route in routes.items()},
            content=install.content,
            parts={
                **install.parts,
                **(project.parts if project else {}),
                **{f"variable {name}": value for name, value in of_host.items() if not is_secret_name(name)},
            },
            depends=depends,
        )
        info = ArmInfo(
            arm.name,
            agent=arm.kind,
            version=install.version,
            models=arm.roles,
            matrix=arm.in_matrix,
            factors=arm.factors,
            git=state_of(arm.checkout.repository, arm.checkout.commit, arm.ref) if arm.checkout else None,
        )
        shown = {place: frozen.path for place, frozen in mounts.items()}
        laid = {place: frozen.path for place, frozen in files.items()}
        if arm.setup:
            settings = self.suite.settings.jail.model_copy(
                update=dict.fromkeys(("workdir", "user", "compose"))
            )
            chosen = self.jails.choose(self.suite.settings.jail)
            jail = BuildJail(chosen, chosen.kind.prepare(settings, self.hidden), self.hidden, self.scratch)
            try:
                shown, home = build_arm(arm, mounts, install, jail)
            except UserError as error:
                raise arm.place.error(str(error)) from None
            laid = {"~/": home} | laid
        # A regrade's arms are stand-ins with nothing but their names.
        written = self.suite.arm(arm.name) if self.suite.has_arm(arm.name) else arm
        if secrets := [*secrets_of_arm(written), *secrets_of_arm(as_written)]:
            self.redactor = self.redactor.with_secrets(secrets)
            self._arms_with_secrets.add(arm.name)
        self.arms[arm.name] = PreparedArm(
            arm=arm,
            info=fingerprint.of_arm(info, as_written, contents),
            agent=agent,
            install=install,
            watch=watch,
            access=ArmAccess(
                routes,
                None if arm.budget is None else int(arm.budget * NANO),
                arm.max_turns,
                self.redactor.secrets,
                kind.varies,
            ),
            mounts={
                **install.mounts,
                **shown,
                **{place: path for place, path in laid.items() if place[0] == "/"},
            },
            files={place: laid.get(place) for place in (*laid, *arm.files) if place[0] != "/"},
            project=project,
        )

    def add_side_model(self, name: str, place: Place) -> None:
        if name not in self.side_routes:
            if lack := self.controller.missing_key(self.suite.model(name, place)):
                raise Unavailable(lack)
            self.side_routes[name] = self._route(name, place)

    def with_layers(self, spec: JailSpec, task: str, arm: str | None) -> JailSpec:
        """Returns the spec with the task's environment, and for an agent's jail with its arm's project too."""
        ready = self.tasks[task]
        spec = ready.environment.added_to(spec) if ready.environment else spec
        project = self.arms[arm].project if arm else None
        return project.added_to(spec, ready.jail.name) if project else spec

    def redactor_for(self, arm: str) -> Redactor:
        """Returns one that puts back this arm's secrets, where arms have several under one name."""
        if arm not in self._redactors:
            self._redactors[arm] = self.redactor.with_secrets(self.arms[arm].access.secrets)
        return self._redactors[arm]

    def exposes_secret(self, task: str, arm: str) -> bool:
        """Whether the suite gives this cell a secret, or its agent runs where it can read the host's."""
        prepared, own = self.tasks[task], self.arms[arm]
        is_on_host = not prepared.jail.kind.isolated or (own.agent.runs_on_host and not own.arm.http)
        return is_on_host or arm in self._arms_with_secrets or bool(secrets_of_task(prepared.task))

    def model_hash(self, name: str) -> str:
        """Of all that decides a model's replies."""
        if name not in self._model_hashes:
            model = fingerprint.with_defaults_of(self.began_in, self.suite.model(name, self.suite.place()))
            script = _script_hash(model.script) if model.script else None
            self._model_hashes[name] = fingerprint.of_model(model, name, script)
        return self._model_hashes[name]

    @cached_property
    def task_watch(self) -> FileWatch:
        """Notes the data files that Python tasks open. Their code is in their fingerprints."""
        return FileWatch(self.root, self._repository or self.root, self.not_of_project, with_code=False)

    @cached_property
    def _repository(self) -> Path | None:
        return repository_of(self.suite.folder)

    def _environment_of(self, task: Task, jail: Chosen, place: Place) -> BuiltEnvironment | None:
        if task.environment is None:
            return None
        fixture = task.fixture if isinstance(task.fixture, Path) else None
        if (key := (task.environment, fixture, jail.name, task.jail.image)) not in self._environments:
            built_in = BuildJail(jail, task.jail, self.hidden, self.scratch)
            try:
                self._environments[key] = build_environment(
                    task.environment, fixture, built_in, f"task '{task.id}'"
                )
            except UserError as error:
                raise place.error(str(error)) from None
        return self._environments[key]

    def _project_of(self, arm: Arm) -> ArmProject | None:
        if not arm.shows_project:
            return None
        suites = {path for path in self.secrets if (path / SUITE_FILE).is_file()}
        without = [*self.not_of_project, *(path for path in self.secrets if path not in suites)]
        files = project_files(arm, self._repository or self.root, without, to_show=True)
        jails = [
            BuildJail(each.jail, each.task.jail, self.hidden, self.scratch) for each in self.tasks.values()
        ]
        return prepare_project(arm, files, self._snapshots, jails)

    def _refuse_unusable_keys(self, arm: Arm, kind: type[Agent]) -> None:
        if arm.environment and arm.python:
            raise arm.place.error(
                f"arm '{arm.name}': a 'python' arm runs with the packages beside pytest. Remove its"
                " 'environment', or make it a 'function' arm."
            )
        if arm.skills and not kind.runs_programs:
            raise arm.place.error(
                f"arm '{arm.name}': a '{arm.kind}' agent cannot honour 'skills'. Remove it."
            )

    def _watch(self, arm: Arm) -> FileWatch:
        project = arm.checkout.folder if arm.checkout else self._repository or self.root
        return FileWatch(arm.root, project, self.not_of_project)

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
        require_sdk(servers)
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
