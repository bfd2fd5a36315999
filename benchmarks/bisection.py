"""How often `agentbench bisect` names the right commit, and for how many cells, by simulation.

    python benchmarks/bisection.py [--runs 1000]

The search is the command's own. Only the cells are drawn at random, in place of being run.
"""

import argparse
import random
import statistics

from pytest_agentbench.experiment.bisect import Commit, CommitSearch
from pytest_agentbench.store.records import ArmInfo, CellKey, Outcome, RunInfo, Status, SuiteInfo
from pytest_agentbench.store.results import CellResult, Results

COMMITS = [Commit(f"{number:012}", "") for number in range(65)]
FALLS = [(1, 0), (0.9, 0.1), (0.8, 0.3), (0.9, 0.9), (0.7, 0.7), (0.5, 0.5), (0.1, 0.1)]


class DrawnExperiment:
    def __init__(self, draw, culprit, before, after):
        self.tasks = {"task": ()}
        self.passes = lambda commit: draw.random() < (before if commit < culprit else after)

    def run(self, arm, **_):
        passed = self.passes(int(arm.partition(":")[2]))
        outcome = Outcome(Status.PASSED) if passed else Outcome.of("check_failed")
        cell = CellResult(CellKey("suite", "task", arm, 1), 1, outcome)
        return Results(RunInfo(), {"suite": SuiteInfo("suite", (ArmInfo(arm),))}, [cell])


def simulate(before, after, runs, most_cells=150):
    """Returns the shares of runs that name the right commit and any commit, and each run's cells."""
    draw, right, named, cells = random.Random(0), 0, 0, []
    for _ in range(runs):
        culprit = draw.randrange(1, len(COMMITS))
        experiment = DrawnExperiment(draw, culprit, before, after)
        found = CommitSearch(experiment, "A", "task", COMMITS, lambda _: None).run(most_cells)
        right += found.commit == COMMITS[culprit].hash
        named += found.commit is not None
        cells.append(found.cells)
    return right / runs, named / runs, cells


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=1000)
    for before, after in FALLS:
        right, named, cells = simulate(before, after, parser.parse_args().runs)
        print(
            f"{before} to {after}: names a commit in {named:.1%}, the right one in {right * (before != after):.1%};"
            f" {statistics.mean(cells):.1f} cells on average,"
            f" and at most 35 in {statistics.mean(n <= 35 for n in cells):.1%}"
        )
