"""Programs that drive a run, each in a process of its own."""

import json
import subprocess
import sys

import pytest

from tests.docs.test_pages import follow
from tests.support.needs import ROOT, not_quick
from tests.support.project import Run, echo_task

PAGE = ROOT / "docs/python.md"


def program(project, source):
    not_quick()
    script = project.write("program.py", source)
    done = subprocess.run(
        [sys.executable, script], cwd=project.root, env=project.env, capture_output=True, text=True
    )
    return Run(done.returncode, done.stdout + done.stderr, project.root / "run")


def test_the_manuals_example_tunes_a_prompt_until_its_money_is_spent_and_is_judged_on_held_out_tasks(project):
    assert follow(project, PAGE) == 1
    run = Run(0, "", project.root / "runs/tuning")
    tasks = {
        arm: {cell["task"] for cell in run.cells if cell["arm"] == arm}
        for arm in run.report["suites"]["shop"]["arms"]
    }
    prod, *between, best = tasks.values()
    assert (len(prod), {len(each) for each in between}, len(best)) == (6, {4}, 2), (
        "the last arm was never tuned on"
    )
    assert len((project.root / "tune.py").read_text().splitlines()) <= 30
    source = (project.root / "tune.py").read_text().replace("budget=5", "budget=5, resume=True")
    total = f"Spent ${run.report['spend']['settled_usd']:.3g} of"
    again = program(project, source).output
    assert ("is better than prod" in again, total in again) == (True, True), again


@pytest.mark.parametrize("jobs", [None, 2])
def test_cells_take_pytests_path_also_from_a_running_event_loop(project, jobs):
    project.write(
        "conftest.py",
        """
        import pytest

        @pytest.fixture(autouse=True)
        def noted(request, arm):
            with open("items", "a") as file:
                print(request.node.name, arm.name, file=file)
        """,
    )
    project.write(
        "bench/test_own.py",
        """
        import pytest

        @pytest.mark.agentbench
        def test_own(agent):
            assert agent.run("Say it.").strip() == "yes"
        """,
    )
    project.suite(
        arms={"A": {"command": "echo no"}}, tasks=[echo_task()], gates=["B.pass_rate > A.pass_rate"]
    )
    run = program(
        project,
        f"""
        import asyncio
        from pytest_agentbench import Experiment

        async def notebook():
            with Experiment("bench", jobs={jobs}, run_dir="run", jail="none") as experiment:
                print(len(experiment.run("A").cells))
                experiment.add_arm("B", command="echo yes")
                both = experiment.run(["A", "B"], trials=2)
                print(len(both.cells), experiment.report(both)["arms"]["B"]["passed"])
            print(experiment.exit_code)

        asyncio.run(notebook())
        """,
    )
    assert run.output.split() == ["2", "8", "4", "0"], run
    assert run.endings["test_own[B-2]"] == "passed"
    assert len((project.root / "items").read_text().splitlines()) == 8, "each cell ran once"


def test_the_budget_is_one_and_a_killed_program_is_resumed(project):
    models = {"m": {"api": "scripted", "price": {"input": 0, "output": 1000}, "max_output": 10}}
    project.suite(
        models=models, arms={"A": {"agent": "chat", "model": "m"}}, tasks=[echo_task()], jail={"kind": "none"}
    )
    source = """
        import os, sys
        from pytest_agentbench import Experiment

        with Experiment("bench", budget=0.05, run_dir="run", resume=os.path.exists("run")) as experiment:
            first = experiment.run("A", trials=2)
            experiment.add_arm("B", extends="A", system="Other.")
            experiment.run("B")
            if not os.path.exists("killed"):
                open("killed", "w")
                os.kill(os.getpid(), 9)
            rest = experiment.run("B", trials=20)
            print([cell.attempt for cell in first.cells], rest.cells[-1].outcome.reason, experiment.spent <= 0.05)
    """
    assert program(project, source).code == -9
    resumed = program(project, source)
    assert resumed.output.strip() == "[1, 2] budget True", resumed


def test_a_mistake_is_raised_and_the_experiment_goes_on(project):
    project.suite(arms={"A": {"command": "echo yes"}}, tasks=[echo_task()], jail={"kind": "none"})
    run = program(
        project,
        """
        import json
        from pytest_agentbench import Experiment, UserError

        def said(call, *arguments, **keys):
            try:
                call(*arguments, **keys)
            except UserError as error:
                return str(error)

        found = [said(Experiment, "bench", budgt=1), said(Experiment, "nowhere")]
        with Experiment("bench", run_dir="run") as e:
            found += [said(e.add_arm, "B", extends="A", sytem="x"), said(e.add_arm, "A", command="true")]
            found += [said(e.run, ["C"]), said(e.run, ["A"], tasks=["u"]), len(e.run(["A"], tasks=set()).cells)]
            found += [e.run(["A"]).cells[0].outcome.status]
        print(json.dumps([*found, said(e.run, ["A"])]))
        """,
    )
    assert run.code == 0, run
    wanted = (
        "Did you mean 'budget'",
        "nowhere",
        "Did you mean 'system'",
        "'A'",
        "'C'",
        "no task or tag",
        "0",
        "passed",
        "has ended",
    )
    for found, part in zip(json.loads(run.output), wanted, strict=True):
        assert part in str(found)
