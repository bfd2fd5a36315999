"""Finds the files that an installed program needs, and its version, without running it."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_agentbench.errors import Unavailable
from pytest_agentbench.llm.json_values import as_text, load
from pytest_agentbench.store import trees

_HEAD = 2**16


@dataclass(frozen=True)
class Located:
    argv: tuple[str, ...]
    """How to start it."""
    files: tuple[Path, ...]
    version: str | None
    fingerprint: bytes
    node: Path | None = None
    wrapper: bool = False
    """A script of no kind that we know, so that what it starts may not be among the files."""


def locate(program: Path, distribution: str) -> Located:
    """`distribution` is its name on PyPI, if it turns out to be written in Python."""
    real = program.resolve()
    with real.open("rb") as file:
        head = file.read(_HEAD)
    fingerprint = hashlib.sha256(b"%d %s" % (real.stat().st_size, head)).digest()
    shebang = os.fsdecode(head.partition(b"\n")[0]) if head.startswith(b"#!") else ""
    package = _npm_package(real)
    manifest = load((package / "package.json").read_bytes()) if package else None
    version = as_text((manifest or {}).get("version")) or None
    if re.search(r"\bnode\b", shebang):
        node = _node(program)
        files = (_with_dependencies(package) if package else real, node, *_node_libraries(node))
        return Located((str(node), str(real)), files, version, fingerprint, node)
    if python := _python(real, shebang):
        records = python.parent.parent.glob(
            f"lib/python*/*-packages/{distribution.replace('-', '_')}-*.dist-info"
        )
        version = next((record.stem.partition("-")[2] for record in records), None)
        return Located((str(python), str(real)), (real, *_python_files(python)), version, b"")
    if version is None and re.fullmatch(r"\d+(\.\d+)+", real.name):
        version = real.name  # As Claude Code's own installer names it.
    return Located((str(real),), (real,), version, fingerprint, wrapper=bool(shebang))


def _npm_package(program: Path) -> Path | None:
    folders = (folder for folder in program.parents if not _is_shared(folder))
    return next((folder for folder in folders if (folder / "package.json").is_file()), None)


def _with_dependencies(package: Path) -> Path:
    """A global install keeps them inside the package, and a project's install beside it."""
    top = next((folder for folder in reversed(package.parents) if folder.name == "node_modules"), None)
    return package if top is None or top.parent.name == "lib" else top


def _node(program: Path) -> Path:
    """Node says where it is, since the one on PATH may be a version manager's shim."""
    if found := shutil.which("node"):
        asked = subprocess.run([found, "-p", "process.execPath"], capture_output=True, text=True, check=False)
        if asked.returncode == 0:
            return Path(asked.stdout.strip()).resolve()
    raise Unavailable(f"{program.name} needs Node.js. Install it, and put node on PATH")


def _node_libraries(node: Path) -> Iterator[Path]:
    """Most builds are one file. Conda's links to libraries beside it."""
    libraries = node.parent.parent / "lib"
    if not _is_shared(libraries.parent) and any(libraries.glob("libnode.so*")):
        yield libraries


def _python(program: Path, shebang: str) -> Path | None:
    if shebang and (program.parent.parent / "pyvenv.cfg").is_file():
        return program.parent / "python"
    named = Path(shebang.removeprefix("#!").strip())
    return named if named.name.startswith("python") and named.is_file() else None


def _python_files(python: Path) -> Iterator[Path]:
    """A virtual environment's Python is a chain of links, and each one's install must be there."""
    for link in trees.link_chain(python):
        prefix = link.parent.parent
        yield prefix if any(prefix.glob("lib/python*")) and not _is_shared(prefix) else link


def _is_shared(folder: Path) -> bool:
    """Whether it holds much more than one program."""
    return Path.home().is_relative_to(folder) or folder in (
        Path.home() / ".local",
        Path("/usr"),
        Path("/usr/local"),
    )
