"""The pytest session behind an `Experiment`. It has a process of its own, and runs the cells that it is asked for."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

import pytest

from pytest_agentbench.analysis.gates.checking import gate_arms
from pytest_agentbench.errors import AgentbenchError, UserError, suggest
from pytest_agentbench.plugin.added_arms import ADDED_ARMS
from pytest_agentbench.plugin.modes import FixedCells
from pytest_agentbench.plugin.session import run_pytest
from pytest_agentbench.plugin.state import CONTROLLER
from pytest_agentbench.plugin.suite_plan import plan_of
from pytest_agentbench.run import order
from pytest_agentbench.run.messages import Plan, ResolvedOptions
from pytest_agentbench.store.records import CellKey
from pytest_agentbench.suite.arms import Arm
from pytest_agentbench.suite.suites import MAX_CELLS, Suite


class Driven(FixedCells):
    """Each request is the name of a method and its arguments. Each reply is a value, or an error to raise."""

    asks_for_cells = True

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._reply: object = None

    def arms(self, suite: Suite, named: tuple[str, ...], resolved: ResolvedOptions) -> list[Arm]:
        return [Arm(name="any", agent="idle")]

    def trials(self, suite: Suite, given: int | None, resolved: ResolvedOptions) -> int:
        return 1

    def pytest_runtest_logfinish(self) -> None:
        if self._pipe.poll():  # It sends nothing while cells run, so it has gone.
            self._session.shouldstop = "the program that drives the experiment has ended"

    def more(self, session: pytest.Session) -> bool:
        arms = session.config.stash[ADDED_ARMS]
        self._session, self._arms, self._controller = session, arms, session.config.stash[CONTROLLER]
        self._entry, *others = (
            each for each in arms.registry.entries.values() if each.suite.name in arms.suites
        )
        if others:
            self._pipe.send(UserError("an experiment takes one suite. Name its suite.yaml."))
            return False
        self._prepared, reply = arms.suites[self._entry.suite.name], self._reply
        while True:
            try:
                self._pipe.send(reply)
                name, arguments = self._pipe.recv()
            except (EOFError, OSError):
                return False
            try:
                reply = getattr(self, name)(*arguments)
            except AgentbenchError as error:
                reply = error
            if name == "run" and not isinstance(reply, Exception):
                self._reply = reply
                return True

    def describe(self) -> tuple[Any, ...]:
        assert self._controller.folder is not None
        tags = {name: prepared.task.tags for name, prepared in self._prepared.tasks.items()}
        return self._controller.folder.path, self._entry.suite.name, tags

    def add_arm(self, name: str, keys: Mapping[str, object]) -> None:
        self._arms.define(self._entry.suite.name, name, keys)

    def run(
        self, patterns: Sequence[str], chosen: Sequence[str] | None, trials: int, first_trial: int
    ) -> tuple[list[str], list[str]]:
        """Plans these cells. Returns the names of their arms and tasks, which are sent once the cells have ended."""
        suite, options = self._prepared.suite, self._arms.registry.resolved.options
        names, tasks = suite.select_arms(patterns), self._tasks(chosen)
        if len(names) * len(tasks) * trials > MAX_CELLS:
            raise UserError(f"these are over {MAX_CELLS:,} cells. Ask for fewer trials, tasks or arms.")
        self._arms.prepare(suite.name, names, trials)
        gates = tuple(
            gate for gate in (*suite.gates, *options.gates) if gate_arms(gate) <= self._prepared.arms.keys()
        )
        plan = plan_of(self._entry, self._prepared, gates, options)
        plan = replace(
            plan, info=replace(plan.info, arms=tuple(self._prepared.arms[name].info for name in names))
        )
        keys = (
            CellKey(suite.name, task, arm, n)
            for task in tasks
            for arm in names
            for n in range(max(first_trial, 1), trials + 1)
        )
        self._controller.extend(Plan([plan], dict.fromkeys(order.ordered(keys, options.seed or 0), "")))
        return names, tasks

    def _tasks(self, chosen: Sequence[str] | None) -> list[str]:
        tags = {name: {*prepared.task.tags} for name, prepared in self._prepared.tasks.items()}
        if chosen is None:
            return [name for name in tags if tags[name].isdisjoint(self._entry.suite.settings.held_out)]
        known = dict.fromkeys([*tags, *(tag for own in tags.values() for tag in own)])
        if unknown := [name for name in chosen if name not in known]:
            raise UserError(
                f"no task or tag is named '{unknown[0]}'. {suggest(unknown[0], known)}",
                self._entry.suite.file,
            )
        return [name for name in tags if name in chosen or not tags[name].isdisjoint(chosen)]


if __name__ == "__main__":
    os.set_inheritable(descriptor := int(sys.argv[1]), False)
    sys.exit(run_pytest(sys.argv[2:], Driven(Connection(descriptor)), quiet=False).code)
