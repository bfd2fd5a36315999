"""Joins several runs into one new run, which can be reported, resumed and regraded like any other."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import NamedTuple

from pytest_agentbench.errors import UserError, shown_path
from pytest_agentbench.run import compatibility, order
from pytest_agentbench.store.evidence import (
    JOURNAL,
    evidence_path,
    renumber,
)
from pytest_agentbench.store.folder import FolderLock, holds_anything, new_run_id
from pytest_agentbench.store.journal import Journal
from pytest_agentbench.store.merge import copy_rows
from pytest_agentbench.store.records import CellKey, RunInfo, SuiteInfo
from pytest_agentbench.text import listed


class _Source(NamedTuple):
    folder: Path
    journal: Journal
    run: RunInfo


def merge(folders: Sequence[Path], out: Path) -> None:
    if holds_anything(out):
        raise UserError("this folder is not empty. Name a new one.", out)
    with ExitStack() as stack:
        sources: dict[str, _Source] = {}
        for folder in folders:
            journal = stack.enter_context(Journal.open(folder / JOURNAL))
            if first := sources.get(journal.run().id):
                raise UserError(
                    f"this is the same run as {shown_path(first.folder)}. Name each once.", folder
                )
            sources[journal.run().id] = _Source(folder, journal, journal.run())
        ordered = sorted(sources.values(), key=lambda source: source.run.shard or (0, 0))
        run, suites, owners = _joined_run(ordered), _joined_suites(ordered), _owners(ordered)
        stack.enter_context(closing(FolderLock(out)))
        # Under another name until it is whole, so that half a merge is never taken for a run.
        with Journal.create(out / "merging.sqlite", run) as merged, merged.transaction():
            for suite in suites:
                merged.save_suite(suite)
            merged.plan(order.ordered(owners, run.seed))
            for source in ordered:
                _copy(source, merged, out)
        (out / "merging.sqlite").rename(out / JOURNAL)


def _joined_run(sources: Sequence[_Source]) -> RunInfo:
    first, runs = sources[0], [source.run for source in sources]
    for folder, _, run in sources:
        if run.debugging or run.stop_early or run.auto or run.confirm or run.reuse:
            options = "--lf, --stop-early, --trials=auto, --confirm or --reuse"
            raise UserError(f"its cells were chosen by their results ({options}). Leave it out.", folder)
        if (run.seed, run.shard and run.shard[1]) != (first.run.seed, first.run.shard and first.run.shard[1]):
            raise UserError(
                f"its seed or number of shards is not that of {shown_path(first.folder)}.", folder
            )
        if run.shard_of != first.run.shard_of:
            problem = f"it is a shard of other tasks, arms or trials than {shown_path(first.folder)}"
            raise UserError(f"{problem}. Give every shard the same options.", folder)
    if first.run.shard:
        shards = first.run.shard[1]
        if lacking := sorted(set(range(1, shards + 1)) - {run.shard[0] for run in runs if run.shard}):
            names = ", ".join(f"{index}/{shards}" for index in lacking)
            raise UserError(f"these shards are missing: {names}. Run them, and name all {shards} folders.")
    budgets = [run.budget for run in runs if run.budget is not None]
    return replace(
        first.run,
        id=new_run_id(),
        started=min(run.started for run in runs),
        budget=sum(budgets) if budgets else None,
        stop_reason=next((run.stop_reason for run in runs if run.stop_reason), None),
        shard=None,
        shard_of=None,
        format=min((run.format for run in runs if run.format), default=None),
        replay_of=next((run.replay_of for run in runs if run.replay_of), None),
        reusable=all(run.reusable for run in runs),
    )


def _joined_suites(sources: Sequence[_Source]) -> list[SuiteInfo]:
    seen: dict[str, list[tuple[Path, SuiteInfo]]] = {}
    opened: dict[tuple[str, str], dict[str, str]] = {}
    for folder, journal, _ in sources:
        for name, suite in journal.suites().items():
            for other, earlier in seen.setdefault(name, []):
                if changes := list(compatibility.differences(earlier, suite)):
                    what = f"it disagrees with {shown_path(other)} on {listed(changes)} of suite '{name}'"
                    raise UserError(f"{what}. Merge only runs of the same files.", folder)
            for arm, files in compatibility.opened_by_arm(journal, name).items():
                first = opened.setdefault((name, arm), {})
                if changes := sorted(
                    file for file, digest in files if first.setdefault(file, digest) != digest
                ):
                    what = f"its arm '{arm}' read other contents of {listed(changes)} than in another run"
                    raise UserError(f"{what}. Merge only runs of the same files.", folder)
            seen[name].append((folder, suite))
    joined = []
    for parts in ([suite for _, suite in found] for found in seen.values()):
        gates = tuple(dict.fromkeys(gate for suite in parts for gate in suite.gates))
        # A suite that one machine skipped lacks that machine's cells, and they are in no plan.
        skipped = next((suite.skipped for suite in parts if suite.skipped), None)
        whole = reduce(compatibility.joined, parts)
        joined.append(
            replace(whole, gates=gates, skipped=skipped, optional=whole.optional and not whole.tasks)
        )
    return joined


def _owners(sources: Sequence[_Source]) -> Mapping[CellKey, Path]:
    """A cell may be planned in several runs, but only one of them may have run it."""
    planned: dict[CellKey, Path] = {}
    begun: dict[CellKey, Path] = {}
    for folder, journal, _ in sources:
        attempted = set(journal.attempts().values())
        for key, cell in journal.cells().items():
            planned[key] = folder
            if cell in attempted and begun.setdefault(key, folder) != folder:
                fix = "Merge runs of different tasks, arms or shards; to add trials, use --resume."
                raise UserError(
                    f"{key} was also run in {shown_path(begun[key])}, and would count twice. {fix}", folder
                )
    return planned


def _copy(source: _Source, merged: Journal, out: Path) -> None:
    attempts, requests = copy_rows(source.journal, merged)
    merged.save_inventories(source.journal.inventories())
    keys = {cell: key for key, cell in source.journal.cells().items()}
    for attempt, cell in source.journal.attempts().items():
        evidence = source.folder / evidence_path(keys[cell], attempt)
        if evidence.is_dir():
            target = out / evidence_path(keys[cell], attempt + attempts)
            shutil.copytree(evidence, target, symlinks=True)
            renumber(target, requests)
    if (source.folder / "fixtures").is_dir():
        shutil.copytree(source.folder / "fixtures", out / "fixtures", dirs_exist_ok=True)
