import contextlib
import itertools
import re
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_agentbench.analysis.findings import build_findings
from pytest_agentbench.analysis.gates.checking import check_gate, gate_arms
from pytest_agentbench.errors import UserError
from pytest_agentbench.store.records import CheckResult, TaskInfo
from tests.support.results import request, results_of, with_outcomes, with_requests

ARMS = {"A": "PF PF FF PP PF", "B": "PP PP PF PP PF", "pi@small": "FF FF FF FF PP"}
TASKS = [TaskInfo("t0", tags=("critical",)), TaskInfo("t1", tags=("critical",))]
RUN = with_requests(
    results_of(ARMS, tasks=TASKS), lambda cell: [request(cell, 0.02 if cell.key.arm == "B" else 0.01)]
)


def answer(gate, results=RUN, baseline=None):
    suite = replace(results.suites["demo"], gates=(gate,))
    return build_findings(replace(results, suites={"demo": suite}), baseline).suites["demo"].gates[0]


@pytest.mark.parametrize(
    ("gate", "outcome", "value"),
    [
        ("B.pass_rate >= 0.8", "passed", 0.8),
        ("B.pass_rate > 80%", "failed", 0.8),
        ("A.pass_rate - B.pass_rate >= -0.3", "passed", -0.3),
        ("B.pass_rate >= A.pass_rate + 0.1 * (2 + 2)", "failed", 0.8),
        ("B.cost / A.cost <= 1.1", "failed", 2),
        ("-B.requests == -1", "passed", -1),
        ("B[critical].pass_rate >= 0.95", "passed", 1),
        ("A[t2].pass_rate > 0", "failed", 0),
        ("'pi@small'.tokens < 200", "passed", 110),
        ("pass_rate >= 0.5", "failed", 0.2),
        ("[critical].cost <= 0.02", "passed", 0.02),
        ("B.pass_rate / A[t2].pass_rate > 1", "undecided", None),
        ("B.turns < 5", "undecided", None),
    ],
)
def test_a_gate_is_arithmetic_on_means(gate, outcome, value):
    check_gate(gate, RUN.suites["demo"], has_baseline=False)
    found = answer(gate)
    assert (found.outcome, found.value) == (outcome, pytest.approx(value))


def test_the_ends_of_a_gate_are_those_of_the_report():
    run = replace(RUN, cells=[cell for cell in RUN.cells if cell.key.arm != "pi@small"])
    suite = build_findings(run).suites["demo"]
    passes, cost = suite.comparisons[:2]
    assert answer("low(B.pass_rate) > 0", run).value == pytest.approx(suite.arms["B"].pass_rate.low)
    assert answer("high(B.pass_rate - A.pass_rate) >= 0", run).value == pytest.approx(passes.high)
    assert answer("low(100 * (B.cost / A.cost - 1)) > 0", run).value == pytest.approx(100 * (cost.low - 1))


def test_a_near_miss_is_shown_with_enough_digits():
    assert answer("B.pass_rate >= 0.80001").reason == "The pass rate of B is 0.8, which is under 0.80001."


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        ("B.pass_rate", "expected a comparison"),
        ("B.pass_rate >= 0,8", "with a point"),
        ("B.pass_rate >= 0.8 and A.cost < 1", "a gate of its own"),
        ("(B.pass_rate >= 1", "Close the bracket"),
        ("1 < 2", "names no metric"),
        ("B.passrate > 0", "Did you mean 'pass_rate'?"),
        ("C.cost < 1", "unknown arm 'C'"),
        ("pi@small.cost < 1", "Put quotes around"),
        ("B[critcal].cost < 1", "Did you mean 'critical'?"),
        ("B.cost < baseline.B.cost", "--baseline=DIR"),
        ("low(high(B.cost)) < 1", "Remove the inner"),
        ("__import__('os').system('true') == 0", "unknown function"),
        ("(" * 5000, "too long"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_gate_says_how_to_mend_it(gate, message):
    with pytest.raises(UserError, match=re.escape(message)):
        check_gate(gate, RUN.suites["demo"], has_baseline=False)


def test_a_gate_names_the_arms_of_this_run_only():
    assert gate_arms("'pi@small'.cost / A[x].cost < baseline.old.cost + tokens") == {"pi@small", "A"}


def test_an_arm_may_be_named_baseline():
    run = results_of({"baseline": "P F", "new": "P P"})
    assert answer("new.pass_rate > baseline.pass_rate", run).outcome == "passed"


def test_parsing_gates_loads_no_numpy():
    code = "import sys, pytest_agentbench.analysis.gates.checking; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("bar", "outcome"), [(0.6, "passed"), (0.7, "undecided"), (0.8, "undecided"), (0.9, "failed")]
)
def test_missing_cells_leave_open_only_what_they_could_change(bar, outcome):
    assert answer(f"A.pass_rate >= {bar}", results_of({"A": "P P P F E M"})).outcome == outcome


