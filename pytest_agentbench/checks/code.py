"""Finds the Python in an answer as chat models really give it. Nothing here runs it."""

from __future__ import annotations

import re
import textwrap
import warnings
from collections.abc import Iterator

_LONGEST = 200_000
_MOST_TRIMS = 60
_FENCE = re.compile(
    r"^([ \t]*)(`{3,}|~{3,})[ \t]*([\w+-]*)[^\n]*\n(.*?)(?:^[ \t]*\2|\2[ \t]*$|\Z)", re.M | re.S
)
_PYTHON_TAGS = {"", "python", "python3", "py"}
_THOUGHTS = re.compile(r"\A\s*<(think|thinking)>.*?</\1>", re.S)
_DEFINES = re.compile(r"^(?:async +def|def|class) +(\w+)", re.M)
_STARTS_CODE = re.compile(r"(async +def|def|class|import) +\w|from +[\w.]+ +import |@\w|(    |\t)\s*\S")
_FUTURE = re.compile(r"^from __future__ import .*$", re.M)


def syntax_error(source: str) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source, "<check>", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return str(error)
    return None


def code_of(answer: str, after: str = "") -> str:
    """The code in `answer`, fitted to follow `after`, which may end inside a function that it is to complete.

    It may have fences or prose around it, and be a whole function or only the body, indented or not.
    """
    if len(answer) > _LONGEST:
        return answer
    text = _THOUGHTS.sub("", answer.replace("\r\n", "\n"))
    open_function = _DEFINES.findall(after)[-1:]
    for code in _candidates(_FUTURE.sub("", text) if after.strip() else text):
        flush = textwrap.dedent(code)
        if set(open_function) & set(_DEFINES.findall(flush)):
            code = "\n" + flush
        for fitted in (code, "    " + code.lstrip(" "), textwrap.indent(flush, "    "), flush):
            if syntax_error(after + fitted) is None:
                return fitted
    return answer


def _candidates(text: str) -> Iterator[str]:
    yield text
    blocks = [
        re.sub(f"(?m)^{indent}", "", code)
        for indent, _, tag, code in _FENCE.findall(text)
        if tag.lower() in _PYTHON_TAGS
    ]
    # Other blocks show how to call it, or what it prints.
    if defining := [
        block for block in blocks if _DEFINES.search(block) or block.startswith(("import ", "from "))
    ]:
        yield "\n".join(defining)
    yield from defining or blocks
    yield text.strip().strip("`")
    lines = text.split("\n")
    start = next((number for number, line in enumerate(lines) if _STARTS_CODE.match(line)), len(lines))
    ends = [number for number in range(len(lines) - 1, start, -1) if lines[number][:1].strip()]
    for end in (len(lines), *ends[:_MOST_TRIMS]):
        if start < end:
            yield "\n".join(lines[start:end]) + "\n"
