"""Finds the Python in an answer as chat models really give it. Nothing here runs it."""

from __future__ import annotations

import re
import sys
import textwrap
import warnings
from collections.abc import Iterator
from itertools import islice

from pytest_agentbench.checks.reasoning import without_reasoning

_LONGEST = 200_000
_MOST_TRIMS = 60
_FENCE = re.compile(
    r"^([ \t]*)(`{3,}|~{3,})[ \t]*([\w+-]*)[^\n]*\n(.*?)(?:^[ \t]*\2|\2[ \t]*$|\Z)", re.M | re.S
)
_PYTHON_TAGS = {"", "python", "python3", "py"}
_IMPORT = re.compile(r"^(?:from +([\w.]+) +import +(\([^)]*\)|.*)|import +([\w.]+)(?: +as +(\w+))?)", re.M)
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
    answer = without_reasoning(answer)
    if len(answer) > _LONGEST:
        return answer
    text = answer.replace("\r\n", "\n")
    open_function = _DEFINES.findall(after)[-1:]
    for code in _candidates(_FUTURE.sub("", text) if after.strip() else text):
        code = _without_usage(code, open_function)
        flush = textwrap.dedent(code)
        if set(open_function) & set(_DEFINES.findall(flush)):
            code = "\n" + flush
        for fitted in (code, "    " + code.lstrip(" "), textwrap.indent(flush, "    "), flush):
            if syntax_error(after + fitted) is None:
                return fitted
    return answer


def _without_usage(code: str, open_function: list[str]) -> str:
    """Cuts off an example that imports the answer's own function, from a module that it imagines it saved in."""
    for found in islice(_IMPORT.finditer(code), _MOST_TRIMS):
        before, rest = code[: found.start()], code[found.end() :]
        own = {*_DEFINES.findall(before), *(open_function if before.strip() else ())}
        module = (found[1] or found[3]).partition(".")[0]
        if module in sys.stdlib_module_names or not own:
            continue
        if found[1]:
            used = re.findall(r"\w+", rest if found[2].strip() == "*" else found[2])
        else:
            used = re.findall(rf"\b{re.escape(found[4] or found[3])}\.(\w+)", rest)
        if own & set(used) and all(re.match("(?i)test|main$", name) for name in _DEFINES.findall(rest)):
            return before
    return code


def _candidates(text: str) -> Iterator[str]:
    yield text
    blocks = [
        re.sub(f"(?m)^{indent}", "", code)
        for indent, _, tag, code in _FENCE.findall(text)
        if tag.lower() in _PYTHON_TAGS
    ]
    if blocks and blocks[0].startswith((" ", "\t")) and not any(map(_DEFINES.search, blocks)):
        yield "\n".join(
            blocks[:1] + [block for block in blocks[1:] if block.startswith(("import ", "from "))]
        )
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
