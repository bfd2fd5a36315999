"""Tells before any cell has run whether a suite could answer a gate."""

from __future__ import annotations

import re

from pytest_agentbench.analysis.gates.parsing import parse_gate, reject
from pytest_agentbench.analysis.gates.tree import Number, Reference
from pytest_agentbench.analysis.metrics import CHECK, metric_named
from pytest_agentbench.errors import UserError, suggest
from pytest_agentbench.store.records import SuiteInfo


def gate_arms(text: str) -> frozenset[str]:
    """The arms of this run that the gate names."""
    return frozenset(each.arm for each in parse_gate(text).references if each.arm and not each.baseline)


def check_gate(text: str, suite: SuiteInfo, *, has_baseline: bool) -> None:
    """Raises `UserError` unless the suite could answer the gate."""
    arms = [arm.name for arm in suite.arms]
    selectors = dict.fromkeys([*(tag for task in suite.tasks.values() for tag in task.tags), *suite.tasks])
    checks = dict.fromkeys(name for task in suite.tasks.values() for name in task.checks)
    gate = parse_gate(text, suite)
    for side, other in ((gate.left, gate.right), (gate.right, gate.left)):
        is_rate = isinstance(side, Reference) and metric_named(side.metric).unit == "share"
        if is_rate and isinstance(other, Number) and 1 < other.value <= 100:
            reject(text, f"a rate is from 0 to 1. Write {other.value / 100:g} or {other.value:g}%.")
    for reference in gate.references:
        if reference.baseline and not has_baseline:
            reject(text, "it reads a baseline run, and there is none. Name one with --baseline=DIR.")
        if reference.arm and not reference.baseline and reference.arm not in arms:
            unquoted = next(
                (arm for arm in arms if re.search(rf"(?<!['\"\w]){re.escape(arm)}[.\[]", text)), ""
            )
            quote = reference.arm in unquoted and not unquoted.isidentifier()
            fix = f"Put quotes around the name: '{unquoted}'." if quote else suggest(reference.arm, arms)
            reject(text, f"unknown arm '{reference.arm}'. {fix}")
        check = reference.metric.removeprefix(CHECK)
        if check != reference.metric and checks and check not in checks and not reference.baseline:
            reject(text, f"no check is named '{check}'. {suggest(check, checks)}")
        if reference.selector and reference.selector not in selectors:
            reject(
                text,
                f"no tag or task is named '{reference.selector}'. {suggest(reference.selector, selectors)}",
            )


def gate_problem(text: str, suite: SuiteInfo, *, has_baseline: bool) -> str | None:
    """Why the suite could not answer the gate."""
    try:
        check_gate(text, suite, has_baseline=has_baseline)
    except UserError as error:
        return str(error)
    return None
