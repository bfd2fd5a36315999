"""Starts `inside/runner.py` in a fresh jail, and believes only what comes with its token."""

from __future__ import annotations

import json
import secrets
from collections.abc import Sequence

from pytest_agentbench.checks.guards import give, text_of
from pytest_agentbench.checks.inside.runner import TOKEN_BYTES
from pytest_agentbench.checks.junit import TestResults
from pytest_agentbench.checks.protocol import Submission
from pytest_agentbench.errors import CellFault
from pytest_agentbench.jails.protocol import INBOX, WORKSPACE, Jail


def run_verified(work: Submission, kind: str, request: str, arguments: Sequence[str] = ()) -> TestResults:
    token = secrets.token_hex(TOKEN_BYTES // 2)
    words = ["-I", "-B", "-c", text_of("runner.py"), kind, INBOX, " ".join(work.own_modules), *arguments]

    def command(jail: Jail) -> list[str]:
        give(jail, "forgery.py", "agentbench_forgery.py")
        return [jail.python_of(WORKSPACE), *words]

    done = work.run(command, token + request)
    printed, *said = done.stdout.split(token)
    output = f"{printed.strip()}\n{done.stderr}".strip()
    if len(said) != 2:
        return TestResults(
            {}, f"The check did not run to its end: it exited with {done.returncode}.", (), output
        )
    verdict, forged, tests = said[0].split("\0")
    word, _, why = verdict.partition(" ")
    if word == "error":
        raise CellFault("check_error", why)
    problem = "" if word == "passed" else why or " "
    return TestResults(json.loads(tests or "{}"), problem, forged.splitlines(), output)
