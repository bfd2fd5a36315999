"""`answer:` a rule on what the agent said."""

from __future__ import annotations

from typing import Literal, Self

from pydantic import Field, model_validator

from pytest_agentbench.checks.protocol import Check, Submission
from pytest_agentbench.errors import CellFault
from pytest_agentbench.store.records import CheckResult
from pytest_agentbench.suite.fields import Pattern, Section, Text
from pytest_agentbench.text import clip


class AnswerRule(Section):
    equals: Text | None = Field(default=None, description="The whole answer, apart from space around it.")
    contains: Text | None = Field(default=None, description="Text that the answer holds.")
    matches: Pattern | None = Field(default=None, description="A regular expression found in the answer.")
    ignore_case: bool = Field(default=False, description="Letter case does not count.")
    turn: Literal["last", "any"] = Field(
        default="last", description="Look at the `last` turn's answer, or at `any`."
    )

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.equals or self.contains or self.matches):
            raise ValueError(
                "this would pass an empty answer. Give text for 'equals', 'contains' or 'matches'"
            )
        return self


class AnswerCheck(Check):
    answer: AnswerRule = Field(description="A rule on what the agent said.")

    def grade(self, work: Submission) -> CheckResult:
        answers = work.answers if self.answer.turn == "any" else ()
        problems = [self._problem(text, work.task.check_timeout) for text in answers or [work.answer]]
        if None in problems:
            return self.result(True)
        return self.result(
            False, f"The answer {problems[-1]}. It was:\n{clip(work.answer, 2000) or '(empty)'}"
        )

    def _problem(self, text: str, seconds: float) -> str | None:
        rule = self.answer
        fold = str.casefold if rule.ignore_case else str
        if rule.equals is not None and fold(text.strip()) != fold(rule.equals.strip()):
            return f"is not {rule.equals!r}"
        if rule.contains and fold(rule.contains) not in fold(text):
            return f"does not contain {rule.contains!r}"
        if rule.matches and not _search(rule.matches, text, rule.ignore_case, seconds):
            return f"does not match {rule.matches}"
        return None


def _search(pattern: str, text: str, ignore_case: bool, seconds: float) -> bool:
    import regex  # `re` has no timeout, and an answer can make a harmless pattern run for hours.

    try:
        return bool(regex.search(pattern, text, regex.IGNORECASE if ignore_case else 0, timeout=seconds))
    except TimeoutError:
        raise CellFault("check_timeout", f"{pattern} did not end in {seconds:g} s on this answer.") from None
