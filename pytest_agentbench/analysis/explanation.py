"""Sets the cells of each compared arm beside those of its control, to say what it does otherwise."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from pytest_agentbench.analysis.behaviour import Behaviour, Conducts, behaviours, conducts_of
from pytest_agentbench.analysis.confirmation import Confirmation
from pytest_agentbench.analysis.lost_tasks import ArmCells, LostTask, lost_tasks
from pytest_agentbench.store.records import COUNTED_ROLES, SuiteInfo
from pytest_agentbench.store.results import Results

_UNCHOSEN_ROLES = (*COUNTED_ROLES, "retest")
"""Reruns that confirm are left out of tests, since a failure chose each."""


class Explanation:
    def __init__(
        self,
        results: Results,
        suite: SuiteInfo,
        pairs: Iterable[tuple[str, str]],
        earlier: Results | None,
        changed_tasks: Collection[str],
    ) -> None:
        """`pairs` are arms with their controls. An arm of the `earlier` run is named `baseline.ARM`."""
        self._arms = _arms(results, suite.name, "", ())
        if earlier:
            self._arms = _arms(earlier, suite.name, "baseline.", set(changed_tasks)) | self._arms
        self._pairs = [pair for pair in dict.fromkeys(pairs) if self._arms.keys() >= {*pair}]
        self._conducts: dict[str, Conducts] = {}

    def conducts(self, arm: str, roles: Collection[str]) -> Conducts:
        if arm not in self._arms:
            return Conducts(arm, ())
        if arm not in self._conducts:
            self._conducts[arm] = conducts_of(*self._arms[arm])
        return Conducts(arm, [pair for pair in self._conducts[arm].cells if pair[0].role in roles])

    def behaviours(self) -> list[Behaviour]:
        sides = {
            arm: self.conducts(arm, _UNCHOSEN_ROLES) for arm in {arm for pair in self._pairs for arm in pair}
        }
        return behaviours([(sides[arm], sides[control]) for arm, control in self._pairs])

    def lost_tasks(self, confirmed: Mapping[str, Confirmation]) -> list[LostTask]:
        broken = {(arm, found.control): found.broken for arm, found in confirmed.items() if found.broken}
        return [
            lost
            for arm, control in dict.fromkeys([*broken, *self._pairs])
            if arm in self._arms
            for lost in lost_tasks(
                self._arms[arm], self._arms[control], [each.task for each in broken.get((arm, control), ())]
            )
        ]


def _arms(results: Results, suite: str, prefix: str, without: Collection[str]) -> dict[str, ArmCells]:
    cells = defaultdict(list)
    for cell in results.cells:
        if cell.key.suite == suite and cell.key.task not in without:
            cells[cell.key.arm].append(cell)
    return {prefix + arm: ArmCells(results, prefix + arm, own) for arm, own in cells.items()}
