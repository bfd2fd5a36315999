"""Starts a run, or reopens an earlier one. Whatever is wrong is refused here, before anything is spent."""

from __future__ import annotations

import platform
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from pytest_agentbench.errors import UserError
from pytest_agentbench.run import compatibility
from pytest_agentbench.run.cell_plan import CellPlanner
from pytest_agentbench.run.messages import Plan, ResolvedOptions, ResumedSuite, RunOptions, SuitePlan
from pytest_agentbench.run.order import DEFAULT_SEED
from pytest_agentbench.store import fingerprint, opened_files
from pytest_agentbench.store.evidence import JOURNAL, has_evidence
from pytest_agentbench.store.folder import RUNS, FolderLock, holds_anything, latest_run, new_run_id
from pytest_agentbench.store.git import state_of
from pytest_agentbench.store.journal import Journal
from pytest_agentbench.store.records import FORMAT, RunInfo, SuiteInfo
from pytest_agentbench.text import listed


class RunFolder:
    """Nothing is made on disk until `open`."""

    def __init__(self, options: RunOptions) -> None:
        self._id = new_run_id()
        self._lock: FolderLock | None = None
        self.journal: Journal | None = None
        continues = options.resume or options.regrade
        self.path = options.folder or (
            latest_run(options.root) if continues else options.root / RUNS / self._id
        )
        self.resumed = continues and (options.regrade or holds_anything(self.path))
        self.options = replace(options, folder=self.path)
        if self.resumed:
            self._reopen()

    def _reopen(self) -> None:
        if not (self.path / JOURNAL).is_file():
            fix = "Restore it, or start afresh in another folder."
            raise UserError(
                f"this run has no {JOURNAL}, so what it did and spent is not known. {fix}", self.path
            )
        self._lock = FolderLock(self.path)
        try:
            self.journal = Journal.open(self.path / JOURNAL, write=True)
            self.options = _continued(self.options, self.journal.run())
        except BaseException:
            self.close()
            raise

    def resolved(self) -> ResolvedOptions:
        if self.journal is None:
            return ResolvedOptions(self.options, {})
        trials, suites = self.journal.trials(), self.journal.suites()
        if not self.options.regrade:
            trials |= {name: info.schedule.trials for name, info in suites.items() if info.schedule}
        earlier = {
            name: ResumedSuite(tuple(arm.name for arm in info.arms), trials.get(name, 0))
            for name, info in suites.items()
        }
        return ResolvedOptions(self.options, earlier)

    def open(self, plan: Plan) -> Journal:
        options = self.options
        budget = (
            None
            if options.budget is None
            else int(options.budget * (plan.share.fraction if plan.share else 1))
        )
        if self.journal is None:
            _require_budget(plan, budget)
            self.journal = self._create()
        journal = self.journal
        run = journal.run()
        budget = run.budget if budget is None else budget
        _require_budget(plan, budget)
        with journal.transaction():
            earlier = journal.suites()
            for suite in plan.suites:
                old = earlier.get(suite.info.name)
                join = self._regraded if options.regrade else self._extended
                journal.save_suite(join(old, suite) if old else suite.info)
                journal.save_inventories({} if options.regrade else suite.inventories)
            if options.regrade:
                journal.save_run(replace(run, budget=budget))
            else:
                CellPlanner(journal, self.path, options).write(plan)
                baseline = str(options.baseline) if options.baseline else None
                journal.save_run(
                    replace(
                        run,
                        budget=budget,
                        baseline=baseline,
                        gates=options.gates,
                        shard_of=plan.share.whole if plan.share else None,
                        stop_reason=None,
                        earlier_attempts=journal.last_attempt(),
                    )
                )
        return journal

    def _create(self) -> Journal:
        options = self.options
        self._refuse_if_used()
        self._lock = FolderLock(self.path)
        self._refuse_if_used()
        if self.path.parent == options.root / RUNS:
            (self.path.parent.parent / ".gitignore").write_text("*\n")
        state = state_of(options.root)
        info = RunInfo(
            id=self._id,
            started=datetime.now(UTC).isoformat(timespec="seconds"),
            seed=DEFAULT_SEED if options.seed is None else options.seed,
            stop_early=options.stop_early,
            debugging=options.debugging,
            shard=options.shard,
            versions={name: version(name) for name in ("pytest-agentbench", "pytest")}
            | {"python": platform.python_version()},
            git_commit=state.commit if state else None,
            git=state,
            format=FORMAT,
            reusable=options.replay is None,
            auto=options.auto,
            confirm=options.confirm,
            reuse=str(options.reuse) if options.reuse else None,
            replay_of=str(options.replay) if options.replay else None,
        )
        return Journal.create(self.path / JOURNAL, info)

    def _refuse_if_used(self) -> None:
        if holds_anything(self.path):
            raise UserError(
                "this folder is not empty. Pass --resume to go on with its run, or name another.", self.path
            )

    def _extended(self, old: SuiteInfo, plan: SuitePlan) -> SuiteInfo:
        assert self.journal is not None
        new, opened = plan.info, compatibility.opened_by_arm(self.journal, old.name)
        changes = list(compatibility.differences(old, new))
        for arm in (arm.name for arm in new.arms if not changes):
            if files := opened_files.changed(
                opened[arm], plan.roots.get(arm, self.options.root), self.options.root
            ):
                changes.append(f"arm '{arm}' ({listed(files, 10)})")
        if changes:
            raise UserError(
                f"suite '{new.name}' has changed since this run began: {listed(changes)}. Undo that, or"
                " start a new run. If only checks changed, `agentbench regrade` brings the run up to date.",
                self.path,
            )
        return compatibility.joined(old, new)

    def _regraded(self, old: SuiteInfo, plan: SuitePlan) -> SuiteInfo:
        assert self.journal is not None
        new, names, keys = (
            plan.info,
            set(regradable(old, plan.info)),
            {cell: key for key, cell in self.journal.cells().items()},
        )
        for cell, (attempt, work) in self.journal.gradable_work().items():
            key = keys[cell]
            if (
                key.suite == new.name
                and key.task in names
                and not has_evidence(self.path, key, attempt, work.evidence)
            ):
                problem = f"the stored work of {key} is gone from cells/, so it cannot be graded again"
                raise UserError(f"{problem}. Restore it, or leave its task out with -k.", self.path)
        tasks = {
            **old.tasks,
            **{name: fingerprint.regraded(old.tasks[name], new.tasks[name]) for name in names},
        }
        today = replace(old, tasks=tasks, gates=new.gates, jail=new.jail, jail_versions=new.jail_versions)
        return old if new.skipped else compatibility.joined(old, today)

    def close(self) -> None:
        if self.journal:
            self.journal.close()
        if self._lock:
            self._lock.close()