@pytest.mark.parametrize(("unpriced", "outcome"), [(1, "passed"), (2, "undecided")])
def test_a_cost_gate_is_undecided_when_over_a_tenth_lack_the_figure(unpriced, outcome):
    run = with_requests(
        results_of({"A": "P" * 10}), lambda cell: [request(cell, None if cell.order <= unpriced else 1)]
    )
    assert answer("A.cost <= 1", run).outcome == outcome


@pytest.mark.parametrize(("limits", "outcome"), [((0, 100), "passed"), (None, "undecided")])
def test_a_missing_score_has_a_worst_case_only_within_a_declared_range(limits, outcome):
    run = results_of({"A": "P" * 19 + "E"}, tasks=[TaskInfo("t0", score_range=limits)])
    run = with_outcomes(run, lambda cell: {"score": 80 if cell.outcome.status.final else None})
    assert answer("A.score >= 70", run).outcome == outcome


def test_a_gate_over_no_cells_is_undecided():
    run = results_of({"A": "P"}, tasks=[TaskInfo("deselected", tags=("slow",))])
    assert answer("A[slow].pass_rate >= 0", run).outcome == "undecided"


def test_an_arms_own_metric_can_be_gated():
    run = with_outcomes(
        RUN, lambda cell: {"metrics": {"turns": 3.0 if cell.key.arm == "B" else 4.0 + cell.key.trial}}
    )
    assert answer("high(B.turns - A.turns) < 0", run).outcome == "passed"


def test_a_task_that_changed_is_left_out_on_both_sides_of_a_baseline_gate():
    old = results_of({"A": "P P"}, tasks=[TaskInfo("t0", "same"), TaskInfo("t1", "easy")])
    new = results_of({"A": "P F"}, tasks=[TaskInfo("t0", "same"), TaskInfo("t1", "hard")])
    assert answer("A.pass_rate >= baseline.A.pass_rate", new, old).outcome == "passed"
    suite = build_findings(new, old).suites["demo"]
    assert suite.baseline.changed == ("t1",)
    assert "left out against it: t1." in suite.warnings[0]


FIGURES = [
    "B.pass_rate",
    "B.pass_rate - A.pass_rate",
    "(B.pass_rate + 1) / (A.pass_rate + 1)",
    *(f"{end}({inner})" for end in ("low", "high") for inner in ("B.pass_rate", "B.pass_rate - A.pass_rate")),
    "high(B.score - A.score)",
    "low(B.score)",
    "low(2 * B.pass_rate - A.pass_rate)",
]


@given(st.data(), st.integers(1, 5), st.integers(1, 4), st.sampled_from(FIGURES))
def test_no_gate_passes_that_its_missing_cells_could_have_broken(data, tasks, trials, figure):
    size = tasks * trials
    letters = data.draw(st.lists(st.sampled_from("PF"), min_size=2 * size, max_size=2 * size))
    gaps = data.draw(
        st.dictionaries(st.integers(0, 2 * size - 1), st.sampled_from("EN"), min_size=1, max_size=3)
    )

    def run(filling):
        cells = "".join(filling.get(index, letter) for index, letter in enumerate(letters))
        words = [cells[start : start + trials] for start in range(0, 2 * size, trials)]
        infos = [TaskInfo(f"t{number}", score_range=(0, 1)) for number in range(tasks)]
        made = results_of({"A": " ".join(words[:tasks]), "B": " ".join(words[tasks:])}, tasks=infos)
        return with_outcomes(
            made, lambda cell: {"score": {"passed": 1, "failed": 0.25}.get(cell.outcome.status)}
        )

    endings = (dict(zip(gaps, ending, strict=True)) for ending in itertools.product("PF", repeat=len(gaps)))
    values = [answer(f"{figure} > 0", run(ending)).value for ending in endings]
    # The tightest gates that some ending breaks.
    assert answer(f"{figure} > {min(values)!r}", run(gaps)).outcome != "passed"
    assert answer(f"{figure} < {max(values)!r}", run(gaps)).outcome != "passed"


