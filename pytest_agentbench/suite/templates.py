"""Fills a dataset's task keys from one row. A row's own text is never read as a template."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from copy import copy
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from pytest_agentbench.errors import suggest
from pytest_agentbench.suite.fields import Place
from pytest_agentbench.suite.row_values import CsvCell, CsvRow, RowList, RowObject, RowText, is_nan, spelt
from pytest_agentbench.suite.yamlfile import LinedDict, LinedList, plain

if TYPE_CHECKING:
    from jinja2 import Environment, Template

# The answer is not known until a cell has run, so templates leave these noncharacters in its place.
ANSWER = "\ufdd0answer\ufdd0"
ANSWER_CODE = "\ufdd0code\ufdd0"
ANSWER_TEXT = "\ufdd0text\ufdd0"
_FILTERS = {"code": ANSWER_CODE, "text": ANSWER_TEXT}
_WHOLE_VALUE = re.compile(r"\{\{\s*(row\b(?:(?!\}\}).)*?)\s*(?<!-)\}\}")
_TAG = re.compile(r"\{[{%].*?[}%]\}", re.DOTALL)
_COLUMN = re.compile(r"""\brow(?:\.(\w+)|\[(['"])([^'"]+)\2\])""")
_TARGETS = {
    "judge",
    "calls",
    "never_calls",
    *(
        f"answer.{key}"
        for key in (
            "equals",
            "contains",
            "contains_all",
            "not_contains",
            "matches",
            "number",
            "choice",
            "json",
        )
    ),
}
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


def columns_in(value: object) -> list[str]:
    """The columns that these templates name."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [name for item in items for name in columns_in(item)]
    tags = _TAG.findall(value) if isinstance(value, str) else ()
    return [found[1] or found[3] for tag in tags for found in _COLUMN.finditer(tag)]


def fill(
    value: object, row: Mapping[str, object], place: Place, row_place: Place, keys: tuple[str, ...] = ()
) -> object:
    """`keys` lead from the task to `value`."""
    if isinstance(value, LinedDict):
        pairs = LinedDict()
        pairs.line, pairs.lines = value.line, value.lines
        for key, item in value.items():
            pairs[key] = fill(item, row, place._replace(line=value.lines[key]), row_place, (*keys, key))
        return pairs
    if isinstance(value, LinedList):
        if keys == ("checks",):
            value = _applying(value, row, place, row_place)
        items = LinedList(
            fill(item, row, place._replace(line=value.lines[index]), row_place, keys)
            for index, item in enumerate(value)
        )
        items.line, items.lines = value.line, value.lines
        return items
    if not isinstance(value, str) or not ("{{" in value or "{%" in value):
        return value
    return _render(value, row, place, row_place, _Style.of(keys, row))


def _applying(checks: LinedList, row: Mapping[str, object], place: Place, row_place: Place) -> LinedList:
    """Returns the checks that this row has: those with no `when`, and those whose `when` is not empty or false."""
    kept = LinedList()
    kept.line, kept.lines = checks.line, {}
    for index, check in enumerate(checks):
        if isinstance(check, LinedDict) and "when" in check:
            if not columns_in(when := check["when"]):
                raise place._replace(line=check.lines["when"]).error(
                    "write 'when' like \"{{ row.answer }}\"."
                )
            found = fill(when, row, place._replace(line=check.lines["when"]), row_place, ("when",))
            if not found or str(found).strip().lower() in ("", "false", "0", "[]"):
                continue
            check = copy(check)
            del check["when"]
        kept.lines[len(kept)] = checks.lines[index]
        kept.append(check)
    return kept


class _Missing(Exception):
    """A template would show a value that the row does not have."""


class _Style(NamedTuple):
    """How a row's values are written in one place of a task."""

    python: bool
    in_check: bool
    target: bool
    """What an answer is held against, where an empty value would pass nearly anything."""
    wants_list: bool
    in_csv: bool

    @classmethod
    def of(cls, keys: tuple[str, ...], row: Mapping[str, object]) -> _Style:
        in_check = keys[0] == "checks"
        return cls(
            python=keys == ("checks", "python") or keys[-1].endswith(".py"),
            in_check=in_check,
            target=(in_check and ".".join(keys[1:]) in _TARGETS) or keys == ("user", "goal"),
            wants_list=keys[-1] in ("history", "turns", "tags", "tools", "no_other"),
            in_csv=isinstance(row, CsvRow),
        )

    def show(self, value: object) -> object:
        nan = is_nan(value, in_csv=self.in_csv and self.in_check)
        blank = value is None or (isinstance(value, str) and not value.strip())
        if (nan and self.in_check) or (blank and self.target):
            raise _Missing(value)
        if value is None or nan:
            return ""
        if isinstance(value, bool | list | dict) and not self.python:
            return spelt(value)
        return getattr(value, "written", value)


def _render(text: str, row: Mapping[str, object], place: Place, row_place: Place, style: _Style) -> object:
    from jinja2 import UndefinedError

    try:
        if (column := _only_column(text)) and column in row:  # Jinja would take ten times as long.
            return _whole(row[column], style, is_column=True)
        names = {"row": _Row(row), "answer": ANSWER}
        if whole := _WHOLE_VALUE.fullmatch(text):
            return _whole(_expression(whole[1], style)(**names), style, bool(_COLUMN.fullmatch(whole[1])))
        return _template(text, style).render(names)
    except _Missing as missing:
        (value,), named = missing.args, " or ".join(map(repr, dict.fromkeys(columns_in(text))))
        raise row_place.error(
            f"this row's {named} is {'null' if value is None else repr(value)}, which is a missing value, and"
            f" {place} needs it. Fill it in, or remove the row."
        ) from None
    except UndefinedError as error:
        name = str(error).rsplit("'", 2)[-2] if "'" in str(error) else str(error)
        if "no attribute" not in str(error):
            raise place.error(f"the template names '{name}'. Write a column as row.{name}.") from None
        raise row_place.error(
            f"this row has no '{name}', which {place} asks for. {suggest(name, row)}"
        ) from None
    except (RecursionError, SyntaxError):  # From Jinja's parser, or Python's on the code that Jinja writes.
        raise place.error("this template is nested too deeply. Flatten it.") from None
    except MemoryError:
        raise place.error(f"this template is too large on {row_place}. Shorten it.") from None
    except Exception as error:  # A template can call any method of a row's values.
        raise place.error(f"this template fails on {row_place}: {error}. Correct it.") from None


@lru_cache(maxsize=256)
def _only_column(text: str) -> str | None:
    found = re.fullmatch(r"\{\{\s*row\.([A-Za-z]\w*)\s*\}\}", text, re.ASCII)
    return found[1] if found else None


def _item(value: object, style: _Style) -> object:
    return value if isinstance(value, dict | list) else _whole(value, style, is_column=False)


def _whole(value: object, style: _Style, is_column: bool) -> object:
    """A list that a filter or a path gives is text, but for a check's lists and for keys that take no text."""
    if isinstance(value, list) and (is_column or style.target or style.wants_list):
        return RowList(_item(item, style) for item in value) if style.target else value
    if isinstance(value, dict) and (is_column or not style.python):
        return RowObject(value)
    text = RowText(style.show(value))
    text.value = CsvCell(value) if style.in_csv and is_column else value
    return text


@lru_cache(maxsize=256)
def _template(text: str, style: _Style) -> Template:
    return _environment(style).from_string(text)


@lru_cache(maxsize=256)
def _expression(text: str, style: _Style) -> Callable[..., object]:
    return _environment(style).compile_expression(text, undefined_to_none=False)


@cache
def _environment(style: _Style) -> Environment:
    from jinja2 import StrictUndefined
    from jinja2.sandbox import SandboxedEnvironment

    as_text = style._replace(python=False).show
    environment = SandboxedEnvironment(
        undefined=StrictUndefined, keep_trailing_newline=True, finalize=style.show
    )
    environment.filters["code"] = lambda value: ANSWER_CODE if value == ANSWER else value
    environment.filters["text"] = lambda value: ANSWER_TEXT if value == ANSWER else repr(str(as_text(value)))
    environment.filters["json"] = lambda value, **options: json.dumps(plain(value), **options)
    return environment
