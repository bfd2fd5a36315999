"""What the `judge` fixture gives to a test."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from pydantic import ValidationError

from pytest_agentbench.agents.client import ModelClient
from pytest_agentbench.checks.judge import Rubric, Sees, Verdict
from pytest_agentbench.checks.protocol import Judges
from pytest_agentbench.checks.reasoning import without_reasoning
from pytest_agentbench.errors import CellFault
from pytest_agentbench.llm.transcript import TranscriptEntry


class JudgeHandle:
    """The suite's judge, for a Python task: `assert judge("The reply apologises.")`."""

    def __init__(
        self,
        judges: Judges,
        entries: Callable[[], Sequence[TranscriptEntry]],
        diff: Callable[[], str],
        log: Callable[[str], None],
    ) -> None:
        self._judges, self._entries, self._diff, self._log = judges, entries, diff, log

    def __call__(
        self,
        rubric: str,
        answer: str | None = None,
        *,
        sees: Sees = "answer",
        votes: int = 1,
        range: tuple[float, float] | None = None,
        at_least: float | None = None,
    ) -> Verdict:
        """Grades the agent's work so far, as a `judge` check does. `answer` replaces the agent's last one."""
        __tracebackhide__ = True
        try:
            asked = Rubric(judge=rubric, sees=sees, votes=votes, range=range, at_least=at_least)
        except ValidationError as error:
            first = error.errors()[0]
            raise CellFault(
                "check_error", f"judge({''.join(map(str, first['loc']))}): {first['msg']}"
            ) from None
        entries = self._entries()
        if answer is None:
            last = next((entry for entry in reversed(entries) if entry["role"] in ("user", "agent")), None)
            answer = last["text"] if last and last["role"] == "agent" else ""
        diff = self._diff() if sees == "diff" else ""
        verdict = asked.ask(self._judges, entries, without_reasoning(answer), diff)
        self._log(f"== judge: {'passed' if verdict else 'failed'} ==\n{verdict.reasons}")
        return verdict

    def model(self) -> ModelClient:
        """A client for the suite's judge, for questions of your own. It spends as the judge, not as the arm."""
        return self._judges.client()