ATOMS = st.sampled_from(["A.cost", "B.pass_rate", "A[t2].pass_rate", "score", "baseline.cost", "0", "1e308"])
EXPRESSIONS = st.recursive(
    ATOMS,
    lambda inner: (
        st.tuples(inner, st.sampled_from("+-*/"), inner).map(lambda parts: f"({' '.join(parts)})")
        | st.tuples(st.sampled_from(["low", "high", "-"]), inner).map(lambda parts: f"{parts[0]}({parts[1]})")
    ),
    max_leaves=5,
)


@settings(max_examples=60)
@given(
    st.text("AB.[]'()<=>-*/ 1e%cost", max_size=15) | st.text(max_size=15) | EXPRESSIONS.map("{} >= 0".format)
)
def test_any_text_gives_an_answer_or_a_clear_error(gate):
    with contextlib.suppress(UserError):
        check_gate(gate, RUN.suites["demo"], has_baseline=True)
        assert answer(gate, RUN, RUN).reason.endswith((".", "?"))


def timed(words):
    return with_outcomes(results_of({"A": words}), lambda cell: {"seconds": float(cell.order)})


@pytest.mark.parametrize(
    ("gate", "words", "outcome", "value"),
    [
        ("p95(A.seconds) < 20", "P " * 21, "failed", 20),
        ("p50(seconds) <= 2.5", "PP FF", "passed", 2.5),
        ("p50(A.seconds) < 20", "P " * 19 + "E", "passed", 10),
        ("p99(A.seconds) < 20", "P " * 19 + "E", "undecided", 18.82),
        ("high(p95(A.seconds)) < 99", "P " * 21, "undecided", None),
        ("high(p50(A.seconds)) < 55", "P " * 101, "failed", 61.74),
    ],
)
def test_a_percentile_allows_for_missing_cells_at_either_end(gate, words, outcome, value):
    found = answer(gate, timed(words))
    assert (found.outcome, found.value) == (outcome, pytest.approx(value, abs=0.01))


@pytest.mark.parametrize("gate", ["p0(A.cost) < 1", "p100(A.cost) < 1", "p95(B.cost - A.cost) < 1"])
def test_a_percentile_is_of_one_figure(gate):
    with pytest.raises(UserError, match=r"p1 to p99|takes one figure"):
        check_gate(gate, RUN.suites["demo"], has_baseline=False)


@pytest.mark.parametrize(
    ("gate", "outcome", "value"),
    [
        ("A.checks.cites >= 0.5", "passed", 2 / 3),
        ("A.checks.cites >= 0.6", "undecided", 2 / 3),
        ("A[t0].checks.cites == 1", "passed", 1),
        ("checks.cites > 0.75", "failed", 2 / 3),
    ],
)
def test_a_checks_own_rate_is_over_the_tasks_that_have_it_and_one_that_broke_is_missing(gate, outcome, value):
    reasons = {1: None, 2: None, 3: "check_failed", 4: "check_error"}
    tasks = [TaskInfo(f"t{n}", checks=("cites",) if n < 2 else ("other",)) for n in range(3)]

    def checks(cell):
        reason = reasons.get(cell.order)
        return {
            "checks": (CheckResult("cites", not reason, reason=reason, required=False),) * (cell.order < 5)
        }

    found = answer(gate, with_outcomes(results_of({"A": "PP PP PE"}, tasks=tasks), checks))
    assert (found.outcome, found.value) == (outcome, pytest.approx(value))


def test_a_gate_and_its_headline_give_the_same_figure_when_cells_are_missing():
    run = results_of({"A": "PP PF FF PP", "B": "PE FF FE PP"})
    (headline,) = build_findings(run).suites["demo"].comparisons
    assert answer("B.pass_rate - A.pass_rate > -1", run).value == pytest.approx(headline.value)
