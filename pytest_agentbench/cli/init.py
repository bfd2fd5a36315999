"""`agentbench init`: a small suite that runs at once, editor schemas for it, and a CI workflow."""

from __future__ import annotations

import argparse
import importlib.util
import shlex
from pathlib import Path
from typing import NamedTuple

from pytest_agentbench.cli.new_suite import (
    TEMPLATES,
    add_agent_arguments,
    filled,
    own_arm,
    pytest_arguments,
    write_suite,
)
from pytest_agentbench.errors import shown_path
from pytest_agentbench.store import trees
from pytest_agentbench.suite.discovery import SUITE_FILE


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
    one_of = parser.add_mutually_exclusive_group()
    add_agent_arguments(one_of)
    one_of.add_argument(
        "--template",
        choices=_STARTS,
        help="a coding task (the default), or a shop with MCP tools, a simulated customer and a judge",
    )


def run(options: argparse.Namespace) -> int:
    start = _STARTS[options.template or "coding"]
    folder: Path = options.folder or Path("suites", start.name)
    if arm := own_arm(options, folder):
        files = {SUITE_FILE: filled("agent.yaml.in", arm=arm), "script.yaml": filled("script.yaml.in")}
        write_suite(folder, files, installs=())
    else:
        source = TEMPLATES / start.source
        names = [name for name, _ in trees.walk(source) if (source / name).is_file()]
        files = {name.removesuffix(".in"): (source / name).read_text() for name in names}
        write_suite(folder, files, extra=start.extra)
    if start.extra and importlib.util.find_spec(start.extra) is None:
        print(f"It needs an extra: pip install 'pytest-agentbench[{start.extra}]'")
    arguments = pytest_arguments(folder) if arm else shlex.quote(shown_path(folder)) + start.options
    print(f"Its model is scripted, so it needs no key. Run it:\n\n    pytest {arguments}")
    return 0
