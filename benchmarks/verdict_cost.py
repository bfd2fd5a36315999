"""What a pull request's verdict costs and catches, with the product's own scheduler and statistics.

    python benchmarks/verdict_cost.py [--runs 1000] [--only targets,history,drift,real,bill]

There are 50 tasks. The control's logits are normal with mean 0.5 and spread 2.5, and costs are lognormal with a log
spread of 0.8. A slip lowers every logit by 0.6, and a break makes 6 tasks always fail. Cost is new spending, in passes
over the suite by one arm. All outcomes are synthetic, but for those of tau-bench.
The exit code is 1 if a target is missed.
"""

import argparse
import csv
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from pytest_agentbench.report.baseline import confidence_of
from pytest_agentbench.report.comparisons import Match
from pytest_agentbench.run.simulation import SLIP, simulate
from pytest_agentbench.store.records import ArmInfo, Schedule, SuiteInfo, TaskInfo

TASKS, BROKEN, RECHECK = 50, 6, 0.1
NAMES = [f"t{number}" for number in range(TASKS)]
TAU_BENCH = Path(__file__).parents[2] / "shared" / "data" / "results" / "tau-bench-airline.csv"
NO_BREAK, NO_SLIP = "pr.broken_tasks == 0", "high(pr.pass_rate - main.pass_rate) >= 0"


class Method(NamedTuple):
    options: str
    schedule: Schedule
    gates: tuple[str, ...] = (NO_SLIP,)
    recheck: float = RECHECK


RELEASED = Method("released: --trials=7", Schedule(7))
REUSE = Method("--reuse --trials=4", Schedule(4))
EARLY = Method("--reuse --trials=10 --stop-early", Schedule(10, stop_early=True))
AUTO = Method("--reuse --trials=auto", Schedule(10, auto=True))
CONFIRM = Method("--reuse --confirm", Schedule(confirm=True), (NO_BREAK,))
ALL = Method("--reuse --confirm --trials=auto", Schedule(10, auto=True, confirm=True), (NO_BREAK, NO_SLIP))
METHODS = (RELEASED, REUSE, EARLY, AUTO, CONFIRM, ALL)


class World(NamedTuple):
    before: np.ndarray
    """The pass rates when the history ran."""
    main: np.ndarray
    pr: np.ndarray
    costs: np.ndarray


class Figures(NamedTuple):
    alarms: float
    named: float
    """The share of runs that name a task."""
    tasks_named: float
    cost: float
    covered: float
    drift_found: float


def drawn(random, change, *, older=False, drift=0.0):
    logits, costs = random.normal(0.5, 2.5, TASKS), random.lognormal(0, 0.8, TASKS)
    before = expit(logits + older * random.normal(0, 0.5, TASKS))
    if drift:  # The shift of all logits that takes so much off the pass rate.
        shifts = np.linspace(0, 3, 301)
        drops = expit(logits).mean() - expit(logits - shifts[:, None]).mean(1)
        logits = logits - np.interp(drift, drops, shifts)
    pr = expit(logits - SLIP * (change == "slip")) * (np.arange(TASKS) >= BROKEN * (change == "break"))
    return World(before, expit(logits), pr, costs / costs.sum())


def pull_request(random, method, world, history, earlier):
    """`history` has the control's own outcomes by task, and `earlier` those of all its versions."""
    recent = {task: (sum(each[-20:]), len(each[-20:])) for task, each in earlier.items()}
    plan = method.schedule
    plan = Schedule(plan.trials, plan.auto, plan.confirm, plan.stop_early, earlier=recent)
    tasks = {name: TaskInfo(name) for name in NAMES}
    suite = SuiteInfo("suite", (ArmInfo("main"), ArmInfo("pr")), tasks, gates=method.gates, schedule=plan)
    rates = {arm: dict(zip(NAMES, getattr(world, arm).tolist(), strict=True)) for arm in ("main", "pr")}
    return simulate(
        suite,
        {
            (task, "main"): each
            for task, each in history.items()
            if each and method.options.startswith("--reuse")
        },
        lambda task, arm: random.random() < rates[arm][task],
        dict(zip(NAMES, world.costs.tolist(), strict=True)),
        method.recheck,
        int(random.integers(2**31)),
    )


def trials(random, rates, number):
    return dict(zip(NAMES, (random.random((TASKS, number)) < rates[:, None]).tolist(), strict=True))


