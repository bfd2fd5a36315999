import pytest

from pytest_agentbench.analysis.findings import build_findings
from pytest_agentbench.analysis.stopping import settled
from pytest_agentbench.store.records import RunInfo
from tests.support.results import results_of

CLEAR = {"A": "FFNN " * 8 + "PPNN " * 2, "B": "PPNN " * 10}


def test_a_clear_gap_settles_only_once_enough_trials_are_in():
    assert [settled(results_of(CLEAR), "demo", trial) for trial in (1, 2)] == [False, True]


@pytest.mark.parametrize(
    "arms", [{"A": "PF " * 50, "B": "FP " * 50}, {"A": "PP " * 50}, {**CLEAR, "C": CLEAR["A"]}]
)
def test_an_open_comparison_or_none_at_all_does_not_settle(arms):
    assert not settled(results_of(arms), "demo", 2)


@pytest.mark.parametrize(
    ("gate", "expected"),
    [
        ("high(B.pass_rate - A.pass_rate) >= 0", True),
        ("B.pass_rate >= 0.5", True),
        ("B.pass_rate >= 0.9", False),
        ("A.pass_rate >= 0.9", True),
        ("B.seconds < 10", False),
    ],
)
def test_the_gates_must_be_settled_too(gate, expected):
    assert settled(results_of(CLEAR, gates=(gate,)), "demo", 2) == expected


def test_cells_that_were_in_flight_do_not_reopen_the_verdict():
    arms = {"A": "FFPN " * 8 + "PPNN " * 2, "B": "PPFE " * 10}
    findings = build_findings(
        results_of(arms, run=RunInfo(stop_early=True), settled_after=2, gates=("B.pass_rate > 0.9",))
    )
    assert findings.suites["demo"].comparisons[0].verdict == "better"
    assert (findings.complete, findings.exit_code) == (True, 0)


def test_a_run_that_may_stop_early_has_wider_intervals():
    plain, early = (build_findings(results_of(CLEAR, run=RunInfo(stop_early=flag))) for flag in (False, True))
    assert early.suites["demo"].comparisons[0].low < plain.suites["demo"].comparisons[0].low
