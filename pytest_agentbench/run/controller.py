"""The controller's side of a session: what workers may ask before, during and after the plan."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePosixPath

from pytest_agentbench.errors import UserError
from pytest_agentbench.gateway.routes import Route, missing_key, replayed_route, resolve_route
from pytest_agentbench.run import compatibility
from pytest_agentbench.run.cell_queue import CellQueue, ScheduleQueue
from pytest_agentbench.run.coordinator import Coordinator
from pytest_agentbench.run.due import due_to_regrade, due_to_run
from pytest_agentbench.run.messages import OpenedRun, Plan, ResolvedOptions, RunOptions
from pytest_agentbench.run.run_folder import RunFolder
from pytest_agentbench.run.scratch import Scratch
from pytest_agentbench.store import trees
from pytest_agentbench.store.evidence import fixture_path
from pytest_agentbench.store.recordings import Recordings
from pytest_agentbench.store.results import Results, read_results
from pytest_agentbench.suite.models import Model
from pytest_agentbench.text import listed


class Controller:
    """Every worker collects for itself and proposes the same plan. The first one opens the run."""

    def __init__(self, options: Callable[[], RunOptions]) -> None:
        self._options = options
        self._lock = threading.RLock()
        self._recordings: Recordings | None = None
        self._scratch: Scratch | None = None
        self._resolved: ResolvedOptions | None = None
        self._routes: dict[tuple[str, str], Route] = {}
        self.folder: RunFolder | None = None
        self.plan: Plan | None = None
        self.opened: OpenedRun | None = None
        self.coordinator: Coordinator | None = None
        self.baseline: Results | None = None
        self.refusal: str | None = None
        self.header_lines: dict[str, None] = {}

    def resolve_options(self) -> ResolvedOptions:
        with self._lock:
            if self._resolved is None:
                self.folder = RunFolder(self._options())
                resolved = self.folder.resolved()
                if replay := self.folder.options.replay:
                    self._recordings = Recordings(replay, self.scratch())
                    resolved = replace(resolved, recorded_trials=self._recordings.trials())
                self._resolved = resolved
                if baseline := self.folder.options.baseline:
                    self.baseline = read_results(baseline)
            return self._resolved

    def scratch(self) -> Path:
        with self._lock:
            self._scratch = self._scratch or Scratch()
            return self._scratch.path

    def missing_key(self, model: Model) -> str | None:
        """Keys are needed where the gateway is, and nowhere else."""
        return None if self._recordings else missing_key(model)

    def route(self, name: str, model: Model, origin: Path) -> Route:
        """Resolved once, so that every worker has the same price and none loads the table.

        `origin` is the folder that the caller started in, which may be on another machine.
        """
        if model.script and model.script.is_relative_to(origin):
            here = Path.cwd() / model.script.relative_to(origin)  # The gateway reads the script itself.
            model = model.model_copy(update={"script": here}) if here.exists() else model
        with self._lock:
            if (key := (name, model.model_dump_json())) not in self._routes:
                self._routes[key] = (replayed_route if self._recordings else resolve_route)(name, model)
            return self._routes[key]

    def add_header_lines(self, lines: list[str]) -> None:
        self.header_lines |= dict.fromkeys(lines)

    def refuse(self, message: str) -> None:
        self.refusal = self.refusal or message

    def propose(self, plan: Plan) -> OpenedRun:
        scratch = self.scratch()
        with self._lock:
            assert self.folder is not None
            if self.plan and self.coordinator:
                for ours, theirs in zip(self.plan.suites, plan.suites, strict=False):
                    if changes := list(compatibility.differences(ours.info, theirs.info)):
                        raise UserError(f"workers disagree on {listed(changes)}. Give all the same files.")
                assert self.opened is not None
                return self.opened
            journal, path = self.folder.open(plan), self.folder.path
            coordinator = Coordinator(journal, path, scratch, self._recordings)
            due = (due_to_regrade if self.folder.options.regrade else due_to_run)(journal, path, plan)
            coordinator.take_on(plan, due)
            for name, suite in journal.suites().items() if due.runs_agents else ():
                if plan.grows:
                    coordinator.handout.queues[name] = CellQueue()
                elif suite.schedule and any(key.suite == name for key in plan.cells):
                    coordinator.handout.queues[name] = ScheduleQueue(
                        journal, suite, plan.cells, self.baseline
                    )
            reused = sum(bool(slot.reused_from and slot.needed) for slot in journal.slots().values())
            done, is_scheduled = frozenset(plan.cells.keys() - due.cells), bool(coordinator.handout.queues)
            self.opened = OpenedRun(path, done, frozenset(), is_scheduled, reused)
            self.plan, self.coordinator = plan, coordinator
            names = {
                task.fixture for suite in plan.suites for task in suite.info.tasks.values() if task.fixture
            }
            wanted = frozenset(name for name in names if not (path / fixture_path(name)).exists())
            return replace(self.opened, wanted_fixtures=wanted)

    def extend(self, plan: Plan) -> None:
        """Adds the arms and cells of a further plan to a run that `grows`."""
        assert self.folder is not None
        assert self.coordinator is not None
        due = due_to_run(self.folder.open(plan), self.folder.path, plan)
        self.coordinator.take_on(plan, due)
        for name, queue in self.coordinator.handout.queues.items():
            queue.add([key for key in plan.cells if key.suite == name and key in due.cells])

    def store(self, name: PurePosixPath, offset: int, data: bytes) -> None:
        """Takes a piece of a file from a worker that cannot see the run's folder. An empty piece ends it."""
        assert self.folder is not None
        with self._lock:
            target = trees.make_way(self.folder.path, str(name))
        draft = target.with_name(target.name + ".part")
        with draft.open("ab" if offset else "wb") as file:
            file.write(data)
        if not data:
            draft.replace(target)

    def fetch(self, name: PurePosixPath, offset: int, size: int) -> bytes:
        assert self.folder is not None
        try:
            with (self.folder.path / name).open("rb") as file:
                file.seek(offset)
                return file.read(size)
        except FileNotFoundError:
            return b""

    def close(self) -> None:
        if self.folder:
            self.folder.close()
        if self._scratch:
            self._scratch.close()
            self._scratch = None
