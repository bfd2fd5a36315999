import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.support.needs import need_program
from tests.support.project import echo_task

SHELL = {"A": {"command": "sh"}}


def statuses(run):
    return {cell["task"]: (cell["status"], cell["reason"]) for cell in run.cells}


def test_a_reason_of_the_users_own_is_a_failure_only_from_the_agent(project):
    project.write(
        "conftest.py",
        """
        import pytest
        from pytest_agentbench import CellFault, Check

        class Picky(Check):
            picky: str

            def grade(self, work):
                if self.picky == "raises":
                    raise CellFault("db_down", "no database")
                return self.result(False, "Too long.", reason="too_long")

        def pytest_agentbench_checks():
            return {"picky": Picky}

        @pytest.fixture
        def workspace(workspace, task):
            if task.id.startswith("fixture"):
                raise CellFault(task.prompt, "from a fixture")
            return workspace
        """,
    )
    project.write(
        "bench/arms.py",
        """
        from pytest_agentbench import CellFault

        def act(cell):
            if cell.prompt == "quit":
                raise CellFault("gave_up", "too hard")
            return "yes"
        """,
    )
    project.write(
        "bench/test_own.py",
        """
        import pytest
        from pytest_agentbench import CellFault

        @pytest.mark.agentbench
        def test_after(agent):
            agent.run("go")
            raise CellFault("rude")

        @pytest.mark.agentbench
        def test_before(agent):
            raise CellFault("rude")
        """,
    )
    tasks = [
        echo_task("agent", prompt="quit"),
        echo_task("check_raises", checks=[{"picky": "raises"}]),
        echo_task("check_returns", checks=[{"picky": "returns"}]),
        echo_task("fixture_own", prompt="no_licence"),
        echo_task("fixture_ours", prompt="timeout"),
    ]
    project.suite(arms={"A": {"python": "arms:act"}}, tasks=tasks)
    wanted = {
        "agent": ("failed", "gave_up"),
        "check_raises": ("error", "check_error"),
        "check_returns": ("failed", "too_long"),
        "fixture_own": ("error", "setup"),
        "fixture_ours": ("error", "setup"),
        "test_after": ("failed", "rude"),
        "test_before": ("error", "setup"),
    }
    run = project.pytest("bench", into="run")
    assert statuses(run) == wanted, run
    assert "db_down: no database" in run.output

    # The first release stored such work, and then crashed before it had a result.
    with closing(sqlite3.connect(run.folder / "journal.sqlite")) as journal, journal:
        journal.execute("DELETE FROM results WHERE outcome LIKE '%gave_up%'")
    resumed = project.pytest("bench", "--resume", into="run")
    assert statuses(resumed) == wanted, resumed
    assert len(list(run.folder.glob("cells/bench/agent/*"))) == 1


def test_a_fault_of_a_python_task_is_an_error_and_one_of_the_work_a_failure(project):
    bodies = {
        "passes": ("assert await agent.arun('echo yes') == 'yes\\n'", None),
        "wrong_answer": ("assert await agent.arun('echo no') == 'yes'", "check_failed"),
        "unreadable_answer": ("int(await agent.arun('echo no'))", "check_failed"),
        "crashes": ("await agent.arun('exit 3')", "agent_error"),
        "cancelled": ("await asyncio.wait_for(agent.arun('sleep 300'), 0.3)", "timeout"),
        "leaves_the_loop_free": (
            "await asyncio.gather(agent.arun('until test -e go; do sleep 0.01; done'), go(workspace))",
            None,
        ),
        "two_at_once": ("await asyncio.gather(agent.arun('sleep 1'), agent.arun(':'))", "check_error"),
        "bug_beside_a_turn": ("await asyncio.gather(agent.arun('sleep 300'), bug())", "check_error"),
        "not_awaited": ("assert agent.arun('echo yes') == 'yes'", "check_error"),
        "awaits_run": ("await agent.run('echo yes')", "check_error"),
        "wrong_call": ("agent.run(':'); agent.run(text=':')", "check_error"),
        "asserts_first": ("assert (workspace / 'missing').exists()", "check_error"),
    }
    tests = [
        f"@pytest.mark.agentbench(timeout=20)\nasync def test_{name}(agent, workspace):\n    {body}\n"
        for name, (body, _) in bodies.items()
    ]
    head = "import asyncio, pytest\nasync def go(folder):\n    await asyncio.sleep(0.1)\n    (folder / 'go').touch()\n"
    project.write("bench/test_async.py", head + "async def bug():\n    unknown_name\n" + "".join(tests))
    project.suite(arms=SHELL)
    run = project.pytest("bench")
    assert {task: reason for task, (_, reason) in statuses(run).items()} == {
        f"test_{name}": reason for name, (_, reason) in bodies.items()
    }, run
    assert "assert await agent.arun('echo no')" in run.output


@pytest.mark.parametrize("plugin", ["asyncio", "anyio"])
def test_an_async_plugin_runs_the_task_in_the_loop_of_its_fixtures(project, plugin):
    if plugin == "anyio":
        del project.env["PYTEST_ADDOPTS"]
    else:  # Not among our own tools: it would load, and warn, in every run of every test.
        install = [need_program("uv"), "pip", "install", "--python", sys.executable, "--no-deps", "--target"]
        subprocess.run([*install, project.home, "pytest-asyncio"], check=True)
        project.env["PYTHONPATH"] = str(project.home)
    project.write(
        "bench/test_async.py",
        f"""
        import asyncio, pytest{", pytest_asyncio" * (plugin == "asyncio")}

        @pytest.fixture
        def anyio_backend():
            return "asyncio"

        @{"pytest_asyncio" if plugin == "asyncio" else "pytest"}.fixture
        async def loop():
            return asyncio.get_running_loop()

        @pytest.mark.{plugin}
        @pytest.mark.agentbench
        async def test_says(agent, loop):
            answer = await agent.arun("echo yes")
            assert (answer, loop) == ("yes\\n", asyncio.get_running_loop())
        """,
    )
    project.suite(arms=SHELL | {"B": {"command": "echo no"}})
    run = project.pytest("bench")
    assert run.endings == {"test_says[A-1]": "passed", "test_says[B-1]": "check_failed"}, run


def test_an_agent_starts_before_its_first_turn_and_stops_before_the_checks(project):
    project.write(
        "conftest.py",
        """
        from contextlib import contextmanager
        from pytest_agentbench import Agent

        class Served(Agent):
            @contextmanager
            def lifespan(self, cell):
                assert cell.task.id != "no_start"
                cell.jail.run("echo start > log")
                yield
                cell.jail.run("echo stop >> log")

            def act(self, cell):
                return cell.run("echo turn >> log").stdout

        def pytest_agentbench_agents():
            return {"served": Served}
        """,
    )
    task = {
        "id": "t",
        "turns": ["a", "b"],
        "checks": [{"run": 'test "$(xargs < log)" = "start turn turn stop"'}],
    }
    project.suite(arms={"A": {"agent": "served"}}, tasks=[task, echo_task("no_start")])
    run = project.pytest("bench")
    assert run.endings == {"t[A-1]": "passed", "no_start[A-1]": "setup"}, run
