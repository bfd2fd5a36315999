"""Chooses a suite's next cells from its results so far: for `--reuse`, `--confirm`, `--stop-early` and `--trials=auto`.

It does no I/O, and decides only once all cells of the step before have ended. So the same results give the same
cells, however many run at once.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Sized
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pytest_agentbench.report.columns import Table, cells_by_arm, table_of
from pytest_agentbench.report.confirmation import Suspects
from pytest_agentbench.report.stopping import gates_settled, settled
from pytest_agentbench.run import drift
from pytest_agentbench.run.steps import Pair, Step, steps_of
from pytest_agentbench.stats.allocation import trial_shares
from pytest_agentbench.stats.confidence import Confidence
from pytest_agentbench.stats.samples import Floats, Ints
from pytest_agentbench.store.records import CellKey, RunInfo, Schedule, Slot, SuiteInfo
from pytest_agentbench.store.results import CellResult, Results

_AFFORDABLE = 0.8
"""A block is to fit this share of the money that is left, since its cost is only an estimate."""


class Block(NamedTuple):
    wanted: Sequence[CellKey] = ()
    withdrawn: Sequence[CellKey] = ()
    """Reused cells that no longer count."""


class Scheduler:
    def __init__(
        self,
        run: RunInfo,
        suite: SuiteInfo,
        slots: Mapping[CellKey, Slot],
        baseline: Results | None = None,
        chosen: Mapping[tuple[int, Pair], Sized] | None = None,
    ) -> None:
        """`chosen` has, by step, the cells that an earlier run of this very comparison chose."""
        self._chosen = chosen or {}
        self._run, self._baseline, self._steps = run, baseline, steps_of(suite)
        self.suite, self.slots, self.step = suite, dict(slots), 0
        self._cells: dict[CellKey, CellResult] = {}
        self._free: dict[tuple[int, Pair], list[CellKey]] = defaultdict(list)
        for key, slot in sorted(slots.items()):
            if not (slot.needed or slot.reused_from):
                self._free[slot.step, (key.task, key.arm)].append(key)
        self._pairs = list(dict.fromkeys((key.task, key.arm) for key in slots))
        if self._schedule.auto and not self._schedule.step:
            self._note(look_share=self._share_after(0))

    @property
    def results(self) -> Results:
        return Results(self._run, {self.suite.name: self.suite}, list(self._cells.values()))

    def observe(self, cell: CellResult) -> None:
        self._cells[cell.key] = cell

    def next_block(self, money_left: int | None = None) -> Block | None:
        """Takes the next step. None once there is none."""
        if self.step + 1 == len(self._steps):
            self._note(finished=True)
            return None
        self.step += 1
        step, withdrawn = self._steps[self.step], []
        wanted: Mapping[Pair, int] = {}
        if step.kind in (
            "rerun",
            "control",
        ):  # Also on a resume, which may have given a lost cell its result.
            wanted = self._confirm(step)
        elif self.step > self._schedule.step:
            if step.kind == "recheck":
                wanted = self._recheck()
            elif step.kind == "replace" and (withdrawn := self._give_up_reuse()):
                wanted = self._up_to(dict.fromkeys(self._pairs, step.level))
            elif step.kind == "refresh" and (withdrawn := self._give_up_refuted()):
                wanted = self._up_to({(key.task, key.arm): step.level for key in withdrawn})
            elif step.kind == "trial":
                wanted = self._next_trial(step)
            elif step.kind == "look" and not self._schedule.ended_by:
                wanted = self._look(step, money_left)
        self._note(step=max(self.step, self._schedule.step))
        return Block([key for pair, number in wanted.items() for key in self._take(pair, number)], withdrawn)

    @property
    def _schedule(self) -> Schedule:
        assert self.suite.schedule is not None
        return self.suite.schedule

    def _note(self, **changes: Any) -> None:
        self.suite = replace(self.suite, schedule=replace(self._schedule, **changes))

    def _take(self, pair: Pair, number: int) -> list[CellKey]:
        free = self._free[self.step, pair]
        taken, free[:] = free[: max(number, 0)], free[max(number, 0) :]
        self.slots |= {key: self.slots[key]._replace(needed=True) for key in taken}
        return taken

    def _up_to(self, levels: Mapping[Pair, int]) -> dict[Pair, int]:
        have = Counter((key.task, key.arm) for key, cell in self._cells.items() if cell.role != "confirm")
        return {
            pair: min(level - have[pair], len(self._free[self.step, pair])) for pair, level in levels.items()
        }

    def _recheck(self) -> dict[Pair, int]:
        """A few cells can only raise a doubt, so a doubt buys some more."""
        doubtful = drift.doubtful_arms(self._cells.values())
        return {pair: len(self._free[self.step, pair]) for pair in self._pairs if pair[1] in doubtful}

    def _give_up_reuse(self) -> list[CellKey]:
        if (why := drift.drift_of(self._cells.values())) is None:
            return []
        self._note(drift=why)
        return self._withdraw([key for key, cell in self._cells.items() if cell.reused_from])

    def _give_up_refuted(self) -> list[CellKey]:
        """The history of tasks that the control now fails too, which would put the blame on the other arms."""
        suspects = Suspects(self.suite, self._cells.values())
        refuted = {
            (task, suspects.control) for task, _ in suspects.failing if suspects.passes_lacking(task) is None
        }
        return self._withdraw(
            [
                key
                for key, cell in self._cells.items()
                if (key.task, key.arm) in refuted and cell.reused_from and cell.role != "confirm"
            ]
        )

    def _withdraw(self, withdrawn: list[CellKey]) -> list[CellKey]:
        for key in withdrawn:
            del self._cells[key]
            self.slots[key] = self.slots[key]._replace(needed=False)
        return withdrawn

    def _confirm(self, step: Step) -> dict[Pair, int]:
        suspects = Suspects(self.suite, self._cells.values())
        if step.kind == "control":
            tasks = (task for task, arm in suspects.failing if suspects.never_passes(task, arm))
            return {(task, suspects.control): suspects.passes_lacking(task) or 0 for task in tasks}
        wanted = {}
        for pair in suspects.failing:
            passes, failures = suspects.reruns(*pair)
            wanted[pair] = (
                0 if passes else min(step.level, suspects.screening(*pair) + suspects.runs) - failures
            )
        return wanted

    def _chosen_before(self) -> Counter[Pair]:
        """These are taken whatever today's history says, or running again could drop an unlucky one."""
        return +Counter({pair: len(self._chosen.get((self.step, pair), ())) for pair in self._pairs})

    def _next_trial(self, step: Step) -> dict[Pair, int]:
        if not (self.suite.settled_after or self._chosen_before()) and settled(
            self.results, self.suite.name, step.level - 1, self._baseline
        ):
            self.suite = replace(self.suite, settled_after=step.level - 1)
        return {} if self.suite.settled_after else self._up_to(dict.fromkeys(self._pairs, step.level))

    def _look(self, step: Step, money_left: int | None) -> dict[Pair, int]:
        results = self.results
        table = table_of(self.suite, cells_by_arm(results, self.suite.name))
        hopeless = Confidence(step.hopeless) if step.hopeless else None
        before = self._chosen_before()
        if not before and gates_settled(results, self.suite.name, table, self._baseline, hopeless):
            self._note(ended_by="settled")
            return {}
        shares, costs = self._shares(table), self._costs()
        for level in range(step.level, 0, -1):
            wanted = self._up_to({pair: round(level * share) for pair, share in shares.items()})
            wanted = {pair: max(number, before[pair]) for pair, number in wanted.items()}
            price = sum(costs[pair] * (number - before[pair]) for pair, number in wanted.items())
            if money_left is None or price <= _AFFORDABLE * money_left:
                break
        is_last = level < step.level or self.step + 1 == len(self._steps)
        if is_last:
            self._note(ended_by="budget" if level < step.level else "max_trials")
        if not is_last or any(number > 0 for number in wanted.values()):
            self._note(look_share=self._share_after(self.step, is_last=is_last))
        else:  # This look turns out to have been the last.
            self._note(look_share=self._share_after(self.step - 1, is_last=True))
        return wanted

    def _share_after(self, step: int, *, is_last: bool = False) -> float:
        later = (each.share for each in self._steps[step + 1 :] if each.share and not is_last)
        return next(later, 1 - sum(each.share for each in self._steps[: step + 1]))

    def _shares(self, table: Table) -> dict[Pair, float]:
        """The control's results guide the other arms, and its own trials are spread evenly.

        So no arm's results choose how often that arm runs a task, which would bias its mean.
        """
        control = self.suite.arms[0].name
        shares: Floats = np.ones(len(table.tasks))
        if control in table.arms and any(arm != control for _, arm in self._pairs):
            cells, size = table.arms[control], len(table.tasks)
            values, costs = cells.values(table.headline), cells.values("cost")
            sizes, means = _by_task(cells.tasks, values, size)
            squares = np.bincount(
                cells.tasks, np.nan_to_num((values - means[cells.tasks]) ** 2), size
            ).astype(float)
            spread = float(np.nanvar(values)) if sizes.any() else 0
            shares = trial_shares(squares, sizes, spread, _by_task(cells.tasks, costs, size)[1])
        of_task = dict(zip((task.id for task in table.tasks), shares.tolist(), strict=True))
        even = float(shares.mean())
        return {(task, arm): even if arm == control else of_task.get(task, 1) for task, arm in self._pairs}

    def _costs(self) -> Mapping[Pair, float]:
        """Of a cell, with its judge and its user."""
        seen: dict[Pair, list[int]] = defaultdict(list)
        for key, cell in self._cells.items():
            spent = sum(each.spent for each in (*cell.requests, *cell.side_requests))
            seen[key.task, key.arm].append(cell.stated_cost or spent)
        return defaultdict(float, {pair: sum(costs) / len(costs) for pair, costs in seen.items()})


def _by_task(tasks: Ints, values: Floats, size: int) -> tuple[Ints, Floats]:
    """How many values each task has, and their mean."""
    known = ~np.isnan(values)
    sizes = np.bincount(tasks[known], minlength=size)
    return sizes, np.where(
        sizes > 0, np.bincount(tasks[known], values[known], size) / np.maximum(sizes, 1), np.nan
    )
