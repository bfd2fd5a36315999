from dataclasses import replace

import pytest

from pytest_agentbench.analysis.findings import build_findings
from pytest_agentbench.store.records import ArmInfo, Claim, ModelInfo, RunInfo, SuiteInfo, TaskInfo
from tests.support.results import request, results_of, with_outcomes, with_requests

GATE = ("A.pass_rate >= 0.5",)


def suite_of(results):
    return build_findings(results).suites["demo"]


@pytest.mark.parametrize(
    ("cells", "suite", "code"),
    [
        ("P M", {}, 0),
        ("P F E", {}, 1),
        ("P E", {}, 10),
        ("P N", {}, 10),
        ("PN", {"settled_after": 1}, 0),
        ("P F", {"gates": GATE}, 0),
        ("P P E N", {"gates": GATE}, 0),
        ("P F F", {"gates": GATE}, 1),
        ("P F E", {"gates": GATE}, 10),
        ("P F F E", {"gates": (*GATE, "A.pass_rate > 0.9")}, 1),
        ("PNN", {"gates": GATE, "settled_after": 1}, 0),
        ("F F E", {"gates": GATE, "run": RunInfo(shard=(1, 2))}, 0),
        ("F N", {"gates": GATE, "run": RunInfo(shard=(1, 2), stop_reason="no money")}, 10),
        ("P F", {"run": RunInfo(shard=(1, 2))}, 1),
        ("P F", {"skipped": "set KEY"}, 1),
        ("", {"skipped": "set KEY", "gates": GATE}, 10),
        ("", {"skipped": "set KEY", "optional": True}, 10),
    ],
)
def test_the_exit_code_follows_the_table(cells, suite, code):
    assert build_findings(results_of({"A": cells}, **suite)).exit_code == code


@pytest.mark.parametrize(("optional", "code"), [(True, 0), (False, 10)])
def test_a_skipped_suite_is_inconclusive_unless_optional_and_another_ran(optional, code):
    run = results_of({"A": "P"})
    suites = {**run.suites, "paid": SuiteInfo("paid", gates=GATE, skipped="set KEY", optional=optional)}
    assert build_findings(replace(run, suites=suites)).exit_code == code


def test_a_debugging_run_gives_no_verdict_and_answers_no_gate():
    suite = suite_of(results_of({"A": "P", "B": "P"}, run=RunInfo(debugging=True), gates=GATE))
    assert not suite.comparisons
    assert suite.gates[0].outcome == "undecided"


def test_the_statuses_add_up_to_the_plan_and_only_two_are_scored():
    findings = build_findings(results_of({"A": "PF PE MM NN"}))
    arm = findings.suites["demo"].arms["A"]
    assert (arm.planned, arm.passed, arm.failed, arm.measured, arm.error, arm.not_run) == (8, 2, 1, 2, 1, 2)
    assert arm.pass_rate.value == 2 / 3
    assert not findings.complete


def test_a_comparison_uses_whole_pairs_and_weighs_tasks_alike():
    suite = suite_of(results_of({"A": "FFF PEE PPF FFF", "B": "PPP FPP PPF FFF"}))
    (found,) = suite.comparisons
    assert (found.value, found.pairs, found.left_out) == (0, 10, 2)
    moved = found.turnover
    assert (moved.tasks_won, moved.tasks_lost) == (("t0",), ("t1",))
    assert (moved.rescue, moved.retention) == pytest.approx((3 / 7, 2 / 3))
    assert suite.always_failed == ("t3",)
    assert "unequal scored cells (A 10, B 12)" in suite.warnings[0]


def test_more_arms_widen_each_comparison():
    arms = {"A": "F " * 6 + "P " * 21, "B": "P " * 27}
    alone = suite_of(results_of(arms)).comparisons[0]
    among = suite_of(results_of({**arms, **dict.fromkeys("CDE", arms["A"])})).comparisons[0]
    assert (alone.verdict, among.verdict) == ("better", "undecided")
    assert among.p == pytest.approx(4 * alone.p)
    assert among.trials_needed > 1


def test_further_pairs_tags_and_groups_are_reported():
    tasks = [TaskInfo(f"t{n}", tags=("hard",) * (n < 10), group=f"g{n // 10}") for n in range(20)]
    arms = {"A": "F " * 10 + "P " * 10, "B": "P " * 20, "C": "P " * 20}
    suite = suite_of(results_of(arms, tasks=tasks, compare=(("C", "B"), ("C", "absent"))))
    assert [(each.arm, each.control) for each in suite.comparisons] == [("B", "A"), ("C", "A"), ("C", "B")]
    assert (suite.comparisons[0].verdict, suite.comparisons[0].general.verdict) == ("better", "undecided")
    assert (suite.groups, suite.tags["hard"].comparisons[0].value) == (2, 1)


