import re

from tests.support.project import echo_task
from tests.support.upstream import KEY, KEY_VARIABLE, Upstream


def test_shows_the_schedule_costs_and_power_with_no_key(project):
    models = {
        "big": {"api": "openai", "price": {"input": 0, "output": 1000}, "max_output": 2000, "budget": 50}
    }
    arm = {"agent": "chat", "model": "big"}
    gates = ["low(B.pass_rate - A.pass_rate) >= -0.05"]
    project.suite(models=models, arms={"A": arm, "B": arm}, tasks=[echo_task()], gates=gates)
    run = project.agentbench("plan", "bench", "--trials=10", "--budget=5")
    assert (
        "big: 20 cells, expected $10.00, worst case $5.00, largest reservation $4.00, cap $50.00"
        in run.output
    )
    assert "more than the budget" in run.output
    assert "Smallest detectable difference" in run.output
    assert int(re.search(r"passes (\d+)%", run.output)[1]) < 30
    assert (run.code, (project.root / ".agentbench").exists()) == (0, False)


def test_takes_costs_and_needed_trials_from_a_pilot(project):
    step = {"say": "yes", "usage": {"input": 1, "output": 1000}}
    project.write(
        "bench/script.yaml", {"rules": [{"chance": 0.5, "steps": [step]}, {"steps": [step | {"say": "no"}]}]}
    )
    models = {"m": {"api": "scripted", "script": "script.yaml", "price": {"input": 0, "output": 100}}}
    arm = {"agent": "chat", "model": "m"}
    project.suite(models=models, arms={"A": arm, "B": arm}, tasks=[echo_task(name) for name in "abcd"])
    project.pytest("--trials=3", into="pilot")
    run = project.agentbench("plan", "bench", "--trials=5", "--pilot=pilot", "--detect=10")
    assert "m: 40 cells, expected $4.00" in run.output, run.output
    assert re.search(r"10(\.0)? points.*\d+ trials", run.output), run
    models["m"] |= {"price": {"input": 0, "output": 1000}, "budget": 5}
    project.suite(models=models | {"other": {"api": "scripted"}}, arms={"A": arm}, tasks=[echo_task()])
    run = project.agentbench("plan", "bench", "--trials=10", "--pilot=pilot", "--arms=A,A@other")
    assert "m: 10 cells, expected $10.00, worst case $5.00, largest reservation $5.00" in run.output, run
    assert "more than its cap" in run.output
    assert re.search(r"other: .*\n.*a rough guess", run.output)


def test_the_worst_case_of_one_request_counts_its_retries(project):
    models = {"m": {"api": "scripted", "price": {"input": 0, "output": 1000}, "max_output": 1000}}
    project.suite(models=models, arms={"A": {"agent": "chat", "model": "m"}}, tasks=[echo_task()])
    assert "worst case $5.00" in project.agentbench("plan", "bench").output


def test_any_id_prints_in_an_ascii_terminal(project):
    project.env["PYTHONIOENCODING"] = "ascii"
    project.suite(arms={"A": {"agent": "idle"}}, tasks=[echo_task("caf\u00e9")])
    run = project.agentbench("plan", "bench")
    assert (run.code, "caf\\xe9[A-1]" in run.output) == (0, True), run


def test_probe_tries_each_model_in_its_arms_shape_and_names_what_is_wrong(project):
    project.env[KEY_VARIABLE] = KEY

    def reply(talk):
        return (
            {"fault": "no_usage"}
            if talk.model == "silent"
            else {"call": "ping"}
            if talk.model == "good"
            else "Hi."
        )

    with Upstream(reply, strict=True) as upstream, Upstream(key="another") as other:
        models = {name: upstream.model(id=name) for name in ("good", "silent", "no-tools")}
        models |= {"locked": other.model(), "unpriced": upstream.model(price=None)}
        arms = {
            name: {"agent": "tools" if name in ("good", "no-tools") else "chat", "model": name}
            for name in models
        }
        project.suite(models=models, arms=arms, tasks=[echo_task()])
        assert (project.agentbench("plan", "bench").code, upstream.requests) == (0, [])
        good = project.agentbench("plan", "bench", "--probe", "--arms=good")
        assert (good.code, upstream.tally.requests) == (0, 1), good
        assert "good: ok. (openai-responses, with tools; served good;" in good.output
        run = project.agentbench("plan", "bench", "--probe")
    assert run.code == 10
    for line in (
        "silent: FAILED: It reports no usage",
        "no-tools: FAILED: It did not call",
        "locked: FAILED: HTTP 401",
        "unpriced: FAILED: Give it a 'price'",
    ):
        assert line in run.output
    assert KEY not in run.output


def test_an_arm_that_needs_a_model_and_has_none_is_refused_as_in_a_run(project):
    project.suite(arms={"A": {"agent": "claude-code"}, "B": {"command": "true"}}, tasks=[echo_task()])
    run = project.agentbench("plan", "bench")
    assert (run.code, "suite.yaml:2: arm 'A' needs a model" in run.output) == (4, True), run
    assert project.agentbench("plan", "bench", "--arms=B").code == 0
