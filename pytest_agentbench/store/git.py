"""Runs git, untouched by any repository that the caller's variables point at."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from pytest_agentbench.errors import AgentbenchError, Unavailable, UserError
from pytest_agentbench.store.records import GitState

_DEFAULT_BRANCHES = (
    "refs/remotes/origin/HEAD",
    *(f"refs/{place}/{name}" for place in ("heads", "remotes/origin") for name in ("main", "master")),
)


def git(folder: Path, *words: str, env: Mapping[str, str] | None = None) -> str:
    return os.fsdecode(git_bytes(folder, *words, env=env))


def git_bytes(folder: Path, *words: str, env: Mapping[str, str] | None = None, stdin: str = "") -> bytes:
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
        input=stdin.encode(),
        check=False,
    )
    if done.returncode:
        raise UserError(f"git {words[0]}: {os.fsdecode(done.stderr).strip()}")
    return done.stdout


def state_of(folder: Path, commit: str | None = None, branch: str | None = None) -> GitState | None:
    """Returns the state of this commit, or by default of the working tree. None outside a repository."""
    try:
        edited = False
        if commit is None:
            status = git(
                folder, "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"
            ).splitlines()
            commit, name = (line.split()[2] for line in status[:2])
            branch, edited = name if name != "(detached)" else None, not status[-1].startswith("#")
        times = git(folder, "log", "--no-show-signature", "--format=%ct", "-n500", commit, "--").split()
        on_main = bool(git(folder, "for-each-ref", "--contains", commit, *_DEFAULT_BRANCHES))
        is_known = on_main or git(folder, "for-each-ref", *_DEFAULT_BRANCHES)
    except AgentbenchError:
        return None
    committed = int(times[0]) + (times.count(times[0]) - 1) / 1000
    return GitState(commit, committed, branch, on_main if is_known else None, edited)
