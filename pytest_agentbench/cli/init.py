"""`agentbench init`: a small suite that runs at once, editor schemas for it, and a CI workflow."""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import shlex
from pathlib import Path
from typing import NamedTuple

from pytest_agentbench.cli.install_source import install_source
from pytest_agentbench.errors import UserError, shown_path
from pytest_agentbench.plugin import builtin
from pytest_agentbench.store import trees
from pytest_agentbench.suite.schema import schemas

_TEMPLATES = Path(__file__).with_name("templates")
_WORKFLOW = Path(".github", "workflows", "agentbench.yml")


class _Start(NamedTuple):
    source: str
    name: str
    options: str = ""
    extra: str | None = None


_STARTS = {
    "coding": _Start("suite", "first", " --arms=A,B --trials=5"),
    "support": _Start("support", "support", extra="mcp"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", metavar="DIR", type=Path, nargs="?", help="default: suites/first, or suites/support"
    )
    parser.add_argument(
        "--template",
        choices=_STARTS,
        default="coding",
        help="a coding task (the default), or a shop with MCP tools, a simulated customer and a judge",
    )


def run(options: argparse.Namespace) -> int:
    start = _STARTS[options.template]
    folder: Path = options.folder or Path("suites", start.name)
    source = _TEMPLATES / start.source
    files = {
        folder / name.removesuffix(".in"): (source / name).read_text()
        for name, _ in trees.walk(source)
        if (source / name).is_file()
    }
    for name, schema in schemas(builtin.pytest_agentbench_checks()).items():
        files[folder / f".{name}.schema.json"] = json.dumps(schema, indent=1) + "\n"
    if taken := next((path for path in files if os.path.lexists(path)), None):
        raise UserError("this exists already, so nothing was written. Name another folder.", taken)
    argument = shlex.quote(shown_path(folder))
    keeps_workflow = _WORKFLOW.exists()
    if not keeps_workflow:
        requirement, needed = install_source(start.extra)
        workflow = (_TEMPLATES / "workflow.yml").read_text().replace("@SOURCE@", json.dumps(requirement))
        files[_WORKFLOW] = workflow.replace("@SUITE@", json.dumps(shown_path(folder)))
        for path, content in needed.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            print(f"Wrote {path}, from which CI installs this version. Commit it with the workflow.")
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    print(
        f"Wrote a suite to {shown_path(folder)}, and {'kept' if keeps_workflow else 'a workflow to'} {_WORKFLOW}."
    )
    if start.extra and importlib.util.find_spec(start.extra) is None:
        print(f"It needs an extra: pip install 'pytest-agentbench[{start.extra}]'")
    print(f"Its model is scripted, so it needs no key. Run it:\n\n    pytest {argument}{start.options}")
    return 0
