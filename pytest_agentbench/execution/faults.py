"""Whose fault each ending of a cell is. The table gives its reason, and `store.records.status_of` the status."""

from __future__ import annotations

import re
import traceback
from collections.abc import Mapping, Sequence
from enum import Enum, IntEnum, auto

from pytest_agentbench.errors import CellFault
from pytest_agentbench.store.records import STATUS_OF_REASON, CheckResult, Fault, Status


class Phase(IntEnum):
    """What was running. The last three are the body of a Python task."""

    SETUP = 0
    AGENT = 1
    CHECKS = 2
    TEST_AFTER_AGENT = 3
    TEST_BEFORE_AGENT = 4
    TEST_WITHOUT_AGENT = 5


class Ending(Enum):
    NAMED_ERROR = auto()
    """A `CellFault` whose reason is an `error` or `not_run`."""
    NAMED_FAILURE = auto()
    """A `CellFault` with one of our reasons for `failed`."""
    USER_REASON = auto()
    """A `CellFault` with a reason of the user's own."""
    TIMEOUT = auto()
    ASSERTION = auto()
    TEST_BUG = auto()
    """What no work of an agent's can cause in a test, such as an unknown name."""
    OS_ERROR = auto()
    CRASH = auto()


_KEEP = None  # The reason that was raised.
# fmt: off
_REASONS: Mapping[Ending, tuple[str | None, ...]] = {
    #                      setup    agent          checks           test after       test before    test without
    Ending.NAMED_ERROR:   (_KEEP,   _KEEP,         _KEEP,           _KEEP,           _KEEP,         _KEEP),
    Ending.NAMED_FAILURE: ("setup", _KEEP,         _KEEP,           _KEEP,           "setup",       _KEEP),
    Ending.USER_REASON:   ("setup", _KEEP,         "check_error",   _KEEP,           "setup",       _KEEP),
    Ending.TIMEOUT:       ("setup", "timeout",     "check_timeout", "check_timeout", "setup",       "setup"),
    Ending.ASSERTION:     ("setup", "agent_error", "check_error",   "check_failed",  "check_error", "check_failed"),
    Ending.TEST_BUG:      ("setup", "agent_error", "check_error",   "check_error",   "check_error", "check_error"),
    Ending.OS_ERROR:      ("setup", "jail",        "jail",          "check_failed",  "setup",       "setup"),
    Ending.CRASH:         ("setup", "agent_error", "check_error",   "check_failed",  "setup",       "setup"),
}
# fmt: on
_ENDING_OF_STATUS = {None: Ending.USER_REASON, Status.FAILED: Ending.NAMED_FAILURE}
_WRONG_CALL = re.compile(r"^(AgentHandle|Cell|Jail|Transcript)\.\w+\(\) |'await' expression|can't be awaited")


def fault_of(phase: Phase, error: BaseException, ending: Ending | None = None) -> Fault:
    """`ending` is for a caller that knows more than the error's class tells."""
    reason = _REASONS[ending or _ending_of(error)][phase]
    if isinstance(error, CellFault):
        replaced = reason and error.reason not in STATUS_OF_REASON
        return Fault(reason or error.reason, str(error) if replaced else error.detail)
    assert reason is not None
    frames = 0 if phase >= Phase.TEST_AFTER_AGENT or ending else -4  # pytest shows a test's own traceback.
    return Fault(reason, "".join(traceback.format_exception(error, limit=frames, chain=bool(frames))).strip())


def _ending_of(error: BaseException) -> Ending:
    if isinstance(error, CellFault):
        return _ENDING_OF_STATUS.get(STATUS_OF_REASON.get(error.reason), Ending.NAMED_ERROR)
    if isinstance(error, AssertionError):
        return Ending.ASSERTION
    if (
        isinstance(error, NameError | ImportError)
        or (isinstance(error, AttributeError) and type(error.obj).__module__.startswith("pytest_agentbench"))
        or (isinstance(error, TypeError) and _WRONG_CALL.search(str(error)))
    ):
        return Ending.TEST_BUG
    return Ending.OS_ERROR if isinstance(error, OSError) else Ending.CRASH


def fault_of_work(gateway: Fault | None, agent: Fault | None, workspace: Fault | None) -> Fault | None:
    """What the gateway saw overrides how the agent ended. A crash beside a passed limit was most likely its effect."""
    fault = gateway or agent
    return workspace if workspace and (fault is None or fault.reason == "agent_error") else fault


def fault_of_cancelled_turn(raised: Fault | None) -> Fault:
    """The test had given the agent a time limit, unless it was a fault of the test that cancelled the turn."""
    if raised and raised.reason == "check_error":
        return raised
    return Fault("timeout", "the test stopped waiting for the agent")


def deciding_fault(work: Fault | None, checks: Sequence[CheckResult]) -> Fault | None:
    """How the work ended comes first. Then a check that failed, and only then one that could not run."""
    faults = [Fault(c.reason or "check_failed", f"{c.name}: {c.detail}") for c in checks if not c.passed]
    return work or min(faults, key=lambda fault: fault.status is not Status.FAILED, default=None)
