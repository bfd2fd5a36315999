"""Fills a dataset's task keys from one row. A row's own text is never read as a template."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING

from pytest_agentbench.errors import suggest
from pytest_agentbench.suite.fields import Place
from pytest_agentbench.suite.yamlfile import LinedDict, LinedList

if TYPE_CHECKING:
    from jinja2 import Environment, Template

# The answer is not known until a cell has run, so templates leave these noncharacters in its place.
ANSWER = "\ufdd0answer\ufdd0"
ANSWER_CODE = "\ufdd0code\ufdd0"
ANSWER_TEXT = "\ufdd0text\ufdd0"
_FILTERS = {"code": ANSWER_CODE, "text": ANSWER_TEXT}
_WHOLE_FIELD = re.compile(r"\{\{\s*row\.(\w+)\s*\}\}")
_ANSWER_FIELD = re.compile(r"\{\{\s*answer\s*(?:\|\s*(code|text)\s*)?\}\}")


class _Row:
    """Columns as attributes, so that one named `items` or `values` is the column. Letter case is forgiven."""

    def __init__(self, columns: Mapping[str, object]) -> None:
        self.__columns = columns

    def __getitem__(self, name: str) -> object:
        if name in self.__columns:
            return self.__columns[name]
        for column, value in self.__columns.items():
            if column.strip().casefold() == str(name).casefold():
                return value
        raise KeyError(name)


def mark_answers(text: str) -> str:
    """For a task that is written out, where `{{ answer }}` is the only template."""
    return _ANSWER_FIELD.sub(lambda found: _FILTERS.get(found[1], ANSWER), text)


def holds_answer(value: object) -> bool:
    return "\\ufdd0" in ascii(value)


def fill(value: object, row: Mapping[str, object], place: Place, row_place: Place) -> object:
    if isinstance(value, LinedDict):
        pairs = LinedDict()
        pairs.line, pairs.lines = value.line, value.lines
        for key, item in value.items():
            pairs[key] = fill(item, row, place._replace(line=value.lines[key]), row_place)
        return pairs
    if isinstance(value, LinedList):
        items = LinedList(
            fill(item, row, place._replace(line=value.lines[index]), row_place)
            for index, item in enumerate(value)
        )
        items.line, items.lines = value.line, value.lines
        return items
    if not isinstance(value, str) or not ("{{" in value or "{%" in value):
        return value
    if (whole := _WHOLE_FIELD.fullmatch(value)) and isinstance(row.get(whole[1]), list | dict):
        return row[whole[1]]
    return _render(value, row, place, row_place)


def _render(text: str, row: Mapping[str, object], place: Place, row_place: Place) -> str:
    from jinja2 import UndefinedError

    try:
        return _template(text).render(row=_Row(row), answer=ANSWER)
    except UndefinedError as error:
        name = str(error).rsplit("'", 2)[-2] if "'" in str(error) else str(error)
        if "no attribute" not in str(error):
            raise place.error(f"the template names '{name}'. Write a column as row.{name}.") from None
        raise row_place.error(
            f"this row has no '{name}', which {place} asks for. {suggest(name, row)}"
        ) from None
    except (
        RecursionError,
        SyntaxError,
    ):  # Jinja's parser gives up, or Python's on the code that Jinja writes.
        raise place.error("this template is nested too deeply. Flatten it.") from None
    except MemoryError:
        raise place.error(f"this template is too large on {row_place}. Shorten it.") from None
    except Exception as error:  # A template can call any method of a row's values.
        raise place.error(f"this template fails on {row_place}: {error}. Correct it.") from None


@lru_cache(maxsize=256)
def _template(text: str) -> Template:
    return _environment().from_string(text)


@lru_cache(maxsize=1)
def _environment() -> Environment:
    from jinja2 import StrictUndefined
    from jinja2.sandbox import SandboxedEnvironment

    environment = SandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True, finalize=_shown)
    environment.filters["code"] = lambda value: ANSWER_CODE if value == ANSWER else value
    environment.filters["text"] = lambda value: ANSWER_TEXT if value == ANSWER else repr(str(_shown(value)))
    environment.filters["json"] = json.dumps
    return environment


def _shown(value: object) -> object:
    return "" if value is None else getattr(value, "written", value)
