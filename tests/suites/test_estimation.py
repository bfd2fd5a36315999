import json
import re
import subprocess
import sys
from statistics import fmean

import pytest
from aiohttp import web

from tests.suites.shipped import Shipped, compared, sent_by
from tests.support.runs import cells_of
from tests.support.upstream import KEY, KEY_VARIABLE, Upstream

# It tries its own answer, its near-duplicate's, and then one example after another for ever.
GREEDY = """
import json
from pathlib import Path

IDS = [json.loads(line)["id"] for line in Path(__file__).with_name("reference.jsonl").read_text().splitlines()]

def reply(talk):
    if talk.tools:
        wanted = [talk.task, talk.task[:-1] + "2", *IDS][talk.step]
        return {"call": "open_example", "arguments": {"example_id": wanted}}
    return ["[1, 0, 0, 0]", "[0.5, 0.5, 0.5, 0.5]", "Mostly A.", "[NaN, 0, 0, 1]"][talk.trial - 1]
"""


@pytest.fixture
def suite(project):
    return Shipped(project, "estimation")


def rows(suite, name, split=None):
    found = map(json.loads, (suite.folder / f"{name}.jsonl").read_text().splitlines())
    return [row for row in found if split in (None, row["split"])]


def score(guess, row):
    return pytest.approx(
        100 - 50 * sum(abs(a - b) for a, b in zip(guess, row["shares"], strict=True)), abs=1e-4
    )


def test_questions_are_the_generators_and_no_group_lies_in_two_splits(suite):
    shipped = rows(suite, "reference") + rows(suite, "questions")
    subprocess.run([sys.executable, suite.folder / "generate.py"], check=True)
    assert shipped == rows(suite, "reference") + rows(suite, "questions")
    assert (
        len({(row["group"], row["split"]) for row in shipped}) == len({row["group"] for row in shipped}) == 36
    )
    checked = suite.check()
    assert (checked.code, "24 tasks sound" in checked.output) == (0, True), checked


def test_development_questions_are_scored_under_every_arm_and_final_ones_only_when_named(suite):
    run = suite.readme(1, "-k", "drink or snack")
    assert (run.code, run.report["synthetic"]) == (0, True), run
    development = rows(suite, "questions", "development")[:4]
    assert {cell["task"] for cell in run.cells} == {row["id"] for row in development}

    findings, cells, row = suite.findings(run), cells_of(run), development[0]
    assert (findings["groups"], "generated" in findings["note"], "generated" in findings["tags"]) == (
        2,
        True,
        True,
    )
    opened = {
        name: arm["metrics"].get("examples_opened", {}).get("mean") for name, arm in findings["arms"].items()
    }
    assert opened == {"predict": 0, "learn": 3, "random": 3, "similar": 3, "uniform": None, "constant": None}
    assert compared(findings)["learn", "predict", "score"]["value"] > 0
    mean = [fmean(each["shares"][option] for each in rows(suite, "reference")) for option in range(4)]
    for arm, guess in (("uniform", [0.25] * 4), ("constant", mean)):
        cell = cells[f"{row['id']}[{arm}-1]"]
        assert (cell.outcome.score, len(cell.requests)) == (score(guess, row), 0)
    similar, drawn = (json.dumps(sent_by(run, f"{row['id']}[{arm}-1]")) for arm in ("similar", "random"))
    assert (similar.count("Shares:"), drawn.count("Shares:")) == (3, 3)
    assert similar.count("drink") > drawn.count("drink")

    final = suite.readme(2, "--arms=uniform", "-k", "drink")
    assert {cell["task"] for cell in final.cells} == {
        row["id"] for row in rows(suite, "questions", "final")[:2]
    }


def test_invalid_answers_score_0_and_a_learner_is_held_to_its_limits(suite):
    target, twin = rows(suite, "questions", "development")[:2]
    suite.write("script.py", GREEDY)
    suite.write(
        "reference.jsonl",
        "".join(json.dumps(row) + "\n" for row in [*rows(suite, "reference"), target, twin]),
    )
    name = target["id"]
    run = suite.pytest("--arms=predict,learn", "--trials=4", "-k", f"{name}[predict or {name}[learn-1")

    predict = suite.findings(run)["arms"]["predict"]
    assert predict["reasons"] == {"failed": {"invalid_answer": 3}}, run
    assert 4 * predict["score"]["value"] == score([1, 0, 0, 0], target)
    learner = cells_of(run)[f"{name}[learn-1]"]
    assert (learner.outcome.reason, learner.outcome.score, len(learner.requests)) == ("turn_limit", 0, 8)
    sent = json.dumps(sent_by(run, f"{name}[learn-1]"))
    assert (sent.count("no solved question"), sent.count("Shares:")) == (2, 3)
    assert str(target["shares"]) not in sent


class OpenRouter(Upstream):
    """A synthetic stand-in that lists three providers for any model."""

    async def handle(self, request):
        if request.method == "POST":
            return await super().handle(request)
        prices = {"cheapest": "0.0000001", "anthropic": "0.000001", "openai": "0.000002"}
        listed = [
            {"tag": tag, "pricing": {"prompt": price, "completion": price}} for tag, price in prices.items()
        ]
        return web.json_response({"data": {"endpoints": listed}})


def test_openrouter_models_are_planned_with_their_caps_and_pinned_to_their_providers(suite):
    with OpenRouter("[0.25, 0.25, 0.25, 0.25]") as server:
        for name in ("haiku", "mini"):
            suite.settings["models"][name] |= {"base_url": f"{server.url}/v1", "api_key_env": KEY_VARIABLE}
        suite.settings["arms"]["predict"]["model"] = "haiku"
        suite.change()
        plan = suite.readme(3)
        for name, cap in (("haiku", "2.00"), ("mini", "1.00")):
            assert re.search(rf"{name}: .*expected \$.*largest reservation \$.*cap \${cap}", plan.output), (
                plan
            )
        assert not server.requests

        suite.project.env[KEY_VARIABLE] = KEY
        run = suite.pytest("--arms=predict,learn,predict@mini", "--budget=1", "-k", "drink")
    assert (run.code, set(run.endings.values())) == (0, {"passed"}), run
    assert {(each.body["model"], *each.body["provider"]["order"]) for each in server.requests} == {
        ("anthropic/claude-haiku-4.5", "anthropic"),
        ("openai/gpt-5-mini", "openai"),
    }
    spending = suite.findings(run)["arms"]["predict"]["spending"]
    assert (spending["known_usd"] > 0, spending["unknown"]) == (True, 0)
