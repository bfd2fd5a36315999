import itertools
from math import comb

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.power import NormalIndPower
from statsmodels.stats.proportion import proportion_confint

from pytest_agentbench.stats.confidence import Confidence
from pytest_agentbench.stats.distributions import critical_value, sign_test, tail
from pytest_agentbench.stats.intervals import PASSES, Scale, mean_interval, ratio_interval
from pytest_agentbench.stats.power import detectable_difference, trials_needed
from pytest_agentbench.stats.repeats import pass_all_k, pass_at_k
from pytest_agentbench.stats.samples import Layout, Scope


def interval(rows, scale, scope=Scope.THESE_TASKS, confidence=None, groups=None):
    tasks = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
    layout = Layout(tasks, None if groups is None else np.array(groups)[tasks], tasks_weigh_alike=True)
    return mean_interval(
        layout.sample(np.concatenate(rows).astype(float)), scale, scope, confidence or Confidence()
    )


def student(values):
    return stats.t.interval(0.95, len(values) - 1, np.mean(values), stats.sem(values))


@pytest.mark.parametrize("freedom", [1, 2.5, 9, 200, 1e5])
def test_students_t_agrees_with_scipy(freedom):
    for alpha in (0.4, 0.05, 1e-4):
        assert critical_value(alpha, freedom) == pytest.approx(stats.t.isf(alpha / 2, freedom), rel=1e-7)
    for statistic in (0, 0.3, -2, 12):
        assert tail(statistic, freedom) == pytest.approx(2 * stats.t.sf(abs(statistic), freedom), rel=1e-7)


@pytest.mark.parametrize(("wins", "losses"), [(0, 1), (6, 0), (28, 54), (7, 7), (20_000, 20_300)])
def test_the_sign_test_is_mcnemars_exact_test(wins, losses):
    assert sign_test(wins, losses) == pytest.approx(mcnemar([[0, wins], [losses, 0]]).pvalue, rel=1e-7)


@pytest.mark.parametrize(("passes", "cells"), [(0, 5), (5, 5), (1, 1), (31, 50)])
def test_one_trial_gives_wilsons_interval(passes, cells):
    found = interval([[task < passes] for task in range(cells)], PASSES)
    assert (found.low, found.high) == pytest.approx(proportion_confint(passes, cells, method="wilson"))


def test_repeats_narrow_a_rate_when_tasks_differ_more_than_trials():
    found = interval([[1] * 10, [0] * 10] * 5, PASSES)
    low, high = proportion_confint(50, 100, method="wilson")
    assert 0 < found.high - found.low < (high - low) / 2


def test_one_trial_gives_bonett_and_prices_interval():
    found = interval([[1]] * 12 + [[-1]] * 2 + [[0]] * 150, PASSES.of_differences())
    won, lost = 13 / 166, 3 / 166
    error = ((won + lost - (won - lost) ** 2) / 166) ** 0.5
    assert (found.low, found.high) == pytest.approx(stats.norm.interval(0.95, won - lost, error))
    assert found.value == pytest.approx(10 / 164)


def test_the_general_interval_is_students_on_task_means_and_two_made_up_tasks():
    rows = [[1, 0, 1], [0, 0], [1], [1, 0, 0, 0], [1, 1], [0, 1]]
    found = interval(rows, PASSES, Scope.GENERAL)
    assert (found.low, found.high) == pytest.approx(student([*map(np.mean, rows), 0, 1]))


def test_groups_are_the_units_of_the_general_interval():
    found = interval([[1], [3], [4], [6], [9], [13]], Scale(), Scope.GENERAL, groups=[0, 0, 1, 1, 2, 2])
    assert (found.low, found.high) == pytest.approx(student([2, 5, 11]))


def test_an_unbounded_difference_is_the_paired_t_test():
    ours, theirs = np.random.default_rng(0).normal(size=(2, 12))
    found, expected = interval((ours - theirs)[:, None], Scale()), stats.ttest_rel(ours, theirs)
    assert (found.low, found.high) == pytest.approx(tuple(expected.confidence_interval()))
    assert found.p(Confidence()) == pytest.approx(expected.pvalue)


def test_a_large_ratio_agrees_with_the_paired_bootstrap():
    pairs = np.random.default_rng(0).lognormal(0, 0.5, (2, 400))
    found = ratio_interval(Layout(np.arange(400)), *pairs, Scope.GENERAL, Confidence())
    boot = stats.bootstrap(
        pairs, lambda a, b, axis: a.mean(axis) / b.mean(axis), paired=True, n_resamples=2000, rng=0
    )
    assert (found.low, found.high) == pytest.approx(tuple(boot.confidence_interval), rel=0.01)


@pytest.mark.parametrize("scale", [PASSES, PASSES.of_differences(), Scale((0, 100)), Scale()])
def test_runs_that_all_agree_still_have_width(scale):
    for scope, rows in itertools.product(Scope, ([[0]], [[1] * 20] * 5)):
        found = interval(rows, scale, scope)
        assert found.low <= found.value <= found.high
        assert found.high - found.low > 0.01


@pytest.mark.parametrize(
    "confidence", [Confidence(), Confidence(family=4), Confidence(family=2, sequential=True)]
)
def test_p_is_under_five_percent_just_when_the_interval_leaves_out_zero(confidence):
    random, verdicts = np.random.default_rng(0), set()
    for scope, trials, _ in itertools.product(Scope, (1, 4), range(40)):
        gaps = random.choice([-1, 0, 1], (25, trials), p=[0.1, 0.5, 0.4])
        found = interval(gaps, PASSES.of_differences(), scope, confidence)
        verdicts.add((found.p(confidence) < 0.05, bool(found.low > 0 or found.high < 0)))
    assert verdicts == {(True, True), (False, False)}


def test_repeats_follow_the_binomial_formulas_and_stop_at_the_fewest_trials():
    tasks = [(2, 4), (0, 3), (5, 5)]
    passes, trials = np.array(tasks, dtype=float).T
    ks = (1, 2, 3)
    any_of = [np.mean([1 - comb(n - c, k) / comb(n, k) for c, n in tasks]) for k in ks]
    assert pass_at_k(passes, trials) == pytest.approx(any_of)
    assert pass_all_k(passes, trials) == pytest.approx(
        [np.mean([comb(c, k) / comb(n, k) for c, n in tasks]) for k in ks]
    )


def test_power_agrees_with_statsmodels_on_many_pairs():
    effect = NormalIndPower().solve_power(nobs1=2000, alpha=0.05, power=0.8, ratio=0)
    assert detectable_difference(0.4, 2000, Confidence()) == pytest.approx(effect * 0.4**0.5, rel=0.01)


def test_the_trials_needed_are_the_fewest_that_detect_the_difference():
    trials = trials_needed(0.1, 0.3, 20, Confidence())
    enough, too_few = (detectable_difference(0.3, 20 * each, Confidence()) for each in (trials, trials - 1))
    assert enough <= 0.1 < too_few
    assert trials_needed(1e-9, 0.3, 20, Confidence()) is None
