import re

import pytest

from pytest_agentbench.errors import UserError
from pytest_agentbench.run.power_forecast import power_lines
from tests.support.results import request, results_of, with_requests

PILOT = with_requests(results_of({"A": "PP FF PF " * 4, "B": "PP FF FP " * 4}), lambda cell: [request(cell)])


def planned(*gates, trials=5):
    return results_of(dict.fromkeys("AB", f"{'N' * trials} " * 12), gates=gates)


def points(line):
    return float(re.search(r"([\d.]+) points", line)[1])


def chances(line):
    return [int(found) for found in re.findall(r"(\d+)%", line.partition("of the time")[0])]


def test_more_trials_detect_a_smaller_difference():
    few, many = (points(power_lines(planned(trials=trials), None, None)[0]) for trials in (5, 20))
    assert few == pytest.approx(2 * many, rel=0.05)


def test_the_trials_that_a_pilot_asks_for_detect_the_difference():
    trials = int(re.search(r"takes (\d+) trials", power_lines(planned(), PILOT, 0.2)[1])[1])
    assert points(power_lines(planned(trials=trials), PILOT, None)[0]) <= 20


def test_a_gate_that_rejects_equal_arms_shows_a_poor_chance():
    gates = "high(B.pass_rate - A.pass_rate) >= 0", "low(B.pass_rate - A.pass_rate) >= -0.05"
    _, fair, harsh = power_lines(planned(*gates), None, None)
    assert min(chances(fair)) >= 93
    assert max(chances(harsh)) <= 25


def test_a_gate_on_an_amount_needs_a_pilot():
    assert "unknown without a pilot" in power_lines(planned("B.cost < 0.02"), None, None)[-1]
    assert chances(power_lines(planned("B.cost < 0.02", "cost <= baseline.cost"), PILOT, None)[-1]) == [100]


def test_a_difference_in_points_is_refused_with_the_fraction_to_give():
    with pytest.raises(UserError, match=r"like 0\.1 for 10 points"):
        power_lines(planned(), None, 10)


def test_a_gate_that_cannot_be_answered_gets_no_chance_of_zero():
    assert "C is not among the arms" in power_lines(planned("C.pass_rate > 0.5"), None, None)[-1]
    unmetered = results_of({"A": "PF", "B": "FP"})
    assert chances(power_lines(planned("B.cost / A.cost <= 100"), unmetered, None)[-1]) == [100]
