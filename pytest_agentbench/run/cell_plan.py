"""Writes a suite's first cells into the journal: those that pytest collected, and those that it reuses."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from pytest_agentbench.errors import UserError, shown_path
from pytest_agentbench.run.control_history import control_history
from pytest_agentbench.run.messages import Plan, RunOptions, SuitePlan
from pytest_agentbench.run.reuse import Found, Reuse, same_options
from pytest_agentbench.scheduling.auto import first_share
from pytest_agentbench.scheduling.first_trials import known_from_history
from pytest_agentbench.scheduling.protocol import Pair
from pytest_agentbench.store.folder import RUNS
from pytest_agentbench.store.history import CellRows, History, copy_cell
from pytest_agentbench.store.journal import Journal
from pytest_agentbench.store.records import COUNTED_ROLES, ArmReuse, CellKey, Schedule, Slot, SuiteInfo

T = TypeVar("T")


class CellPlanner:
    def __init__(self, journal: Journal, folder: Path, options: RunOptions) -> None:
        self._journal, self._folder, self._options = journal, folder, options

    def write(self, plan: Plan) -> None:
        journal, options = self._journal, self._options
        stored, known = journal.suites(), journal.planned_pairs()
        for suite in plan.suites:
            info = stored[suite.info.name]
            keys = [key for key in plan.cells if key.suite == info.name]
            is_new = info.schedule is None and all(each[0] != info.name for each in known)
            if keys and is_new and options.replay and options.replay.is_dir():
                info = replace(info, history=control_history(History(options.replay), suite, options.root))
            if keys and options.is_scheduled:
                info = self._begun(info, suite, keys) if is_new else self._continued(info, suite, keys, known)
            journal.save_suite(info)
        suites = journal.suites()
        collected = [key for key in plan.cells if not suites[key.suite].uneven]
        if options.stop_early and not options.debugging:  # A step takes them up one trial at a time.
            new = set(collected).difference(journal.cells())
            journal.plan_slots(
                {
                    key: Slot(key.trial + 1, "extra") if key.trial > 1 else Slot()
                    for key in collected
                    if key in new
                }
            )
        else:
            journal.plan(collected)

    @cached_property
    def _history(self) -> History:
        folder = self._options.reuse
        history = History(folder or self._options.root / RUNS, without=self._folder)
        if folder and not folder.exists():
            history.warnings.append(
                f"There is no folder {shown_path(folder)}, so --reuse had nothing to take."
            )
        return history

    def _begun(self, info: SuiteInfo, suite: SuitePlan, keys: Sequence[CellKey]) -> SuiteInfo:
        options, chosen = self._options, {(key.task, key.arm) for key in keys}
        schedule = Schedule(
            suite.trials, options.auto, options.confirm, options.stop_early, screens=bool(options.reuse)
        )
        pairs = ((task, arm.name) for task in info.tasks for arm in info.arms)
        schedule = replace(
            schedule,
            look_share=first_share(schedule),
            deselected=tuple(pair for pair in pairs if pair not in chosen),
        )
        info = replace(info, schedule=schedule)
        if options.reuse:
            info = self._with_reuse(replace(suite, info=info), chosen)
        elif options.confirm:
            info = replace(
                info, history=control_history(self._history, replace(suite, info=info), options.root)
            )
        assert info.schedule is not None
        uneven = options.auto or (options.confirm and options.stop_early) or bool(known_from_history(info))
        warnings = tuple(dict.fromkeys(self._history.warnings)) if options.reuse or options.confirm else ()
        return replace(info, schedule=replace(info.schedule, uneven=info.uneven or uneven, warnings=warnings))

    def _with_reuse(self, suite: SuitePlan, chosen: Collection[Pair]) -> SuiteInfo:
        info, reuse = suite.info, Reuse(self._history, suite, self._options.root)
        assert info.schedule is not None
        same_as = reuse.same_arms()
        pairs = dict.fromkeys((task, same_as.get(arm, arm)) for task, arm in sorted(chosen))
        found, taken = reuse.take(pairs)
        copied = {
            (task, rows.cell.started)
            for (task, arm), own in taken.items()
            if arm == info.arms[0].name
            for rows in own
        }
        schedule = replace(
            info.schedule,
            same_as=same_as,
            deselected=tuple(pair for pair in info.schedule.deselected if pair not in pairs),
            uneven=bool(taken or same_as),
            generation=found.generation,
        )
        info = replace(
            info, schedule=schedule, history=control_history(self._history, suite, self._options.root, copied)
        )
        info = _going_on_from(found, info)
        self._copy(info.name, taken, found)
        assert info.schedule is not None
        return replace(
            info, schedule=replace(info.schedule, reuse=_described(info, reuse, pairs, found, taken))
        )

    def _copy(self, suite: str, taken: Mapping[Pair, Sequence[CellRows]], found: Found) -> None:
        slots, copies, trials = {}, {}, Counter[Pair]()
        for pair, cells in taken.items():
            for rows in cells:
                trials[pair] += 1
                key = CellKey(suite, *pair, trials[pair])
                slots[key], copies[key] = Slot(role=rows.cell.role, reused_from=rows.cell.origin), rows
        for pair, role in found.earlier.unfinished if found.earlier else ():
            trials[pair] += 1
            slots[CellKey(suite, *pair, trials[pair])] = Slot(role=role)
        self._journal.plan_slots(slots)
        ids = self._journal.cells()
        for key, rows in copies.items():
            copy_cell(rows, self._journal, self._folder, key, ids[key])

    def _continued(
        self,
        info: SuiteInfo,
        suite: SuitePlan,
        keys: Sequence[CellKey],
        known: Collection[tuple[str, str, str]],
    ) -> SuiteInfo:
        schedule = info.schedule or Schedule(stop_early=self._options.stop_early)
        if not (schedule.uneven or schedule.confirm):
            return replace(
                info, schedule=replace(schedule, finished=False, trials=max(schedule.trials, suite.trials))
            )
        tasks, arms = ({each[place] for each in known if each[0] == info.name} for place in (1, 2))
        arms |= {info.arms[0].name, *schedule.same_as}
        more = any(
            key.task not in tasks or key.arm not in arms or key[1:3] in schedule.deselected for key in keys
        )
        if (more and tasks) or (suite.trials != schedule.trials and not schedule.auto):
            raise UserError(
                "results have shaped this run's cells, so it can be finished but not given other tasks, arms or"
                " trials. Give the options that it began with, or start a new run with --reuse.",
                self._folder,
            )
        now = {arm.name: arm.identity for arm in suite.info.arms}
        for arm, original in schedule.same_as.items():
            if now.get(arm, now.get(original)) != now.get(original, now.get(arm)):
                problem = f"{arm} was the same arm as {original} when this run began, and no longer is"
                raise UserError(f"{problem}. Start a new run with --reuse.", self._folder)
        screens = schedule.screens or bool(self._options.reuse and not schedule.finished)
        return replace(info, schedule=replace(schedule, finished=False, screens=screens))


def _going_on_from(found: Found, info: SuiteInfo) -> SuiteInfo:
    """Returns the suite with its schedule where an earlier run of the same comparison left it."""
    if found.earlier is None:
        return info
    old, tasks, _ = found.earlier
    schedule = info.schedule
    assert schedule is not None
    has_retest = any(each.cell.role == "retest" for own in found.cells.values() for each in own)
    fields = ["retested", *["retest_blocks"] * has_retest]
    is_same_question = (
        same_options(old, info) and set(old.gates) == set(info.gates) and info.tasks.keys() <= {*tasks}
    )
    if is_same_question and not any(each.regrade for own in found.cells.values() for each in own):
        fields += ["look_share", "ended_by", "screen_bought", "drift"]
        info = replace(info, settled_after=old.settled_after)
    history = replace(
        info.history,
        totals=_either(info.history.totals, old.history.totals, tasks),
        window=_either(info.history.window, old.history.window, tasks),
        exists=info.history.exists or old.history.exists,
    )
    schedule = replace(schedule, **{name: getattr(old.schedule, name) for name in fields})
    return replace(info, schedule=schedule, history=history)


def _either(now: Mapping[str, T], then: Mapping[str, T], as_then: Collection[str]) -> dict[str, T]:
    """Returns the entries of `then` for the tasks `as_then`, and those of `now` for the rest."""
    kept = {task: each for task, each in then.items() if task in as_then}
    return {task: each for task, each in now.items() if task not in as_then} | kept


def _described(
    info: SuiteInfo,
    reuse: Reuse,
    pairs: Collection[Pair],
    found: Found,
    taken: Mapping[Pair, Sequence[CellRows]],
) -> dict[str, ArmReuse]:
    schedule = info.schedule
    assert schedule is not None
    level = 1 if schedule.auto or schedule.stop_early else schedule.trials
    known = {(task, info.arms[0].name) for task in known_from_history(info)}
    described = {}
    for arm in (arm for arm in info.arms if arm.name not in schedule.same_as):
        lacking, nothing = defaultdict(list), reuse.why_nothing(arm)
        for pair in (pair for pair in pairs if pair[1] == arm.name and pair not in known):
            if sum(rows.cell.role in COUNTED_ROLES for rows in taken.get(pair, ())) < level:
                otherwise = "the history has too few trials" if pair in taken else nothing
                lacking[found.passed_over.get(pair, otherwise)].append(pair[0])
        cells = [rows for pair, own in taken.items() if pair[1] == arm.name for rows in own]
        times = [rows.cell.started for rows in cells]
        described[arm.name] = ArmReuse(
            min(times, default=None),
            max(times, default=None),
            sum(rows.outcome is None for rows in cells),
            {why: tuple(tasks) for why, tasks in lacking.items()},
        )
    return described
