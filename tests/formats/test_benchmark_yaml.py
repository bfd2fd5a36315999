import pytest

from pytest_agentbench import UserError

DEFINITION = {
    "schemaVersion": 1,
    "name": "greet",
    "task": "Make greet.sh greet the name in the file `name`.",
    "fixture": "start",
    "validationDirectory": "hidden",
    "setup": ["echo Ada > name", {"command": "touch", "args": ["{validation}"]}],
    "validation": [{"command": "sh", "args": ["{validation}/check.sh"]}, "test -s {validation}/check.sh"],
    "timeout": 30,
    "validationTimeout": 15,
    "tools": ["read", "bash"],
    "systemPrompt": "Be brief.",
}
FILES = {
    "benchmark.yaml": DEFINITION,
    "start/greet.sh": "echo Hello\n",
    "hidden/check.sh": 'test "$(sh greet.sh)" = "Hello Ada" && ls ?validation?\n',
    "solution/greet.sh": 'echo "Hello $(cat name)"\n',
}
DATASET = {"path": "benchmarks", "format": "benchmark-yaml"}


def test_the_solution_passes_and_an_idle_agent_fails(project, lay, run_as_documented):
    lay("benchmarks/greet", FILES)
    lay("benchmarks/look", {"benchmark.yaml": {"name": "look", "task": "Look.", "validationMode": "none"}})
    steps = [{"shell": "echo 'echo Hello Ada' > greet.sh"}, {"say": "Done."}]
    project.write("bench/script.yaml", {"rules": [{"steps": steps}]})
    run = run_as_documented(
        "benchmark-yaml",
        arms={"loop": {"agent": "tools", "model": "m"}},
        models={"m": {"api": "scripted", "script": "script.yaml"}},
    )
    assert run.endings == {
        "greet[oracle-1]": "passed",
        "greet[loop-1]": "passed",
        "greet[idle-1]": "check_failed",
        **{f"look[{arm}-1]": "measured" for arm in ("oracle", "idle", "loop")},
    }, run


def test_limits_tools_and_the_system_prompt_are_kept(lay, load):
    lay("benchmarks/greet", FILES)
    (task,) = load(DATASET | {"path": "benchmarks/greet/benchmark.yaml"})
    assert (task.timeout, task.setup_timeout, task.check_timeout) == (30, 15, 15)
    assert (task.tools, task.system) == (("read", "bash"), "Be brief.")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"schemaVersion": 2}, "schemaVersion should be '1'"),
        ({"retries": 2}, "unknown key 'retries'"),
        ({"fixture": "../other"}, "leaves its folder"),
        ({"validationDirectory": "hiden"}, "Did you mean 'hidden'"),
        ({"validation": []}, "either 'validation' commands or"),
        ({"validationMode": "none"}, "either 'validation' commands or"),
    ],
)
def test_what_cannot_be_honoured_is_named(lay, load, change, message):
    lay("benchmarks/greet", FILES | {"benchmark.yaml": DEFINITION | change})
    with pytest.raises(UserError, match=f"benchmark.yaml.*{message}"):
        load(DATASET)
