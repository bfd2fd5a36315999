"""`harbor:` a command that runs in the agent's own container, and writes a reward as Harbor's tests do."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

from pydantic import Field, FiniteFloat

from pytest_agentbench.checks.protocol import Check, Submission
from pytest_agentbench.errors import CellFault
from pytest_agentbench.jails.docker import Docker
from pytest_agentbench.store.records import CheckResult
from pytest_agentbench.suite.fields import Command, Text, Variables
from pytest_agentbench.text import framed

_ROOT = "0"
_SECONDS = 60
# A folder that is a volume is emptied, and stays.
_CLEAR = """
rm -rf /tests /logs/verifier
mkdir -p /tests /logs/verifier && chmod 777 /logs/verifier && [ -z "$(ls -A /tests)$(ls -A /logs/verifier)" ]
"""
_READ = """
cd /logs/verifier || exit
for name in reward.json reward.txt; do
    [ -f $name ] && echo $name && exec head -c 65536 $name
done
"""


class HarborCheck(Check):
    harbor: Command = Field(
        description="Runs in the agent's container, with `validation` at `/tests`."
        " It writes `reward.txt` or `reward.json` in `/logs/verifier`."
    )
    user: Text | None = Field(default=None, description="Who runs it. Default: the image's user.")
    env: Variables = Field(default={}, description="Variables for this check alone.")
    at_least: FiniteFloat = Field(default=1, description="The lowest reward that passes.")

    @property
    def in_place(self) -> bool:
        return True

    @property
    def score_of_nothing(self) -> float:
        return 0.0

    def grade(self, work: Submission) -> CheckResult:
        jail, seconds = work.agent_jail, work.task.check_timeout
        if not (isinstance(jail, Docker) and work.task.jail.workdir):
            raise CellFault("check_error", "a harbor check needs a writable container. Set jail.workdir.")
        clear_tests(jail)
        if isinstance(work.task.validation, Path):
            jail.put(work.task.validation, "/tests")
        done = work.in_time(jail.run_as(self.user, self.harbor, env=self.env, timeout=seconds))
        name, _, text = jail.run_as(_ROOT, _READ, timeout=_SECONDS).stdout.partition("\n")
        if (rewards := rewards_in(name, text)) is None:
            problem = f"{name} holds no reward: {text[:200]!r}" if name else "It wrote no reward file"
            raise CellFault("check_error", framed(done.output, f"{problem} (in /logs/verifier)."))
        detail = framed(done.output, f"{name}: {' '.join(text.split())}")
        work.rewards.append(rewards)
        return self.result(score_of(rewards) >= self.at_least, detail, score=score_of(rewards))


def clear_tests(jail: Docker) -> None:
    if (done := jail.run_as(_ROOT, _CLEAR, timeout=_SECONDS)).returncode:
        raise CellFault("check_failed", f"/tests and /logs/verifier could not be cleared\n{done.output}")


def rewards_in(name: str, text: str) -> dict[str, float] | None:
    try:
        found = json.loads(text) if name.endswith(".json") else float(text)
        numbers = found if isinstance(found, dict) else {"reward": found}
        if numbers and all(map(math.isfinite, [*numbers.values(), fmean(numbers.values())])):
            return {key: float(number) for key, number in numbers.items()}
    except (ValueError, TypeError, OverflowError, RecursionError):
        pass
    return None


def score_of(rewards: Mapping[str, float]) -> float:
    """The one named `reward`, or else their mean."""
    return rewards.get("reward", fmean(rewards.values()))
