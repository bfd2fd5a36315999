import shutil
import sys
import textwrap

import pytest

from pytest_agentbench import Task, read_results
from pytest_agentbench.jails.unjailed import Unjailed
from pytest_agentbench.store import fingerprint
from pytest_agentbench.store.records import TaskInfo
from pytest_agentbench.store.source_files import code_behind
from tests.support.needs import need_program
from tests.support.project import echo_task

AGENT = """
    from pathlib import Path

    import yaml

    from . import tools

    def act(cell):
        from common.late import WORD
        return Path(__file__).with_name("prompt.txt").read_text()
"""
PARTS = ("shop/agent.py", "shop/tools.py", "shop/prompt.txt", "shop/more/faq.md", "common/late.py")
NO_PARTS = ("shop/unused.py", "shop/agent.log", "shop/admin/__init__.py", "shop/admin/page.html", "notes.md")
BRIEF = """
    from pytest_agentbench import Check
    import fingerprinted_limits

    LIMITS = {}
    LIMITS["slack"] = 1
    UNRELATED = 1

    def fits(text, most):
        return len(text) <= most + LIMITS["slack"] + fingerprinted_limits.MORE

    class Brief(Check):
        brief: int

        def grade(self, work):
            return self.result(fits(work.answer, self.brief))  # A comment.

    def pytest_agentbench_checks():
        return {"brief": Brief}
"""


def lay_shop(project, folder):
    for name in (*PARTS, *NO_PARTS, "shop/__init__.py"):
        project.write(f"{folder}/{name}", "WORD = 1\n")
    project.write(f"{folder}/shop/agent.py", AGENT)
    project.write(f"{folder}/shop/prompt.txt", "yes")


def edit(project, folder, names):
    for name in names:
        with open(project.root / folder / name, "a") as file:
            file.write("\n")


@pytest.mark.parametrize("folder", [".", "src", "site-packages"])
def test_an_edit_to_what_a_python_arm_uses_is_refused_by_name(project, folder):
    lay_shop(project, folder)
    installed = folder == "site-packages"
    project.env |= {"PYTHONSAFEPATH": "1", "PYTHONPATH": str(project.root / "site-packages")}
    project.write("bench/prompts/tone.txt", "")
    project.suite(arms={"A": {"python": "shop.agent:act", "depends": ["prompts/"]}}, tasks=[echo_task()])
    assert project.pytest("bench", into="out").endings == {"t[A-1]": "passed"}
    edit(project, folder, (*PARTS, *NO_PARTS))
    edit(project, "bench", ["prompts/tone.txt"])
    run = project.pytest("bench", "--resume", into="out")
    named = sorted({*PARTS, "prompts/tone.txt"} - ({"common/late.py"} if installed else set()))
    assert run.code == 4
    assert f"arm 'A' ({', '.join(f'file {name}' for name in named)})" in run.output


def test_a_module_beside_the_suite_brings_what_it_imports_and_a_test_shares_the_package(project):
    lay_shop(project, ".")
    project.env["PYTHONSAFEPATH"] = "1"
    project.write("arms.py", "from shop.agent import act")
    project.write("shop/own.py", "from . import tools\ndef act(cell): tools.WORD = 2")
    project.write(
        "test_it.py",
        """
        import pytest, shop.tools

        @pytest.mark.agentbench
        def test_it(agent, arm):
            agent.run("Go.")
            assert arm.name == "A" or shop.tools.WORD == 2
        """,
    )
    project.suite(".", arms={"A": {"python": "arms:act"}, "B": {"python": "shop.own:act"}})
    run = project.pytest(into="shop/out")
    assert set(run.endings.values()) == {"passed"}, run
    assert run.report["suites"]["project"]["agents"][0]["parts"].keys() >= {
        "library PyYAML",
        "built-in tools",
    }
    edit(project, ".", ["shop/prompt.txt"])
    assert "arm 'A' (file shop/prompt.txt)" in project.pytest("--resume", into="shop/out").output


