import json

from tests.support.project import echo_task


def test_frozen_sets_tag_and_choose_the_tasks_of_a_later_run(project):
    wanted = {"never": "no", "once": "1", "a": "yes", "b": "yes", "c": "yes"}
    tasks = [echo_task(name, word) for name, word in wanted.items()]
    arms = {"X": {"command": '[ "$AGENTBENCH_TASK" = once ] && echo $AGENTBENCH_TRIAL || echo yes'}}
    project.suite(arms=arms, tasks=tasks)
    first = project.pytest("--trials=2")

    frozen = project.agentbench(
        "freeze", first.folder, "--failed=hard", "--passed=easy:2", "--out=bench/sets.json"
    )
    assert frozen.code == 0, frozen
    sets = json.loads((project.root / "bench/sets.json").read_text())["sets"]
    assert (sets["hard"], len(sets["easy"])) == (["never"], 2)
    assert set(sets["easy"]) < {"a", "b", "c"}

    project.suite(
        arms=arms, tasks=tasks, task_sets="sets.json", held_out=["rest"], gates=["X[easy].pass_rate == 1"]
    )
    later = project.pytest()
    assert (later.code, {cell["task"] for cell in later.cells}) == (0, {"never", *sets["easy"]}), later

    for mistake, said in (
        ("--arm=Y", "name one arm"),
        ("--passed=easy:few", "TAG:N"),
        ("--passed=rest", "no set"),
    ):
        refused = project.agentbench("freeze", first.folder, mistake, "--out=other.json")
        assert (refused.code, said in refused.output) == (4, True), refused


def test_set_that_names_an_unknown_task_is_a_usage_error(project):
    project.write("bench/sets.json", '{"format": 1, "sets": {"hard": ["parsre"]}}')
    project.suite(arms={"X": {"agent": "idle"}}, tasks=[echo_task("parser")], task_sets="sets.json")
    run = project.pytest()
    assert (run.code, "Did you mean 'parser'?" in run.output) == (4, True), run


def test_run_with_errors_cannot_be_frozen(project):
    project.suite(arms={"X": {"agent": "idle"}}, tasks=[echo_task(setup=["false"])])
    refused = project.agentbench("freeze", project.pytest().folder, "--out=sets.json")
    assert (refused.code, "did not finish" in refused.output) == (4, True), refused
