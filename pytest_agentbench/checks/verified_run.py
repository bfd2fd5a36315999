"""Starts `runner.py` in a fresh jail, and believes only what comes with its token."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from pytest_agentbench.checks.protocol import Submission
from pytest_agentbench.checks.runner import TOKEN_BYTES
from pytest_agentbench.errors import CellFault


@cache
def _runner() -> str:
    return Path(__file__).with_name("runner.py").read_text()


def run_verified(
    work: Submission, kind: str, request: str, arguments: Sequence[str] = ()
) -> tuple[bool, str]:
    """Whether it passed, and its output."""
    token = secrets.token_hex(TOKEN_BYTES // 2)
    words = ["-I", "-B", "-c", _runner(), kind, " ".join(work.own_modules), *arguments]
    done = work.run(lambda jail: [jail.python, *words], token + request)
    printed, *said = done.stdout.split(token)
    output = f"{printed.strip()}\n{done.stderr}".strip()
    if len(said) != 2:
        return False, f"{output}\nThe check did not run to its end: it exited with {done.returncode}.".strip()
    verdict, _, why = said[0].partition(" ")
    if verdict == "error":
        raise CellFault("check_error", why)
    return verdict == "passed", f"{why}\n{output}".strip()
