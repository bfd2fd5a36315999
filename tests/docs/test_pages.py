import os
import re
import subprocess
import sys

import pytest

import pytest_agentbench
from pytest_agentbench.plugin.options import OPTIONS
from tests.authoring.test_mine import commit
from tests.docs import keys
from tests.support.needs import ROOT, need_data, not_quick

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("suites/*/README.md"))]
BLOCK = re.compile(r"(?:`([\w./-]+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)


def follow(project, page):
    """Writes each block that names a file, and runs each command. Lines under a command must be in its output."""
    not_quick()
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
            print(f"$ {command}\n{done.stdout}")
            assert [line for line in shown.splitlines() if line not in done.stdout] == [], command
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


def test_the_guides_lead_from_an_agent_to_a_red_gate_and_to_its_commit(project):
    for name in ("own-agent", "pull-requests", "why"):
        assert follow(project, ROOT / f"docs/guides/{name}.md")


def test_the_guide_for_coding_agents_can_be_followed(project):
    project.git("init", "-b", "main")
    for number in range(3):
        test = (
            f"require('node:test')('is {number}', () => require('assert').equal(require('../m'), {number}));"
        )
        commit(
            project,
            "Count on",
            {"package.json": "{}", "m.js": f"module.exports = {number};", "test/m.js": test},
        )
    assert follow(project, ROOT / "docs/guides/coding-agents.md")


def test_the_guide_for_a_benchmark_can_be_followed(project):
    (project.root / "HumanEval.jsonl.gz").symlink_to(need_data("humaneval") / "HumanEval.jsonl.gz")
    assert follow(project, ROOT / "docs/guides/benchmark.md")


def test_the_demo_prints_what_the_readme_shows(project):
    (project.root / "suites").symlink_to(ROOT / "suites")
    run = project.pytest("suites/", "--arms=A,B", "--trials=5", "--jobs=3")
    (shown,) = [text for _, language, text in BLOCK.findall(PAGES[0].read_text()) if language == "text"]
    assert run.code == 0, run
    for line in shown.splitlines():
        assert line in run.output
    assert "$(BIN)/pytest suites/ --arms=A,B --trials=5" in (ROOT / "Makefile").read_text()


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: str(page.relative_to(ROOT))
)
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
    for page in ROOT.glob("docs/**/*.md"):
        assert f"({page.relative_to(ROOT)})" in PAGES[0].read_text()
