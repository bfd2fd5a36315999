"""What a pull request's verdict costs and catches, with the product's own scheduler and statistics.

    python benchmarks/verdict_cost.py [--runs 1000] [--only targets,methods,history,real,bill,gain,slips]

There are 50 tasks. The control's logits are normal with mean 0.5 and spread 2.5, and costs are lognormal with a log
spread of 0.8. A slip lowers every logit by 0.6, a drift lowers both arms' by 0.75, and a break makes 6 tasks always
fail. An older history is of earlier controls, whose logits differ by a spread of 0.5. Cost is new spending, in passes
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

from pytest_agentbench.analysis.confirmation import confirmations
from pytest_agentbench.analysis.gates.control import ControlCheck
from pytest_agentbench.analysis.gates.screening import WINDOW
from pytest_agentbench.run.simulation import SLIP, graded, simulate
from pytest_agentbench.store.records import ArmInfo, Schedule, Status, SuiteInfo, TaskInfo

TASKS, BROKEN, DRIFT, OLDER = 50, 6, 0.75, 0.5
NAMES = [f"t{number}" for number in range(TASKS)]
TAU_BENCH = Path(__file__).parents[2] / "shared" / "data" / "results" / "tau-bench-airline.csv"
NO_BREAK, NO_SLIP = "pr.broken_tasks == 0", "high(pr.pass_rate - main.pass_rate) >= 0"


class Method(NamedTuple):
    options: str
    schedule: Schedule
    gates: tuple[str, ...] = (NO_SLIP,)


FRESH = Method("--trials=7", Schedule(7))
REUSE = Method("--reuse --trials=4", Schedule(4, screens=True))
AUTO = Method("--reuse --trials=auto", Schedule(10, auto=True, screens=True))
CONFIRM = Method("--reuse --confirm", Schedule(confirm=True, screens=True), (NO_BREAK,))
WORKFLOW = Method(
    "--reuse --confirm --trials=auto",
    Schedule(10, auto=True, confirm=True, screens=True),
    (NO_BREAK, NO_SLIP),
)


class World(NamedTuple):
    """Pass rates by task, and each task's share of a pass's cost."""

    older: np.ndarray
    before: np.ndarray
    """The control's, when its own history ran."""
    main: np.ndarray
    pr: np.ndarray
    costs: np.ndarray


class Figures(NamedTuple):
    failed: float
    not_passed: float
    named: float
    """The share of runs that name a task that broke."""
    cost: float

    def __str__(self):
        return f"{self.not_passed:.1%} for {self.cost:.1f}"


def new_suite(random):
    costs = random.lognormal(0, 0.8, TASKS)
    return random.normal(0.5, 2.5, TASKS), costs / costs.sum()


def drawn(random, change):
    logits, costs = new_suite(random)
    older, before = logits + random.normal(0, OLDER, TASKS), logits
    main = logits - DRIFT * (change == "drift")
    pr = expit(main - SLIP * (change == "slip")) * (np.arange(TASKS) >= BROKEN * (change == "break"))
    if change in (
        "gain",
        "rise",
    ):  # The last merge made the control better, and the pull request undoes that.
        older = logits - SLIP if change == "rise" else np.where(np.arange(TASKS) < BROKEN, -30, logits)
        before = main = np.where((np.arange(TASKS) < BROKEN) & (change == "gain"), 3, logits)
        pr = expit(older)
    return World(expit(older), expit(before), expit(main), pr, costs)


def trials(random, rates, number):
    return dict(zip(NAMES, (random.random((TASKS, number)) < rates[:, None]).tolist(), strict=True))


def run(random, method, rates, costs, own, older):
    """`rates` has those of each arm, and `own` and `older` the control's results by task, the newest first."""
    arms, tasks = tuple(map(ArmInfo, rates)), {name: TaskInfo(name) for name in NAMES}
    by_task = {arm: dict(zip(NAMES, each.tolist(), strict=True)) for arm, each in rates.items()}
    reuses, cost = method.schedule.screens, dict(zip(NAMES, costs.tolist(), strict=True))
    return simulate(
        SuiteInfo("suite", arms, tasks, gates=method.gates, schedule=method.schedule),
        lambda task, arm: graded(random.random() < by_task[arm][task], cost[task]),
        reused={
            (task, "main"): [graded(passed, cost[task]) for passed in each]
            for task, each in own.items()
            if each and reuses
        },
        older={task: each[:WINDOW] for task, each in older.items() if reuses},
    )


