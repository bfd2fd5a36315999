from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from pytest_agentbench.analysis.findings import build_findings
from pytest_agentbench.report import sentences
from pytest_agentbench.report.terminal import summary_lines
from pytest_agentbench.stats.confidence import Confidence
from pytest_agentbench.stats.typical import typical_interval
from pytest_agentbench.store.records import ArmInfo, TaskInfo
from tests.support.results import request, results_of, with_outcomes, with_requests

TWELVE = dict.fromkeys("AB", "P " * 12)


def suite_of(results, baseline=None):
    return build_findings(results, baseline).suites["demo"]


def number(cell):
    return int(cell.key.task[1:])


@pytest.mark.parametrize("size", [6, 12, 40, 200, 3000])
def test_the_p_value_is_wilcoxons_with_an_allowance_and_agrees_with_the_interval(size):
    values = np.random.default_rng(size).normal(2 / size**0.5, 1, size)
    found = typical_interval(values, Confidence())
    assert found.p(Confidence()) == pytest.approx(min(1.17 * stats.wilcoxon(values).pvalue, 1), rel=0.05)
    assert (found.low > 0) == (found.p(Confidence()) < 0.05)


@pytest.mark.parametrize("limits", [None, (0, 100), (0, 10_000)])
def test_a_typical_score_does_not_hang_on_the_declared_range(limits):
    gate = "low(B.typical_score - A.typical_score) > 0"
    tasks = [TaskInfo(f"t{index}", score_range=limits) for index in range(12)]
    results = with_outcomes(
        results_of(TWELVE, tasks=tasks, gates=(gate,)),
        lambda cell: {"score": 50.0 + (cell.key.arm == "B") * (number(cell) + 2)},
    )
    suite = suite_of(results)
    (found,) = [each for each in suite.comparisons if each.metric == "typical_score"]
    assert (found.value, found.low, found.high, found.verdict) == (7.5, 5, 10, "better")
    assert (suite.gates[0].outcome, suite.gates[0].value) == ("passed", 5)
    assert sentences.conclusions(suite)[0].tone == "good"


def test_a_runaway_cell_moves_the_bill_and_not_the_typical_cost():
    def cost(cell):
        return [request(cell, 1 if cell.key.arm == "A" else 0.8 if number(cell) else 100)]

    gates = ("B.typical_cost / A.typical_cost < 0.9", "B.cost / A.cost < 0.9")
    suite = suite_of(with_requests(results_of(TWELVE, gates=gates), cost))
    ratios = {each.metric: each.value for each in suite.comparisons}
    assert (ratios["typical_cost"], ratios["cost"]) == pytest.approx((0.8, 108.8 / 12))
    assert [gate.outcome for gate in suite.gates] == ["passed", "failed"]


def test_an_arms_own_metric_keeps_the_name():
    results = results_of(TWELVE, gates=("B.typical_cost == 3",))
    assert suite_of(with_outcomes(results, lambda _: {"metrics": {"typical_cost": 3}})).exit_code == 0


def test_the_summary_leads_with_what_was_decided():
    results = results_of(dict.fromkeys("ABC", "P " * 12))
    findings = build_findings(
        with_requests(results, lambda cell: [request(cell, 1 - (cell.key.arm == "C") / 2)])
    )
    _ranking, first, second = sentences.conclusions(findings.suites["demo"])
    assert first.claim == "C is cheaper than A on these tasks"
    assert "In pass rate, C against A is undecided" in " ".join(first.details)
    assert second.claim == "B against A is undecided on these tasks"
    said = "\n".join(line for line, _ in summary_lines(findings))
    assert said.index(first.claim) < said.index(second.claim)


@pytest.mark.parametrize(("tasks", "weak"), [(1, True), (20, False)])
def test_a_gate_that_passes_says_what_it_could_have_missed(tasks, weak):
    arms = {"A": "P " * 12 * tasks, "B": "F " * 3 + "P " * (12 * tasks - 3)}
    findings = build_findings(results_of(arms, gates=("high(B.pass_rate - A.pass_rate) >= 0",)))
    suite = findings.suites["demo"]
    (gate,), drop = suite.gates, suite.comparisons[0].low
    assert (gate.outcome, gate.still_possible, gate.weak) == ("passed", drop, weak)
    printed = " ".join(" ".join(line for line, _ in summary_lines(findings)).split())
    assert f"A drop of {-100 * drop:.1f} points is still possible." in printed
    assert ("could hardly have failed" in printed) == weak


def test_the_summary_names_what_differs():
    def with_arms(**arms):
        results = results_of(dict.fromkeys(arms, "P"))
        infos = tuple(ArmInfo(name, **keys) for name, keys in arms.items())
        return replace(results, suites={"demo": replace(results.suites["demo"], arms=infos)})

    old = {
        "version": "1",
        "models": {"model": "small"},
        "parts": {"system": "a", "version": "1", "role model": "s"},
    }
    new = {
        "version": "2",
        "models": {"model": "big"},
        "parts": {"file a.py": "x", "built-in system prompt": "p", "version": "2", "role model": "b"},
    }
    suite = suite_of(with_arms(A=old, B=new, C=old), with_arms(B=old))
    parts = ("model (small to big)", "program version (1 to 2)", "system prompt", "file a.py")
    assert {(each.arm, each.control): each.parts for each in suite.differences} == {
        ("B", "A"): parts,
        ("C", "A"): (),
        ("B", "baseline.B"): parts,
    }
