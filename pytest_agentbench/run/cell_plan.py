"""Writes a suite's cells into the journal: those that pytest collected, or a schedule's with what it reuses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from pytest_agentbench.errors import UserError, shown_path
from pytest_agentbench.report.confirmation import BROKEN_TASKS
from pytest_agentbench.report.gates.parsing import parse_gate
from pytest_agentbench.run import reuse, schedule
from pytest_agentbench.run.messages import Plan, RunOptions, SuitePlan
from pytest_agentbench.run.steps import Pair, fixed_slots, is_fixed, lay_out
from pytest_agentbench.stats.confirming import LEAST_HISTORY
from pytest_agentbench.store.folder import RUNS
from pytest_agentbench.store.history import CellRows, History, copy_cell
from pytest_agentbench.store.journal import Journal
from pytest_agentbench.store.records import ArmReuse, CellKey, Schedule, Slot, SuiteInfo

Chosen = dict[tuple[int, Pair], list[CellRows]]


class CellPlanner:
    def __init__(self, journal: Journal, folder: Path, options: RunOptions) -> None:
        self._journal, self._folder, self._options = journal, folder, options
        self._slots: dict[CellKey, Slot] = {}
        self._copies: dict[CellKey, CellRows] = {}
        self.chosen: dict[str, Chosen] = {}
        """By suite, as `reuse.Taken.chosen`."""

    def write(self, plan: Plan) -> None:
        journal, options = self._journal, self._options
        if not options.is_scheduled:
            journal.plan(plan.cells)
            return
        stored, known = journal.suites(), {key[:3] for key in journal.cells()}
        for suite in plan.suites:
            info = stored[suite.info.name]
            keys = [key for key in plan.cells if key.suite == info.name]
            if keys and not is_fixed(info.schedule):
                self._refuse_extension(info, suite, {key[:3] for key in keys} - known)
            elif keys:
                journal.save_suite(
                    self._scheduled(info, suite, keys, is_new=all(each[0] != info.name for each in known))
                )
        journal.plan_slots(
            {key: self._slots[key] for key in schedule.by_step(self._slots, options.seed or 0)}
        )
        cells = journal.cells()
        for key, rows in self._copies.items():
            copy_cell(rows, journal, self._folder, key, cells[key])

    @cached_property
    def _history(self) -> History:
        folder = self._options.reuse
        history = History(folder or self._options.root / RUNS, without=self._folder)
        if folder and not folder.exists():
            history.warnings.append(
                f"There is no folder {shown_path(folder)}, so --reuse had nothing to take."
            )
        return history

    def _scheduled(
        self, info: SuiteInfo, suite: SuitePlan, keys: Sequence[CellKey], *, is_new: bool
    ) -> SuiteInfo:
        options = self._options
        if info.schedule or not is_new:
            plan = replace(info.schedule or Schedule(stop_early=options.stop_early), finished=False)
            plan = replace(plan, trials=max(plan.trials, suite.trials))
        else:
            plan = Schedule(suite.trials, options.auto, options.confirm, options.stop_early)
            plan = replace(plan, uneven=plan.auto or (plan.confirm and plan.stop_early))
        info = replace(info, schedule=plan)
        if is_new and (options.reuse or options.confirm or options.auto):
            info = self._with_history(info, plan, suite, dict.fromkeys((key.task, key.arm) for key in keys))
        if is_fixed(info.schedule):
            self._slots |= fixed_slots(info, keys)
        return info

    def _with_history(
        self, info: SuiteInfo, plan: Schedule, suite: SuitePlan, pairs: Collection[Pair]
    ) -> SuiteInfo:
        options, taken = self._options, reuse.Taken({}, {}, {}, 0)
        if options.reuse:
            firsts = {arm.hash: arm.name for arm in reversed(info.arms)}
            plan = replace(
                plan,
                same_as={arm.name: firsts[arm.hash] for arm in info.arms if firsts[arm.hash] != arm.name},
            )
            pairs = dict.fromkeys((task, plan.same_as.get(arm, arm)) for task, arm in pairs)
            taken = reuse.take(self._history, info, pairs, suite.reuse.max_age.total_seconds())
        if options.confirm:
            plan = replace(plan, earlier=reuse.recent_trials(self._history, info))
        unbought = unbought_pairs(replace(info, schedule=plan), taken.history)
        plan = replace(
            plan,
            uneven=plan.uneven or bool(taken.history or plan.same_as or unbought),
            generation=taken.generation,
            warnings=tuple(dict.fromkeys(self._history.warnings)) if options.reuse or options.confirm else (),
        )
        info = replace(info, schedule=plan)
        counts = {pair: len(cells) for pair, cells in taken.history.items()}
        slots = lay_out(
            info,
            pairs,
            counts,
            _rechecks(info, suite.reuse.recheck),
            unbought,
            (options.seed or 0) + plan.generation,
        )
        if options.reuse:
            info = replace(info, schedule=replace(plan, reuse=self._described(info, taken, slots)))
        if not is_fixed(plan):
            self._slots |= slots
            self.chosen[info.name] = taken.chosen
            for pair, cells in taken.history.items():
                for trial, rows in enumerate(cells, 1):
                    key = CellKey(info.name, *pair, trial)
                    self._slots[key], self._copies[key] = Slot(reused_from=rows.cell.origin), rows
        return info

    def _described(
        self, info: SuiteInfo, taken: reuse.Taken, slots: Mapping[CellKey, Slot]
    ) -> dict[str, ArmReuse]:
        bought = dict.fromkeys((key.task, key.arm) for key, slot in slots.items() if slot == Slot())
        described = {}
        for arm in (arm for arm in info.arms if info.schedule and arm.name not in info.schedule.same_as):
            lacking, nothing = defaultdict(list), reuse.why_no_history(self._history, info, arm)
            for pair in (pair for pair in bought if pair[1] == arm.name):
                otherwise = "the history has too few trials" if pair in taken.history else nothing
                lacking[taken.passed_over.get(pair, otherwise)].append(pair[0])
            cells = [rows for pair, each in taken.history.items() if pair[1] == arm.name for rows in each]
            times = [rows.cell.started for rows in cells]
            described[arm.name] = ArmReuse(
                min(times, default=None),
                max(times, default=None),
                sum(rows.outcome is None for rows in cells),
                {why: tuple(sorted(tasks)) for why, tasks in lacking.items()},
            )
        return described

    def _refuse_extension(
        self, info: SuiteInfo, suite: SuitePlan, added: Collection[tuple[object, ...]]
    ) -> None:
        assert info.schedule is not None
        more = any(arm not in info.schedule.same_as for _, _, arm in added)
        if more or (suite.trials != info.schedule.trials and not info.schedule.auto):
            raise UserError(
                "results have shaped this run's cells, so it can be finished but not given other tasks, arms or"
                " trials. Give the options that it began with, or start a new run with --reuse.",
                self._folder,
            )


def unbought_pairs(suite: SuiteInfo, reused: Collection[Pair]) -> set[Pair]:
    """Confirming needs no first trial of a control whose earlier versions pick the suspects. A gate on it does."""
    plan, control = suite.schedule, suite.arms[0].name
    if not (plan and plan.confirm and plan.trials == 1 and len(suite.arms) == 2 and not plan.same_as):
        return set()
    references = (each for text in suite.gates for each in parse_gate(text, suite).references)
    if any(each.metric != BROKEN_TASKS and each.arm in (None, control) for each in references):
        return set()
    known = {(task, control) for task, (_, trials) in plan.earlier.items() if trials >= LEAST_HISTORY}
    return known.difference(reused)


def _rechecks(suite: SuiteInfo, share: float) -> dict[str, float]:
    """Drift is a provider's, so one arm speaks for all that use its models."""
    seen: set[str] = set()
    arms: dict[str, float] = {}
    for arm in suite.arms:
        models = {suite.models[name].id for name in arm.models.values() if name in suite.models}
        if not arms or models - seen:
            arms[arm.name] = share
        seen |= models
    return arms
