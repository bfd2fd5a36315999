"""Which gates each suite has in this run. A gate that none could answer is refused before any cell."""

from __future__ import annotations

import re
from collections.abc import Sequence

from pytest_agentbench.analysis.gates.checking import gate_arms, gate_problem
from pytest_agentbench.errors import UserError
from pytest_agentbench.plugin.suite_registry import SuiteEntry
from pytest_agentbench.run.messages import RunOptions
from pytest_agentbench.store.records import ArmInfo, SuiteInfo, TaskInfo


def gates_of(entries: Sequence[SuiteEntry], options: RunOptions) -> dict[str, tuple[str, ...]]:
    """A suite's own gates, and each `--gate` whose arms and tags it has."""
    gates = {entry.suite.name: list(entry.suite.gates) for entry in entries}
    running = [entry for entry in entries if not entry.skipped]
    for entry in running:
        for gate, place in entry.suite.gates.items():
            if mistake := _mistake(gate, entry, _all_arms(entry), options):
                raise place.error(mistake)
            if options.skip_other_gates and not gate_arms(gate) <= {*_chosen_arms(entry)}:
                gates[entry.suite.name].remove(gate)
    for gate in options.gates:
        # A run that is resumed may hold arms that this session does not name.
        arms_of = _all_arms if options.resume or options.regrade else _chosen_arms
        mistakes = {entry.suite.name: _mistake(gate, entry, arms_of(entry), options) for entry in running}
        if mistakes and all(mistakes.values()):
            raise UserError(f"--gate: {next(iter(mistakes.values()))}")
        for name in gates:
            gates[name] += [] if mistakes.get(name) else [gate]
    return {name: tuple(dict.fromkeys(own)) for name, own in gates.items()}


def _chosen_arms(entry: SuiteEntry) -> list[str]:
    return [arm.name for arm in entry.arms]


def _all_arms(entry: SuiteEntry) -> list[str]:
    """A gate may name an arm that is not run. It is then undecided, not wrong."""
    suite = entry.suite
    swapped = [
        f"{arm}@{model}" for arm in (*suite.arms, *suite.written_arms) for model in suite.settings.models
    ]
    named = [
        arm
        for gate in suite.gates
        for arm in re.findall(r"['\"]([^'\"]+:[^'\"]+)['\"]", gate)
        if suite.has_arm(arm)
    ]
    return list(dict.fromkeys([*_chosen_arms(entry), *suite.arms, *swapped, *named]))


def _mistake(gate: str, entry: SuiteEntry, arms: Sequence[str], options: RunOptions) -> str | None:
    tasks = {
        name: TaskInfo(name, tags=placed.task.tags, checks=placed.task.check_names)
        for name, placed in entry.tasks.items()
    }
    suite = SuiteInfo(entry.suite.name, tuple(map(ArmInfo, arms)), tasks)
    return gate_problem(gate, suite, has_baseline=options.baseline is not None)
