"""Takes a model's reasoning out of what it wrote, where that came as marked text and not in a field of its own."""

from __future__ import annotations

import re

_NAMES = r"(?:\w+:)?(?:think|thinking|thoughts?|reasoning|scratchpad)"
MARK = re.compile(
    rf"(?P<opens><{_NAMES}>|\[THINK\]|◁think▷|<\|(?:begin_of_thought|START_THINKING)\|>"
    r"|(?:<\|start\|>assistant)?<\|channel\|>analysis<\|message\|>|<\|channel>thought)"
    rf"|</{_NAMES}>|\[/THINK\]|◁/think▷|<\|(?:end_of_thought|END_THINKING)\|>"
    r"|<\|channel\|>final<\|message\|>|<channel\|>",
    re.IGNORECASE,
)
_WRAPPER = re.compile(r"<\|(?:(?:begin|end)_of_solution|(?:START|END)_RESPONSE|return|end)\|>")
_QUOTES = frozenset("`'\"")
_LOOK_BACK = 200


def without_reasoning(text: str) -> str:
    """A lone closing mark ends reasoning that the chat template opened. One left open has no answer after it."""
    kept: list[str] = []
    position, inside, found = 0, False, False
    for mark in MARK.finditer(text):
        if _is_quoted(text, mark, inside):
            continue
        if mark["opens"] and not inside:
            kept.append(text[position : mark.start()])
        elif not mark["opens"] and not inside:
            kept.clear()
        position, inside, found = mark.end(), bool(mark["opens"]), True
    if not found:
        return text
    rest = _WRAPPER.sub("", "".join(kept) + ("" if inside else text[position:]))
    return re.sub(r"\A(?:[ \t]*\r?\n)+|\A (?=\S)", "", rest)  # Code keeps its first line's indentation.


def _is_quoted(text: str, mark: re.Match[str], inside: bool) -> bool:
    """Whether the text speaks of the mark, as code that handles such marks does."""
    line = text[max(mark.start() - _LOOK_BACK, 0) : mark.start()].rpartition("\n")[2]
    rest = text[mark.end() : mark.end() + _LOOK_BACK].partition("\n")[0]
    if inside:
        return line[-1:] in _QUOTES and line[-1:] == rest[:1] != '"'
    line = re.sub(r"```|\b'\b", "", line)
    return any(line.count(quote) % 2 and quote in rest for quote in _QUOTES)
