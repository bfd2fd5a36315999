"""Values that came from a dataset's row: text where a key wants text, and of the row's own type elsewhere."""

from __future__ import annotations

import ast
import json
import math
import re
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BeforeValidator, WithJsonSchema

from pytest_agentbench.suite.yamlfile import plain

_MISSING_IN_CSV = re.compile(r"NaN|nan|NaT|<NA>|#N/A|#NAME\?|#(REF|DIV/0|VALUE|NUM|NULL)!")


class CsvRow(dict[str, object]):
    """A row whose values are all text, since its file has no types."""


class BareNA(str):
    """`NA` with no quotes, in a file that quotes its texts. That is how R writes a missing value."""


class CsvCell(str):
    """Stands for its text, and also for the JSON value that the text spells."""

    def parsed(self) -> object:
        try:
            return json.loads(self.lower() if self.lower() in ("true", "false") else self)
        except (ValueError, RecursionError):
            return str(self)


class RowText(str):
    """A template that was one whole value, as text."""

    value: object

    @property
    def written(self) -> str:
        return str(self)


class RowList(list[object]):
    """A row's list of what a check expects. It may be empty, unlike one that is written out."""


class RowObject(dict[str, object]):
    @property
    def written(self) -> str:
        return spelt(self)


def spelt(value: object) -> str:
    """As JSON, with numbers as their file spells them."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{spelt(key)}: {spelt(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(spelt, value)) + "]"
    if isinstance(value, float) and hasattr(value, "written"):
        return str(value.written)
    return json.dumps(plain(value), ensure_ascii=False, default=str)


def is_nan(value: object, *, in_csv: bool) -> bool:
    """How pandas and spreadsheets write a value that is not there."""
    if isinstance(value, str):
        return in_csv and (isinstance(value, BareNA) or bool(_MISSING_IN_CSV.fullmatch(value.strip())))
    return isinstance(value, float) and math.isnan(value)


def structured(value: object) -> object:
    """For a key that wants a list or a mapping, which a table's cell holds as JSON text."""
    if not (isinstance(value, RowText) and value.lstrip().startswith(("[", "{"))):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        raise ValueError("the row's value is not valid JSON. Write it with double quotes") from None


def listed_texts(value: object) -> object:
    """A table's cell may hold a list of texts, as JSON or as pandas writes one."""
    if isinstance(value, RowText) and value.lstrip().startswith(('["', "['")):
        with suppress(ValueError, SyntaxError, MemoryError, RecursionError):
            return ast.literal_eval(value.strip())
    return value


def _typed(value: object) -> object:
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item) for item in value]
    inner = value.value if isinstance(value, RowText) else value
    return inner if isinstance(inner, CsvCell) else plain(inner)


Typed = Annotated[Any, BeforeValidator(_typed)]
"""A JSON value, in which a whole template keeps the type that it has in the row."""
TypedObject = Annotated[
    dict[str, Typed], BeforeValidator(structured), WithJsonSchema({"type": ["object", "string"]})
]