def test_a_scored_suite_leads_with_the_score_and_keeps_failed_cells_in_it():
    run = results_of({"A": "PPPF"}, tasks=[TaskInfo("t0", score_range=(0, 100))])
    suite = suite_of(with_outcomes(run, lambda cell: {"score": 80 * (cell.outcome.status == "passed")}))
    assert (suite.headline, suite.arms["A"].score.value) == ("score", 60)


def test_failed_cells_and_errors_count_in_the_cost_of_a_pass():
    arm = suite_of(with_requests(results_of({"A": "P F E"}), lambda cell: [request(cell, cell.order)])).arms[
        "A"
    ]
    assert arm.cost_per_pass == 6
    cost = arm.figures["cost"]
    assert (cost.mean, cost.q1, cost.median, cost.q3) == (1.5, 1.25, 1.5, 1.75)


def test_known_held_and_unknown_cost_stay_apart():
    kinds = [{}, {"usd": None}, {"state": "held", "tokens": ()}]
    findings = build_findings(
        with_requests(results_of({"A": "PPP"}), lambda cell: [request(cell, **kinds[cell.order - 1])])
    )
    arm = findings.suites["demo"].arms["A"]
    assert (findings.spend.settled_usd, findings.spend.held_usd, findings.spend.unknown) == (0.01, 0.1, 2)
    assert (arm.spending.cost_usd, arm.spending.tokens, arm.cost_per_pass) == (None, None, None)
    assert (arm.figures["cost"].mean, arm.figures["cost"].unknown) == (0.01, 2)


def test_requests_are_summed_by_role_and_described_for_each_cell():
    def requests(cell):
        return [
            request(cell, 0, tokens=(), status=429, seconds=1),
            request(
                cell, tokens=(100, 10), started=1, seconds=2, retry=1, tool_calls=("bash",), system_hash="a"
            ),
            request(
                cell, tokens=(50, 5, 150), started=2, seconds=2, role="router", first_content_seconds=0.5
            ),
        ]

    run = with_outcomes(
        results_of({"A": "PP"}), lambda cell: {"seconds": 10, "labels": {"ending": "repaired"}}
    )
    arm = suite_of(with_requests(run, requests)).arms["A"]
    means = {name: summary.mean for name, summary in arm.figures.items()}
    expected = {
        "tokens": 315,
        "retries": 1,
        "model_seconds": 4,
        "other_seconds": 6,
        "input_amplification": 1.5,
    }
    assert expected.items() <= means.items()
    assert (arm.by_role["router"].cached_tokens, arm.by_model["small"].requests) == (300, 6)
    assert (arm.tool_calls, arm.labels) == ({"bash": 2}, {"ending": {"repaired": 2}})
    assert arm.same_system_prompt


def test_a_system_prompt_that_varies_is_noticed():
    run = with_requests(results_of({"A": "PP"}), lambda cell: [request(cell, system_hash=str(cell.order))])
    assert suite_of(run).arms["A"].same_system_prompt is False


@pytest.mark.parametrize(
    ("served", "warns"),
    [
        ("gpt-5", False),
        ("gpt-5@main", False),
        ("openai/gpt-5-2025-08-07", False),
        ("gpt-5-mini-2025-08-07", True),
    ],
)
def test_another_model_than_the_one_asked_for_is_flagged(served, warns):
    run = with_requests(results_of({"A": "P"}), lambda cell: [request(cell, asked="gpt-5", served=served)])
    assert bool(suite_of(run).warnings) == warns


@pytest.mark.parametrize(("claimed", "warns"), [(100, False), (60, True)])
def test_an_agents_own_count_is_flagged_when_far_off(claimed, warns):
    run = with_outcomes(results_of({"A": "P"}), lambda cell: {"claim": Claim(tokens=claimed)})
    assert bool(suite_of(with_requests(run, lambda cell: [request(cell)])).warnings) == warns


def test_only_the_models_in_use_make_a_suite_synthetic_or_add_notes():
    models = {"fake": ModelInfo("x", "scripted", True), "real": ModelInfo("y", "openai", notes=("No seed.",))}
    run = results_of({"A": "P"}, models=models, tasks=[TaskInfo("t0", checked_in_place=True)])
    suite = replace(run.suites["demo"], arms=(ArmInfo("A", models={"model": "real"}),))
    found = suite_of(replace(run, suites={"demo": suite}))
    assert not found.synthetic
    assert "own container" in found.warnings[0]
    assert found.warnings[1] == "Model real: No seed."
