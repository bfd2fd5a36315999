from tests.suites.shipped import Shipped, sent_by
from tests.support.needs import need_program


def test_every_task_fails_untouched_and_passes_with_its_solution(project):
    checked = Shipped(project, "models").check()
    assert (checked.code, "4 tasks sound" in checked.output) == (0, True), checked


def test_models_share_one_prompt_and_keep_their_own_settings(project):
    need_program("pi")
    suite = Shipped(project, "models")
    chosen = "((build-order or explain-cache) and first) or (overdue-loans and second)"
    run = suite.readme(1, "--jobs=2", "-k", chosen)
    assert run.endings == {
        "build-order[pi-first-1]": "passed",
        "explain-cache[pi-first-1]": "measured",
        "overdue-loans[pi-second-1]": "check_failed",
    }, run
    assert (run.code, run.report["synthetic"]) == (0, True)

    findings = suite.findings(run)
    first, second = findings["arms"].values()
    assert (first["passed"], first["measured"], second["reasons"]) == (1, 1, {"failed": {"check_failed": 1}})
    assert len(first["system_prompts"]) == 1
    assert first["system_prompts"] == second["system_prompts"]
    for cell, model in (("build-order[pi-first-1]", "first"), ("overdue-loans[pi-second-1]", "second")):
        settings = suite.settings["models"][model]["settings"]
        assert findings["models"][model]["settings"] == settings
        assert sent_by(run, cell)[0]["sent"]["temperature"] == settings["temperature"]

    figures = first["figures"] | first["metrics"]
    for name in ("seconds", "model_seconds", "other_seconds", "first_content_seconds", "requests", "tokens"):
        assert figures[name]["mean"] > 0
    assert [figures[name]["mean"] for name in ("retries", "compactions", "tool_errors")] == [0, 0, 0]
    assert figures["input_amplification"]["mean"] > 1
    assert (first["tool_calls"], first["cost_per_pass"]) == ({"bash": 3}, first["spending"]["cost_usd"])

    assert suite.readme(2).code == 0
    restored = project.root / ".agentbench/build-order"
    assert "graphlib" in (restored / "build.py").read_text()
    assert (restored / "targets.json").exists()
