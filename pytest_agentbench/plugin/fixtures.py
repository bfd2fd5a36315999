"""The fixtures of a cell. YAML and Python tasks both run through them, so a `conftest.py` can wrap any."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import pytest

from pytest_agentbench.plugin.state import ATTEMPT

if TYPE_CHECKING:
    from pytest_agentbench.execution.agent_run import AgentHandle
    from pytest_agentbench.execution.attempt import Attempt
    from pytest_agentbench.execution.judge_handle import JudgeHandle
    from pytest_agentbench.execution.ledger import Ledger
    from pytest_agentbench.jails.protocol import Jail
    from pytest_agentbench.suite.arms import Arm
    from pytest_agentbench.suite.tasks import Task

T = TypeVar("T")


def _of_cell(request: pytest.FixtureRequest, make: Callable[[Attempt], T]) -> T:
    """The names are common words. Outside a cell they are left to whichever other plugin has them."""
    __tracebackhide__ = True
    if attempt := request.node.stash.get(ATTEMPT, None):
        return make(attempt)
    with suppress(pytest.FixtureLookupError):
        theirs: T = request.getfixturevalue(str(request.fixturename))
        return theirs
    pytest.fail(
        f"fixture '{request.fixturename}' is only for tests marked @pytest.mark.agentbench", pytrace=False
    )


@pytest.fixture
def task(request: pytest.FixtureRequest) -> Task:
    """The cell's task, with its folders as they were copied for the run."""
    return _of_cell(request, lambda attempt: attempt.workplace.task)


@pytest.fixture
def arm(request: pytest.FixtureRequest) -> Arm:
    """The cell's arm."""
    return _of_cell(request, lambda attempt: attempt.arm.arm)


@pytest.fixture
def trial(request: pytest.FixtureRequest) -> int:
    """The cell's trial, counted from 1."""
    return _of_cell(request, lambda attempt: attempt.key.trial)


@pytest.fixture
def workspace(request: pytest.FixtureRequest) -> Path:
    """A copy of the task's fixture on the host, which the jail shows at /workspace."""
    return _of_cell(
        request, lambda attempt: attempt.workplace.open_workspace(request.getfixturevalue("task"))
    )


@pytest.fixture
def jail(request: pytest.FixtureRequest) -> Jail:
    """The cell's jail, with the task's set-up done and its services running."""
    needs = ("task", "workspace")
    return _of_cell(
        request, lambda attempt: attempt.workplace.open_jail(*map(request.getfixturevalue, needs))
    )


@pytest.fixture
def ledger(request: pytest.FixtureRequest) -> Ledger:
    """The cell's requests, tokens and cost so far."""
    return _of_cell(request, lambda attempt: attempt.ledger())


@pytest.fixture
def judge(request: pytest.FixtureRequest) -> JudgeHandle:
    """The suite's judge: `judge(rubric)` grades the agent's last answer, and spends nothing of the arm's."""
    return _of_cell(request, lambda attempt: attempt.judge())


@pytest.fixture
def agent(request: pytest.FixtureRequest) -> AgentHandle:
    """The arm's agent: `agent.run(prompt)`, or `await agent.arun(prompt)`, gives it a turn and returns its answer."""
    needs = ("task", "arm", "trial", "workspace", "jail")
    return _of_cell(request, lambda attempt: attempt.open_agent(*map(request.getfixturevalue, needs)))
