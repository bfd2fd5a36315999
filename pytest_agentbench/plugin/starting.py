"""Turns the chosen items into a plan, and opens the run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_agentbench.cell.staging import Stage, require_keys_and_programs
from pytest_agentbench.errors import Unavailable, UserError, shown_path
from pytest_agentbench.jails.choice import JailChoice
from pytest_agentbench.plugin import workers
from pytest_agentbench.plugin.catalog import Catalog, Entry
from pytest_agentbench.plugin.running import Running
from pytest_agentbench.plugin.state import CELL
from pytest_agentbench.report.gates import check_gate
from pytest_agentbench.run.messages import Plan, RunOptions, SuitePlan
from pytest_agentbench.run.scratch import is_alive
from pytest_agentbench.run.site import Site
from pytest_agentbench.store import trees
from pytest_agentbench.store.evidence import fixture_path
from pytest_agentbench.store.folder import RUNS
from pytest_agentbench.store.records import ArmInfo, CellKey, SuiteInfo, TaskInfo
from pytest_agentbench.suite.datasets import cache_folder
from pytest_agentbench.text import count

if TYPE_CHECKING:
    from pytest_agentbench.plugin.collection import Collection


def start_run(
    config: pytest.Config, collection: Collection, items: list[pytest.Item], share: float, *, dry: bool
) -> None:
    catalog, options = collection.catalog, collection.greeting.options
    cells: dict[str, list[pytest.Item]] = defaultdict(list)
    for item in items:
        if CELL in item.stash:
            cells[item.stash[CELL].suite].append(item)
    entries = [entry for entry in catalog.entries.values() if cells[entry.suite.name] or entry.skipped]
    gates = {} if collection.settings.checking else gates_of(entries, options, collection.greeting.earlier)
    if dry or not (entries or options.shard):
        for item in (item for group in cells.values() for item in group):
            item.add_marker(pytest.mark.skip(reason="no cell runs under this option"))
        collection.remarks += [_remark(entry, cells[entry.suite.name]) for entry in entries]
        return
    scratch = workers.scratch_of(config, collection.control)
    jails = JailChoice(catalog.kinds("jails"), collection.settings.jail)
    hidden = _hidden(config, catalog, options, scratch)
    stages, suites, gone = {}, [], set()
    for entry in entries:
        own = cells[entry.suite.name]
        try:
            if entry.skipped is None:
                stages[entry.suite.name] = _staged(
                    entry, own, Stage(entry.suite, scratch, hidden, jails, collection.control), catalog
                )
        except Unavailable as lack:
            entry.skipped = str(lack)
            # One line says it for the whole suite.
            del own[0].stash[CELL]
            own[0].add_marker(pytest.mark.skip(reason=entry.skipped))
            gone |= set(own[1:])
        suites.append(
            _plan_of(entry, stages.get(entry.suite.name), gates.get(entry.suite.name, ()), config.rootpath)
        )
        collection.remarks.append(_remark(entry, own))
    items[:] = [item for item in items if item not in gone]
    opening = collection.control.propose(
        Plan(
            suites,
            {item.stash[CELL]: item.nodeid for item in items if CELL in item.stash},
            share,
            config.invocation_params.dir,
        )
    )
    site = workers.site_of(config, collection.control, scratch, opening.folder, options.seed or 0)
    _store_fixtures(stages.values(), opening.wanted_fixtures, site)
    for kind in {task.jail.kind for stage in stages.values() for task in stage.tasks.values()}:
        kind.sweep(is_alive)
    if done := [item for item in items if item.stash.get(CELL, None) in opening.leave_out]:
        config.hook.pytest_deselected(items=done)
        items[:] = [item for item in items if item.stash.get(CELL, None) not in opening.leave_out]
    if options.resume:
        earlier = (
            f"{count(len(done), 'cell')} done before" if collection.greeting.earlier else "nothing in it yet"
        )
        collection.remarks.append(f"resuming {shown_path(opening.folder)}, with {earlier}")
    running = Running(site, stages, {name for name, own in gates.items() if own}, catalog)
    config.pluginmanager.register(running, "agentbench-running")
    if not workers.is_worker(config):
        workers.take_charge(config)
    if collection.settings.jobs > 1:
        from pytest_agentbench.plugin.jobs import Jobs

        config.pluginmanager.register(Jobs(config, collection.settings.jobs, running), "agentbench-jobs")


def gates_of(
    entries: Sequence[Entry], options: RunOptions, earlier: Mapping[str, object]
) -> dict[str, tuple[str, ...]]:
    """A suite's own gates, and each `--gate` whose arms and tags it has."""
    gates: dict[str, tuple[str, ...]] = {}
    taken, mistakes = set(), {}
    baseline = options.baseline is not None
    for entry in entries:
        suite = entry.suite
        own = list(suite.gates)
        tasks = {name: TaskInfo(name, tags=placed.task.tags) for name, placed in entry.tasks.items()}
        names = [arm.name for arm in entry.arms]
        chosen = SuiteInfo(suite.name, tuple(map(ArmInfo, names)), tasks)
        for gate, place in () if entry.skipped else suite.gates.items():
            arms = dict.fromkeys(
                [*names, *suite.arms, *(f"{a}@{m}" for a in suite.arms for m in suite.settings.models)]
            )
            try:
                check_gate(gate, replace(chosen, arms=tuple(map(ArmInfo, arms))), has_baseline=baseline)
            except UserError as error:
                raise place.error(str(error)) from None
        for gate in options.gates:
            try:
                if not entry.skipped:
                    known = (
                        replace(chosen, arms=tuple(map(ArmInfo, {*names, *suite.arms})))
                        if earlier
                        else chosen
                    )
                    check_gate(gate, known, has_baseline=baseline)
            except UserError as error:
                mistakes[gate] = error
            else:
                own.append(gate)
                taken |= set() if entry.skipped else {gate}
        gates[suite.name] = tuple(dict.fromkeys(own))
    for gate, mistake in mistakes.items():
        if gate not in taken:
            raise UserError(f"--gate: {mistake}")
    return gates


