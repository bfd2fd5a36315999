"""From a suite's chosen items to its prepared tasks and arms, and its part of the plan."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_agentbench.errors import AgentbenchError
from pytest_agentbench.execution.prepare.suite import PreparedSuite, require_keys_and_programs
from pytest_agentbench.jails.protocol import MissingImage
from pytest_agentbench.plugin.state import CELL
from pytest_agentbench.plugin.suite_needs import described, install_advice, missing_images
from pytest_agentbench.plugin.suite_registry import SuiteEntry, SuiteRegistry
from pytest_agentbench.plugin.task_code import code_of
from pytest_agentbench.run.messages import RunOptions, SuitePlan
from pytest_agentbench.store.folder import RUNS
from pytest_agentbench.store.records import CellKey, SuiteInfo
from pytest_agentbench.suite.arms import Arm
from pytest_agentbench.suite.cache import cache_folder
from pytest_agentbench.text import for_terminal


def prepare_suite(
    entry: SuiteEntry, items: Sequence[pytest.Item], prepared: PreparedSuite, registry: SuiteRegistry
) -> PreparedSuite:
    keys: list[CellKey] = [item.stash[CELL] for item in items]
    named = {key.arm for key in keys}
    mode = registry.settings.mode
    arms = [prepared.at_ref(arm) for arm in entry.arms if arm.name in named and not mode.asks_for_cells]
    _require(arms, prepared, registry)  # Before the tasks, whose images may take long to build.
    of_task = {key.task: item for key, item in zip(keys, items, strict=True)}
    judged = {item.stash[CELL].task for item in items if "judge" in getattr(item, "fixturenames", ())}
    announce = _announcements(entry, of_task, prepared) if _is_first_process(items[0].config) else {}
    for name, placed in entry.tasks.items():
        if name in of_task:
            task = mode.task(placed.task)
            if name in announce:
                print(for_terminal(announce[name]), file=sys.stderr, flush=True)
            prepared.add_task(
                task, placed.place, code_of(of_task[name], entry.sources.get(name)), judged=name in judged
            )
            if task.user and mode.runs_agents:
                prepared.add_side_model(task.user.model, placed.place)
    prepare_arms(arms, prepared, registry, max(key.trial for key in keys))
    skips = {
        name: pytest.mark.skip(reason=for_terminal(f"it needs {install_advice(ready.jail.kind, lacking)}"))
        for name, ready in prepared.tasks.items()
        if (lacking := ready.jail.kind.missing_programs(ready.task.jail, ready.task.needs))
    }
    for item, key in zip(items, keys, strict=True):
        if key.task in skips:
            item.add_marker(skips[key.task])
    return prepared


def prepare_arms(arms: Sequence[Arm], prepared: PreparedSuite, registry: SuiteRegistry, trials: int) -> None:
    _require(arms, prepared, registry)
    for arm in arms:
        prepared.add_arm(arm, registry.agent_kind(prepared.suite, arm), trials)


def _require(arms: Sequence[Arm], prepared: PreparedSuite, registry: SuiteRegistry) -> None:
    for arm in arms:
        registry.require_model(prepared.suite, arm)
    require_keys_and_programs(prepared.suite, arms, prepared.controller)


def _is_first_process(config: pytest.Config) -> bool:
    return bool(getattr(config, "workerinput", {}).get("workerid", "gw0") == "gw0")


def _announcements(entry: SuiteEntry, chosen: Collection[str], prepared: PreparedSuite) -> dict[str, str]:
    """For each task that is the first to need an image, a line of progress."""
    first_need: dict[MissingImage, str] = {}
    seen = set()
    for name, placed in entry.tasks.items():
        if name in chosen and placed.task.jail not in seen:
            seen.add(placed.task.jail)
            with suppress(AgentbenchError):  # Preparing the task says it better.
                for image in missing_images(entry, placed.task, prepared.jails.choose(placed.task.jail).kind):
                    first_need.setdefault(image, name)
    lines: dict[str, list[str]] = defaultdict(list)
    for number, (image, name) in enumerate(first_need.items(), 1):
        lines[name].append(f"agentbench: image {number} of {len(first_need)}: {described(image)}")
    return {name: "\n".join(own) for name, own in lines.items()}


def plan_of(
    entry: SuiteEntry, prepared: PreparedSuite | None, gates: tuple[str, ...], options: RunOptions
) -> SuitePlan:
    suite, settings, root = entry.suite, entry.suite.settings, options.root
    info = SuiteInfo(
        name=suite.name,
        gates=gates,
        compare=settings.compare,
        path=str(suite.file.relative_to(root) if suite.file.is_relative_to(root) else suite.file),
        note=" ".join(filter(None, (settings.note, *entry.loader.notes))) or None,
        skipped=entry.skipped,
        optional=settings.optional,
    )
    if prepared is None:
        return SuitePlan(info)
    jails = {(task.jail.name, task.jail.version, task.task.jail.image) for task in prepared.tasks.values()}
    info = replace(
        info,
        arms=tuple(arm.info for arm in prepared.arms.values()),
        tasks={
            name: replace(prepared.tasks[name].info, position=position)
            for position, name in enumerate(entry.tasks)
            if name in prepared.tasks
        },
        task_count=sum({*settings.held_out}.isdisjoint(placed.task.tags) for placed in entry.tasks.values()),
        models={name: route.info for name, route in prepared.routes.items()},
        jail=", ".join(sorted({name for name, _, _ in jails})),
        jail_versions=tuple(
            sorted(f"{version}, {image}" if image else version for _, version, image in jails)
        ),
    )
    access = {name: arm.access for name, arm in prepared.arms.items()}
    trials = settings.max_trials if options.auto else entry.trials
    return SuitePlan(
        info,
        access,
        settings.max_errors,
        prepared.side_routes,
        trials,
        settings.reuse,
        settings.replay.ignore,
        prepared.inventories,
        {name: ready.arm.root for name, ready in prepared.arms.items() if ready.arm.checkout},
    )


def own_folders(options: RunOptions, scratch: Path) -> list[Path]:
    """Returns the folders of this run, of the runs that it reads, and of caches."""
    paths = (
        options.root / RUNS.parent,
        scratch,
        cache_folder(),
        options.folder,
        options.baseline,
        options.reuse,
        options.replay,
    )
    return list(filter(None, paths))


def secret_paths(registry: SuiteRegistry, options: RunOptions, scratch: Path) -> tuple[Path, ...]:
    paths: list[Path | None] = [*own_folders(options, scratch)]
    for entry in registry.entries.values():
        paths += [
            entry.suite.folder,
            *entry.loader.sources,
            *(arm.replay for arm in entry.suite.arms.values()),
        ]
        tasks = [placed.task for placed in entry.tasks.values()]
        paths += [
            tree for task in tasks for tree in (task.validation, task.solution) if isinstance(tree, Path)
        ]
    return tuple(dict.fromkeys(path for path in paths if path))
