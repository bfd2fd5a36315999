"""What `init`, `import` and `mine` share: the arm for a team's own agent, and writing a suite with its workflow."""

from __future__ import annotations

import argparse
import json
import os
import re
import shlex
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import yaml

from pytest_agentbench.cli.install_source import install_source
from pytest_agentbench.errors import AgentbenchError, UserError, shown_path
from pytest_agentbench.plugin import builtin
from pytest_agentbench.store import trees
from pytest_agentbench.store.git import git
from pytest_agentbench.suite.arms import function_name
from pytest_agentbench.suite.environments import environment_for
from pytest_agentbench.suite.schema import schemas

TEMPLATES = Path(__file__).with_name("templates")
_WORKFLOW = Path(".github", "workflows", "agentbench.yml")
_PYTEST_SETTINGS = ("pyproject.toml", "pytest.ini", "pytest.toml", "tox.ini", "setup.cfg")
_BESIDE_PYTEST = (
    "if [ -f requirements.txt ]; then pip install -r requirements.txt; fi",
    r"if grep -qs '^\[project\]' pyproject.toml; then pip install -e .; fi",
)
_APART = """echo "PYTEST_ADDOPTS=--confcutdir='$SUITE' -o addopts= $PYTEST_ADDOPTS" >>"$GITHUB_ENV\""""
_APART_NOTE = "# The project's own pytest settings may need packages that only its environment has."


def add_agent_arguments(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--agent", metavar="MODULE:FUNCTION", help="your agent: it takes a prompt, and answers"
    )
    parser.add_argument(
        "--command",
        dest="program",
        metavar="CMD",
        help="or a program that reads a prompt, and prints its answer",
    )


def own_arm(options: argparse.Namespace, folder: Path) -> dict[str, object]:
    """Returns the keys for `--agent` or `--command`, whose project is the current folder. With neither, none."""
    if not (options.agent or options.program):
        return {}
    if Path.cwd().is_relative_to(folder.resolve()):
        raise UserError("an agent cannot see the suite's folder. Name one below your project's.", folder)
    try:
        keys: dict[str, object] = (
            {"function": function_name(options.agent)}
            if options.agent
            else {"command": f"cd /project && {options.program}"}
        )
    except ValueError as error:
        raise UserError(f"--agent: {error}.") from None
    keys["project"] = os.path.relpath(Path.cwd(), folder.resolve())
    if environment := environment_for(Path.cwd()):
        keys["environment"] = environment.model_dump(mode="json", exclude_defaults=True)
    return keys


def filled(template: str, **parts: object) -> str:
    """Returns a template with each `@NAME@` as YAML. One that has a line to itself is a mapping's keys."""

    def block(found: re.Match[str]) -> str:
        if not (keys := parts[found[2].lower()]):
            return ""
        text = yaml.safe_dump(keys, sort_keys=False, allow_unicode=True, width=1000)
        return textwrap.indent(text, found[1])

    def part(found: re.Match[str]) -> str:
        return block(found) if found[2] else json.dumps(parts[found[3].lower()], ensure_ascii=False)

    return re.sub(r"(?m)^( *)@([A-Z]+)@\n|@([A-Z]+)@", part, (TEMPLATES / template).read_text())


def write_suite(
    folder: Path, files: Mapping[str, str], *, extra: str | None = None, installs: Sequence[str] | None = None
) -> None:
    """Writes these files, the editor's schemas, and a workflow unless there is one.

    `installs` are all the commands that CI needs for the arms. By default it installs the project beside pytest.
    """
    texts = {folder / name: text for name, text in files.items()}
    for name, schema in schemas(
        builtin.pytest_agentbench_checks(), builtin.pytest_agentbench_formats()
    ).items():
        texts[folder / f".{name}.schema.json"] = json.dumps(schema, indent=1) + "\n"
    if taken := next((folder / name for name in files if os.path.lexists(folder / name)), None):
        raise UserError("this exists already, so nothing was written. Name another folder.", taken)
    if _WORKFLOW.exists():
        of_workflow = f"{_WORKFLOW} was kept: set SUITE in it to gate on this suite"
    elif not folder.resolve().is_relative_to(Path.cwd()):
        of_workflow = "It lies outside of this folder, so no workflow was written"
    else:
        requirement, needed = install_source(extra)
        lines = _BESIDE_PYTEST if installs is None else (*installs, _APART_NOTE, _APART)
        workflow = filled(
            "workflow.yml", source=requirement, branch=_default_branch(), suite=shown_path(folder)
        )
        texts[_WORKFLOW] = workflow.replace("# INSTALLS", ("\n" + " " * 10).join(lines))
        for path, content in needed.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        of_workflow = f"To gate pull requests on it, commit it with the new files in {_WORKFLOW.parts[0]}/"
    for path, text in texts.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    print(f"Wrote a suite to {shown_path(folder)}. {of_workflow}.")


def pytest_arguments(folder: Path) -> str:
    """Returns the suite's path for a command, with options that leave the project's own pytest set-up out."""
    name = shlex.quote(shown_path(folder))
    settings = (trees.read_file(Path(), each) or b"" for each in _PYTEST_SETTINGS)
    has_own = any(Path(each, "conftest.py").exists() for each in folder.parents) or any(
        b"addopts" in text for text in settings
    )
    return name + f" --confcutdir={name} -o addopts=" * has_own


def _default_branch() -> str:
    """Returns the remote's default branch, else a local one with a usual name, else the one that is checked out."""
    for words in (
        ("symbolic-ref", "--short", "refs/remotes/origin/HEAD"),
        ("branch", "--list", "--format=%(refname:short)", "main", "master", "trunk"),
        ("symbolic-ref", "--short", "HEAD"),
    ):
        with suppress(AgentbenchError, IndexError):
            return git(Path.cwd(), *words).split()[0].removeprefix("origin/")
    return "main"