def measure(method, change, runs, history=20, *, older=False, drift=0.0, world_of=None):
    random, rows = np.random.default_rng(0), []
    for _ in range(runs):
        world = world_of(random) if world_of else drawn(random, change, older=older, drift=drift)
        past = trials(random, world.before, history)
        run = pull_request(random, method, world, {} if older else past, past)
        suite, covered = run.results.suites["suite"], np.nan
        if "main" in run.table.arms:
            found = Match.of(run.table, "pr", "main").compare(
                "pass_rate", confidence_of(run.results.run, suite)
            )
            covered = found.low <= (world.pr - world.main).mean() <= found.high
        named = [each.task for each in run.confirmed["pr"].broken] if run.confirmed else []
        named = [task for task in named if change != "break" or task in NAMES[:BROKEN]]
        rows.append(
            (bool(run.failed_gates), bool(named), len(named), run.cost, covered, bool(suite.schedule.drift))
        )
    return Figures(*np.mean(rows, axis=0))


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def heading(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def compare(methods, runs, label="", **setting):
    found = {}
    for method in methods:
        equal, slip, broken = found[method.options] = [
            measure(method, change, runs, **setting) for change in ("", "slip", "break")
        ]
        named = f"{broken.named:.1%}, {broken.tasks_named / BROKEN:.0%}" if method.schedule.confirm else "-"
        covered = min(each.covered for each in (equal, slip, broken))
        cells = (f"{each.alarms:.1%} for {each.cost:.1f}" for each in (equal, slip, broken))
        row(f"`{method.options}`{label}", *cells, named, "-" if np.isnan(covered) else f"{covered:.1%}")
    return found


COLUMNS = ("method", "equal arms", "slip", "break", "runs that name a task, tasks named", "worst coverage")


def targets(runs):
    heading(*COLUMNS)
    found = compare(METHODS, runs)
    older = compare([CONFIRM], runs, ", history of an older control", older=True)
    breaks, slip = [each[CONFIRM.options][2] for each in (found, older)], found[AUTO.options][1]
    return (
        all(each.named >= 0.9 and each.cost <= 2 for each in breaks)
        and slip.alarms >= 0.8
        and slip.cost <= 4
        and all(equal.alarms <= 0.05 for equal, _, _ in (*found.values(), *older.values()))
    )


def history(runs):
    heading(*COLUMNS)
    runs //= 2
    found = [compare([AUTO, CONFIRM], runs, f", history of {size}", history=size) for size in (10, 5, 3)]
    found.append(compare([AUTO], runs, ", no history", history=0))
    return all(equal.alarms <= 0.05 for each in found for equal, _, _ in each.values())


def drift(runs):
    heading("equal arms, after a drift of 10 points", "false alarms", "drift found", "cost")
    for method in (AUTO, AUTO._replace(options=f"{AUTO.options}, recheck: 1", recheck=1), CONFIRM):
        found = measure(method, "", runs // 2, drift=0.1)
        row(f"`{method.options}`", f"{found.alarms:.1%}", f"{found.drift_found:.1%}", f"{found.cost:.1f}")
    return True


def tau_bench_world(path=TAU_BENCH):
    """Each run draws 50 of the tasks, and each cell one of its task's real outcomes."""
    outcomes = defaultdict(list)
    with path.open() as file:
        for line in csv.DictReader(file):
            outcomes[line["task"]].append(int(line["passed"]))
    rates = np.array([np.mean(each) for each in outcomes.values()])
    return lambda random: World(*[random.choice(rates, TASKS)] * 3, np.full(TASKS, 1 / TASKS))


def real(runs):
    if not TAU_BENCH.exists():
        print(f"\n{TAU_BENCH} is not there.")
        return True
    heading("equal arms on tau-bench's outcomes", "false alarms", "cost")
    found = [measure(method, "", runs, world_of=tau_bench_world()) for method in METHODS]
    for method, each in zip(METHODS, found, strict=True):
        row(f"`{method.options}`", f"{each.alarms:.1%}", f"{each.cost:.1f}")
    return all(each.alarms <= 0.05 for each in found)


def merges(random, method, kept, changing, requests=50):
    """One pull request after another, each merged. Main begins with 10 trials, and buys `kept` for each new agent."""
    logits, costs = random.normal(0.5, 2.5, TASKS), random.lognormal(0, 0.8, TASKS)
    own = trials(random, expit(logits), 10 * (method is not RELEASED))
    earlier, on_main, on_requests, alarms = dict(own), len(own[NAMES[0]]), 0.0, 0
    for _ in range(requests):
        if random.random() >= changing:  # The two arms are the same, so only the recheck runs.
            on_requests += 2 * RELEASED.schedule.trials if method is RELEASED else RECHECK
            on_main += RECHECK * (method is not RELEASED)
            continue
        changed = logits + random.normal(0, 0.1, TASKS)
        world = World(expit(logits), expit(logits), expit(changed), costs / costs.sum())
        run = pull_request(random, method, world, own, earlier)
        on_requests, alarms, logits = on_requests + run.cost, alarms + bool(run.failed_gates), changed
        own, on_main = trials(random, expit(logits), kept), on_main + kept
        earlier = {task: earlier[task] + own[task] for task in NAMES}
    return on_requests, on_main, on_requests + on_main, alarms


def bill(runs):
    heading(
        "50 pull requests",
        "change the agent",
        "trials after a merge",
        "on pull requests",
        "on main",
        "in all",
        "alarms",
    )
    random = np.random.default_rng(0)
    for changing in (1, 0.3):
        for method, kept in ((RELEASED, 0), (CONFIRM, 1), (ALL, 3), (ALL, 10)):
            *passes, alarms = np.mean(
                [merges(random, method, kept, changing) for _ in range(max(runs // 100, 1))], axis=0
            )
            row(
                f"`{method.options}`",
                f"{changing:.0%}",
                kept,
                *(f"{each:.0f}" for each in passes),
                f"{alarms:.1f}",
            )
    return True


def main():
    parts = {part.__name__: part for part in (targets, history, drift, real, bill)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--runs", type=int, default=1000, help="pull requests for each figure; history and drift take half"
    )
    parser.add_argument("--only", default=",".join(parts))
    options = parser.parse_args()
    held = [parts[name](options.runs) for name in options.only.split(",")]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