def _staged(entry: Entry, items: Sequence[pytest.Item], stage: Stage, catalog: Catalog) -> Stage:
    keys: list[CellKey] = [item.stash[CELL] for item in items]
    named = {key.arm for key in keys}
    arms = [arm for arm in entry.arms if arm.name in named]
    for arm in arms:
        if catalog.agent_kind(entry.suite, arm).needs_model and not arm.model:
            raise arm.place.error(
                f"arm '{arm.name}' needs a model. Add 'model', or run it as {arm.name}@MODEL."
            )
    require_keys_and_programs(entry.suite, arms, stage.control)
    chosen = {key.task for key in keys}
    for name, placed in entry.tasks.items():
        if name in chosen:
            stage.add_task(placed.task, placed.place, entry.sources.get(name))
    for arm in arms:
        stage.add_arm(arm, catalog.agent_kind(entry.suite, arm)(arm), max(key.trial for key in keys))
    for item, key in zip(items, keys, strict=True):
        staged = stage.tasks[key.task]
        if lacking := staged.jail.kind.lacks(staged.task.jail, staged.task.needs):
            where = "system-wide" if staged.jail.kind.host_path() else "in the image"
            item.add_marker(pytest.mark.skip(reason=f"it needs {', '.join(lacking)}. Install it {where}"))
    return stage


def _plan_of(entry: Entry, stage: Stage | None, gates: tuple[str, ...], root: Path) -> SuitePlan:
    suite, settings = entry.suite, entry.suite.settings
    info = SuiteInfo(
        name=suite.name,
        gates=gates,
        compare=settings.compare,
        path=str(suite.file.relative_to(root) if suite.file.is_relative_to(root) else suite.file),
        note=settings.note,
        skipped=entry.skipped,
        optional=settings.optional,
    )
    if stage is None:
        return SuitePlan(info)
    jails = {(task.jail.name, task.jail.version, task.task.jail.image) for task in stage.tasks.values()}
    info = replace(
        info,
        arms=tuple(arm.info for arm in stage.arms.values()),
        tasks={
            name: replace(stage.tasks[name].info, position=position)
            for position, name in enumerate(entry.tasks)
            if name in stage.tasks
        },
        models={name: route.info for name, route in stage.routes.items()},
        jail=", ".join(sorted({name for name, _, _ in jails})),
        jail_versions=tuple(
            sorted(f"{version}, {image}" if image else version for _, version, image in jails)
        ),
    )
    return SuitePlan(info, {name: arm.access for name, arm in stage.arms.items()}, settings.max_errors)


def _hidden(config: pytest.Config, catalog: Catalog, options: RunOptions, scratch: Path) -> tuple[Path, ...]:
    paths = [
        config.rootpath,
        config.rootpath / RUNS.parent,
        scratch,
        cache_folder(),
        options.folder,
        options.baseline,
    ]
    for entry in catalog.entries.values():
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


def _store_fixtures(stages: Iterable[Stage], wanted: frozenset[str], site: Site) -> None:
    """With these, a run's folder is enough to get any cell's workspace back."""
    folders = {task.info.fixture: task.task.fixture for stage in stages for task in stage.tasks.values()}
    for name in wanted:
        folder, target = folders[name], site.path(fixture_path(name))
        assert isinstance(folder, Path)
        target.parent.mkdir(parents=True, exist_ok=True)
        trees.pack(folder, [inner for inner, _ in trees.walk(folder)], target.with_suffix(".part"))
        target.with_suffix(".part").replace(target)
        site.send([fixture_path(name)])


def _remark(entry: Entry, items: Sequence[pytest.Item]) -> str:
    if entry.skipped:
        return f"{entry.suite.name} is skipped: {entry.skipped}"
    keys = [item.stash[CELL] for item in items]
    arms = ", ".join(arm.name for arm in entry.arms if arm.name in {key.arm for key in keys})
    tasks, trials = (
        count(len({key.task for key in keys}), "task"),
        count(len({key.trial for key in keys}), "trial"),
    )
    return f"{entry.suite.name}: {tasks} under {arms}, {trials}: {count(len(keys), 'cell')}"
