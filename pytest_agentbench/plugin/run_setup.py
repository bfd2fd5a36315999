"""Opens the run once its items are chosen."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import pytest

from pytest_agentbench.errors import Unavailable, UserError, shown_path
from pytest_agentbench.execution.context import RunContext
from pytest_agentbench.execution.prepare.suite import PreparedSuite
from pytest_agentbench.gc_pause import gc_frozen
from pytest_agentbench.jails.choice import JailChoice
from pytest_agentbench.plugin.added_arms import ADDED_ARMS, AddedArms
from pytest_agentbench.plugin.gates import gates_of
from pytest_agentbench.plugin.runtest import CellRunner
from pytest_agentbench.plugin.scheduled_items import CellItems, ScheduleRunner
from pytest_agentbench.plugin.state import CELL
from pytest_agentbench.plugin.suite_plan import own_folders, plan_of, prepare_suite, secret_paths
from pytest_agentbench.plugin.suite_registry import SuiteEntry, SuiteRegistry
from pytest_agentbench.plugin.xdist import workers
from pytest_agentbench.run.artifact_store import ArtifactStore
from pytest_agentbench.run.calls import ControllerCalls
from pytest_agentbench.run.messages import Plan, Share
from pytest_agentbench.run.scratch import is_alive
from pytest_agentbench.store import trees
from pytest_agentbench.store.evidence import fixture_path
from pytest_agentbench.text import count, for_terminal


@gc_frozen()
def start_run(
    session: pytest.Session,
    controller: ControllerCalls,
    registry: SuiteRegistry,
    items: list[pytest.Item],
    share: Share | None,
    *,
    dry: bool,
) -> list[str]:
    """Returns lines for pytest's header."""
    config, settings, options = session.config, registry.settings, registry.resolved.options
    cells: dict[str, list[pytest.Item]] = defaultdict(list)
    for item in items:
        if CELL in item.stash:
            cells[item.stash[CELL].suite].append(item)
    entries = [entry for entry in registry.entries.values() if cells[entry.suite.name] or entry.skipped]
    mode = settings.mode
    gates = gates_of(entries, options) if mode.reports and not mode.asks_for_cells else {}
    if dry or not (entries or options.shard):
        skip = pytest.mark.skip(reason="no cell runs under this option")
        for item in (item for group in cells.values() for item in group):
            item.add_marker(skip)
        return [_header_line(entry, cells[entry.suite.name]) for entry in entries]
    scratch = workers.scratch_of(config, controller)
    jails = JailChoice(registry.kinds("jails"), settings.jail)
    secrets = secret_paths(registry, options, scratch)
    suites, plans, gone, header = {}, [], set(), []
    root = config.rootpath
    for entry in entries:
        name, own = entry.suite.name, cells[entry.suite.name]
        try:
            if entry.skipped is None:
                empty = PreparedSuite(
                    entry.suite,
                    scratch,
                    root,
                    secrets,
                    jails,
                    controller,
                    options.began_in,
                    own_folders(options, scratch),
                )
                suites[name] = prepare_suite(entry, own, empty, registry)
        except Unavailable as lack:
            entry.skipped = str(lack)
            if mode.asks_for_cells:
                raise UserError(f"suite '{name}' cannot run: {lack}.") from None
            # One line says it for the whole suite.
            del own[0].stash[CELL]
            own[0].add_marker(pytest.mark.skip(reason=for_terminal(entry.skipped)))
            gone |= set(own[1:])
        plans.append(plan_of(entry, suites.get(name), gates.get(name, ()), options))
        header.append(_header_line(entry, own))
    items[:] = [item for item in items if item not in gone]
    planned = {
        item.stash[CELL]: item.nodeid for item in items if CELL in item.stash and not mode.asks_for_cells
    }
    opened = controller.propose(Plan(plans, planned, share, grows=mode.asks_for_cells))
    calls, artifacts = workers.join_run(config, controller, scratch, opened.folder)
    _store_fixtures(suites.values(), opened.wanted_fixtures, artifacts)
    for kind in {task.jail.kind for suite in suites.values() for task in suite.tasks.values()}:
        kind.sweep(is_alive)
    done = [item for item in items if item.stash.get(CELL, None) in opened.leave_out]
    if done and not opened.is_scheduled:
        config.hook.pytest_deselected(items=done)
        items[:] = [item for item in items if item.stash.get(CELL, None) not in opened.leave_out]
    if opened.reused:
        header.append(f"reusing {count(opened.reused, 'cell')} of earlier runs")
    if options.resume:
        earlier = (
            f"{count(len(done), 'cell')} done before" if registry.resolved.earlier else "nothing in it yet"
        )
        header.append(f"resuming {shown_path(opened.folder)}, with {earlier}")
    context = RunContext(suites, calls.coordinator, calls.models, artifacts, scratch)
    runner = CellRunner(context, {name for name, own in gates.items() if own}, registry)
    config.pluginmanager.register(runner, "agentbench-runtest")
    if not workers.is_worker(config):
        workers.register_controller_hooks(config)
    added = config.stash[ADDED_ARMS] = AddedArms(registry, suites)
    more = partial(mode.more, session)
    if settings.jobs > 1:
        from pytest_agentbench.plugin.jobs.dispatcher import Dispatcher

        config.pluginmanager.register(
            Dispatcher(config, settings.jobs, runner, added, more), "agentbench-jobs"
        )
    elif opened.is_scheduled:
        schedule = ScheduleRunner(CellItems(items), calls.handout.next_cell, more)
        config.pluginmanager.register(schedule, "agentbench-schedule")
    return header


def _store_fixtures(
    suites: Iterable[PreparedSuite], wanted: frozenset[str], artifacts: ArtifactStore
) -> None:
    """With these, a run's folder is enough to get any cell's workspace back."""
    folders = {
        task.info.fixture: (task.task.fixture, suite.redactor)
        for suite in suites
        for task in suite.tasks.values()
    }
    for name in wanted:
        (folder, redactor), target = folders[name], artifacts.path(fixture_path(name))
        assert isinstance(folder, Path)
        target.parent.mkdir(parents=True, exist_ok=True)
        names = [inner for inner, _ in trees.walk(folder)]
        trees.pack(folder, names, target.with_suffix(".part"), clean=redactor.data if redactor else None)
        target.with_suffix(".part").replace(target)
        artifacts.send(fixture_path(name).parent, [target.name])


def _header_line(entry: SuiteEntry, items: Sequence[pytest.Item]) -> str:
    if entry.skipped:
        return f"{entry.suite.name} is skipped: {entry.skipped}"
    keys = [item.stash[CELL] for item in items]
    named = {key.arm for key in keys}
    arms = ", ".join(arm.name for arm in entry.arms if arm.name in named)
    tasks, trials = (
        count(len({key.task for key in keys}), "task"),
        count(len({key.trial for key in keys}), "trial"),
    )
    return f"{entry.suite.name}: {tasks} under {arms}, {trials}: {count(len(keys), 'cell')}"
