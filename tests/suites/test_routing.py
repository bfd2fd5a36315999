import tarfile

from tests.suites.shipped import Shipped, compared
from tests.support.needs import need_program, thorough
from tests.support.runs import cells_of

# Each trial is one case. The working models are the shipped ones, except that the second cannot click.
CASES = """
import json, runpy
from dataclasses import replace
from pathlib import Path

shipped = runpy.run_path(str(Path(__file__).with_name("script.py")))["reply"]
RESUMED = Path(__file__).with_name("resumed").exists()

def reply(talk):
    if talk.arm == "selected" and talk.model == "tiny":
        confidence = {1: 0.54, 2: "high", 3: 0 if RESUMED else 0.55}[talk.trial]
        return json.dumps({"model": "second", "confidence": confidence})
    if talk.arm == "selected":
        return {"fault": 400} if talk.trial == 3 and not RESUMED else "I give up."
    if talk.model == "tiny":
        too_soon = talk.trial == 3 and "Basket" in talk.prompt
        return json.dumps({"goal_met": too_soon, "cheap": 0.39 if talk.trial == 3 else 0.40})
    if talk.model == "small" and talk.trial == 2:
        return {"fault": 400}
    step = shipped(replace(talk, model="large"))
    if talk.model == "small" and isinstance(step, dict) and step["call"] == "click":
        step["arguments"] = {"label": "Nothing"}
    return step
"""


def routing(project):
    need_program("chromium")
    return Shipped(project, "routing")


@thorough
def test_every_mission_fails_untouched_and_passes_in_chromium(project):
    checked = routing(project).check()
    assert (checked.code, "3 tasks sound" in checked.output) == (0, True), checked


def test_arms_are_compared_with_the_routers_tokens_apart_and_exported(project):
    suite = routing(project)
    assert suite.settings["trials"] == 5
    run = suite.readme(1, "--trials=1", "-k", "log-in")
    assert (run.code, set(run.endings.values()), run.report["synthetic"]) == (0, {"passed"}, True), run

    findings = suite.findings(run)
    arms, changes = findings["arms"], compared(findings)
    for arm, control in (("routed", "primary"), ("selected", "primary"), ("selected", "second")):
        for metric in ("tokens", "turns", "seconds", "cost"):
            assert {"low", "high", "trials_needed"} <= set(changes[arm, control, metric])
    assert arms["guarded"]["metrics"]["early_endings"]["mean"] == 1
    assert changes["guarded", "primary", "turns"]["value"] == -1
    assert set(arms["guarded"]["by_model"]) == {"large", "tiny"}
    assert arms["routed"]["by_role"]["router"]["tokens"] == arms["routed"]["by_model"]["tiny"]["tokens"] > 0

    assert suite.readme(2).code == 0
    with tarfile.open(project.root / ".agentbench/routing.tar.gz") as archive:
        assert any(name.endswith("cells.csv") for name in archive.getnames())


@thorough
def test_router_is_obeyed_at_its_thresholds_and_its_choice_outlives_a_resume(project):
    suite = routing(project)
    suite.write("cases.py", CASES)
    suite.change(
        models={name: {"api": "scripted", "script": "cases.py"} for name in suite.settings["models"]}
    )
    arguments = ("--arms=routed,selected", "--trials=3", "-k", "log-in")
    run = suite.pytest(*arguments, into="run")
    assert run.endings["log-in[selected-3]"] == "provider", run
    suite.write("resumed", "")
    run = suite.pytest(*arguments, "--resume", into="run")
    cells = cells_of(run)

    def routed(trial):
        outcome = cells[f"log-in[routed-{trial}]"].outcome
        names = ("routed_turns", "forced_retries", "fallbacks", "primary_turns", "early_endings")
        return [outcome.metrics[name] for name in names], [check.passed for check in outcome.checks]

    assert routed(1) == ([6, 3, 0, 3, 0], [True, True]), run
    assert routed(2) == ([0, 0, 6, 6, 0], [True, True])
    assert routed(3) == ([0, 0, 0, 4, 1], [True, False])
    assert run.endings["log-in[routed-3]"] == "check_failed"

    selected = [cells[f"log-in[selected-{trial}]"] for trial in (1, 2, 3)]
    assert [(cell.outcome.labels["choice"], [row.model for row in cell.requests]) for cell in selected] == [
        ("first", ["tiny", "large"]),
        ("first", ["tiny", "large"]),
        ("second", ["tiny", "small", "small"]),
    ]
