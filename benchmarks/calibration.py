"""How often intervals cover the true pass rates when the judge favours one arm: `python -m benchmarks.calibration`."""

from itertools import product

import numpy as np

from pytest_agentbench.stats.calibration import corrected_rate, judged_rate

JUDGES = {"fair": (0.10, 0.10), "favoured": (0.40, 0.03)}
"""For each arm, the judge's rates of false passes and of false failures."""


def coverage(rate, cells, labels, runs, seed=0):
    """By method: for the fair arm, the favoured one and their difference. Both arms truly pass at `rate`."""
    random = np.random.default_rng(seed)
    covered = {"corrected": np.zeros(3), "uncorrected": np.zeros(3)}
    for _ in range(runs):
        estimates = {method: [] for method in covered}
        for false_pass, false_failure in JUDGES.values():
            truth = random.random(cells) < rate
            verdicts = (random.random(cells) < np.where(truth, 1 - false_failure, false_pass)).astype(float)
            estimates["corrected"].append(corrected_rate(verdicts, (truth - verdicts)[:labels]))
            estimates["uncorrected"].append(judged_rate(verdicts))
        for method, (fair, favoured) in estimates.items():
            intervals = (fair.interval(), favoured.interval(), favoured.minus(fair).interval(-1))
            pairs = zip(intervals, (rate, rate, 0), strict=True)
            covered[method] += [low <= true <= high for (_, low, high), true in pairs]
    return {method: counts / runs for method, counts in covered.items()}


def main():
    print("true rate, cells, labels an arm: corrected, then uncorrected (fair arm, favoured arm, difference)")
    found = []
    for setting in product((0.2, 0.5, 0.8), (100, 500), (10, 30, 100)):
        found.append(coverage(*setting, runs=2000))
        print(setting, *(np.round(shares, 3) for shares in found[-1].values()))
    for method in found[0]:
        shares = np.array([each[method] for each in found])
        print(f"{method}: worst {np.round(shares.min(0), 3)}, mean {np.round(shares.mean(0), 3)}")


if __name__ == "__main__":
    main()
