"""What every check is given, and what it answers."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from pytest_agentbench.agents.client import ModelClient
from pytest_agentbench.errors import CellFault
from pytest_agentbench.jails.protocol import Completed, Jail
from pytest_agentbench.llm.transcript import Transcript, TranscriptEntry
from pytest_agentbench.store.records import CheckResult
from pytest_agentbench.suite.tasks import CheckSpec, Task


class Judges(Protocol):
    """The models that checks may ask. They spend from the run's budget, and count in no arm's figures."""

    def client(self, name: str | None = None) -> ModelClient:
        """For one of the check's `judge_models`, by default the suite's `judge`. Its faults are `check_error`."""

    def once(self, name: str | None, question: object, ask: Callable[[], str]) -> str:
        """Keeps what `ask` returns. A resume or a regrade with the same model and `question` gets that again."""


@dataclass(frozen=True)
class Submission:
    """An agent's finished work."""

    task: Task
    answers: Sequence[str]
    """One for each turn, without a model's reasoning."""
    workspace: Path
    """On the host. It may hold links to anywhere, so read it in a jail."""
    own_modules: Sequence[str]
    """The top-level Python modules that the task itself has or expects."""
    fresh_jail: Callable[[], Jail]
    """Puts protected files back, and makes a jail that shows `/validation`, the answer and the transcript."""
    agent_jail: Jail | None = None
    """For a check that runs in place."""
    transcript: Transcript = field(default_factory=Transcript)
    """The agent's conversation, with its tool calls and their results."""
    entries: Sequence[TranscriptEntry] = ()
    """The same as it is stored, with each turn's prompt and whole answer."""
    diff: str = ""
    """What the agent changed in the workspace."""
    judges: Judges | None = None
    rewards: list[dict[str, float]] = field(default_factory=list)
    """The named rewards of each `harbor` check so far. Those added last become the cell's metrics."""

    @property
    def answer(self) -> str:
        """The last turn's."""
        return self.answers[-1] if self.answers else ""

    def model(self, name: str | None = None) -> ModelClient:
        """A client for the suite's `judge`, or for another of the check's `judge_models`."""
        if self.judges is None:
            raise CellFault("check_error", "no model is open to this check.")
        return self.judges.client(name)

    def run(
        self, command: str | Sequence[str] | Callable[[Jail], Sequence[str]], stdin: str = ""
    ) -> Completed:
        """Runs one command in a fresh jail, within the task's `check_timeout`."""
        seconds = self.task.check_timeout
        with self.fresh_jail() as jail:
            done = jail.run(
                command(jail) if callable(command) else command, stdin=stdin, timeout=seconds, last=True
            )
        return self.in_time(done)

    def in_time(self, done: Completed) -> Completed:
        """Gives `done` back, or fails the check if it timed out."""
        if done.timed_out:
            said = f"{done.output}\nIt did not end in {self.task.check_timeout:g} s (check_timeout)."
            raise CellFault("check_timeout", said.strip())
        return done


class Check(CheckSpec):
    """A kind of check. Its fields are its keys in a task, and one of them has the kind's name."""

    @abstractmethod
    def grade(self, work: Submission) -> CheckResult:
        """Raises `CellFault("check_error", ...)` only for what no agent could have caused."""

    def result(
        self, passed: bool, detail: str = "", *, score: float | None = None, reason: str = "check_failed"
    ) -> CheckResult:
        """This check's result. `detail` is what reports show."""
        return CheckResult(self.name or "", passed, score, None if passed else reason, detail)
