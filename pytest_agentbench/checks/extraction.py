"""Finds the number, the option or the JSON that an answer settles on, as chat models really write them."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

_Value = TypeVar("_Value")
_TAIL = 200_000
_NEAR = 60
"""How many characters on each side of a number can change its meaning."""
_ANSWER = (
    "(?:answer|antwort|antwoord|réponse|respuesta|resposta|risposta|odpowiedź|svar|cevap|jawaban"
    "|ответ|答案|答え|正解|回答|정답|उत्तर|الإجابة)"
)
_IS = r"[*_\"]*(?:(?: corr?e\w+| final\w*| esatta)? (?:is|ist|lautet|est|es|é|è|would be|must be)\b| ?[:=是为為は은])"
_FILLER = r"[\s*_`$:(\[\"]{0,12}"
_BRACED = r"(?:[^{}]|\{(?:[^{}]|\{[^{}]{0,200}\}){0,200}\}){1,200}"
_BOXED = re.compile(rf"\\(?:boxed|fbox) ?\{{({_BRACED})\}}|<answer>([^<]{{1,200}})</answer>")
_STYLED = re.compile(r"\\(?:text\w{0,6}|math(?:rm|bf|it)|mbox)\{([^{}]{0,200})\}")
_CORRECTS = re.compile(
    rf"(?<!other ){_ANSWER}|\b(?:final|wait|actually|correction|mistake|instead|no[,:.])", re.IGNORECASE
)

_DECIMAL = r"(?:\d{1,100}(?:\.\d{1,100})?|(?<!\.)\.\d{1,100})"
_TERM = rf"(?:\{{ ?(-?) ?({_DECIMAL}) ?\}}|(\d))"
_SCALES = {
    "thousand": 3,
    "million": 6,
    "millon": 6,
    "millón": 6,
    "milion": 6,
    "mio": 6,
    "billion": 9,
    "milliard": 9,
    "mrd": 9,
    "trillion": 12,
    "万": 4,
    "億": 8,
    "亿": 8,
}
_NUMBER = re.compile(
    rf"(?P<minus>(?<![\w)%}}])-)?(?<![\dA-Za-z_])(?P<value>{_DECIMAL})"
    r"(?:[eE](?P<power>[-+]?\d{1,3})\b"
    r"| ?(?:\\times|\\cdot|[\u00d7x*]) ?10\^(?P<brace>\{)?(?P<tens>-?\d{1,3})(?(brace)\})"
    rf"| ?/ ?(?P<below>(?=[\d.]*[1-9]){_DECIMAL})(?![\d/])|(?: and)? (?P<part>\d{{1,3}}/[1-9]\d{{0,2}})(?![\d/])"
    rf"| ?(?P<scale>(?i:{'|'.join(_SCALES)}))(?:e[ns]?|[si])?(?![a-z]))?",
    re.ASCII,
)
_SPELLINGS: Sequence[tuple[re.Pattern[str], str | Callable[[re.Match[str]], str]]] = tuple(
    (re.compile(pattern), plain)
    for pattern, plain in (
        (r"(?![0-9])\d", lambda found: str(int(found[0]))),
        (r"[¼-¾\u2150-\u215e]", lambda found: f" {unicodedata.normalize('NFKC', found[0])}"),
        (r"[⁰¹²³⁴-⁹⁻]+", lambda found: f"^{unicodedata.normalize('NFKC', found[0])}"),
        ("\u2044", "/"),
        ("\uff1a", ":"),
        ("[\u2212\u2013]", "-"),
        (_STYLED.pattern, r" \1"),
        (r"\^ ?(?:\{\\circ\}|\\circ)|\\degree", "°"),
        (r"\\(?=[$%])|\\(?:left|right|displaystyle|!)(?![a-z])", ""),
        (r"\\approx|≈", "="),
        (r"\\neq?\b|!=|≠", " not "),
        (r"[<>]=", "≤"),
        (r"\{,\}", ","),
        # Groups of digits, and then the decimal comma.
        (r"(?<=\d)(?:\\,|['\u2019\u00a0\u202f\u2009])(?=\d{3}(?!\d))", ""),
        (r"(?<![\d.,])(?<!\d )\d{1,3}(?: \d{3}){1,9}(?! ?\d)", lambda found: found[0].replace(" ", "")),
        (r"(?<![\d.,])([1-9]\d{0,2})\.(\d{3})(?= ?(?:€|Euro|EUR))", r"\1.\2 or \1\2"),
        (
            r"(?<![\d.,])[1-9]\d{0,2}(?:(?:\.\d{3}){1,30}(?=,\d)|(?:\.\d{3}){2,30}(?!\d))",
            lambda found: found[0].replace(".", ""),
        ),
        (
            r"(?<![\d.])(?<!\d,)[1-9]\d{0,2}(?:,\d\d){0,9}(?:,\d{3}){1,30}(?!\d)",
            lambda found: found[0].replace(",", ""),
        ),
        (r"(?<![\d.\[(])(?<!\d,)(\d{1,100}),(\d{1,100})(?![.,]?\d)", r"\1.\2"),
        (
            r"\\(?:[,;: \\]|q?quad|to|[Rr]ightarrow|implies|therefore|(?:begin|end)\{\w+\*?\})(?![a-z])"
            r"|\\[\[\]]|[~\u00a0]|</?(?!answer)[a-z]\w{0,20}>",
            " ",
        ),
        (r" {2,}", " "),
        (r"(?:(?<=[{=($:])|(?<=\bis)|(?<=\\boxed\{ ))( ?)- (?=[\d$])|- (?=\\[dt]?frac)", r"\1-"),
        (r"[$€£¥₹]|\\[()]", ""),
        (
            rf"(\d ?)?(-?)\\[dt]?frac ?{_TERM} ?{_TERM}",
            lambda found: (
                (f"{found[1].strip()} " if found[1] else "")
                + "-" * ((found[2] + (found[3] or "") + (found[6] or "")).count("-") % 2)
                + f"{found[4] or found[5]}/{found[7] or found[8]}"
            ),
        ),
        (r" {2,}", " "),
        (r"(\d ?(?![xyz]\b)[a-zA-Z/]{1,12})\^(?:\{-?[123]\}|-?[123](?!\d))", r"\1"),  # A unit's power.
        (r"(?<=[a-z.])(?<!\bis) ?\[\d\d?\]", ""),  # A citation.
    )
)
_STATES_NUMBER = re.compile(
    rf"(?:{_ANSWER}{_IS}|^####(?= *\S+ *$)|^A:(?=.*\s*\Z)){_FILLER}(?:about |approximately )?"
    r"(?!(?<=\n)\d\. \w|[\d.]{1,30}\?)(?=-?(?:\.?\d|[π√±]|\\(?!boxed|fbox)[a-z]))"
    r"(?P<said>(?:(?![.!?;,] | (?:because|since|as|when|if) )[^(\n]){1,200})",
    re.IGNORECASE | re.MULTILINE,
)
_OPERATOR = r"[\^√π±\u00d7·÷≤≥]"
_CONTINUED = re.compile(
    rf"(?:{_OPERATOR}|[\w)}}] ?[/+<>]|[\d)] ?[*x]|(?:[\d)}}]|\b[b-z]) ?-|\d:(?! )|[a-z}}]_(?! )|\\[a-zA-Z]+(?:\[\d\])?"
    r"|\}\{|\b(?:sqrt|log|ln|sin|cos|tan|exp))[ ({]*\Z"
)
_CONTINUES = re.compile(
    rf"[)}}]* ?(?:{_OPERATOR}|\\[a-zA-Z]|[-+/*x<>] ?[\d(\\π√]|[-+/] ?[nxyz]\b|(?:x|pi)\b|\}}\{{)"
    r"|:\d|[a-fijknp-rt-zKMB](?![a-zA-Z])"
)
_JOINED = re.compile(
    r"[*%°]*(?: ?[^\W\d]{1,12})?,? (?:and|or|to|und|oder|bis|et|ou|y|o|&) \**(?:[a-z]\w{0,3} ?= ?)?"
    r"| (?:hours?|minutes?|feet|ft) |[,;] ?[a-z]\w{0,3} ?= ?| ?[或和] ?|[.,]? [Oo]r (?:maybe|perhaps) "
)
_LISTED = re.compile(r"\**[,;] ?\**")
_ENDS_LIST = re.compile(r"\**(?:[,;.)\]}]| and | or | *$)", re.MULTILINE)
_DENIED_BEFORE = re.compile(
    r"(?:not|n['\u2019]t|\b(?:never|than|instead of|nicht|pas|no|non|não|не)|不是)(?: be)?(?: equal(?: to)?)?[ *]*\Z",
    re.IGNORECASE,
)
_DENIED_AFTER = re.compile(r"\** is (?:not (?:the|correct|right)|wrong|incorrect)")
_SENTENCE_END = re.compile(r"[.!?]\s|\n")
_TARGET = re.compile(r"[\s*+]*(?:[A-Za-z] ?= ?)?-?[\d.]")

_NOT_A_WORD = r"(?![AI] (?!(?:is|because|since|as|or|and|und|oder|et|ou|y|o)\b)[a-z]|I['\u2019])"
_LETTER = (
    rf"{_NOT_A_WORD}([A-Z]|[a-z](?=[).*\]]*\s*$|\)|,[a-z]\b))(?![A-Za-z0-9\u00c0-\u024f'-]| ?[=^]|_[\w{{]|\()"
)
_OTHER_LETTER = (
    r"(?:[)*\"]*(?:,? (?:or|and|und|oder|et|ou|y|o) | ?[,;/&+、和或] ?| (?=[(*]*[A-J][).*]*$))"
    r"|\) [^\n,.]{1,40},? (?:or|and) (?=\(?[A-J]\)))(?i:option )?[(*\"]*"
    rf"(?:{_NOT_A_WORD}[A-Z]|(?<=,)[a-z])(?![A-Za-z0-9'-])(?!\)? is (?!also|correct|right))"
)
_STATES_CHOICE = re.compile(
    rf"(?:(?i:(?<!wrong )(?<!incorrect )(?:{_ANSWER}s?|\bchoice|\boption)(?:{_IS}| are\b)"
    rf"|\b(?:choose|pick|select|go with)\b){_FILLER}(?i:option |choice |la )?{_FILLER}"
    rf"(?:{_LETTER}|(?P<several>[A-J]{{2,5}})(?=[).*\]]*$))(?P<hedge>{_OTHER_LETTER})?"
    r"|(?<![\w'])(?P<also>[A-Z][)*]* (?:and|or) [(*]*)?(?P<praised>[A-Z])[)*]* (?:is|are) (?:also |both )?(?:the )?"
    r"(?:correct|right|best|answer)\b)",
    re.MULTILINE,
)
_BOXED_CHOICE = re.compile(
    r"[\s*(]*(?i:option |choice )?(?:([A-Za-z])(?:[).:].*|[\s*]*| [A-Za-z]{3}.*)"
    r"|[A-J](?:\W*(?:and|or)?\W*[A-J]){1,9}\W*)",
    re.DOTALL,
)
_OPTION_LINE = re.compile(
    r"^[ *_#>(\[-]{0,8}([A-Z]|[a-z](?=\)|\W*\Z))(?:[).:\]](?!\w)|[*_ ]*$)", re.MULTILINE
)
_MENTION = re.compile(rf"(?<![\w'.-])(?<!not )(?<!n't )(?=[A-J]){_LETTER}(?!\)? is (?:not|wrong|incorrect))")

_FENCED = re.compile(r"```(?:json\w?)?[ \t]*\n(.*?)```", re.DOTALL | re.IGNORECASE)
_OPENS_JSON = re.compile(r'\{\s*["}]|\[\s*[-\d"{\[\]tfn]')
_MOST_FALSE_STARTS = 200


class _Mark(NamedTuple, Generic[_Value]):
    """A place where a text gives an answer. Its value is None if that is not a single plain one."""

    start: int
    end: int
    value: _Value | None
    overrules: bool
    """Whether it says that it is the answer. A box may hold one of several."""


def _last_word(text: str, marks: Iterable[_Mark[_Value]]) -> _Value | None:
    """Returns the value of the last mark, unless it differs from an earlier one that nothing has taken back."""
    later, *earlier = sorted(marks, key=lambda mark: mark.start, reverse=True)
    for mark in earlier:
        if later.overrules or _CORRECTS.search(text, mark.end, later.start):
            break
        if mark.value != later.value:
            return None
        later = mark
    return later.value


def final_number(text: str) -> Fraction | None:
    """Returns the number that the text boxes or calls its answer, or else its last. A part of an answer is none."""
    text = _respelt(text[-_TAIL:])
    if marks := _number_marks(text):
        return _last_word(text, marks)
    numbers = list(_NUMBER.finditer(text))
    for place in reversed(range(len(numbers))):
        gap = text[numbers[place - 1].end() : numbers[place].start()] if place else "\n"
        if not _is_denied(numbers[place]):
            is_aside = gap.rfind("(") > gap.rfind(")") and not _SENTENCE_END.search(gap)
            differs = _value(numbers[place]) != _value(numbers[place - 1])
            return None if is_aside and differs else _whole_value(numbers[place])
        if _SENTENCE_END.search(gap):
            break
    return None


def wanted_number(text: str) -> Fraction | None:
    """Reads a target: one number, perhaps with a unit or in LaTeX, or a worked solution that marks its result."""
    text = _respelt(text.strip()[-_TAIL:])
    if marks := _number_marks(text):
        return _last_word(text, marks)
    return _only_number(text.lstrip("+")) if _TARGET.match(text) and "\n" not in text else None


def _respelt(text: str) -> str:
    for pattern, plain in _SPELLINGS:
        text = pattern.sub(plain, text)
    return text


def _number_marks(text: str) -> list[_Mark[Fraction]]:
    marks = []
    for found in _STATES_NUMBER.finditer(text):
        start = found.start("said") + found["said"].rfind("=") + 1
        number = _NUMBER.search(text, start)
        value = _whole_value(number) if number and number.start() < found.end() else None
        if not _BOXED.search(found["said"]):
            marks.append(_Mark(found.start(), found.start("said"), value, True))
    is_stated = bool(marks)
    for found in _BOXED.finditer(text):
        said = found[1] or found[2].rstrip("!")
        value = _only_number(said)
        if not (is_stated and value is None and "=" in said):  # A formula that the answer follows from.
            marks.append(_Mark(found.start(), found.end(), value, found[1] is None))
    return marks


def _only_number(text: str) -> Fraction | None:
    start = text.rfind("=") + 1
    values = {_whole_value(each) for each in _NUMBER.finditer(text, start) if not _is_denied(each)}
    return values.pop() if len(values) == 1 and not re.search(r"[\\!^]", text[start:]) else None


def _is_denied(number: re.Match[str]) -> bool:
    text, (start, end) = number.string, number.span()
    return bool(_DENIED_BEFORE.search(text, max(start - _NEAR, 0), start) or _DENIED_AFTER.match(text, end))


def _whole_value(number: re.Match[str]) -> Fraction | None:
    """Returns None for a part of an expression, and for one of several numbers that are given together."""
    text, (start, end) = number.string, number.span()
    near = max(start - _NEAR, 0)
    if _CONTINUES.match(text, end) or any(
        _CONTINUED.search(text, near, at) for at in (start, number.start("value"))
    ):
        return None
    before = [(each, number) for each in _NUMBER.finditer(text, near, start)][-1:]
    after = [(number, each) for each in islice(_NUMBER.finditer(text, end, end + _NEAR), 1)]
    for first, second in before + after:
        gap = text[first.end() : second.start()]
        listed = _LISTED.fullmatch(gap) and _ENDS_LIST.match(text, second.end())
        if (listed or _JOINED.fullmatch(gap)) and _as_share(first) != _as_share(second):
            return None
    return _value(number)


def _as_share(number: re.Match[str]) -> Fraction | None:
    value = _value(number)
    return value / 100 if value and number.string.startswith("%", number.end()) else value


def _value(number: re.Match[str]) -> Fraction | None:
    if (part := Fraction(number["part"] or 0)) >= 1:
        return None  # No mixed number, so perhaps a product.
    power = int(number["power"] or number["tens"] or _SCALES.get((number["scale"] or "").lower(), 0))
    value = Fraction(number["value"]) * Fraction(10) ** power + part
    return value / Fraction(number["below"] or 1) * (-1 if number["minus"] else 1)


def final_choice(text: str) -> str | None:
    """Returns the letter that the text last calls its answer, or else the only one that it names. Two are none."""
    text = _STYLED.sub(r"\1", unicodedata.normalize("NFKC", text[-_TAIL:]))
    text = re.sub(r"\\[()\[\]]|\\[,; ]", " ", text)
    marks = list(_boxed_choices(text))
    text = _BOXED.sub(lambda found: "#" * len(found[0]), text)
    for found in _STATES_CHOICE.finditer(text):
        letter = None if found["hedge"] or found["also"] else found[1] or found["praised"]
        marks.append(_Mark(found.start(), found.end(), letter and letter.upper(), not found["praised"]))
    if marks:
        return _last_word(text, marks)
    lines = text.strip().split("\n")
    for letters in (
        re.findall(r"^\W*([A-Za-z])\W*$", lines[-1][:20]) if len(lines[-1]) < 20 else [],
        _OPTION_LINE.findall(text),
        _MENTION.findall(text),
    ):
        if named := {letter.upper() for letter in letters}:
            return named.pop() if len(named) == 1 else None
    return None


def _boxed_choices(text: str) -> Iterator[_Mark[str]]:
    """A box that holds a formula is no choice."""
    for found in _BOXED.finditer(text):
        if found[2]:
            yield _Mark(found.start(), found.end(), final_choice(found[2]), True)
        elif choice := _BOXED_CHOICE.fullmatch(found[1]):
            stated = _STATES_CHOICE.match(f"Answer: {found[1]}")
            letter = None if stated and stated["hedge"] else choice[1]
            yield _Mark(found.start(), found.end(), letter and letter.upper(), False)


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
