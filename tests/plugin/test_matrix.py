import pytest

from pytest_agentbench import UserError
from pytest_agentbench.store.results import read_results
from pytest_agentbench.suite.suites import read_suite
from tests.support.project import echo_task

MATRIX = {
    "system": {"brief": "Be brief.", "full": "Explain each step."},
    "model": ["small", "medium", "large"],
}


def test_a_matrix_makes_arms_that_are_ranked_and_told_in_one_sentence(project):
    project.write("bench/small.yaml", {"rules": [{"steps": ["no"]}]})
    project.write("bench/good.yaml", {"rules": [{"steps": ["yes"]}]})
    models = {
        name: {"api": "scripted", "script": f"{script}.yaml", "price": {"input": price, "output": price}}
        for name, script, price in (("small", "small", 1), ("medium", "good", 2), ("large", "good", 8))
    }
    by_hand = {"agent": "chat", "model": "medium", "system": "Be brief."}
    project.suite(
        models=models,
        arms={"support": {"agent": "chat", "matrix": MATRIX}, "by-hand": by_hand},
        tasks=[echo_task(f"t{number}") for number in range(12)],
        gates=["'support-full-large'.pass_rate == 1"],
    )
    run = project.pytest("bench", "--arms=support")
    assert run.code == 0, run
    ranking = run.report["suites"]["bench"]["ranking"]
    frontier = [arm["arm"] for arm in ranking["arms"] if arm["on_frontier"]]
    assert frontier == ["support-brief-medium", "support-brief-small"]
    effects = {
        each["level"]: (each["quality"]["value"], each["cost"]["value"]) for each in ranking["effects"]
    }
    assert (effects["full"][0], effects["medium"], effects["large"]) == (0, (1, 2), (1, 8))
    for text in (run.output, (run.folder / "report.md").read_text().partition("<details>")[0]):
        assert "support-brief-medium shares the lead, and is the cheapest that may be the best" in text
        assert "is undecided" not in text

    some = project.pytest("bench", "--arms=*-brief-m*,by-hand,support-full-large", "-k", "t0")
    made, written, other = read_results(some.folder).suites["bench"].arms
    assert (made.name, made.hash) == ("support-brief-medium", written.hash)
    assert made.hash != other.hash


@pytest.mark.parametrize(
    ("arms", "message"),
    [
        ({"m": {"agent": "chat", "matrix": {"modle": ["a"]}}}, "Did you mean 'model'"),
        ({"m": {"agent": "chat", "matrix": {"model": []}}}, "model"),
        ({"m": {"agent": "chat", "matrix": {"max_turns": list(range(1, 300))}}}, "the limit is 256"),
        ({"m": {"agent": "chat", "matrix": {"max_turns": [1]}}, "m-1": {"agent": "idle"}}, "'m-1'"),
        ({"m": {"matrix": {"max_turns": [1]}}}, "does not say what runs"),
    ],
)
def test_a_bad_matrix_is_refused_at_its_line(project, arms, message):
    with pytest.raises(UserError, match=rf"suite\.yaml:\d+: .*{message}"):
        read_suite(project.suite(arms=arms))
