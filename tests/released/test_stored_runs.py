"""Today's code on a run that each release wrote."""

import shutil

import pytest

from tests.support.needs import need_program
from tests.support.project import echo_task

PLUGIN = """
    from pytest_agentbench import Check

    class Brief(Check):
        brief: int

        def grade(self, work):
            return self.result(len(work.answer) <= self.brief)

    def pytest_agentbench_checks():
        return {"brief": Brief}
"""
ARMS = """
    def act(cell):
        cell.run("echo 2 > a")
        return cell.model().ask(cell.prompt)
"""
PYTHON_TASK = """
    import pytest

    @pytest.mark.agentbench
    def test_it(agent):
        assert agent.run("Say it.") == "yes"

    @pytest.mark.agentbench
    def test_with_a_typo(agent):
        agent.run("Say it.").uper()
"""


LATER_DEFAULTS = """
    from pytest_agentbench import Task
    from pytest_agentbench.suite.models import Model

    Task.model_fields["timeout"].default = 0.001
    Model.model_fields["max_output"].default = 1
"""


def write_suite(project, wanted=3, prompt="Write the file."):
    project.suite(
        models={"m": {"api": "scripted", "script": "script.yaml"}},
        arms={"loop": {"agent": "tools", "model": "m"}, "own": {"python": "arms:act", "model": "m"}},
        gates=["own.pass_rate >= 0.25"],
        jail={"memory": "1g"},
        tasks=[
            echo_task("said", checks=[{"answer": {"equals": "yes"}}, {"brief": 5}], tools=[], group="g"),
            echo_task("file", prompt=prompt, fixture={"a": "1"}, checks=[{"run": f"grep -x {wanted} a"}]),
        ],
    )


@pytest.fixture
def old(project, released, version):
    need_program("bwrap")
    project.write("conftest.py", PLUGIN)
    project.write("bench/arms.py", ARMS)
    project.write("bench/test_it.py", PYTHON_TASK)
    writes = {"task": "file", "steps": [{"shell": "echo 2 > a"}, "Written."]}
    project.write("bench/script.yaml", {"rules": [writes, {"steps": ["yes"]}]})
    write_suite(project)
    today = project.env
    project.env = today | released
    run = project.pytest("bench", into="old")
    project.env = today
    assert (run.code, run.report["format"], len(run.cells)) == (0, version, 8), run
    return run


def holds(new, old):
    """Whether all of one JSON value is in another. A gate's sentence may be reworded."""
    if isinstance(old, dict):
        without = {"format", *(("reason", "toothless") if "gate" in old else ())}
        return all(key in new and holds(new[key], old[key]) for key in old.keys() - without)
    if isinstance(old, list):
        return all(any(holds(item, wanted) for item in new) for wanted in old)
    return new == old


def test_it_is_reported_shown_compared_and_exported_without_being_changed(project, old, version):
    stored = old.everything_stored()
    again = project.agentbench("report", "old", "--out=again", into="again")
    assert again.code == 0, again
    assert holds(again.cells, old.cells)
    for key in ("arms", "comparisons", "gates", "agents", "models"):
        assert holds(again.report["suites"]["bench"][key], old.report["suites"]["bench"][key]), key
    assert holds(again.report["spend"], old.report["spend"])
    shown = project.agentbench("show", "old", "file[loop-1]").output
    for part in ("failed (check_failed)", "Write the file.", "echo 2 > a", "Written.", "+2"):
        assert part in shown
    assert project.agentbench("export", "old", "--out=old.tar.gz").code == 0
    table = project.agentbench("report", "old/results.jsonl", "--out=table", into="table").report["suites"][
        "bench"
    ]
    assert holds(table["comparisons"][0], old.report["suites"]["bench"]["comparisons"][0])
    assert table["groups"] == old.report["suites"]["bench"]["groups"]
    shutil.copy(old.folder / "results.jsonl", project.root)
    moved = project.agentbench("report", "results.jsonl")
    assert (moved.code, "did not mark its control" in moved.output) == (
        (4, True) if version == 1 else (0, False)
    ), moved
    assert project.agentbench("report", "results.jsonl", "--arms=loop,own").code == 0

    write_suite(project, prompt="Write it.")
    new = project.pytest("bench", "--baseline=old", into="new")
    compared = project.agentbench("compare", "old", "new", "--out=compared", into="compared")
    for run in (new, compared):
        baseline = run.report["suites"]["bench"]["baseline"]
        assert (baseline["tasks"], baseline["changed"]) == (3, ["file"]), run
        assert ("stored in format 1, where pass_rate" in " ".join(run.output.split())) == (version == 1)
    assert old.everything_stored() == stored


def test_it_is_resumed_and_regraded(project, old, version):
    before = old.cells
    shutil.copytree(old.folder, project.root / "copy")
    project.write("later.py", LATER_DEFAULTS * (version == 1))
    resumed = project.pytest("bench", "--resume", "--trials=2", "-p", "later", into="old")
    assert "8 cells done before" in resumed.output, resumed
    assert (resumed.code, len(resumed.cells)) == (0, 16), resumed
    assert holds(resumed.cells, before)
    assert resumed.endings["said[loop-2]"] == "passed", "the later defaults would have failed it"
    assert (resumed.report["run"]["format"], resumed.report["run"]["reusable"]) == (version, version > 1)

    project.write("bench/arms.py", ARMS.replace("echo 2", "echo 3"))
    for folder, said in (
        ("copy", f"arm 'own' ({'content' if version == 1 else 'file arms.py'})"),
        ("old", "arm 'own' (file arms.py)"),
    ):
        assert said in project.pytest("bench", "--resume", into=folder).output
    project.write("bench/arms.py", ARMS)

    write_suite(project, wanted=2)
    refused = project.pytest("bench", "--resume", into="copy")
    assert (refused.code, "task 'file' (checks)" in refused.output) == (4, True), refused
    regraded = project.agentbench("regrade", "copy", into="copy")
    assert "file[loop-1]: failed is now passed" in regraded.output, regraded
    assert regraded.endings["file[own-1]"] == "passed"
    assert project.pytest("bench", "--resume", into="copy").code == 0


def test_a_run_with_no_jail_is_resumed_after_a_regrade_in_one(project, released, version):
    need_program("bwrap")
    arms, today = {"A": {"command": "echo yes"}}, project.env
    project.suite(arms=arms, tasks=[echo_task(wanted="no")])
    project.env = today | released
    assert project.pytest("--jail=none", into="old").report["format"] == version
    project.env = today
    project.suite(arms=arms, tasks=[echo_task()])
    assert "failed is now passed" in project.agentbench("regrade", "old").output
    resumed = project.pytest("--resume", "--jail=none", "--trials=2", into="old")
    assert (resumed.code, resumed.endings) == (0, {"t[A-1]": "passed", "t[A-2]": "passed"}), resumed
