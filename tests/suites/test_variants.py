import json

from tests.suites.shipped import Shipped, compared, sent_by
from tests.support.needs import need_program


def test_every_task_fails_untouched_and_passes_with_its_solution(project):
    checked = Shipped(project, "variants").check()
    assert (checked.code, "6 tasks sound" in checked.output) == (0, True), checked


def test_each_arms_files_change_what_reaches_the_model(project):
    need_program("claude")
    suite = Shipped(project, "variants")
    run = suite.readme(1, "--trials=1", "-k", "failed-job or word-count[full")
    assert (run.code, set(run.endings.values()), run.report["synthetic"]) == (0, {"passed"}, True), run

    seen = {}
    for arm in ("full", "terse", "hook", "both"):
        sent = json.dumps(sent_by(run, f"failed-job[{arm}-1]"))
        assert "job 4217 gave up" in sent
        seen[arm] = ("as few words" in sent, "lines left out" in sent, "job 4250 stored" in sent)
    assert seen == {
        "full": (False, False, True),
        "terse": (True, False, True),
        "hook": (False, True, False),
        "both": (True, True, False),
    }
    assert "lines left out" in suite.readme(2).output

    second_turn = sent_by(run, "word-count[full-1]")[2]
    assert second_turn["earlier"] or "Without changing" in json.dumps(second_turn)

    findings = suite.findings(run)
    assert compared(findings)["both", "full", "tokens"]["value"] < 1
    assert [gate["outcome"] for gate in findings["gates"]] == ["passed", "passed"]
    hook = findings["arms"]["hook"]
    figures = hook["figures"] | hook["metrics"]
    for name in (
        "input_tokens",
        "output_tokens",
        "cache_read_tokens",
        "cost",
        "turns",
        "seconds",
        "permission_denials",
    ):
        assert figures[name]["q1"] <= figures[name]["median"] <= figures[name]["q3"]
    assert (hook["tool_calls"], hook["spending"]["served"]) == ({"Bash": 1}, ["stand-in"])


def test_workspace_is_a_fresh_repository_with_no_answer_key(project):
    suite = Shipped(project, "variants")
    look = 'test "$(git rev-list --count HEAD) $(git ls-files)" = "1 bill.py" && ! grep -rq divmod .'
    suite.change(arms={"look": {"command": look}}, gates=[])
    run = suite.pytest("--trials=1", "-k", "split-bill")
    assert run.endings == {"split-bill[look-1]": "check_failed"}, run
