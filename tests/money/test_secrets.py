"""A planted key stays out of jails, files and the terminal."""

import pytest

from tests.support.project import echo_task
from tests.support.upstream import KEY, KEY_VARIABLE

# In hexadecimal, so that a key that was found would get past the redactor and show.
LOOK_AROUND = (
    "{ env; cat /proc/*/environ /proc/*/cmdline; find ~ /tmp /agentbench /workspace"
    # In a checkout under /tmp, the running Python and this package show there.
    " -name .venv -prune -o -name pytest_agentbench -prune -o -type f -exec cat {} +;"
    " python /agent/spender.py; } 2>&1 | od -An -v -tx1 | tr -d ' \\n' | fold -w 1000000"
)


def assert_nowhere(project, run):
    assert KEY not in run.output
    for folder in (project.root, project.home, project.tmp):
        files = [path for path in folder.rglob("*") if path.is_file()]
        assert [path for path in files if KEY.encode() in path.read_bytes()] == []


def test_key_is_in_no_jail_even_when_the_provider_echoes_it(project, provider, jailed):
    upstream = provider({"fault": 400, "message": f"bad header {KEY}"})
    project.suite(
        models={"m": upstream.model()},
        arms={"A": jailed("spender.py") | {"command": LOOK_AROUND}},
        tasks=[echo_task()],
    )
    run = project.pytest("--budget=1", "--showlocals", "--junitxml=junit.xml")
    stored = run.everything_stored().decode(errors="replace")
    assert upstream.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert b"bad header [redacted]".hex() in stored
    assert b"OPENAI_API_KEY=sk-agentbench-".hex() in stored
    assert KEY.encode().hex() not in stored
    assert_nowhere(project, run)


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_key_that_host_code_lets_slip_is_removed(project, provider, workers):
    upstream = provider(
        lambda talk: {"fault": 400, "message": KEY} if talk.model == "echo" else f"It is {KEY}"
    )
    project.write(
        "bench/arms.py",
        f"""
        import os

        def raises(cell):
            key = os.environ["{KEY_VARIABLE}"]
            print("using", key)
            cell.label("key", key)
            (cell.workspace / "debug.log").write_text(key)
            cell.model().ask("Hello")
            raise RuntimeError(f"cannot log in with {{key}}")
        """,
    )
    project.write(
        "bench/test_task.py",
        f"""
        import os
        import pytest

        @pytest.mark.agentbench
        def test_fails_with_the_key_in_a_local(agent):
            key = os.environ["{KEY_VARIABLE}"]
            assert agent.run("Hello") == key
        """,
    )
    project.suite(
        models={"m": upstream.model(), "echo": upstream.model(id="echo")},
        arms={
            "raises": {"python": "arms:raises", "model": "m"},
            "told": {"agent": "chat", "model": "m"},
            "refused": {"agent": "chat", "model": "echo"},
        },
        tasks=[echo_task()],
    )
    options = ("--showlocals", "--junitxml=junit.xml", "-o", "junit_logging=all", "-rA", "-vv")
    run = project.pytest("--budget=1", workers, *options)
    assert sorted(run.endings.values()) == sorted(["agent_error", "check_failed", "provider"] * 2), run
    assert "cannot log in with [redacted]" in run.output
    assert_nowhere(project, run)


def test_an_arms_own_token_reaches_its_model_and_is_not_stored(project):
    token = "dummy-value-of-an-arm"
    project.write(
        "bench/arms.py", "def act(cell): return cell.model().ask(cell.run('echo $MY_TOKEN').stdout)"
    )
    project.write("bench/script.py", "def reply(talk): return str(len(talk.prompt.strip()))")
    project.suite(
        models={"m": {"api": "scripted", "script": "script.py"}},
        arms={"A": {"python": "arms:act", "model": "m", "env": {"MY_TOKEN": token}}},
        tasks=[echo_task(wanted=str(len(token)))],
    )
    run = project.pytest()
    assert (run.code, token.encode() in run.everything_stored()) == (0, False), run
