"""`agentbench shell`: a shell in a cell's jail, on a copy of its final workspace."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pytest_agentbench.agents.notes import Notes
from pytest_agentbench.cli.regrade import find_suite
from pytest_agentbench.cli.show import one_cell, restore_workspace
from pytest_agentbench.errors import UserError
from pytest_agentbench.execution import patches
from pytest_agentbench.execution.prepare.suite import PreparedSuite
from pytest_agentbench.execution.task_setup import set_up
from pytest_agentbench.gateway.routes import Route, resolve_route
from pytest_agentbench.jails.choice import JailChoice
from pytest_agentbench.jails.inbound import INBOUND, Inbound
from pytest_agentbench.jails.protocol import Jail, JailSpec, PortForward
from pytest_agentbench.jails.proxy import AllowListProxy
from pytest_agentbench.jails.terminal import attach_shell
from pytest_agentbench.plugin.modes import OneArm
from pytest_agentbench.plugin.session import run_pytest
from pytest_agentbench.plugin.state import CELL
from pytest_agentbench.plugin.suite_plan import prepare_suite, secret_paths
from pytest_agentbench.run.controller import Controller
from pytest_agentbench.store import fingerprint, trees
from pytest_agentbench.store.evidence import PATCH, is_plain_file
from pytest_agentbench.store.records import FORMAT, CellKey
from pytest_agentbench.store.results import CellResult, Results, read_results
from pytest_agentbench.suite.models import Model
from pytest_agentbench.text import for_terminal

PASSES_ON = True


class _WithoutModels(Controller):
    """No model is reached from the shell, so none needs a key."""

    def missing_key(self, model: Model) -> None:
        return None

    def route(self, name: str, model: Model, origin: Path) -> Route:
        return resolve_route(name, model, offline=True)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN", help="a run's folder")
    parser.add_argument("cell", metavar="CELL", help="TASK[ARM-TRIAL], as `agentbench show` lists them")
    parser.add_argument("-c", dest="script", metavar="COMMAND", help="run this, and end with its exit code")
    parser.add_argument("--suite", help="where the suite is now (default: where the run found it)")
    parser.epilog = "Other options go to pytest, such as --jail."


def run(options: argparse.Namespace) -> int:
    results = read_results(options.folder)
    cell = one_cell(results, options.cell)
    with _prepared(results, cell.key, options) as suite, _jail(suite, results, cell) as jail:
        task, evidence = suite.tasks[cell.key.task].task, results.evidence(cell)
        if task.patch and task.jail.workdir and evidence and is_plain_file(evidence / PATCH):
            set_up(task, jail, Notes())
            patches.apply(jail, (evidence / PATCH).read_bytes())
        if not jail.isolated:
            print("This cell has no jail: what you run here can reach all your files.", file=sys.stderr)
        if options.script is None and sys.stdin.isatty():
            print(for_terminal(f"A copy of the workspace of {cell.key}. `exit` throws it away."), flush=True)
            attach_shell(jail)
            return 0
        done = jail.run(sys.stdin.read() if options.script is None else options.script, last=True)
    print(for_terminal(done.stdout), end="")
    print(for_terminal(done.stderr), end="", file=sys.stderr)
    return done.returncode


@contextmanager
def _prepared(results: Results, key: CellKey, options: argparse.Namespace) -> Iterator[PreparedSuite]:
    recorded = results.suites[key.suite]
    file = options.suite or str(Path(find_suite(recorded.path, options.folder)).parent)
    session = run_pytest([file, "--collect-only", *options.pytest_arguments], OneArm(key.arm), quiet=True)
    items = [item for item in session.items if item.stash.get(CELL, None) == key._replace(trial=1)]
    if session.was_interrupted or not (items and session.collection):
        raise UserError(f"the suite no longer has {key}. `agentbench show --workspace` needs no suite.", file)
    registry, config = session.collection.registry, items[0].config
    entry = next(entry for entry in registry.entries.values() if entry.suite.name == key.suite)
    with closing(_WithoutModels(lambda: registry.resolved.options)) as controller:
        scratch = controller.scratch()
        secrets = (
            *secret_paths(registry, registry.resolved.options, scratch),
            options.folder.resolve(),
        )
        jails = JailChoice(registry.kinds("jails"), registry.settings.jail or _only(recorded.jail))
        began_in = results.run.format or FORMAT
        empty = PreparedSuite(entry.suite, scratch, config.rootpath, secrets, jails, controller, began_in)
        suite = prepare_suite(entry, items, empty, registry)
        was = recorded.tasks[key.task]
        if was.work_hash and not fingerprint.same_work(was, suite.tasks[key.task].info):
            print("The task has changed since the run. Its jail is today's.", file=sys.stderr)
        yield suite


def _only(kinds: str | None) -> str | None:
    """The kind of jail that all of the suite's cells ran in."""
    return None if kinds is None or "," in kinds else kinds


def _jail(suite: PreparedSuite, results: Results, cell: CellResult) -> Jail:
    key = cell.key
    ready, arm = suite.tasks[key.task], suite.arms[key.arm]
    task, workspace = ready.task, trees.make_folder(suite.scratch / "workspace")
    restore_workspace(results, cell, workspace)
    forwards: dict[str, PortForward] = {INBOUND: Inbound()}
    if task.jail.allow:
        forwards["proxy"] = AllowListProxy(task.jail.allow, lambda _: None)
    spec = JailSpec(
        task.jail,
        workspace,
        suite.scratch / "shell",
        mounts=arm.mounts,
        hidden=suite.hidden,
        env=task.env,
        path=arm.install.path,
        forwards=forwards,
        owner=suite.scratch,
    )
    jail = ready.jail.kind(suite.with_layers(spec, key.task, key.arm))
    for name, source in arm.files.items():
        if source and name.startswith("~/"):
            trees.lay(source, spec.home, name[2:])
    return jail
