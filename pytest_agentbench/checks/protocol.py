"""What every check is given, and what it answers."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from pydantic import Field, PositiveInt

from pytest_agentbench.agents.client import ModelClient
from pytest_agentbench.checks.guards import guard_imports, keeping_guard
from pytest_agentbench.checks.missing_program import require_programs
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
    packages: Sequence[str] = ()
    """The Python packages under test. What `run` starts takes them from the workspace, or not at all."""
    labels: dict[str, str] = field(default_factory=dict)
    """What a check adds here becomes a label of the cell."""
    reference: Callable[[CheckSpec, str, Callable[[Submission], str]], str | None] | None = None
    """Asks a check's question of the task's `solution` or of its `untouched` fixture, once in a run."""

    @property
    def answer(self) -> str:
        """The last turn's."""
        return self.answers[-1] if self.answers else ""

    def of_turn(self, turn: int | None) -> Submission:
        """The work with one turn's answer and tool calls, and the conversation up to that turn's end."""
        if turn is None:
            return self
        starts = [
            n
            for n, each in enumerate(self.entries)
            if each["role"] == "user" and each.get("name") != "leaves"
        ]
        start, end = [*starts[turn - 1 : turn + 1], len(self.entries), len(self.entries)][:2]
        before, until = (len(Transcript.of(self.entries[:place]).tool_calls) for place in (start, end))
        transcript = replace(self.transcript, tool_calls=self.transcript.tool_calls[before:until])
        return replace(
            self, answers=self.answers[turn - 1 : turn], entries=self.entries[:end], transcript=transcript
        )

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
            env = guard_imports(jail, self.packages) if self.packages else {}
            words = command(jail) if callable(command) else keeping_guard(command) if env else command
            done = jail.run(words, stdin=stdin, env=env, timeout=seconds, last=True)
        if done.returncode and not callable(command) and not self.task.patch:
            written = command if isinstance(command, str) else " ".join(command)
            require_programs(self.task, written, done.stderr, self.fresh_jail)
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


class ConversationCheck(Check):
    """A check on what the agent said or called."""

    turn: PositiveInt | None = Field(default=None, description="Look only at this turn. The first is 1.")


def require_observed(transcript: Transcript, what: str) -> None:
    if not transcript.observed:
        raise CellFault(
            "check_error",
            f"this arm's {what} cannot be seen, since it asked no model through the gateway. Give it a 'model',"
            " and have it use the gateway's address and key. An http service needs 'start' for that.",
        )
