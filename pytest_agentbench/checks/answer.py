"""`answer:` a rule on what the agent said."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from pytest_agentbench.checks.extraction import final_choice, final_json, final_number, wanted_number
from pytest_agentbench.checks.matching import (
    composed,
    differences,
    matches_anything,
    same_json,
    search,
    shown,
)
from pytest_agentbench.checks.protocol import ConversationCheck, Submission
from pytest_agentbench.checks.reasoning import MARK
from pytest_agentbench.errors import CellFault
from pytest_agentbench.store.records import CheckResult
from pytest_agentbench.suite.fields import Pattern, Section, Text, Texts
from pytest_agentbench.suite.row_values import Typed, TypedObject, listed_texts, structured
from pytest_agentbench.text import clip

_STANDARD_FORMATS = (
    "date-time date time duration email idn-email hostname idn-hostname ipv4 ipv6 uri uri-reference iri"
    " iri-reference uuid uri-template json-pointer relative-json-pointer regex"
)
_FORMATS = {name.replace("-", ""): name for name in _STANDARD_FORMATS.split()} | {"url": "uri"}


def _each(accepted: str | Sequence[str] | None) -> Sequence[str]:
    return [accepted] if accepted and isinstance(accepted, str) else accepted or ()


def _none_blank(accepted: str | tuple[str, ...]) -> str | tuple[str, ...]:
    if isinstance(accepted, tuple) and not (accepted and all(text.strip() for text in accepted)):
        raise ValueError("this list is empty, or has an empty value. Fill it in")
    return accepted


def _number(text: str) -> str:
    if wanted_number(text) is None:
        raise ValueError(f"{clip(text, 60)!r} is not a number. Write it like 1000, 2.5 or 3/4")
    return text


def _letter(text: str) -> str:
    if not (found := re.fullmatch(r"(?:\\[a-z]+|\W)*([A-Za-z])\W*", text[:200])):
        raise ValueError(f"{clip(text, 60)!r} is not an option's letter. Write it like B, or use 'equals'")
    return found[1].upper()


def _schema(schema: dict[str, Any]) -> dict[str, Any]:
    from jsonschema import SchemaError, validators

    try:
        validators.validator_for(schema).check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"this is not a JSON Schema: {clip(error.message, 200)}. Correct it") from None
    checked = _validator(schema).format_checker.checkers
    for name in re.findall(r'"format": "([^"]+)"', json.dumps(schema, default=str)):
        if name not in checked and (meant := _FORMATS.get(re.sub(r"[-_]", "", name.lower()))):
            fix = f"Write '{meant}'" if meant != name else "Run: pip install 'jsonschema[format-nongpl]'"
            raise ValueError(f"the format '{name}' cannot be checked. {fix}")
    return schema


def _validator(schema: dict[str, Any]) -> Any:
    from jsonschema import FormatChecker, validators
    from referencing import Registry

    # An empty registry, since the default one would download whatever a `$ref` names.
    return validators.validator_for(schema)(schema, registry=Registry(), format_checker=FormatChecker())


_Accepted = Annotated[Text | tuple[Text, ...], AfterValidator(_none_blank)]
_SCALARS = WithJsonSchema({"type": ["array", "string", "number"]})
_Numbers = Annotated[Texts, AfterValidator(lambda texts: tuple(map(_number, texts))), _SCALARS]
_Letters = Annotated[Texts, AfterValidator(lambda texts: tuple(map(_letter, texts))), _SCALARS]


class AnswerRule(Section):
    equals: _Accepted | None = Field(
        default=None, description="The whole answer, apart from space around it. A list accepts any one."
    )
    contains: _Accepted | None = Field(
        default=None, description="Text that the answer holds. A list accepts any one."
    )
    contains_all: Annotated[_Accepted | None, BeforeValidator(listed_texts)] = Field(
        default=None, description="A list of texts, each of which the answer holds."
    )
    not_contains: Annotated[_Accepted | None, BeforeValidator(listed_texts)] = Field(
        default=None, description="Text that the answer does not hold, or a list of such. An empty one fails."
    )
    matches: Annotated[Pattern | tuple[Pattern, ...], AfterValidator(_none_blank)] | None = Field(
        default=None, description="A regular expression found in the answer. A list accepts any one."
    )
    number: _Numbers = Field(default=(), description="The answer's final number. A list accepts any one.")
    tolerance: Annotated[float, Field(ge=0, allow_inf_nan=False)] = Field(
        default=0, description="How far from `number` it may be."
    )
    choice: _Letters = Field(
        default=(), description="The letter of the option that it settles on. A list accepts any one."
    )
    json_: Annotated[Typed, BeforeValidator(structured)] = Field(
        default=None, alias="json", description="The JSON in the answer has these keys and values."
    )
    schema_: Annotated[TypedObject, AfterValidator(_schema)] | None = Field(
        default=None, alias="schema", description="The JSON in the answer fits this JSON Schema."
    )
    ignore_case: bool = Field(default=False, description="Letter case does not count.")
    turn: Literal["last", "any"] = Field(
        default="last", description="Look at the `last` turn's answer, or at `any`."
    )

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        rules = (*self._texts, self.number, self.choice)
        blank = isinstance(self.equals, str) and not self.equals.strip()
        if blank or any(map(matches_anything, _each(self.matches))) or not (any(rules) or self.wants_json):
            raise ValueError(
                "this would pass an empty answer. Give text for 'equals', 'contains' or 'matches', or one of:"
                " number, choice, json, schema, not_contains"
            )
        if self.tolerance and not self.number:
            raise ValueError("'tolerance' needs 'number'. Add it")
        return self

    @property
    def _texts(self) -> tuple[str | tuple[str, ...] | None, ...]:
        return self.equals, self.contains, self.contains_all, self.not_contains, self.matches

    @property
    def wants_json(self) -> bool:
        return self.json_ is not None or self.schema_ is not None

    @property
    def is_about_reasoning(self) -> bool:
        """A rule that names a mark of reasoning checks the reply's form, and so reads all of it."""
        return any(MARK.search(text) for accepted in self._texts for text in _each(accepted))

    def problems(self, text: str, seconds: float) -> Iterator[str]:
        def fold(text: str) -> str:
            return composed(composed(text).casefold() if self.ignore_case else text)

        whole = fold(text)
        if (wanted := _each(self.equals)) and whole.strip() not in [fold(each).strip() for each in wanted]:
            yield f"is not {' or '.join(map(repr, wanted))}"
        if (wanted := _each(self.contains)) and not any(fold(each) in whole for each in wanted):
            yield f"does not contain {' or '.join(map(repr, wanted))}"
        if missing := [each for each in _each(self.contains_all) if fold(each) not in whole]:
            yield f"does not contain {' and '.join(map(repr, missing))}"
        if self.not_contains and not whole.strip():
            yield "is empty"
        yield from (f"contains {each!r}" for each in _each(self.not_contains) if fold(each) in whole)
        if (wanted := _each(self.matches)) and not any(
            search(each, text, seconds, ignore_case=self.ignore_case) for each in wanted
        ):
            yield f"does not match {' or '.join(wanted)}"
        if self.number:
            yield from self._number_problems(final_number(text))
        if self.choice and (letter := final_choice(text)) not in self.choice:
            yield f"settles on {letter or 'no single option'}, and should on {' or '.join(self.choice)}"
        if self.wants_json:
            yield from self._json_problems(text)

    def _number_problems(self, found: Fraction | None) -> Iterator[str]:
        wanted = [wanted_number(text) or Fraction() for text in self.number]
        if found is None:
            yield "settles on no single plain number"
        elif min(abs(found - each) for each in wanted) > Fraction(str(self.tolerance)):
            within = f", within {self.tolerance:g}" if self.tolerance else ""
            yield f"comes to {_decimal(found)}, and should to {' or '.join(map(_decimal, wanted))}{within}"

    def _json_problems(self, text: str) -> Iterator[str]:
        try:
            found = final_json(text)
        except ValueError:
            yield "has no valid JSON"
            return
        if isinstance(self.json_, dict) and isinstance(found, dict):
            yield from (f"has JSON in which {each}" for each in differences(self.json_, found))
        elif self.json_ is not None and not same_json(self.json_, found):
            yield f"has the JSON {shown(found)}, and should have {shown(self.json_)}"
        if self.schema_ is not None and (misfit := _misfit(self.schema_, found)):
            yield f"does not fit the schema {misfit}"