def regradable(old: SuiteInfo, new: SuiteInfo) -> Iterable[str]:
    """The tasks for which agents saw what they would see today."""
    for task in new.tasks.values():
        was = old.tasks.get(task.id)
        if was and fingerprint.same_work(was, task) and not task.checked_in_place:
            yield task.id


def _continued(options: RunOptions, run: RunInfo) -> RunOptions:
    assert options.folder is not None
    for flag, given, recorded in (("--seed", options.seed, run.seed), ("--shard", options.shard, run.shard)):
        if given is not None and given != recorded:
            raise UserError(
                f"this run began with another {flag} ({recorded}). Leave {flag} out.", options.folder
            )
    for flag, now, then in (
        ("--stop-early", options.stop_early, run.stop_early or run.auto),
        ("--trials=auto", options.auto, run.auto),
        ("--confirm", options.confirm, run.confirm),
        ("--reuse", options.reuse, run.reuse),
        ("--replay", options.replay, run.replay_of),
    ):
        if now and not then:
            raise UserError(
                f"{flag} cannot be added once results have been seen. Leave it out.", options.folder
            )
    if options.debugging:
        raise UserError(
            "--lf would run failed cells again in a run that counts. Leave out --resume.", options.folder
        )
    return replace(
        options,
        began_in=run.format or FORMAT,
        seed=run.seed,
        shard=run.shard,
        stop_early=run.stop_early,
        auto=run.auto,
        confirm=run.confirm,
        reuse=options.reuse or (Path(run.reuse) if run.reuse else None),
        replay=None
        if options.regrade
        else options.replay or (Path(run.replay_of) if run.replay_of else None),
        gates=options.gates or run.gates,
        baseline=options.baseline or (Path(run.baseline) if run.baseline else None),
    )


def _require_budget(plan: Plan, budget: int | None) -> None:
    for suite in plan.suites:
        for route in suite.routes:
            if route.paid and route.price is None:
                fix = "Give it one under 'models', such as price: {input: 1.0, output: 4.0}; 0 is free."
                raise UserError(
                    f"model '{route.name}' has no known price, so no budget can hold. {fix}", suite.info.path
                )
            if route.paid and budget is None:
                fix = "Pass --budget=USD, the most that the run may spend."
                raise UserError(f"model '{route.name}' costs money. {fix}", suite.info.path)