def measure(method, change, runs, *, older=20, own=1, world_of=None):
    random, rows = np.random.default_rng(0), []
    for _ in range(runs):
        world = world_of(random) if world_of else drawn(random, change)
        past = trials(random, world.before, own), trials(random, world.older, older)
        found = run(random, method, {"main": world.main, "pr": world.pr}, world.costs, *past)
        confirmed, outcomes = confirmations(found.gates.suite, found.gates.cells), found.outcomes
        named = any(each.task in NAMES[:BROKEN] for each in confirmed["pr"].broken) if confirmed else False
        rows.append(("failed" in outcomes, outcomes != {"passed"}, named, found.cost))
    return Figures(*np.mean(rows, axis=0))


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def heading(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def compare(label, method, runs, **setting):
    found = [measure(method, change, runs, **setting) for change in ("", "drift", "slip", "break")]
    row(label, *found, f"{found[-1].named:.1%}" if method.schedule.confirm else "-")
    return found


COLUMNS = ("equal arms", "equal arms, drift", "slip", "break", "names a broken task")


def targets(runs):
    """The workflow's options, with the one trial that main buys after a merge and an older history of 20."""
    heading("options", *COLUMNS)
    (equal, drift, slip, _), (*quiet, _, broken) = (
        compare(f"`{method.options}`", method, runs) for method in (WORKFLOW, CONFIRM)
    )
    return (
        equal.cost <= 3.2
        and all(each.not_passed <= 0.05 for each in (equal, drift, *quiet))
        and (slip.failed >= 0.8 and slip.cost <= 9)
        and (broken.named >= 0.9 and broken.cost <= 2)
    )


def methods(runs):
    heading("options, with 20 trials of the control itself", *COLUMNS)
    found = [compare(f"`{each.options}`", each, runs // 4, older=0, own=20) for each in (FRESH, REUSE, AUTO)]
    return all(equal.not_passed <= 0.05 and drift.not_passed <= 0.06 for equal, drift, _, _ in found)


def history(runs):
    heading("trials of the control itself, and of older ones", *COLUMNS)
    sizes = ((0, 20), (1, 4), (0, 0))
    found = [compare(f"{own} and {older}", WORKFLOW, runs // 4, older=older, own=own) for own, older in sizes]
    return all(equal.failed <= 0.05 for equal, _, _, _ in found)


def tau_bench_world(path=TAU_BENCH):
    """Each run draws 50 of the tasks, and each cell one of its task's real outcomes."""
    outcomes = defaultdict(list)
    with path.open() as file:
        for line in csv.DictReader(file):
            outcomes[line["task"]].append(int(line["passed"]))
    rates = np.array([np.mean(each) for each in outcomes.values()])
    return lambda random: World(*[random.choice(rates, TASKS)] * 4, np.full(TASKS, 1 / TASKS))


def real(runs):
    if not TAU_BENCH.exists():
        print(f"\n{TAU_BENCH} is not there.")
        return True
    heading("on tau-bench's outcomes", "equal arms")
    row(f"`{WORKFLOW.options}`", found := measure(WORKFLOW, "", runs // 2, world_of=tau_bench_world()))
    return found.not_passed <= 0.05


class Main:
    """A main branch with the workflow's history."""

    def __init__(self, random):
        self.random, (self.logits, self.costs) = random, new_suite(random)
        self.own, self.older, self.spent = {task: [] for task in NAMES}, {task: [] for task in NAMES}, 0.0
        self.merge(self.logits)

    def pull_request(self, logits):
        """Returns whether the gates pass."""
        rates = {"main": expit(self.logits), "pr": expit(logits)}
        found = run(self.random, WORKFLOW, rates, self.costs, self.own, self.older)
        self.spent += found.cost
        return found.outcomes == {"passed"}

    def merge(self, logits):
        """Runs main's job, and returns whether it warns that main has declined."""
        self.logits, self.older = logits, {task: self.own[task] + self.older[task] for task in NAMES}
        job = Method("", AUTO.schedule, ("pass_rate >= 0",))
        found = run(self.random, job, {"main": expit(logits)}, self.costs, {}, self.older)
        self.own, self.spent = {task: [] for task in NAMES}, self.spent + found.cost
        for cell in found.gates.cells:
            self.own[cell.key.task].append(cell.outcome.status is Status.PASSED)
        return ControlCheck(found.gates.suite, found.gates.cells).decline() is not None


def bill(runs):
    random, series = np.random.default_rng(0), []
    for _ in range(max(runs // 100, 1)):
        main, stopped, warned = Main(random), 0, 0
        for _ in range(50):
            changed = main.logits + random.normal(0, 0.1, TASKS)
            stopped, warned = stopped + (not main.pull_request(changed)), warned + main.merge(changed)
        series.append((main.spent, stopped, warned))
    heading("50 merges that each change the agent", "passes in all", "gates not passed", "warnings on main")
    spent, stopped, warned = np.mean(series, axis=0)
    row(f"`{WORKFLOW.options}`", f"{spent:.0f}", f"{stopped:.1f}", f"{warned:.1f}")
    return spent <= 220


def gain(runs):
    heading("a pull request undoes what the last merge gained", "stopped")
    row(f"{BROKEN} tasks that never passed before", measure(WORKFLOW, "gain", runs // 4))
    row("a rise as large as a slip", measure(WORKFLOW, "rise", runs // 4))
    return True


def slips(runs):
    """Ten pull requests each lower every logit by a quarter of a slip, and are merged whatever their gates say."""
    random, series = np.random.default_rng(0), []
    for _ in range(max(runs // 20, 1)):
        main = Main(random)
        for _ in range(15):
            main.merge(main.logits)
        start, steps = expit(main.logits).mean(), []
        for _ in range(10):
            lower = main.logits - SLIP / 4
            steps.append((not main.pull_request(lower), main.merge(lower)))
        stopped, warned = np.array(steps).T
        first = warned.argmax() + 1 if warned.any() else np.nan
        series.append((start - expit(main.logits).mean(), stopped.sum(), warned.any(), first))
    drop, stopped, warned, first = np.nanmean(np.array(series, float), axis=0)
    heading("ten small slips, in all", "gates not passed", "main warns", "first after so many")
    row(f"{drop * 100:.0f} points", f"{stopped:.1f} of 10", f"{warned:.0%}", f"{first:.1f}")
    return True


def main():
    parts = {part.__name__: part for part in (targets, methods, history, real, bill, gain, slips)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--runs", type=int, default=1000, help="pull requests for each target; the rest take fewer"
    )
    parser.add_argument("--only", default=",".join(parts))
    options = parser.parse_args()
    held = [parts[name](options.runs) for name in options.only.split(",")]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
