"""The `tools` agent, in real jails."""

from pytest_agentbench.agents.loop import LONGEST_RESULT
from tests.support.project import echo_task
from tests.support.runs import cells_of, transcript_of, without_waits


def call(name, **arguments):
    return {"call": name, "arguments": arguments}


def scripted(project, steps, arms=None, tasks=None):
    project.write("bench/script.yaml", {"rules": [{"steps": steps}]})
    project.suite(
        models={"m": {"api": "scripted", "script": "script.yaml"}},
        arms={name: {"agent": "tools", "model": "m", **keys} for name, keys in (arms or {"A": {}}).items()},
        tasks=tasks or [echo_task()],
    )
    return project.pytest()


def results(run, name="t[A-1]"):
    return [entry["text"] for entry in transcript_of(run, name) if entry["role"] == "tool"]


def test_tools_work_on_files_whatever_their_names_and_bytes(project):
    name = "-new folder/$(touch no) 'x'.txt"
    script = [
        (call("write", path=name, content="one\ntwo\nthree\n"), f"Wrote {name}."),
        (call("edit", path=name, old="two", new="$2 \\1"), f"Edited {name}."),
        (call("read", path=name), "one\n$2 \\1\nthree\n"),
        (call("read", path=name, first_line=2, lines=1), "$2 \\1\n[the file goes on at line 3]"),
        (call("shell", command="printf 'a\\377\\r\\n' > raw; ls"), "-new folder\nraw"),
        (call("edit", path="raw", old="a", new="b"), "Edited raw."),
        (call("shell", command="od -An -tx1 raw"), " 62 ff 0d 0a"),
        (call("shell", command=f"echo {'x' * 200_000} | wc -c"), "200001"),
    ]
    run = scripted(project, [*(step for step, _ in script), "yes"])
    assert results(run) == [result for _, result in script], run
    metrics = cells_of(run)["t[A-1]"].outcome.metrics
    assert without_waits(metrics) == {"turns": len(script) + 1, "tool_errors": 0}


def test_failed_calls_go_back_to_the_model_and_are_counted(project):
    secret = project.write("outside.txt", "on the host")
    script = [
        (call("shell", command="echo oops >&2; exit 3"), "oops\n[exit code 3]"),
        (call("shell", command="sleep 600", timeout=0.2), "stopped after 0.2 s"),
        (call("shell"), "command: Missing required argument"),
        (call("shel", command="ls"), "Did you mean 'shell'?"),
        (call("read", path=str(secret)), "is not a file"),
        (call("read", path="a\0b"), "NUL"),
        (call("write", path="/usr/x", content=""), "Read-only"),
        (call("edit", path="/etc/passwd", old=":", new=""), "must occur once"),
    ]
    after = [call("shell", command="cat /proc/*/comm"), call("shell", command="seq 100000"), "yes"]
    run = scripted(project, [*(step for step, _ in script), *after])
    *errors, processes, long = results(run)
    for (_, expected), error in zip(script, errors, strict=True):
        assert error.startswith("Error: ")
        assert expected in error
    assert "sleep" not in processes
    assert long.endswith("\n100000")
    assert len(long) < LONGEST_RESULT + 100
    assert run.endings == {"t[A-1]": "passed"}
    assert cells_of(run)["t[A-1]"].outcome.metrics["tool_errors"] == len(script)


def test_limits_on_turns_context_and_tools_hold(project):
    arms = {"turns": {"max_turns": 2}, "context": {"max_context": 1000}, "reader": {"tools": ["read"]}}
    run = scripted(project, [call("shell", command="seq 2000")] * 3 + ["yes"], arms)
    assert run.endings == {
        "t[turns-1]": "turn_limit",
        "t[context-1]": "context_limit",
        "t[reader-1]": "passed",
    }, run
    assert [len(cells_of(run)[f"t[{arm}-1]"].requests) for arm in arms] == [2, 1, 4]
    assert results(run, "t[reader-1]")[0] == "Error: there is no tool 'shell'. Use one of: read."


def test_unknown_tool_is_refused_before_any_cell(project):
    run = scripted(project, ["yes"], tasks=[echo_task(tools=["raed"])])
    assert run.code == 4
    assert "suite.yaml:" in run.output
    assert "no tool 'raed', which task 't' lists. Did you mean 'read'?" in run.output
