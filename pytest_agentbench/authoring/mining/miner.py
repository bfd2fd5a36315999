"""Makes a row of one commit, by running its tests with and without its fix."""

from __future__ import annotations

import math
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pytest_agentbench.authoring.mining.commits import CommitChange, TaskFolders, instruction_files
from pytest_agentbench.authoring.mining.dataset_format import command_for
from pytest_agentbench.authoring.mining.prompts import GIVES_FIX, PromptWriter
from pytest_agentbench.authoring.mining.runners import Runner, runner_for
from pytest_agentbench.checks.junit import run_tests
from pytest_agentbench.errors import AgentbenchError, CellFault, UserError
from pytest_agentbench.execution.prepare.builds import BuildJail
from pytest_agentbench.execution.prepare.environments import BuiltEnvironment, build_environment
from pytest_agentbench.execution.prepare.snapshots import SnapshotStore
from pytest_agentbench.execution.task_files import TaskFiles
from pytest_agentbench.jails.protocol import JailSpec
from pytest_agentbench.store import trees
from pytest_agentbench.store.hashing import digest, path_hash
from pytest_agentbench.suite.environments import MANIFESTS

_LONGEST_RUN = 900
_SHORTEST_TIMEOUT, _HEADROOM = 30, 10
"""A check gets so many times the time that its tests took, since it runs beside other cells."""


class Dropped(AgentbenchError):
    """A commit gives no task."""

    def __init__(self, why: str, output: str = "", *, for_good: bool = True) -> None:
        self.why, self.output, self.for_good = why, output, for_good


class _TestRun(NamedTuple):
    passed: set[str]
    seconds: float
    output: str


@dataclass
class Miner:
    """Threads may share it."""

    repo: Path
    jail: BuildJail
    build: str | None = None
    tests: str | None = None
    all_tests: bool = False
    ask: Callable[[str, str], str] | None = None
    """A model that writes the prompts."""
    stopping: threading.Event = field(default_factory=threading.Event)
    _failed_builds: dict[str, str] = field(default_factory=dict)

    def row_of(self, commit: str) -> dict[str, object]:
        """Raises `Dropped` if the commit makes no failing test pass."""
        change = CommitChange(self.repo, commit)
        if not change.parents or not change.tests:
            raise Dropped("it changes no test" if change.parents else "it is the first commit")
        if not (change.fix or change.removed):
            raise Dropped("it changes only tests")
        folders = change.folders()
        if not (runner := runner_for(folders.fixture, self.build, self.tests)):
            raise Dropped("it is no Python or Node project, and --tests is not given")
        files = [] if self.all_tests else [name for name in change.tests if runner.runs(name)]
        if not (files or self.all_tests):
            raise Dropped("it changes only data or helpers of tests")
        with tempfile.TemporaryDirectory(dir=self.jail.scratch, ignore_cleanup_errors=True) as scratch:
            frozen = folders._replace(
                fixture=SnapshotStore(Path(scratch), ()).tree(folders.fixture, "fresh").path
            )
            environment, command = (
                self._environment(runner, frozen.fixture, commit),
                command_for(runner.command, files),
            )
            measured = _measure(
                lambda fixed, timeout: self._run(change, frozen, environment, command, fixed, timeout)
            )
        writer = PromptWriter(change)
        prompt, tags = writer.from_model(self.ask) if self.ask else writer.from_message()
        if GIVES_FIX not in tags and writer.quotes_fix(self._instructions):
            tags.append(GIVES_FIX)
        row = {"id": commit[:8], "commit": commit, "tags": tags, "prompt": prompt, "test_files": files}
        return row | runner.as_keys() | measured

    @cached_property
    def _instructions(self) -> str:
        """Today's, which an arm may be given beside the prompt."""
        return "\n".join(
            (self.repo / name).read_text(errors="replace") for name in instruction_files(self.repo)
        )

    def _environment(self, runner: Runner, fixture: Path, commit: str) -> BuiltEnvironment | None:
        if not (spec := runner.environment):
            return None
        key = digest(
            [
                spec.build,
                [path_hash(name) for each in spec.inputs or MANIFESTS for name in sorted(fixture.glob(each))],
            ]
        )
        if key not in self._failed_builds:
            try:
                return build_environment(spec, fixture, self.jail, f"commit {commit[:8]}")
            except UserError as error:
                self._failed_builds[key] = str(error)
        raise Dropped("its environment cannot be built", self._failed_builds[key], for_good=False)

    def _run(
        self,
        change: CommitChange,
        folders: TaskFolders,
        environment: BuiltEnvironment | None,
        command: str,
        fixed: bool,
        timeout: float,
    ) -> _TestRun:
        """Runs the tests as the task's check will."""
        if self.stopping.is_set():
            raise Dropped("it was stopped", for_good=False)
        with tempfile.TemporaryDirectory(dir=self.jail.scratch, ignore_cleanup_errors=True) as scratch:
            workspace, hidden = Path(scratch, "workspace"), Path(scratch, "validation")
            trees.copy_folder(folders.fixture, workspace)
            trees.lay(folders.validation, hidden)
            if fixed:
                trees.lay(folders.solution, workspace)
                for name in change.removed:
                    trees.remove(trees.make_way(workspace, name))
            spec = JailSpec(
                self.jail.settings,
                workspace,
                Path(scratch),
                mounts={"/validation": hidden},
                hidden=self.jail.hidden,
                env={"AGENTBENCH_VALIDATION": "/validation"},
                owner=self.jail.scratch,
            )
            packages = TaskFiles((folders.fixture, folders.solution, hidden), "", (), ()).packages
            with self.jail.chosen.kind(environment.added_to(spec) if environment else spec) as jail:
                began = time.monotonic()
                try:
                    results, done = run_tests(jail, command, timeout, packages)
                except CellFault as fault:
                    raise Dropped("its tests cannot be run", fault.detail, for_good=False) from None
        return _TestRun(
            set() if done.timed_out else set(results.passed), time.monotonic() - began, done.output
        )


def _measure(run: Callable[[bool, float], _TestRun]) -> dict[str, object]:
    """Most commits are dropped after two runs. The others have three with the fix, and two without."""
    after = [run(True, _LONGEST_RUN)]
    if not after[0].passed:
        raise Dropped("none of its tests passes", after[0].output)
    before = [run(False, _timeout(after))]
    if after[0].passed <= before[0].passed:
        raise Dropped("its tests pass without it")
    after += [run(True, _timeout(after)) for _ in range(2)]
    before.append(run(False, _timeout(after)))
    steady = set.intersection(*(each.passed for each in after))
    if not (mended := steady - before[0].passed - before[1].passed):
        raise Dropped("its tests are flaky")
    kept = steady & before[0].passed & before[1].passed
    return {"check_timeout": _timeout(after), "fail_to_pass": sorted(mended), "pass_to_pass": sorted(kept)}


def _timeout(runs: Sequence[_TestRun]) -> int:
    return max(_SHORTEST_TIMEOUT, math.ceil(_HEADROOM * max(each.seconds for each in runs)))
