"""What a run with `--reuse`, `--confirm` or `--trials=auto` may cost and catch, from simulated pull requests."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from pytest_agentbench.analysis import figures
from pytest_agentbench.analysis.confirmation import BROKEN_TASKS
from pytest_agentbench.analysis.gates.parsing import parse_gate
from pytest_agentbench.errors import UserError
from pytest_agentbench.run.simulation import SLIP, graded, simulate, slipped
from pytest_agentbench.stats.samples import Floats
from pytest_agentbench.store.history import History
from pytest_agentbench.store.records import HISTORY_ROLES, NANO, Status, SuiteInfo
from pytest_agentbench.store.results import Results, read_results
from pytest_agentbench.text import count

_ASSUMED_HISTORY = 10
_PRIOR = 0.4
"""Of a task's pass rate, Beta(0.4, 0.4): most tasks are nearly always passed, or nearly never."""
_BROKEN_SHARE = 0.12
_SIMULATED_TASKS, _FEWEST_RUNS, _MOST_RUNS = 4000, 10, 100


class _Past(NamedTuple):
    """The control's, in the order of the suite's tasks."""

    passes: Sequence[Sequence[bool]]
    cost_shares: Floats


class _Outlook(NamedTuple):
    alarms: float
    passes: float
    drop: float


def latest_with_control(history: Path, suite: SuiteInfo) -> Results | None:
    for indexed in History(history).suites(suite.name):
        if suite.arms[0].name in indexed.arms:
            with suppress(UserError):
                return read_results(indexed.run.folder)
    return None


def verdict_lines(
    suite: SuiteInfo, pilot: Results | None, one_pass: float | None, *, reuse: bool
) -> Iterator[str]:
    """`one_pass` is what one trial of each task costs under one arm, in nano-dollars."""
    assert suite.schedule is not None
    control, past = suite.arms[0].name, _past(suite, pilot)
    suite = replace(suite, gates=_gates(suite))
    runs = min(max(_SIMULATED_TASKS // len(suite.tasks), _FEWEST_RUNS), _MOST_RUNS)
    equal, slip, broken = (
        _outlook(suite, past, change, runs, reuse=reuse) for change in ("none", "slip", "break")
    )

    def price(passes: float) -> str:
        return f"{passes:.1f} passes{f' ({figures.dollars(passes * one_pass / NANO)})' if one_pass else ''}"

    if past is None:
        basis = f"assumed pass rates and a history of {_ASSUMED_HISTORY} trials"
    else:
        basis = f"{count(sum(map(len, past.passes)), 'result')} of {control}, taken to be unchanged since"
    yield f"\nA verdict on {suite.name}, from {runs} simulated runs with {basis}."
    yield "A pass is one trial of each task under one arm."
    yield from (f"  gate: {gate}" for gate in suite.gates)
    yield f"  With equal arms, a gate fails in {equal.alarms:.0%} of runs, for {price(equal.passes)}."
    drop, tasks = figures.gap("pass_rate", slip.drop), count(_broken_tasks(suite), "task")
    yield f"  A slip of {drop} over all tasks is caught in {slip.alarms:.0%}, for {price(slip.passes)}."
    yield f"  A break of {tasks} is caught in {broken.alarms:.0%}, for {price(broken.passes)}."
    if reuse:
        yield f"  A merge that changes the agent costs {price(1)} in new history. One that does not costs nothing."


def _gates(suite: SuiteInfo) -> tuple[str, ...]:
    """Those that passes and failures can answer, or else the usual ones."""
    names = [arm.name for arm in suite.arms]
    own = [
        gate
        for gate in suite.gates
        if all(
            each.metric in ("pass_rate", BROKEN_TASKS) and not each.baseline and each.arm in (None, *names)
            for each in parse_gate(gate, suite).references
        )
    ]
    usual = [f"high({arm!r}.pass_rate - {names[0]!r}.pass_rate) >= 0" for arm in names[1:]]
    if suite.schedule and suite.schedule.confirm:
        usual += [f"{arm!r}.{BROKEN_TASKS} == 0" for arm in names[1:]]
    return tuple(own or usual)


def _past(suite: SuiteInfo, pilot: Results | None) -> _Past | None:
    """From the pilot's arm of the control's name, or else from its first."""
    if pilot is None or not (suite.name in pilot.suites and pilot.suites[suite.name].arms):
        return None
    names = [arm.name for arm in pilot.suites[suite.name].arms]
    arm = suite.arms[0].name if suite.arms[0].name in names else names[0]
    passes: Mapping[str, list[bool]] = {task: [] for task in suite.tasks}
    costs: dict[str, list[int]] = defaultdict(list)
    for cell in pilot.cells:
        key, status = cell.key, cell.outcome.status
        is_history = cell.role in HISTORY_ROLES and status in (Status.PASSED, Status.FAILED)
        if (key.suite, key.arm) == (suite.name, arm) and key.task in passes and is_history:
            passes[key.task].append(status is Status.PASSED)
            costs[key.task].append(cell.stated_cost or sum(each.spent for each in cell.requests))
    if not costs:
        return None
    means = {task: float(np.mean(each)) for task, each in costs.items()}
    usual = float(np.mean(list(means.values())))
    shares = np.array([means.get(task, usual) if usual else 1 for task in suite.tasks])
    return _Past(list(passes.values()), shares / shares.sum())


def _broken_tasks(suite: SuiteInfo) -> int:
    return max(round(_BROKEN_SHARE * len(suite.tasks)), 1)


def _outlook(
    suite: SuiteInfo,
    past: _Past | None,
    change: Literal["none", "slip", "break"],
    runs: int,
    *,
    reuse: bool,
) -> _Outlook:
    assert suite.schedule is not None
    random, tasks, control = np.random.default_rng(0), list(suite.tasks), suite.arms[0].name
    shares = past.cost_shares if past else np.full(len(tasks), 1 / len(tasks))
    costs, found = dict(zip(tasks, shares.tolist(), strict=True)), []
    for _ in range(runs):
        seen = past.passes if past else [()] * len(tasks)
        before = random.beta(
            [_PRIOR + sum(each) for each in seen], [_PRIOR + len(each) - sum(each) for each in seen]
        )
        if past is None:
            seen = (random.random((len(tasks), _ASSUMED_HISTORY)) < before[:, None]).tolist()
        after = slipped(before, SLIP * (change == "slip"))
        if change == "break":
            after[random.choice(len(tasks), _broken_tasks(suite), replace=False)] = 0
        rates = dict(zip(tasks, zip(after.tolist(), before.tolist(), strict=True), strict=True))
        history = dict(zip(tasks, seen, strict=True))
        run = simulate(
            suite,
            lambda task, arm, rates=rates: graded(random.random() < rates[task][arm == control], costs[task]),  # type: ignore[misc]
            reused={
                (task, control): [graded(passed, costs[task]) for passed in each]
                for task, each in history.items()
                if each and reuse
            },
            older={} if reuse or not suite.schedule.confirm else history,
        )
        found.append(("failed" in run.outcomes, run.cost, (before - after).mean()))
    return _Outlook(*np.mean(found, axis=0).tolist())
