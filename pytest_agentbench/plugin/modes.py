"""What a pytest session is for. `pytest` has the plain mode, and each command that drives a session has its own."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import pytest

from pytest_agentbench.plugin.options import MODE_PLUGIN
from pytest_agentbench.run.messages import ResolvedOptions, RunOptions
from pytest_agentbench.suite.arms import Arm
from pytest_agentbench.suite.suites import Suite, read_suite
from pytest_agentbench.suite.tasks import Task

_CHECK_TRIALS = 3


class Mode:
    """Runs the suite's own arms, with the options of the command line."""

    is_plain: ClassVar[bool] = True
    """Only then do ordinary tests run, and are tasks held out."""
    runs_python_tasks: ClassVar[bool] = True
    runs_agents: ClassVar[bool] = True
    reports: ClassVar[bool] = True
    """Whether the session has gates, and ends in reports."""
    asks_for_cells: ClassVar[bool] = False
    """If so, the collected cells only stand for their tasks, and `more` says which are to run."""

    def options(self, given: RunOptions) -> RunOptions:
        """Returns the options that apply of those that were given."""
        return given

    def suite(self, suite: Suite) -> Suite:
        return suite

    def task(self, task: Task) -> Task:
        return task

    def arms(self, suite: Suite, named: tuple[str, ...], resolved: ResolvedOptions) -> list[Arm]:
        """Returns the arms to collect, of which `--arms` has `named` some or none."""
        if named:
            names = suite.select_arms(named)
            return [suite.arm(name) for name in names] if any(map(suite.has_arm, names)) else []
        if not resolved.earlier:
            return [suite.arm(name) for name in suite.arms]
        earlier = resolved.earlier.get(
            suite.name
        )  # A resumed run goes on with the suites and arms that it has.
        return [suite.arm(name) for name in earlier.arms or suite.arms] if earlier else []

    def trials(self, suite: Suite, given: int | None, resolved: ResolvedOptions) -> int:
        """Returns the trials to collect. A schedule adds the rest."""
        options, earlier = resolved.options, resolved.earlier.get(suite.name)
        if options.auto:
            return 1
        usual = 1 if options.confirm and not options.stop_early else suite.settings.trials
        return given or (earlier and earlier.trials) or resolved.recorded_trials.get(suite.name) or usual

    def more(self, session: pytest.Session) -> bool:
        """Is called when no cell is left. Returns whether it has asked for more."""
        return False


def mode_of(config: pytest.Config) -> Mode:
    return config.pluginmanager.get_plugin(MODE_PLUGIN) or Mode()


class FixedCells(Mode):
    """For a command that chooses the cells, so that neither history nor results may."""

    is_plain = False

    def options(self, given: RunOptions) -> RunOptions:
        return replace(given, stop_early=False, auto=False, confirm=False, reuse=None, replay=None)


class CheckTasks(FixedCells):
    """Runs each task under `oracle`, `idle`, `deleter` and the arms of the suite `cheats`."""

    runs_python_tasks = reports = False

    def __init__(self, cheats: Path | None) -> None:
        self._cheats = cheats

    def options(self, given: RunOptions) -> RunOptions:
        return replace(super().options(given), gates=(), baseline=None)

    def suite(self, suite: Suite) -> Suite:
        models = suite.settings.models | (read_suite(self._cheats).settings.models if self._cheats else {})
        return replace(suite, settings=suite.settings.model_copy(update={"models": models}))

    def task(self, task: Task) -> Task:
        return task.model_copy(update={"user": None, "checks": ()}) if task.needs_model else task

    def arms(self, suite: Suite, named: tuple[str, ...], resolved: ResolvedOptions) -> list[Arm]:
        reference = {name: Arm(name=name, agent=name) for name in ("oracle", "idle", "deleter")}
        cheats = read_suite(self._cheats).arms.values() if self._cheats else ()
        return [*reference.values(), *(arm for arm in cheats if arm.agent not in reference)]

    def trials(self, suite: Suite, given: int | None, resolved: ResolvedOptions) -> int:
        return given or _CHECK_TRIALS


class Regrade(FixedCells):
    """Grades a run's stored work with today's checks."""

    runs_python_tasks = runs_agents = False

    def options(self, given: RunOptions) -> RunOptions:
        return replace(super().options(given), regrade=True)

    def arms(self, suite: Suite, named: tuple[str, ...], resolved: ResolvedOptions) -> list[Arm]:
        """No agent runs, and today's suite may not even have the arm."""
        earlier = resolved.earlier.get(suite.name)
        return [Arm(name=name, agent="idle") for name in (earlier.arms if earlier else ())]

    def trials(self, suite: Suite, given: int | None, resolved: ResolvedOptions) -> int:
        earlier = resolved.earlier.get(suite.name)
        return given or (earlier.trials if earlier else 1)


class OneArm(FixedCells):
    """Collects one trial of one arm."""

    def __init__(self, name: str) -> None:
        self._name = name

    def arms(self, suite: Suite, named: tuple[str, ...], resolved: ResolvedOptions) -> list[Arm]:
        return [suite.arm(self._name)] if suite.has_arm(self._name) else []

    def trials(self, suite: Suite, given: int | None, resolved: ResolvedOptions) -> int:
        return 1
