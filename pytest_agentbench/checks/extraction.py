"""Finds the number, the option or the JSON that an answer settles on, as chat models really write them."""

from __future__ import annotations

import json
import re
from collections import deque
from collections.abc import Callable, Sequence
from fractions import Fraction

_TAIL = 200_000
_DIGITS = r"(?:\d{1,3}(?:,\d{3}){1,30}(?!\d)|\d{1,100})"
_NUMBER = re.compile(
    r"(?P<minus>(?<![\w)%])-)?[$€£¥]?(?<![\d^])(?<![A-Za-z_])(?<!\^\{)(?P<root>(?<=sqrt[{(])|(?<=\u221a))?"
    rf"(?P<value>(?<!\d,)\d{{1,100}},\d\d?(?![\d,])|{_DIGITS}(?:\.\d{{1,100}})?|(?<!\.)\.\d{{1,100}})"
    r"(?:[eE](?P<power>[-+]?\d{1,3})\b| ?(?:\\times|\u00d7|x|\*) ?10\^\{?(?P<tens>-?\d{1,3})\}?"
    r"|/(?P<below>[1-9]\d{0,99})(?![\d/]|\.\d)| (?P<part>[1-9]\d?/[1-9]\d?)(?![\d/])"
    r"| (?P<scale>thousand|million|billion|trillion)\b"
    r"|(?P<expression>\^(?!\{?\\circ)| ?(?:\\sqrt|\\pi|[\u221a\u03c0])))?",
    re.ASCII,
)
_SPELLINGS: Sequence[tuple[re.Pattern[str], str | Callable[[re.Match[str]], str]]] = (
    (re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}"), r"\1/\2"),
    (re.compile(r"(?<=\d)(?:\{,\}|,\\!|\\,|[\u00a0\u202f\u2009])(?=\d{3}(?!\d))"), ","),
    (re.compile(r"\u2212|(?<!\S)\u2013(?=\d)"), "-"),
    (
        re.compile(r"(?<![\d.,])(?<!\d )\d{1,3}(?: \d{3}){1,9}(?! ?\d)"),
        lambda found: found[0].replace(" ", ","),
    ),
    (
        re.compile(r"\\(?=[$%])|(?<!\d)\^\{\d\}|(?<=[a-z.])(?<!\bis) ?\[\d\d?\]"),
        "",
    ),  # Units' powers, citations.
)
_SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]{0,200}\}){1,200})\}|<answer>([^<]{1,200})</answer>")
_FILLER = r"[\s*_`$:(\[\\]{0,12}"
_STATES_NUMBER = re.compile(
    rf"(?:\banswer\b[*_]*(?: is\b|:| =)|^####(?= *\S+ *$)|^A:(?=.*\s*\Z)){_FILLER}(?:about |approximately )?"
    r"(?!\d\. \w)(?=-?[$€£¥]?\.?\d)(.{1,200})",
    re.IGNORECASE | re.MULTILINE,
)
_SENTENCE_END = re.compile(r"[.!?;,] |\(")

_NOT_A_WORD = r"(?![AI] (?!(?:is|because|since|as|or|and)\b)[a-z]|I['\u2019])"
_LETTER = rf"{_NOT_A_WORD}([A-Z]|[a-z](?=[).*\]]*\s*$|\)))(?![\w'-])"
_STATES_CHOICE = re.compile(
    r"(?i:(?<!wrong )(?<!incorrect )\b(?:answer|choice|option)\b[*_\"]*(?: is\b| would be\b| must be\b|:)"
    r"|\b(?:choose|pick|select|go with)\b)"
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
    if stated := _stated_number(text):
        rest = stated.string[stated.end() :]
        other = (
            rest.startswith(" or ")
            and not rest.rstrip(".").endswith("%")
            and _NUMBER.match(rest, len(" or "))
        )
        return None if other and _value(other) != _value(stated) else _value(stated)
    last = deque(_NUMBER.finditer(text), maxlen=1)
    return _value(last[0]) if last else None


def wanted_number(text: str) -> Fraction | None:
    """A target is one number, or a worked solution that marks its result. Nothing in it is guessed."""
    text = _respelt(text.strip()[-_TAIL:])
    alone = _NUMBER.fullmatch(text.removeprefix("+").removesuffix("%").rstrip())
    return _value(found) if (found := alone or _stated_number(text)) else None


def _respelt(text: str) -> str:
    for pattern, plain in _SPELLINGS:
        text = pattern.sub(plain, text)
    return text


def _stated_number(text: str) -> re.Match[str] | None:
    said = [(found.end(), found[1] or found[2]) for found in _BOXED.finditer(text)]
    said += [(found.start(), _SENTENCE_END.split(found[1])[0]) for found in _STATES_NUMBER.finditer(text)]
    return _NUMBER.search(max(said)[1].rpartition("=")[2]) if said else None


def _value(number: re.Match[str]) -> Fraction | None:
    """None for a part of an expression, such as a power or a root."""
    if number["expression"] or number["root"] is not None:
        return None
    digits = re.sub(r",(?=\d\d?$)", ".", number["value"]).replace(",", "")
    power = int(number["power"] or number["tens"] or _SCALES.get(number["scale"], 0))
    value = Fraction(digits) * Fraction(10) ** power + Fraction(number["part"] or 0)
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
