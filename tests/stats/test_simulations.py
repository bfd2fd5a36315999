"""Quick slices of the simulations in benchmarks/."""

import numpy as np
import pytest

from benchmarks import coverage, stop_early
from tests.support.needs import not_quick

RUNS = 1000
SLICE = [setting for setting in coverage.GRID[::11] if setting.tasks * setting.trials <= 100]
ERROR = (0.05 * 0.95 / RUNS) ** 0.5


@pytest.fixture(scope="module")
def measured():
    not_quick()
    return {name: rows.transpose(1, 2, 0) for name, rows in coverage.measure(SLICE, RUNS).items()}


def test_every_interval_covers_and_has_width(measured):
    for name, ((covered, _, least_width), _, _) in measured.items():
        assert covered.min() >= coverage.LEAST_COVERAGE - ERROR, name
        assert least_width.min() > 0, name


def test_pass_rates_and_scores_are_no_wider_than_the_reference(measured):
    for name, (ours, reference, _) in measured.items():
        if not any(
            word in name for word in ("cost", "uneven", "typical")
        ):  # Their references cover too seldom.
            assert ours[1].mean() <= reference[1].mean() + 1e-6, name


@pytest.mark.parametrize("arms", [2, 5])
def test_equal_arms_are_seldom_called_different(arms):
    random = np.random.default_rng(0)
    rates = [coverage.false_alarms(setting, random, RUNS, arms) for setting in SLICE]
    assert np.mean(rates) <= 0.05
    assert max(rates) <= 0.05 + 3 * ERROR


@pytest.mark.parametrize("arms", [2, 5])
def test_looking_after_every_trial_keeps_the_error_rate(arms):
    assert stop_early.simulate(0, RUNS, arms).called_different <= 0.05


def test_a_gap_of_thirty_points_is_settled_on_few_cells():
    found = stop_early.simulate(0.3, RUNS)
    assert found.cells_used < 0.15
    assert found.always_covered >= 0.95


def test_twelve_tasks_show_a_gain_in_score_or_cost():
    for name, (_, typically) in coverage.small_suites(np.random.default_rng(0), 2000).items():
        assert typically >= coverage.LEAST_POWER[name]
