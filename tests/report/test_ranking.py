import random
from dataclasses import replace

from pytest_agentbench.analysis.findings import build_findings
from pytest_agentbench.report.sentences import conclusions
from pytest_agentbench.store.records import ArmInfo
from tests.support.results import request, results_of, with_requests


def suite_of(arms, costs):
    results = with_requests(results_of(arms), lambda cell: [request(cell, costs[cell.key.arm])])
    return build_findings(results).suites["demo"]


def test_the_cheapest_arm_not_shown_to_be_worse_is_named_with_how_much_worse_it_could_be():
    arms = {
        "large": "PPP " * 20,
        "medium": "PPP " * 18 + "PFF " * 2,
        "small": "FFP " * 20,
        "dear": "FFP " * 20,
    }
    suite = suite_of(arms, {"large": 1, "medium": 0.2, "small": 0.1, "dear": 2})
    assert [(arm.arm, arm.on_frontier) for arm in suite.ranking.arms] == [
        ("large", True),
        ("medium", True),
        ("small", True),
        ("dear", False),
    ]
    first, worse = conclusions(suite)[0], -100 * suite.ranking.arms[1].against_best.low
    assert first.claim == "medium is the cheapest arm not shown to be worse than the best, large"
    assert first.measure == f"it costs $0.20 a cell against $1.00, and may be up to {worse:.1f} points worse"
    assert 100 * 4 / 60 < worse < 30


def test_an_arm_of_unknown_cost_is_never_the_cheapest():
    suite = suite_of(dict.fromkeys("ABC", "PP PP"), {"A": 1, "B": None, "C": 0.5})
    assert (suite.ranking.cheapest, [arm.arm for arm in suite.ranking.arms if arm.on_frontier]) == (
        "C",
        ["C"],
    )


def test_equal_arms_seldom_get_a_loser_or_an_effect_though_the_results_chose_the_best():
    draw, runs, losers, effects = random.Random(0), 60, 0, 0
    infos = [ArmInfo(a + b, matrix="m", factors={"x": a, "y": b}) for a in "ab" for b in "cd"]
    for _ in range(runs):
        rates = [draw.random() for _ in range(20)]
        words = {
            info.name: " ".join("".join("FP"[draw.random() < rate] for _ in range(3)) for rate in rates)
            for info in infos
        }
        results = results_of(words)
        results = replace(results, suites={"demo": replace(results.suites["demo"], arms=tuple(infos))})
        ranking = build_findings(results).suites["demo"].ranking
        losers += any(arm.against_best.verdict == "worse" for arm in ranking.arms[1:])
        effects += any(effect.quality.verdict != "undecided" for effect in ranking.effects)
    assert max(losers, effects) <= 0.07 * runs
