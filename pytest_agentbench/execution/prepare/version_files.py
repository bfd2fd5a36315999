"""Keeps the `_version.py` that setuptools-scm or hatch-vcs writes among a project's sources, which are not kept."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from itertools import takewhile
from pathlib import Path

from pytest_agentbench.store import trees

_NAME = "_built_versions"
_FINDER = """import importlib.util, os, sys

def find_spec(name, *_):
    path = os.path.join(os.path.dirname(__file__), name + ".py")
    return importlib.util.spec_from_file_location(name, path) if os.path.exists(path) else None

sys.meta_path.append(sys.modules[__name__])
"""


def version_files(root: Path, kept: Collection[str]) -> set[str]:
    walked = trees.walk(root, {*kept, ".git"}.__contains__)
    return {name for name, _ in walked if re.search(r"/_*version_*\.py$", name)}


def keep_version_files(root: Path, names: Collection[str], kept: Sequence[str]) -> None:
    """Lets each virtual environment import these files, wherever the workspace lacks them."""
    sites = [site for folder in kept for site in (root / folder).glob("lib/python*/site-packages")]
    for site, name in ((str(site.relative_to(root)), Path(name)) for site in sites for name in names):
        packages = takewhile(lambda each: (root / each / "__init__.py").exists(), name.parents[:-1])
        module = ".".join([*reversed([each.name for each in packages]), name.stem])
        trees.write_file(root, f"{site}/{_NAME}/{module}.py", trees.read_file(root, str(name)) or b"")
        trees.write_file(root, f"{site}/{_NAME}/__init__.py", _FINDER.encode())
        trees.write_file(root, f"{site}/{_NAME}.pth", f"import {_NAME}\n".encode())
