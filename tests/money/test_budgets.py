"""Whole runs against a synthetic provider that keeps its own bill."""

import itertools
import os
import statistics
from collections import Counter

import pytest

from tests.support.project import echo_task
from tests.support.runs import rows_of

STEP = {"say": "yes", "usage": {"input": 100, "output": 475}}
COST = 2_000_000
"""Of one such step, in nano-dollars. Its reservation is a little over four times that."""
RUNS = 20 if os.environ.get("AGENTBENCH_THOROUGH") else 1


def test_sdks_work_unchanged_in_a_jail_and_the_ledger_equals_the_bill(project, provider, jailed):
    text = "A reply that is long enough to come in several pieces."
    usage = {
        "input": 11,
        "cache_read": 53,
        "cache_write": 17,
        "cache_write_1h": 7,
        "output": 41,
        "reasoning": 13,
    }
    upstream, apis = provider({"say": text, "usage": usage}), ("openai", "anthropic", "gemini")
    project.suite(
        models={api: upstream.model(api, id=f"paid-{api}") for api in apis},
        arms={"A": jailed("sdk_agent.py", "openai") | {"models": {api: api for api in apis}}},
        tasks=[echo_task(wanted=text)],
    )
    run = project.pytest("--budget=1")
    assert run.endings == {"t[A-1]": "passed"}, run
    rows = rows_of(run)
    assert [row.state for row in rows] == ["settled"] * 8
    assert sum(row.cost for row in rows) == upstream.tally.cost > 0


@pytest.mark.parametrize("seed", range(RUNS))
def test_eight_workers_use_a_budget_and_never_pass_it(project, provider, jailed, seed, record_property):
    upstream = provider(STEP | {"delay": 0.02})
    arm = jailed("spender.py", WIDTH=4, ROUNDS=3)
    project.suite(models={"m": upstream.model()}, arms={"A": arm, "B": arm}, tasks=[echo_task()], trials=12)
    budget = 24 * 12 * COST // 3
    run = project.pytest("-n8", f"--budget={budget / 10**9}", f"--seed={seed}")
    record_property("used", upstream.tally.cost / budget)
    assert 0.8 * budget <= upstream.tally.cost <= budget, run
    assert sum(row.cost for row in rows_of(run)) == upstream.tally.cost
    assert upstream.most_at_once > 1
    endings = Counter((cell["status"], cell["reason"]) for cell in run.cells)
    assert endings.keys() <= {("passed", None), ("not_run", "budget")}
    assert endings["not_run", "budget"] >= 16
    assert (run.code, run.report["complete"]) == (10, False)


def test_cells_cap_fails_the_cell_and_the_run_goes_on(project, provider, jailed):
    upstream = provider(STEP)
    arm = jailed("spender.py", ROUNDS=10, EXIT=0)
    project.suite(
        models={"m": upstream.model()},
        arms={"capped": arm | {"budget": 0.01}, "free": arm},
        tasks=[echo_task()],
    )
    run = project.pytest("--budget=1")
    assert run.endings == {"t[capped-1]": "cell_budget", "t[free-1]": "passed"}, run
    assert {cell["arm"]: cell["cost_usd"] for cell in run.cells} == {"capped": 0.01, "free": 0.02}
    assert run.report["complete"]


def test_models_cap_leaves_the_rest_not_run(project, provider, jailed):
    upstream = provider(STEP)
    project.suite(
        models={"m": upstream.model(budget=0.015)},
        arms={"A": jailed("spender.py")},
        tasks=[echo_task()],
        trials=6,
    )
    run = project.pytest("--budget=1")
    assert list(run.endings.values()) == ["passed"] * 3 + ["budget"] * 3, run
    assert (upstream.tally.cost, run.code) == (3 * COST, 10)


def test_paid_model_needs_a_budget(project, provider, jailed):
    upstream = provider(STEP)
    project.suite(models={"m": upstream.model()}, arms={"A": jailed("spender.py")}, tasks=[echo_task()])
    run = project.pytest()
    assert (run.code, upstream.requests) == (4, [])
    assert "model 'm' costs money. Pass --budget" in run.output


def test_concurrency_holds_across_workers(project, provider, jailed):
    upstream = provider(STEP | {"delay": 0.05})
    project.suite(
        models={"m": upstream.model(concurrency=2)},
        arms={"A": jailed("spender.py", WIDTH=4, ROUNDS=2)},
        tasks=[echo_task()],
        trials=4,
    )
    run = project.pytest("-n2", "--budget=1")
    assert list(run.endings.values()) == ["passed"] * 4, run
    assert (upstream.most_at_once, upstream.tally.requests) == (2, 32)


@pytest.mark.parametrize(("rates", "most_held"), [((3, 15), 1.5), ((10, 100), 2.5)])
def test_every_tenth_reply_breaks_and_all_cells_get_a_result(
    project, provider, rates, most_held, record_property
):
    numbers, at_once = itertools.count(1), []

    def reply(talk):
        at_once.append(upstream._at_once)
        return STEP | {"delay": 0.2} | ({"fault": "broken"} if next(numbers) % 10 == 0 else {})

    upstream = provider(reply, rates=dict(zip(("input", "output"), rates, strict=True)), max_output=64_000)
    arms = {name: {"agent": "chat", "model": "m"} for name in "AB"}
    project.suite(
        models={"m": upstream.model(retry_for=300)},
        arms=arms,
        tasks=[echo_task()],
        trials=40 if rates[0] == 3 else 20,
    )
    run = project.pytest("--budget=5", "--jobs=8")
    spend = run.report["spend"]
    record_property("held, and typically in flight", (spend["held_usd"], statistics.median(at_once)))
    assert set(run.endings.values()) == {"passed"}, run
    assert 0 < spend["held_usd"] <= most_held
    assert upstream.tally.cost <= sum(row.spent for row in rows_of(run)) <= 5 * 10**9
    # Eight fit at once, so how many are in flight depends on the machine alone.
    assert (
        8 * max(row.reserved for row in rows_of(run)) < (5 - spend["held_usd"] - spend["settled_usd"]) * 10**9
    )


@pytest.mark.parametrize("workers", ["-n0", "--jobs=2", "-n1"])
def test_cell_whose_stream_is_cut_by_us_or_breaks_runs_again_at_no_cost_to_its_arm(
    project, provider, workers
):
    upstreams = {
        "cut": provider({"say": "word" * 5000 + " yes"}),
        "broken": provider({"say": "word" * 50 + " yes", "fault": "broken", "times": 1}),
    }
    stream = """curl -sSf -H "x-api-key: $OPENAI_API_KEY" -d '{"stream": true}' $OPENAI_BASE_URL/chat/completions"""
    project.suite(
        models={name: upstream.model() for name, upstream in upstreams.items()},
        arms={
            name: {"command": f"test ! -e began && touch began && {stream}", "model": name}
            for name in upstreams
        },
        tasks=[echo_task(checks=[{"answer": {"contains": "yes"}}])],
    )
    run = project.pytest("--budget=1", workers)
    assert (run.code, run.endings) == (0, {"t[cut-1]": "passed", "t[broken-1]": "passed"}), run
    assert {cell["arm"]: (cell["requests"], cell["output_tokens"]) for cell in run.cells} == {
        "cut": (1, 5001),
        "broken": (1, 51),
    }
    assert sum(row.spent for row in rows_of(run)) >= sum(each.tally.cost for each in upstreams.values())
    assert (upstreams["cut"].tally.requests, "cut was asked again after 1 cut" in run.output) == (2, True)
