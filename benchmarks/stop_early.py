"""What `--stop-early` saves, and how often it errs.

    python benchmarks/stop_early.py [--runs 4000]

There are 30 tasks and 20 planned trials, with control pass rates uniform from 0.05 to 0.65.
"""

import argparse
from typing import NamedTuple

import numpy as np

from pytest_agentbench.stats.confidence import Confidence
from pytest_agentbench.stats.intervals import PASSES, mean_interval
from pytest_agentbench.stats.samples import Layout, Sample, Scope

TASKS, TRIALS = 30, 20


class Stopping(NamedTuple):
    cells_used: float
    called_different: float
    """The share of runs in which any arm had a verdict at any look."""
    always_covered: float
    """The share of runs in which every interval held the true gap at every look."""


def simulate(gap, runs, arms=2, seed=0):
    random = np.random.default_rng(seed)
    rates = random.uniform(0.05, 0.65, (runs, TASKS))
    confidence = Confidence(sequential=True).shared_by(arms - 1)
    net, differ = np.zeros((2, arms - 1, runs, TASKS))
    used = np.full(runs, TRIALS)
    called, covered = np.zeros(runs, dtype=bool), np.ones(runs, dtype=bool)
    for trial in range(1, TRIALS + 1):
        gaps = (random.random(net.shape) < rates + gap).astype(float) - (random.random(rates.shape) < rates)
        net, differ = net + gaps, differ + gaps**2
        sample = Sample(Layout(np.repeat(np.arange(TASKS), trial)), net / trial, differ - net**2 / trial)
        interval = mean_interval(sample, PASSES.of_differences(), Scope.THESE_TASKS, confidence)
        decided = (interval.low > 0) | (interval.high < 0)
        used = np.where(decided.all(0), np.minimum(used, trial), used)
        called |= decided.any(0)
        covered &= ((interval.low <= gap) & (gap <= interval.high)).all(0)
    return Stopping(used.mean() / TRIALS, called.mean(), covered.mean())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=4000)
    runs = parser.parse_args().runs
    print("| arms | true gap | cells used | called different | interval held at every look |")
    print("| --- " * 5 + "|")
    for arms, gap in ((2, 0.3), (2, 0.1), (2, 0), (5, 0)):
        found = " | ".join(f"{share:.1%}" for share in simulate(gap, runs, arms))
        print(f"| {arms} | {100 * gap:.0f} points | {found} |")


if __name__ == "__main__":
    main()
