"""Runs git, untouched by any repository that the caller's variables point at."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from pytest_agentbench.errors import AgentbenchError, Unavailable, UserError


def git(folder: Path, *words: str, env: Mapping[str, str] | None = None) -> str:
    program = shutil.which("git")
    if program is None:
        raise Unavailable("it needs git. Install it")
    # Under a git hook, these would point every command at the user's own repository.
    clean = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    done = subprocess.run(
        [program, *words],
        cwd=folder,
        env=clean | dict(env or {}),
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise UserError(f"git {words[0]}: {done.stderr.strip()}")
    return done.stdout


def commit_of(folder: Path) -> str | None:
    try:
        return git(folder, "rev-parse", "HEAD").strip()
    except AgentbenchError:
        return None
