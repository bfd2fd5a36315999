"""How often each 95% interval holds the truth, beside the reference method and the naive one.

    python benchmarks/coverage.py [--runs 4000] [--only passes,groups,scores,costs,typical,uneven]

A task's control logit is `level + spread * z`; the other arm adds `shift + wobble * z'`. Every run draws
new tasks. The exit code is 1 if a promise in docs/verdicts.md is broken.
"""

import argparse
import itertools
import sys
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import expit

from pytest_agentbench.stats.confidence import Confidence
from pytest_agentbench.stats.intervals import (
    PASSES,
    SHARE,
    Interval,
    Scale,
    amount_interval,
    interval_of,
    mean_interval,
    ratio_interval,
)
from pytest_agentbench.stats.samples import Layout, Sample, Scope
from pytest_agentbench.stats.typical import log_ratios, typical_interval
from pytest_agentbench.stats.unpaired import gap_noise, unpaired_ratio_interval

LEAST_COVERAGE = 0.93
LEAST_POWER = {"score": 0.8, "cost": 0.85}
SUITES = 40
Z = stats.norm.ppf(0.975)
NODES, MASSES = np.polynomial.hermite_e.hermegauss(120)
HERE, GENERAL = Scope
SCOPES = {HERE: "these tasks", GENERAL: "general"}
ONE_LOOK = Confidence()


