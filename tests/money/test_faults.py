"""What a whole run does when its synthetic provider fails."""

from tests.support.project import echo_task


def test_bad_key_stops_the_run_at_once(project, provider, jailed):
    upstream = provider(key="another-key")
    project.suite(
        models={"m": upstream.model()}, arms={"A": jailed("spender.py")}, tasks=[echo_task()], trials=4
    )
    run = project.pytest("--budget=1")
    assert list(run.endings.values()) == ["provider"] + ["stopped"] * 3, run
    assert (run.code, len(upstream.requests)) == (10, 1)
    assert "refused the key" in run.report["stop_reason"]
    assert "refused the key" in " ".join(run.output.split())


def test_three_cells_that_reach_no_model_trip_the_breaker(project, provider, jailed):
    upstream = provider({"fault": 503, "retry_after": 0})
    project.suite(
        models={"m": upstream.model()}, arms={"A": jailed("spender.py")}, tasks=[echo_task()], trials=5
    )
    run = project.pytest("--budget=1")
    assert list(run.endings.values()) == ["provider"] * 3 + ["breaker"] * 2, run
    assert (run.code, len(upstream.requests), run.report["spend"]["settled_usd"]) == (10, 9, 0)


def test_providers_fault_is_an_error_however_the_agent_exits(project, provider, jailed):
    upstream = provider({"fault": 429, "retry_after": 0})
    arms = {f"exits{code}": jailed("spender.py", EXIT=code) for code in (0, 1)}
    project.suite(models={"m": upstream.model()}, arms=arms, tasks=[echo_task()])
    run = project.pytest("--budget=1")
    assert [(cell["status"], cell["reason"]) for cell in run.cells] == [("error", "rate_limit")] * 2, run
    assert run.code == 10


def test_a_safety_block_is_an_empty_answer_of_a_built_in_agent_and_is_named(project, provider):
    upstream = provider({"fault": 400, "message": "It was flagged by our content filtering policy."})
    task = echo_task(checks=[{"run": 'test ! -s "$AGENTBENCH_ANSWER_FILE"'}])
    arms = {name: {"agent": name, "model": "m"} for name in ("chat", "tools")}
    project.suite(models={"m": upstream.model()}, arms=arms, tasks=[task])
    run = project.pytest("--budget=1")
    assert set(run.endings.values()) == {"passed"}, run
    assert "The provider's policy blocked chat in 1 cell" in run.output


def test_long_temporary_folder_does_not_keep_a_cell_from_its_model(project, provider, jailed):
    (folder := project.tmp / ("x" * 100)).mkdir()
    project.env["TMPDIR"] = str(folder)
    arms = {"jailed": jailed("spender.py"), "chat": {"agent": "chat", "model": "m"}}
    project.suite(models={"m": provider("yes").model()}, arms=arms, tasks=[echo_task()])
    run = project.pytest("--budget=1")
    assert set(run.endings.values()) == {"passed"}, run