class AnswerCheck(ConversationCheck):
    answer: AnswerRule = Field(description="A rule on what the agent said.")

    def grade(self, work: Submission) -> CheckResult:
        work = work.of_turn(self.turn)
        rule, answers = self.answer, work.answers
        if rule.is_about_reasoning:
            said = [entry["text"] for entry in work.entries if entry["role"] == "agent"]
            answers = said[-len(answers) :] or answers
        answers = (answers if rule.turn == "any" else answers[-1:]) or [""]
        problems = [next(rule.problems(text, work.task.check_timeout), None) for text in answers]
        if None in problems:
            return self.result(True)
        return self.result(
            False, f"The answer {problems[-1]}. It was:\n{clip(answers[-1], 2000) or '(empty)'}"
        )


def _decimal(number: Fraction) -> str:
    return f"{Decimal(number.numerator) / number.denominator:g}"


def _misfit(schema: dict[str, Any], value: Any) -> str | None:
    from jsonschema import exceptions
    from referencing.exceptions import Unresolvable

    if schema.keys() & {"required", "properties"}:  # Any number or list would meet these.
        schema = {"type": "object", **schema}
    try:
        error = exceptions.best_match(_validator(schema).iter_errors(value))
    except Unresolvable as lost:
        raise CellFault("check_error", f"the schema refers to {lost.ref}. Put that in its $defs.") from None
    except RecursionError:
        return "since it is nested too deeply"
    return f"at {error.json_path}: {clip(error.message, 400)}" if error else None
