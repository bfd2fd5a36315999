"""Arms that are defined, or first used, once a run is going. Each process makes them ready for itself."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import pytest

from pytest_agentbench.execution.prepare.suite import PreparedSuite
from pytest_agentbench.plugin.suite_plan import prepare_arms
from pytest_agentbench.plugin.suite_registry import SuiteRegistry
from pytest_agentbench.store.records import CellKey

ArmDefinition = tuple[str, str, Mapping[str, object]]
"""A suite's name, and an arm's name and keys."""
ADDED_ARMS: pytest.StashKey[AddedArms] = pytest.StashKey()


class AddedArms:
    def __init__(self, registry: SuiteRegistry, suites: Mapping[str, PreparedSuite]) -> None:
        self.registry, self.suites = registry, suites
        self.definitions: list[ArmDefinition] = []

    def define(self, suite: str, name: str, keys: Mapping[str, object]) -> None:
        prepared = self.suites[suite]
        extended = prepared.suite.with_arm(name, keys)
        for arm in extended.arms.keys() - prepared.suite.arms.keys():
            self.registry.agent_kind(extended, extended.arms[arm])
        prepared.suite = extended
        self.definitions.append((suite, name, keys))

    def prepare(self, suite: str, names: Iterable[str], trials: int) -> None:
        prepared = self.suites[suite]
        arms = [prepared.suite.arm(name) for name in names if name not in prepared.arms]
        prepare_arms([prepared.at_ref(arm) for arm in arms], prepared, self.registry, trials)

    def catch_up(self, definitions: Sequence[ArmDefinition], key: CellKey) -> None:
        """Makes a job ready for a cell. `definitions` are all that the controller has by now."""
        for definition in definitions[len(self.definitions) :]:
            self.define(*definition)
        self.prepare(key.suite, [key.arm], key.trial)
