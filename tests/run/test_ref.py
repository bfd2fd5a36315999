import pytest

from tests.support.project import echo_task

AGENT = """
    from importlib import import_module, resources

    from pytest_agentbench import Message

    def act(cell):
        from shop import late

        data = resources.files("shop").joinpath("data.txt").read_text()
        words = [late.WORD, import_module("helper").WORD, data, open("prompts/p.txt").read(), cell.arm.system]
        return " ".join([*words, cell.model().chat([Message("user", "Say it.")]).text])
"""


def write_project(project, word, **main):
    for name, text in {
        "src/shop/__init__.py": "",
        "src/shop/agent.py": AGENT,
        "src/shop/late.py": f"WORD = '{word}'",
        "src/shop/data.txt": word,
        "helper.py": f"WORD = '{word}'",
        "prompts/p.txt": word,
        "tool/run.sh": f"echo {' '.join([word] * 6)}",
        "bench/script.yaml": {"rules": [{"steps": [word]}]},
        ".gitignore": ".run-*\nhistory\n__pycache__",
    }.items():
        project.write(name, text)
    project.suite(
        models={"m": {"api": "scripted", "script": "script.yaml"}},
        arms={
            "pr": {"python": "shop.agent:act", "model": "m", "system": word, "depends": "../prompts"},
            "tool": {"command": ["sh", "/tool/run.sh"], "mounts": {"/tool": "../tool"}},
            **main,
        },
        tasks=[echo_task(each, " ".join([each] * 6)) for each in ("old", "new")],
    )


@pytest.fixture
def changed(project):
    write_project(project, "old")
    project.git("init", "-b", "main")
    project.git("add", "-A")
    project.git("commit", "-m", "Start")
    project.git("switch", "-c", "change")
    write_project(project, "new", main={"extends": "pr", "ref": "main"})
    return project


def passing(run):
    return {(cell["arm"], cell["task"]) for cell in run.cells if cell["status"] == "passed"}


def test_keys_modules_data_models_and_mounts_come_from_the_commit_and_a_merge_keeps_the_history(changed):
    run = changed.pytest("--arms=main,pr,tool:main,tool", "--trials=2", into="history/pr")
    assert passing(run) == {("main", "old"), ("pr", "new"), ("tool:main", "old"), ("tool", "new")}, run
    assert sum(cell["status"] == "passed" for cell in run.cells) == 8
    changed.git("add", "-A")
    changed.git("commit", "-m", "Change")
    changed.git("update-ref", "refs/remotes/origin/main", "HEAD")
    changed.git("branch", "-D", "main")
    merged = changed.pytest("--arms=main,tool:main", "--reuse=history")
    assert passing(merged) == {("main", "new"), ("tool:main", "new")}, merged
    assert all(cell["reused_from"] for cell in merged.cells)


def test_an_unknown_ref_is_refused_before_anything_runs(changed):
    run = changed.pytest("--arms=pr:nowhere,pr")
    assert (run.code, run.folder.exists()) == (4, False)
    assert "has the ref 'nowhere', which git does not know" in run.output
