"""Finds the number, the option or the JSON that an answer settles on, as chat models really write them."""

from __future__ import annotations

import json
import re
from collections import deque
from fractions import Fraction

_TAIL = 200_000
_DIGITS = r"(?:\d{1,3}(?:,\d{3}){1,30}(?!\d)|\d{1,100})"
_NUMBER = re.compile(
    r"(?P<minus>(?<![\w)%])-)?[$€£¥]?(?<![\d^])(?<![A-Za-z_])"
    rf"(?P<value>(?<!\d,)\d{{1,100}},\d\d?(?![\d,])|{_DIGITS}(?:\.\d{{1,100}})?|(?<!\.)\.\d{{1,100}})"
    r"(?:[eE](?P<power>[-+]?\d{1,3})\b| ?(?:\\times|\u00d7|x|\*) ?10\^\{?(?P<tens>-?\d{1,3})\}?"
    r"|/(?P<below>[1-9]\d{0,99})(?![\d/]|\.\d))?",
    re.ASCII,
)
_SPELLINGS = (
    (re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}"), r"\1/\2"),
    (re.compile(r"(?<=\d)(?:\{,\}|,\\!|\\,|[\u00a0\u202f\u2009])(?=\d{3}(?!\d))"), ","),
    (re.compile(r"\u2212|(?<!\S)\u2013(?=\d)"), "-"),
    (re.compile(r"\\(?=[$%])|(?<!10)\^\{\d\}"), ""),
)
_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]{0,200}\}){1,200})\}|<answer>([^<]{1,200})</answer>")
_FILLER = r"[\s*_`$:(\[\\]{0,12}"
_STATES_NUMBER = re.compile(
    rf"(?:\banswer\b[*_]*(?: is\b|:| =)|^####(?= *\S+ *$)|^A:){_FILLER}(?:about |approximately )?"
    r"(?!\d\. \w)(?=-?[$€£¥]?\.?\d)(.{1,200})",
    re.IGNORECASE | re.MULTILINE,
)
_SENTENCE_END = re.compile(r"[.!?;,] |\(")

_NOT_A_WORD = r"(?![AI] (?!(?:is|because|since|as|or|and)\b)[a-z]|I['\u2019])"
_LETTER = rf"{_NOT_A_WORD}([A-Z]|[a-z](?=[).*\]]*\s*$|\)))(?![\w'-])"
_STATES_CHOICE = re.compile(
    r"(?i:\b(?:answer|choice|option)\b[*_\"]*(?: is\b| would be\b| must be\b|:)|\b(?:choose|pick|select|go with)\b)"
    rf"{_FILLER}\"?(?i:option |choice )?{_FILLER}{_LETTER}(?P<hedge>[)*]*(?: or | and |/|, )[(*]*[A-Z]\b(?! [a-z]))?"
    r"|(?<![\w'])([A-Z])[)*]* is (?:the )?(?:correct|right|best|answer)\b",
    re.MULTILINE,
)
_OPTION_LINE = re.compile(
    r"^[ *_#>(\[-]{0,8}([A-Z]|[a-z](?=\)|\W*\Z))(?:[).:\]](?!\w)|[*_ ]*$)", re.MULTILINE
)
_MENTION = re.compile(rf"(?<![\w'.-])(?<!not )(?<!n't )(?=[A-J]){_LETTER}(?!\)? is (?:not|wrong|incorrect))")

_FENCED = re.compile(r"```(?:json\w?)?[ \t]*\n(.*?)```", re.DOTALL | re.IGNORECASE)
_OPENS_JSON = re.compile(r'\{\s*["}]|\[\s*[-\d"{\[\]tfn]')
_MOST_FALSE_STARTS = 200


def final_number(text: str) -> Fraction | None:
    """The one that the text boxes or calls its answer, or else its last."""
    text = _respelt(text[-_TAIL:])
    if (stated := _stated_number(text)) is not None:
        return stated
    last = deque(_NUMBER.finditer(text), maxlen=1)
    return _value(last[0]) if last else None


def wanted_number(text: str) -> Fraction | None:
    """A target is one number, or a worked solution that marks its result. Nothing in it is guessed."""
    text = _respelt(text.strip()[-_TAIL:])
    alone = _NUMBER.fullmatch(text.removeprefix("+").removesuffix("%").rstrip())
    return _value(alone) if alone else _stated_number(text)


def _respelt(text: str) -> str:
    for pattern, plain in _SPELLINGS:
        text = pattern.sub(plain, text)
    return text


def _stated_number(text: str) -> Fraction | None:
    said = [(found.end(), found[1] or found[2]) for found in _BOXED.finditer(text)]
    said += [(found.start(), _SENTENCE_END.split(found[1])[0]) for found in _STATES_NUMBER.finditer(text)]
    number = _NUMBER.search(max(said)[1].rpartition("=")[2]) if said else None
    return _value(number) if number else None


def _value(number: re.Match[str]) -> Fraction:
    digits = re.sub(r",(?=\d\d?$)", ".", number["value"]).replace(",", "")
    value = Fraction(digits) * Fraction(10) ** int(number["power"] or number["tens"] or 0)
    return value / int(number["below"] or 1) * (-1 if number["minus"] else 1)


def final_choice(text: str) -> str | None:
    """The letter that the text last calls its answer, or else the only one that it names. A hedge is none."""
    text = re.sub(r"\\(?:text|textbf|mathrm)\{([^{}]*)\}", r"\1", text[-_TAIL:])
    text = _BOXED.sub(lambda found: f"\nAnswer: {found[1] or found[2]}\n", text)
    if stated := deque(_STATES_CHOICE.finditer(text), maxlen=1):
        return None if stated[0]["hedge"] else (stated[0][1] or stated[0][3]).upper()
    lines = text.strip().split("\n")
    for letters in (
        re.findall(r"^\W*([A-Za-z])\W*$", lines[-1][:20]) if len(lines[-1]) < 20 else [],
        _OPTION_LINE.findall(text),
        _MENTION.findall(text),
    ):
        if named := {letter.upper() for letter in letters}:
            return named.pop() if len(named) == 1 else None
    return None


def final_json(text: str) -> object:
    """The whole text, or its last fenced block, or its last object or array. Raises `ValueError` if it has none."""
    decoder = json.JSONDecoder(strict=False, parse_constant=_refuse)
    for candidate in (text, *reversed(_FENCED.findall(text))):
        try:
            return decoder.decode(candidate.strip())
        except (ValueError, RecursionError):
            continue
    values: list[object] = []
    position = false_starts = 0
    while false_starts < _MOST_FALSE_STARTS and (start := _OPENS_JSON.search(text, position)):
        try:
            value, position = decoder.raw_decode(text, start.start())
            values.append(value)
        except json.JSONDecodeError as error:  # What is nested in broken JSON is not the answer.
            position, false_starts = max(error.pos, start.end()), false_starts + 1
        except (ValueError, RecursionError):
            break
    if not values:
        raise ValueError("no JSON")
    # A citation such as [1] may follow the object.
    return next((value for value in reversed(values) if isinstance(value, dict)), values[-1])


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")
