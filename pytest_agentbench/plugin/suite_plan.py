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
from pytest_agentbench.run.messages import RunOptions, SuitePlan
from pytest_agentbench.store.folder import RUNS
from pytest_agentbench.store.records import CellKey, SuiteInfo
from pytest_agentbench.suite.cache import cache_folder
from pytest_agentbench.text import for_terminal


def prepare_suite(
    entry: SuiteEntry, items: Sequence[pytest.Item], prepared: PreparedSuite, registry: SuiteRegistry
) -> PreparedSuite:
    keys: list[CellKey] = [item.stash[CELL] for item in items]
    named = {key.arm for key in keys}
    arms = [prepared.at_ref(arm) for arm in entry.arms if arm.name in named]
    for arm in arms:
        if registry.agent_kind(prepared.suite, arm).needs_model and not arm.model:
            raise arm.place.error(
                f"arm '{arm.name}' needs a model. Add 'model', or run it as {arm.name}@MODEL."
            )
    require_keys_and_programs(prepared.suite, arms, prepared.controller)
    chosen = {key.task for key in keys}
    judged = {item.stash[CELL].task for item in items if "judge" in getattr(item, "fixturenames", ())}
    announce = _announcements(entry, chosen, prepared) if _is_first_process(items[0].config) else {}
    for name, placed in entry.tasks.items():
        if name in chosen:
            task = placed.task
            if name in announce:
                print(for_terminal(announce[name]), file=sys.stderr, flush=True)
            if registry.settings.checking and task.needs_model:
                task = task.model_copy(update={"user": None, "checks": ()})
            prepared.add_task(task, placed.place, entry.sources.get(name), judged=name in judged)
            if task.user and not registry.settings.run.regrade:
                prepared.add_side_model(task.user.model, placed.place)
    for arm in arms:
        prepared.add_arm(arm, registry.agent_kind(prepared.suite, arm), max(key.trial for key in keys))
    for item, key in zip(items, keys, strict=True):
        ready = prepared.tasks[key.task]
        if lacking := ready.jail.kind.missing_programs(ready.task.jail, ready.task.needs):
            reason = f"it needs {install_advice(ready.jail.kind, lacking)}"
            item.add_marker(pytest.mark.skip(reason=for_terminal(reason)))
    return prepared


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
    )


def secret_paths(
    config: pytest.Config, registry: SuiteRegistry, options: RunOptions, scratch: Path
) -> tuple[Path, ...]:
    paths = [config.rootpath / RUNS.parent, scratch, cache_folder(), options.folder, options.baseline]
    paths += [options.reuse, options.replay]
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