def test_neither_names_nor_the_checkout_s_place_count(project):
    def hashes(arm, model, cwd):
        suite = {
            "models": {model: {"api": "scripted", "id": "x", "script": "script.yaml"}},
            "arms": {
                arm: {
                    "python": "shop.agent:act",
                    "model": model,
                    "depends": "script.yaml",
                    "files": {"a": "script.yaml"},
                }
            },
            "tasks": [echo_task(fixture={"a": {"path": "script.yaml"}}, checks=[{"brief": 9}])],
        }
        project.write(f"{cwd}/bench/suite.yaml", suite)
        run = project.pytest("bench", cwd=project.root / cwd)
        (info,) = read_results(run.folder).suites.values()
        assert run.report["run"]["reusable"]
        return info.arms[0].hash, info.tasks["t"].hash, info.tasks["t"].work_hash

    lay_shop(project, "one")
    project.write("one/pytest.ini", "[pytest]\npythonpath = .")
    project.write("one/conftest.py", BRIEF)
    project.write("one/fingerprinted_limits.py", "MORE = 0")
    project.write("one/bench/script.yaml", {"rules": [{"steps": ["yes"]}]})
    shutil.copytree(project.root / "one", project.root / "two")
    assert hashes("pr", "small", "one") == hashes("main", "little", "two")


def test_a_plugin_s_check_code_and_the_jail_s_kind_are_refused_and_only_the_first_is_regraded(project):
    need_program("bwrap")
    project.write("conftest.py", BRIEF)
    project.write("fingerprinted_limits.py", "MORE = 0")
    task = echo_task(checks=[{"brief": 1}], solution_answer="yes")
    project.suite(arms={"A": {"agent": "oracle"}}, tasks=[task])
    assert project.pytest("bench", into="out").endings == {"t[A-1]": "check_failed"}
    project.write("fingerprinted_limits.py", "MORE = 100")
    project.suite(arms={"A": {"agent": "oracle"}}, tasks=[task | {"solution_answer": "no"}])
    assert project.agentbench("regrade", "out", "--jail=none", into="out").endings == {"t[A-1]": "passed"}
    project.write("fingerprinted_limits.py", "MORE = 1000")
    run = project.pytest("bench", "--resume", "--jail=none", into="out")
    assert "task 't' (checks' code, jail kind, solution)" in run.output


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("<=", "<", True),
        ('"] = 1', '"] = 2', True),
        ("brief: int", "brief: int = 3", True),
        ("UNRELATED = 1", "UNRELATED = 2", False),
        ("A comment", "Another", False),
    ],
)
def test_a_plugin_s_code_is_what_its_class_uses(tmp_path, monkeypatch, old, new, counts):
    def hashed(text):
        (tmp_path / "conftest.py").write_text(text)
        space = {"__name__": "conftest", "__file__": str(tmp_path / "conftest.py")}
        exec(text, space)
        return code_behind(space["Brief"])

    monkeypatch.setitem(sys.modules, "fingerprinted_limits", type(sys)("fingerprinted_limits"))
    text = textwrap.dedent(BRIEF)
    assert (hashed(text) != hashed(text.replace(old, new))) == counts


def of(**keys):
    return fingerprint.of_task(
        TaskInfo("t"), Task(prompt="Go.", **keys), {}, fingerprint.TaskCode(), ("none", Unjailed)
    )


def test_what_shapes_the_work_is_kept_apart_from_what_grades_it():
    assert of(tools=[]).work_hash != of().work_hash
    assert of(check_timeout=5).work_hash == of().work_hash
    assert of(check_timeout=5).hash != of().hash


def test_a_default_counts_as_if_it_were_written():
    assert of(timeout=300, tags=["a"], jail={"memory": "2g"}).hash == of().hash
    assert {"timeout", "jail"} <= of().parts.keys()


def test_a_built_in_prompt_or_default_that_changes_is_refused(project):
    model = {"api": "scripted"}
    project.suite(models={"m": model}, arms={"A": {"agent": "tools", "model": "m"}}, tasks=[echo_task()])
    project.pytest("--jail=none", into="out")
    project.write(
        "later.py",
        """
        from pytest_agentbench import Model, Toolbox
        from pytest_agentbench.agents import tools

        tools.SYSTEM = Toolbox.read.__doc__ = "Other words."
        Model.model_fields["max_output"].default = 1
        """,
    )
    run = project.pytest("--jail=none", "--resume", "-p", "later", into="out")
    assert "arm 'A' (built-in system prompt, built-in tools, model 'm')" in run.output
