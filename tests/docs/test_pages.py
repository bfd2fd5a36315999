import os
import re
import subprocess
import sys

import pytest

import pytest_agentbench
from pytest_agentbench.plugin.options import OPTIONS
from tests.docs import keys
from tests.support.needs import ROOT
from tests.support.project import Run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("suites/*/README.md"))]
BLOCK = re.compile(r"(?:`([\w./-]+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)


def follow(project, page):
    """Writes each block that names a file, and runs each command. Lines under a command must be in its output."""
    env = project.env | {"PATH": f"{os.path.dirname(sys.executable)}:{project.env['PATH']}"}
    env |= {f"GIT_{who}_{what}": "t" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    commands = 0
    for named, language, text in BLOCK.findall(page.read_text()):
        if name := named or re.match(r"(?:# ([\w./-]+\.\w+)\n)?", text)[1]:
            project.write(name, text)
        for command, shown in re.findall(
            r"^\$ (.*)\n((?:[^$].*\n)*)", text * (language == "console"), re.MULTILINE
        ):
            done = subprocess.run(
                command, shell=True, cwd=project.root, env=env, capture_output=True, text=True
            )
            assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
            assert all(line in done.stdout for line in shown.splitlines()), done.stdout
            commands += 1
    return commands


@pytest.mark.parametrize(
    "name",
    [
        "replay",
        "tasks",
        "running",
        "jails",
        "extending",
        "storage",
        "transcripts",
        "answers",
        "viewer",
        "matrix",
    ],
)
def test_a_page_can_be_followed(project, name):
    assert follow(project, ROOT / f"docs/{name}.md")


def test_the_tutorials_pull_request_buys_no_control_cell_but_to_recheck_and_to_confirm(project):
    follow(project, ROOT / "docs/tutorial.md")
    run = Run(1, "", project.root / "runs/pr")
    bought = [
        (cell["role"], cell["task"]) for cell in run.cells if cell["control"] and not cell["reused_from"]
    ]
    assert [task for role, task in bought if role != "recheck"] == ["shout"] * 4
    assert sorted(role for role, _ in bought) == ["confirm"] * 4 + ["recheck"]
    assert run.report["suites"]["first"]["arms"]["B"]["broken_tasks"] == ["shout"]


def test_the_demo_prints_what_the_readme_shows(project):
    (project.root / "suites").symlink_to(ROOT / "suites")
    run = project.pytest("suites/", "--arms=A,B", "--trials=5", "--jobs=3")
    (shown,) = [text for _, language, text in BLOCK.findall(PAGES[0].read_text()) if language == "text"]
    assert run.code == 0, run
    for line in shown.splitlines():
        assert line in run.output
    assert "$(BIN)/pytest suites/ --arms=A,B --trials=5" in (ROOT / "Makefile").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], (
                path
            )


def test_the_reference_is_whole():
    stub = (ROOT / "pytest_agentbench/__init__.pyi").read_text()
    assert keys.PAGE.read_text() == keys.page(), "run: python -m tests.docs.keys"
    manual = "".join(page.read_text() for page in PAGES)
    for name in [*(f"--{option}" for option in OPTIONS), *dir(pytest_agentbench)]:
        assert f"`{name}" in manual
    for name in dir(pytest_agentbench):
        public = getattr(pytest_agentbench, name)
        assert f"from {public.__module__} import {name} as {name}" in stub
    for page in ROOT.glob("docs/*.md"):
        assert f"(docs/{page.name})" in PAGES[0].read_text()