class Setting(NamedTuple):
    level: float
    spread: float
    shift: float
    wobble: float
    tasks: int
    trials: int

    @property
    def layout(self):
        return Layout(np.repeat(np.arange(self.tasks), self.trials))

    def rates(self, random, runs, share_of_group=1):
        """The true pass rates of the control and the arm. Tasks of one group get the same ones."""
        z, other = np.repeat(random.normal(size=(2, runs, self.tasks // share_of_group)), share_of_group, -1)
        control = self.level + self.spread * z
        return expit(control), expit(control + self.shift + self.wobble * other)

    def population(self):
        arm = self.level + self.shift + np.hypot(self.spread, self.wobble) * NODES
        return (expit(logits) @ MASSES / MASSES.sum() for logits in (self.level + self.spread * NODES, arm))


GRID = [
    Setting(level, spread, *effect, tasks, trials)
    for level, spread, effect, tasks, trials in itertools.product(
        (-2, 0, 2), (0.5, 2, 4), ((0, 0), (1, 0), (1, 1.5)), (5, 10, 30, 100), (1, 3, 5, 20)
    )
]


def student(values, padding=(), clip=(-np.inf, np.inf)):
    padded = np.concatenate([values, np.broadcast_to(padding, (len(values), len(padding)))], axis=1)
    margin = stats.t.ppf(0.975, padded.shape[1] - 1) * stats.sem(padded, axis=1)
    return np.clip(padded.mean(1) - margin, *clip), np.clip(padded.mean(1) + margin, *clip)


def wald(mean, second_moment, size):
    margin = Z * np.sqrt(np.maximum(second_moment - mean**2, 0) / size)
    return mean - margin, mean + margin


def wilson(rate, size):
    centre = (rate + Z**2 / 2 / size) / (1 + Z**2 / size)
    margin = Z * np.sqrt(rate * (1 - rate) / size + Z**2 / 4 / size**2) / (1 + Z**2 / size)
    return centre - margin, centre + margin


def draw_pairs(random, layout, control, arm, trials):
    """The differences within pairs, summed up as the product would, and each task's pairs that differ."""
    win, loss = arm * (1 - control), control * (1 - arm)
    differ = random.binomial(trials, np.minimum(win + loss, 1))
    net = 2 * random.binomial(differ, win / np.maximum(win + loss, 1e-300)) - differ
    return Sample(layout, net / trials, differ - net**2 / trials), differ


def passes(setting, random, runs):
    """Each of these yields a figure's name, its truth, our interval, the reference's and the naive one."""
    layout, trials, size = setting.layout, setting.trials, setting.tasks * setting.trials
    control, arm = setting.rates(random, runs)
    true_control, true_arm = setting.population()
    means = random.binomial(trials, arm) / trials
    sample, rate = Sample(layout, means, trials * means * (1 - means)), means.mean(1)
    here, general = (mean_interval(sample, PASSES, scope, ONE_LOOK) for scope in Scope)
    naive = wald(rate, rate, size)
    yield "pass rate, these tasks", arm.mean(1), here, wilson(rate, size), naive
    yield "pass rate, general", true_arm, general, student(means, SHARE, SHARE), naive

    gaps, differ = draw_pairs(random, layout, control, arm, trials)
    here, general = (mean_interval(gaps, PASSES.of_differences(), scope, ONE_LOOK) for scope in Scope)
    gap, differ = gaps.means.mean(1), differ.sum(1)
    bonett_price = np.clip(wald(gap * size / (size + 2), (differ + 2) / (size + 2), size + 2), -1, 1)
    naive = wald(gap, differ / size, size)
    yield "difference, these tasks", (arm - control).mean(1), here, bonett_price, naive
    yield (
        "difference, general",
        true_arm - true_control,
        general,
        student(gaps.means, (-1, 1), (-1, 1)),
        naive,
    )


def groups(setting, random, runs):
    """Five tasks to a group. The naive interval ignores the groups."""
    if setting.tasks < 30:
        return
    tasks = setting.layout.positions
    control, arm = setting.rates(random, runs, share_of_group=5)
    true_control, true_arm = setting.population()
    gaps, _ = draw_pairs(random, Layout(tasks, tasks // 5), control, arm, setting.trials)
    ours = mean_interval(gaps, PASSES.of_differences(), GENERAL, ONE_LOOK)
    reference = student(gaps.means.reshape(runs, -1, 5).mean(2), (-1, 1), (-1, 1))
    yield "difference, general, groups", true_arm - true_control, ours, reference, student(gaps.means)


def scores(setting, random, runs):
    """A score is the share of four parts that went right, blurred so that it has no steps."""
    layout, scale = setting.layout, Scale(SHARE)
    rates = setting.rates(random, runs)
    parts = (random.binomial(4, np.repeat(rate, setting.trials, 1)) for rate in rates)
    control, arm = ((part + random.random(part.shape) / 5) / 4.2 for part in parts)
    population = list(setting.population())
    for name, values, known, truths in (
        ("score", arm, scale, [(4 * rate + 0.1) / 4.2 for rate in (rates[1].mean(1), population[1])]),
        (
            "score difference",
            arm - control,
            scale.of_differences(),
            [4 * gap / 4.2 for gap in ((rates[1] - rates[0]).mean(1), population[1] - population[0])],
        ),
    ):
        sample, naive = layout.sample(values), wald(values.mean(1), (values**2).mean(1), values.shape[1])
        for scope, truth, units in zip(Scope, truths, (values, sample.means), strict=True):
            ours, reference = (
                mean_interval(sample, known, scope, ONE_LOOK),
                student(units, *[known.limits] * 2),
            )
            yield f"{name}, {SCOPES[scope]}", truth, ours, reference, naive


def mean_costs(setting, random, runs):
    """Each task's under the control and the arm, and their true ratio in each scope."""
    z, other = random.normal(size=(2, runs, setting.tasks)) / 4
    means = (
        np.exp(setting.spread * z),
        np.exp(setting.spread * z + setting.shift / 4 + setting.wobble * other),
    )
    return means, (
        means[1].mean(1) / means[0].mean(1),
        np.exp(setting.shift / 4 + (setting.wobble / 4) ** 2 / 2),
    )


def costs(setting, random, runs):
    """Lognormal cells with a log spread of 1. A task's log cost is a quarter of its logit's random part."""
    if setting.level:  # It would only scale both arms.
        return
    layout, (means, truths) = setting.layout, mean_costs(setting, random, runs)
    noise = random.lognormal(-0.5, 1, (2, runs, setting.tasks * setting.trials))
    control, arm = (
        np.repeat(mean, setting.trials, 1) * each for mean, each in zip(means, noise, strict=True)
    )
    ratio = arm.mean(1) / control.mean(1)
    influence = arm / arm.mean(1, keepdims=True) - control / control.mean(1, keepdims=True)
    naive = ratio * (1 + np.array(wald(0, (influence**2).mean(1), influence.shape[1])))
    for scope, truth, units in zip(Scope, truths, (influence, layout.means(influence)), strict=True):
        ours, reference = (
            ratio_interval(layout, arm, control, scope, ONE_LOOK),
            ratio * np.exp(student(units)),
        )
        yield f"cost ratio, {SCOPES[scope]}", truth, ours, reference, naive
    mean = arm.mean(1)
    reference = mean * np.exp(student(arm / mean[:, None] - 1))
    naive = wald(mean, (arm**2).mean(1), arm.shape[1])
    yield (
        "mean cost, these tasks",
        means[1].mean(1),
        amount_interval(layout, arm, HERE, ONE_LOOK),
        reference,
        naive,
    )


def uneven(setting, random, runs):
    """As with `--reuse` and `--trials=auto`: the control has a history, and the arm 1 to `trials` cells of a task.

    The reference and the naive interval are Student's and the normal one on the tasks' means.
    """
    history, least = random.choice((3, 10, 20)), random.choice((1, min(2, setting.trials), setting.trials))
    tasks = np.arange(setting.tasks)
    theirs, ours = layouts = [
        Layout(np.repeat(tasks, sizes), tasks_weigh_alike=True)
        for sizes in (history, random.integers(least, setting.trials + 1, setting.tasks))
    ]
    rates, population = setting.rates(random, runs), np.subtract(*setting.population())
    cells = [rate[:, layout.positions] for rate, layout in zip(rates, layouts, strict=True)]
    gap = (rates[1] - rates[0]).mean(1)

    def plain(means):
        return student(means), wald(means.mean(1), (means**2).mean(1), setting.tasks)

    passed = [(random.random(each.shape) < each).astype(float) for each in cells]
    sample = ours.sample(passed[1])
    rate = mean_interval(sample, PASSES, HERE, ONE_LOOK)
    yield "uneven: pass rate, these tasks", rates[1].mean(1), rate, *plain(sample.means)
    scored = [(random.binomial(4, each) + random.random(each.shape) / 5) / 4.2 for each in cells]
    sample = ours.sample(scored[1])
    score = mean_interval(sample, Scale(SHARE), HERE, ONE_LOOK)
    yield "uneven: score, these tasks", (4 * rates[1].mean(1) + 0.1) / 4.2, score, *plain(sample.means)
    for name, (control, arm), scale, factor in (
        ("difference", passed, PASSES, 1),
        ("score difference", scored, Scale(SHARE), 4 / 4.2),
    ):
        samples = ours.sample(arm), theirs.sample(control)
        for scope, truth in zip(Scope, (gap, -population), strict=True):
            found = interval_of(gap_noise(*samples, scope), scale.of_differences(), scope, ONE_LOOK)
            others = plain(samples[0].means - samples[1].means)
            yield f"uneven: {name}, {SCOPES[scope]}", factor * truth, found, *others
    if setting.level:
        return
    means, truths = mean_costs(setting, random, runs)
    control, arm = (
        mean[:, layout.positions] * random.lognormal(-0.5, 1, (runs, len(layout.positions)))
        for mean, layout in zip(means, layouts, strict=True)
    )
    cost = amount_interval(ours, arm, HERE, ONE_LOOK)
    yield "uneven: mean cost, these tasks", means[1].mean(1), cost, *plain(ours.means(arm))
    ratio = ours.mean(arm) / theirs.mean(control)
    influence = (
        ours.means(arm) / ours.mean(arm)[:, None] - theirs.means(control) / theirs.mean(control)[:, None]
    )
    for scope, truth in zip(Scope, truths, strict=True):
        found = unpaired_ratio_interval((ours, arm), (theirs, control), scope, ONE_LOOK)
        yield f"uneven: cost ratio, {SCOPES[scope]}", truth, found, *(ratio * np.exp(plain(influence)))


def pseudo_median(values):
    """Of each row's distribution: the median of the average of two independent draws."""
    half = values.shape[-1] // 2
    return np.median(values[..., :half] + values[..., half : 2 * half], axis=-1) / 2


def in_batches(values):
    parts = [typical_interval(part, ONE_LOOK)[:3] for part in np.array_split(values, len(values) // 50)]
    return Interval(*map(np.concatenate, zip(*parts, strict=True)))


def typical(setting, random, runs):
    """Scores as above, and the logarithms of cost ratios, of which one cell in twenty runs away thirtyfold.

    The truth has no closed form, so it comes from a large sample: for each of 40 suites, and for all tasks.
    """

    def score_gaps(suites):
        rates = setting.rates(random, suites)

        def draw(repeats):
            control, arm = (random.binomial(4, np.repeat(rate, repeats, 1)) for rate in rates)
            return (arm - control + (random.random(arm.shape) - random.random(arm.shape)) / 5) / 4.2

        return draw

    def log_costs(suites):
        shifts = (setting.shift + setting.wobble * random.normal(size=(suites, setting.tasks))) / 4

        def draw(repeats):
            shape = (2, suites, setting.tasks * repeats)
            noise = random.normal(size=shape) + np.log(30) * (random.random(shape) < 0.05)
            return np.repeat(shifts, repeats, 1) + noise[0] - noise[1]

        return draw

    for name, model in (("typical score difference", score_gaps), ("typical cost ratio", log_costs)):
        if model is log_costs and (setting.level or setting.spread != 2):  # They cancel in a ratio.
            continue
        draw, each = model(SUITES), runs // SUITES
        # Far larger than a run, or the truth's own error would pass for the interval's.
        repeats = max(20_000 // setting.tasks, 100 * setting.trials)
        truth = np.tile(pseudo_median(random.permuted(draw(repeats), axis=1)), each)
        here = np.concatenate([draw(setting.trials) for _ in range(each)])
        population = setting.layout.means(model(100_000 // setting.tasks)(setting.trials))
        general = setting.layout.means(model(runs)(setting.trials))
        for scope, values, true in (
            ("these tasks", here, truth),
            ("general", general, pseudo_median(population.ravel())),
        ):
            if values.shape[1] > 5:  # Five values give no interval.
                naive = wald(values.mean(1), (values**2).mean(1), values.shape[1])
                yield f"{name}, {scope}", true, in_batches(values), student(values), naive


def small_suites(random, runs, tasks=12):
    """How often one trial shows a gain of 8 points in 100, and a cost of 0.85 times: by the mean, and typically."""
    layout = Layout(np.arange(tasks))
    gains = random.normal(8, 8, (runs, tasks))
    control, arm = random.lognormal(0, 0.8, (runs, tasks)) * random.lognormal(0, 0.1, (2, runs, tasks))
    return {
        "score": (
            (mean_interval(layout.sample(gains), Scale((-100, 100)), HERE, ONE_LOOK).low > 0).mean(),
            (typical_interval(gains, ONE_LOOK).low > 0).mean(),
        ),
        "cost": (
            (ratio_interval(layout, 0.85 * arm, control, HERE, ONE_LOOK).high < 1).mean(),
            (typical_interval(log_ratios(0.85 * arm, control), ONE_LOOK).high < 0).mean(),
        ),
    }


def false_alarms(setting, random, runs, arms):
    """The share of runs in which any of `arms` equal arms is called different from the first."""
    rate, _ = setting.rates(random, runs)
    shape = (runs, setting.tasks)
    control = random.binomial(setting.trials, rate)
    alarms = np.zeros(runs, dtype=bool)
    for _ in range(arms - 1):
        wins, losses = (
            random.binomial(setting.trials - control, rate, shape),
            random.binomial(control, 1 - rate),
        )
        net = wins - losses
        gaps = Sample(setting.layout, net / setting.trials, wins + losses - net**2 / setting.trials)
        interval = mean_interval(gaps, PASSES.of_differences(), HERE, ONE_LOOK.shared_by(arms - 1))
        alarms |= (interval.low > 0) | (interval.high < 0)
    return alarms.mean()


def grade(low, high, truth, log):
    width = np.log(high / np.maximum(low, 1e-12)) if log else high - low
    return ((low <= truth) & (truth <= high)).mean(), width.mean(), width.min()


FAMILIES = {family.__name__: family for family in (passes, groups, scores, costs, typical, uneven)}


def measure(settings, runs, seed=0, families=FAMILIES):
    """For each figure, an array of settings by (ours, reference, naive) by (coverage, width, least width)."""
    found = defaultdict(list)
    for index, setting in enumerate(settings):
        random = np.random.default_rng([seed, index])
        for family in map(FAMILIES.get, families):
            for name, truth, ours, *others in family(setting, random, runs):
                methods = [(ours.low, ours.high), *others]
                found[name].append(
                    [
                        grade(low, high, truth, log="cost" in name and family is not typical)
                        for low, high in methods
                    ]
                )
    return {name: np.array(rows) for name, rows in found.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=4000, help="simulated runs for each setting")
    parser.add_argument("--every", type=int, default=1, help="take only every n-th setting")
    parser.add_argument("--only", default=",".join(FAMILIES), help="the families of intervals")
    options = parser.parse_args()
    settings, runs = GRID[:: options.every], options.runs
    held = True
    print("| 95% interval | settings | worst coverage | mean width", end=" ")
    print("| reference: worst | mean width | naive: worst | settings under 93% |")
    print("| --- " * 8 + "|")
    for name, rows in measure(settings, runs, families=options.only.split(",")).items():
        ours, reference, naive = rows.transpose(1, 2, 0)
        held &= ours[0].min() >= LEAST_COVERAGE and ours[2].min() > 0
        print(
            f"| {name} | {len(rows)} | {ours[0].min():.1%} | {ours[1].mean():.3f} | {reference[0].min():.1%}"
            f" | {reference[1].mean():.3f} | {naive[0].min():.1%} | {(naive[0] < LEAST_COVERAGE).sum()} |"
        )
    random, error = np.random.default_rng(0), (0.05 * 0.95 / runs) ** 0.5
    for arms in (2, 5):
        rates = [false_alarms(setting, random, runs, arms) for setting in settings if not setting.shift]
        held &= max(rates) <= 0.05 + 3 * error
        print(f"\n{arms} equal arms differ in {np.mean(rates):.1%} of runs; at worst in {max(rates):.1%}.")
    for tasks in (6, 12, 30):
        for name, (by_mean, typically) in small_suites(random, runs, tasks).items():
            held &= tasks != 12 or typically >= LEAST_POWER[name]
            print(
                f"{tasks} tasks show the {name} gap in {by_mean:.0%} by the mean, and {typically:.0%} typically."
            )
    return 0 if held else 1


if __name__ == "__main__":
    sys.exit(main())
