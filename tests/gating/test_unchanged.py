"""An arm or a task is taken to be unchanged only if nothing that it can read has changed."""

import pytest

from tests.support.project import echo_task
from tests.support.workflow import write_program

AGENT = """
    import os
    from pathlib import Path

    def act(cell):
        Path("agent.txt").open("a").write("A line of its log.")
        return Path("prompts/system.md").read_text() + os.environ.get("TONE", "")
"""


@pytest.fixture
def shop(project):
    def write(**keys):
        arms = {"prod": {"python": "shop.agent:act", **keys}, "other": {"command": "echo yes"}}
        project.suite(arms=arms, tasks=[echo_task("a"), echo_task("b")], jail={"kind": "none"})

    for name, text in {
        "shop/agent.py": AGENT,
        "prompts/system.md": "yes",
        "docs/a.md": "",
        "uv.lock": "",
    }.items():
        project.write(name, text)
    project.write(".gitignore", "__pycache__\nagent.txt\nlocal.txt\n")
    write()
    return write


def commit(project):
    for words in (("init", "-b", "main"), ("add", "-A"), ("commit", "-m", "Start")):
        project.git(*words)


def why_it_ran(project, arm="prod"):
    run = project.pytest("bench", "--reuse=runs", f"--arms={arm}")
    return next(iter(run.report["suites"]["bench"]["arms"][arm]["reused"]["lacking"]), None)


def test_in_git_an_unjailed_arm_is_the_whole_project_but_for_what_cannot_be_part_of_it(project, shop):
    commit(project)
    project.pytest("bench", "--arms=prod", into="runs/one")
    project.write("local.txt", "Git ignores it.")
    project.write("bench/new/task.yaml", echo_task("new"))
    project.write("bench/new/fixture/a.txt", "")
    project.suite(
        "more", arms={"A": {"command": "true"}}, datasets=[{"path": "../rows.jsonl", "prompt": "x"}]
    )
    project.write("rows.jsonl", "{}")
    assert why_it_ran(project) == "no earlier run has a result"
    project.write("uv.lock", "newer")
    project.write("docs/b.md", "Not yet committed.")
    project.env["TONE"] = ""
    assert sorted(why_it_ran(project).partition("(")[2][:-1].split(", ")) == [
        "file docs/b.md",
        "file uv.lock",
        "variable TONE",
    ]


def test_project_narrows_that_and_a_file_that_it_reads_counts_all_the_same(project, shop):
    shop(project="../shop")
    commit(project)
    project.pytest("bench", "--arms=prod", into="runs/one")
    project.write("docs/a.md", "Another service's.")
    assert why_it_ran(project) is None
    project.write("prompts/system.md", "no")
    assert why_it_ran(project) == "what it reads has changed (file prompts/system.md)"
    run = project.pytest("bench", "--reuse=runs", "--arms=prod:main,prod", "--gate=prod.pass_rate == 1")
    assert (run.code, "is the same arm" in run.output) == (1, False), run


def test_without_git_and_for_resume_and_merge_only_what_it_was_seen_to_open_counts(project, shop):
    project.pytest("bench", "--arms=prod", "-k", "a[", into="runs/one")
    project.write("docs/a.md", "Unrelated.")
    assert why_it_ran(project) == "no earlier run has a result"
    commit(project)
    assert project.pytest("bench", "--resume", "--trials=2", "-k", "a[", into="runs/one").code == 0
    project.write("prompts/system.md", "no")
    refused = project.pytest("bench", "--resume", into="runs/one")
    assert (refused.code, "arm 'prod' (file prompts/system.md)" in refused.output) == (4, True), refused
    project.pytest("bench", "--arms=prod", "-k", "b[", into="two")
    assert (
        "other contents of prompts/system.md"
        in project.agentbench("merge", "runs/one", "two", "--out=both").output
    )


def test_a_run_that_took_two_arms_for_the_same_is_not_resumed_once_they_differ(project, shop):
    commit(project)
    assert "is the same arm" in project.pytest("bench", "--reuse", "--arms=prod:main,prod", into="out").output
    project.write("prompts/system.md", "no")
    assert project.pytest("bench", "--resume", into="out").code == 4


def test_a_control_that_reads_the_working_tree_has_not_run_as_it_was(project, shop):
    project.write("shop/agent.py", AGENT.replace('"prompts/', f'"{project.root}/prompts/'))
    commit(project)
    project.write("prompts/system.md", "no")
    run = project.pytest("bench", "--arms=prod:main,prod")
    assert run.endings["a[prod:main-1]"] == "setup"
    assert "it read prompts/system.md from the working tree" in run.output


def test_a_control_can_be_read_although_its_suite_has_a_key_that_is_gone(project, shop):
    project.write(
        "bench/suite.yaml", (project.root / "bench/suite.yaml").read_text() + "reuse: {recheck: 0.2}\n"
    )
    commit(project)
    shop()
    assert project.pytest("bench", "--arms=prod:main,prod").code == 0


def test_what_a_python_task_takes_from_its_module_and_its_files_is_part_of_it(project):
    test = """
        from pathlib import Path
        import pytest

        WANTED, ON_IMPORT = "yes", Path("early.txt").read_text()
        UNUSED = 1

        @pytest.mark.agentbench
        def test_it(agent, ending):
            assert agent.run("Go.").strip() == WANTED + ON_IMPORT + Path("late.txt").read_text() + ending
    """
    files = {"bench/test_it.py": test, "early.txt": "", "late.txt": ""}
    files["bench/conftest.py"] = "import pytest\n@pytest.fixture\ndef ending():\n    return ''"
    project.suite(arms={"prod": {"command": "echo yes"}}, jail={"kind": "none"})
    for name, text in files.items():
        project.write(name, text)
    project.pytest("bench", into="runs/one")
    for name, text, why in (
        ("bench/test_it.py", test.replace("UNUSED = 1", "UNUSED = 2"), None),
        ("bench/test_it.py", test.replace('"yes"', '"no"'), "the task has changed (code, constants)"),
        ("bench/conftest.py", files["bench/conftest.py"].replace("''", "'!'"), "the task has changed (code)"),
        ("early.txt", "!", "the task has changed (constants)"),
        ("late.txt", "!", "what it reads has changed (file late.txt)"),
    ):
        project.write(name, text)
        assert why_it_ran(project) == why
        project.write(name, files[name])


def test_a_models_context_window_and_our_own_flags_for_a_preset_are_part_of_an_arm(project):
    def write(**model):
        arms = {"prod": {"agent": "claude-code", "program": "./claude", "model": "m"}}
        project.suite(
            models={"m": {"api": "scripted", **model}}, arms=arms, tasks=[echo_task()], jail={"kind": "none"}
        )

    write()
    write_program(
        project.root / "bench/claude", """#!/bin/sh\necho '{"type": "result", "result": "yes"}'\n"""
    )
    project.pytest("bench", into="runs/one")
    assert why_it_ran(project) is None
    write(context_window=1000)
    assert why_it_ran(project) == "the arm has changed (context window)"
    write()
    project.write(
        "conftest.py",
        """
        from pytest_agentbench.agents.programs.claude_code import ClaudeCode

        before = ClaudeCode.command
        ClaudeCode.command = lambda *given: [*before(*given), "--later-flag"]
        """,
    )
    assert why_it_ran(project) == "the arm has changed (our code for claude-code)"
