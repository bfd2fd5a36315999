"""Finds secrets by their kind, takes them out of what is stored, and puts them back for grading and replays."""

from __future__ import annotations

import json
import math
import re
from base64 import b64encode, urlsafe_b64encode
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple
from urllib.parse import quote, unquote

from pytest_agentbench.text import count, encodable, slug

REDACTED = "[redacted]"
SHORTEST_SECRET = 8
"""A shorter value would blank ordinary words, so it is removed only where its place shows what it is."""
MARK = re.compile(r"\[redacted(?: [\w .-]{1,200})?\]")
_PIECE = re.compile(r" letters (\d+)-(\d+)(?=\]$)")
_LINE_BREAK = r"(?:(?:\r|\\{1,4}r)?(?:\n|\\{1,4}n)[+-]?[ \t]{0,40})"
"""As it is or escaped in JSON, with the sign that a patch puts before a line, and an indent."""
_DUMP_LINE = re.compile(
    r"0(?<=[0-9a-f]{6}):?((?: {1,2}[0-9a-f]{2}){1,16}(?![0-9a-f])|(?: (?:[0-9a-f]{2}){1,2}){1,8})"
)
"""Of `hexdump -C`, `od -tx1` or `xxd`: the end of its offset, and its bytes."""
_SECRET_NAME = re.compile(
    r"(key|token|secret|password|passwd|passphrase|credentials?|authorization|cookie|(^|[_-])(pass|pw|pat|auth)|[_-]pwd)"
    r"s?(?<!tokens)([_-]?\d+)?$|(secret|password|api_key|token)_(?!.*(file|path|dir|name|id|url|limit|budget)$)",
    re.IGNORECASE,
)
_IN_URL = re.compile(r"://(?:([^\s:/@]*):([^\s/]+)|([^\s:/@]{20,}))@")
_IN_GO_DSN = re.compile(r"^([^\s:/@]*):(\S+)()@(?:tcp\w?|unix)?(?:\(|/)")
_PARAMETER = re.compile(r"""([\w-]{1,60})["']?(?:=|": ?")([^\s&;,"']+)""")
_SHAPES = re.compile(
    r"""(?x)
    \b(?:(?:[sr]k|gsk|xai|hf|gh[pousr]|github_pat|glpat|xox[abprs]|lsv2|whsec|npm)[_-](?=[\w-]*\d)[\w-]{16,}
      | (?:AKIA|ASIA)[A-Z0-9]{16}\b | AIza[\w-]{30,} | eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)
    | -----BEGIN[A-Z\ ]{0,30}PRIVATE\ KEY-----[^-]*(?:-----END[A-Z\ ]{0,30}-----)?
    | (?P<name>(?i:bearer|basic)\ )(?=[a-z]*[\dA-Z])[\w.~+/=-]{16,}
    | (?P<user>://[^\s:/@]{0,100}:)[^\s/@]{1,200}(?=@)
    | (?P<label>(?i:pass(?:word|wd|code|phrase)|secret(?:[_\ -]?(?:access[_-]?)?key)?|api[_\ -]?key|token)
        [\\"']{0,2}(?:\ is:?\ |\ ?[:=]\ ?)[\\"']{0,2})(?!\[redacted)
        (?=[^\s"']{0,99}[\d_!@\#$%^&*]|\w{0,99}[a-z][A-Z])[^\s"'\\,;]{6,}
    """
)


class Secret(NamedTuple):
    value: str
    label: str = ""
    """What its mark says. One with no label, such as a provider's key, is never put back."""
    after: str = ""
    """The name that it follows: a variable's, a header's or a parameter's, or a URL's user."""
    wraps: bool = False
    """Whether it is in an encoding that programs break into lines."""


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def without_secret_shapes(text: str) -> str:
    """Redacts what looks like a key or a password, for text whose secrets are not known."""
    return _SHAPES.sub(
        lambda found: (found["name"] or found["user"] or found["label"] or "") + REDACTED, text
    )


def secrets_in(values: Mapping[str, str], owner: str = "") -> Iterator[Secret]:
    """Yields the secrets among variables or headers, with the passwords in their URLs and connection strings."""
    for name, value in values.items():
        label = f"{name if re.fullmatch(r'[A-Za-z0-9_-]{1,60}', name) else slug(name)} {owner}".strip()
        found = []
        if is_secret_name(name) and not (name.upper().endswith("CREDENTIALS") and value.startswith("/")):
            found.append((name, re.sub(r"(?i)^(bearer|basic|token) +", "", value.strip())))
        for user, password, token in _IN_URL.findall(value) or _IN_GO_DSN.findall(value):
            found += [(user, each) for each in dict.fromkeys((password or token, unquote(password or token)))]
        found += [pair for pair in _PARAMETER.findall(value[:10_000]) if is_secret_name(pair[0])]
        for number, (after, secret) in enumerate(found):
            if secret:
                yield Secret(secret, f"{label} {number + 1}" if number else label, after)


class Redactor:
    """Removes known secrets from whole texts. Callers join chunks first, so no key is missed at a seam."""

    def __init__(self, secrets: Iterable[Secret | str] = ()) -> None:
        """A plain text is a provider's key. A short one is a placeholder such as `none`, and stays."""
        keys = (Secret(each) if isinstance(each, str) else each for each in secrets)
        self.secrets = tuple(each for each in keys if each.label or len(each.value) >= SHORTEST_SECRET)

    def __repr__(self) -> str:
        return f"<Redactor of {count(len(self.secrets), 'secret')}>"

    def __bool__(self) -> bool:
        return bool(self.secrets)

    def add(self, key: str) -> None:
        """Takes a provider's token that comes later."""
        if len(key) >= SHORTEST_SECRET and Secret(key) not in self.secrets:
            self.secrets += (Secret(key),)

    def with_secrets(self, more: Iterable[Secret | str]) -> Redactor:
        """Where two have one label, the later is the one that is put back."""
        return Redactor([*self.secrets, *more])

    def text(self, text: str) -> str:
        spellings, probes = _to_look_for(self.secrets)
        if spellings and _DUMP_LINE.search(text):
            text = _without_dumped(text, self.secrets)
        if not (seen := {probe for probe in probes if probe in text}):
            return text
        found = [each for each in spellings if not seen.isdisjoint(_probes_of(each))]
        # One pass, which skips marks, so that a secret is never found inside a mark.
        pattern = "|".join([MARK.pattern, *map(_pattern, found)])

        def marked(match: re.Match[str]) -> str:
            if match.lastindex is None:
                return match[0]
            before = match[0][: match.start(match.lastindex) - match.start()]
            return before + _marks(found[match.lastindex - 1], match[match.lastindex])

        return re.sub(pattern, marked, text)

    def data(self, data: bytes) -> bytes:
        return _bytes(self.text(data.decode(errors="surrogateescape"))) if self.secrets else data

    def restored(self, text: str) -> str:
        """Returns the text as it was, as far as its secrets are known here."""
        if "[redacted " not in text:
            return text
        values = {
            _mark(each): each.value for secret in self.secrets if secret.label for each in _spelt(secret)
        }

        def value_of(match: re.Match[str]) -> str:
            if (piece := _PIECE.search(match[0])) and (whole := values.get(_PIECE.sub("", match[0]))):
                return whole[int(piece[1]) : int(piece[2])]
            return values.get(match[0], match[0])

        return MARK.sub(value_of, text)

    def restored_data(self, data: bytes) -> bytes:
        return _bytes(self.restored(data.decode(errors="surrogateescape"))) if b"[redacted " in data else data


@lru_cache(maxsize=256)
def _to_look_for(secrets: tuple[Secret, ...]) -> tuple[list[Secret], set[str]]:
    """Returns their spellings and probes. The longest spelling is first, then a provider's key, then the latest."""
    spellings = dict.fromkeys(each for secret in reversed(secrets) for each in _spelt(secret))
    probes = {probe for each in spellings for probe in _probes_of(each)}
    return sorted(spellings, key=lambda each: (-len(each.value), bool(each.label))), probes


def _spelt(secret: Secret) -> list[Secret]:
    """Returns the secret as it is, and as it stands in base64, in hex, in a URL, in JSON, and in JSON inside JSON."""
    value = secret.value
    escaped = json.dumps(value, ensure_ascii=False)[1:-1]
    encoded = dict(_encoded(value))
    labels = {
        **encoded,
        json.dumps(escaped, ensure_ascii=False)[1:-1]: " escaped twice",
        json.dumps(value)[1:-1]: " in ASCII",
        escaped: " escaped",
        quote(encodable(value), safe=""): " quoted",
        value: "",
    }
    return [
        Secret(text, secret.label and secret.label + suffix, secret.after, wraps=text in encoded)
        for text, suffix in labels.items()
    ]


def _encoded(value: str) -> Iterator[tuple[str, str]]:
    """Yields each spelling with its label. Base64 takes three bytes at a time, and so has three."""
    if len(value) < SHORTEST_SECRET:
        return
    data = encodable(value).encode()
    yield data.hex().upper(), " in upper hex"
    yield data.hex(), " in hex"
    yield data.hex(" "), " in spaced hex"
    for shift in range(3):
        # The letters at its ends also hold bits of its neighbours.
        own = slice(math.ceil(shift * 4 / 3), (shift + len(data)) * 4 // 3)
        for name, encode in (("base64url", urlsafe_b64encode), ("base64", b64encode)):
            yield encode(bytes(shift) + data)[own].decode(), f" in {name} {shift}"


def _probes_of(secret: Secret) -> tuple[str, ...]:
    """A text that holds the secret holds one of these. No two line breaks are so close as to cut both."""
    if not secret.wraps:
        return (secret.value,)
    size = min(len(secret.value) // 2, 15)
    return secret.value[:size], secret.value[size : 2 * size]


def _pattern(secret: Secret) -> str:
    if secret.wraps:
        return f"({f'{_LINE_BREAK}?'.join(map(re.escape, secret.value))})"
    value = re.escape(secret.value)
    if len(secret.value) >= SHORTEST_SECRET:
        return f"({value})"
    named = rf"""(?i:{re.escape(secret.after)})[\\"']* ?[=:,] ?[\\"']*(?i:bearer |basic |token )?"""
    in_url = rf"://[^\s:/@]{{0,100}}:(?={value}@)"
    return rf"(?:{in_url}{f'|{named}' if secret.after else ''})({value})(?![^\W_])"


def _mark(secret: Secret, piece: str = "") -> str:
    return f"[redacted {secret.label}{piece}]" if secret.label else REDACTED


def _marks(secret: Secret, written: str) -> str:
    """A secret that is broken into lines gets a mark on each, so that a patch keeps its number of lines."""
    if written == secret.value:
        return _mark(secret)
    match = re.fullmatch(f"({_LINE_BREAK})?".join(map(re.escape, secret.value)), written)
    assert match is not None
    marked, start = "", 0
    for end, line_break in enumerate((*match.groups(), ""), 1):
        if line_break is not None:
            marked, start = marked + _mark(secret, f" letters {start}-{end}") + line_break, end
    return marked


def _without_dumped(text: str, secrets: Iterable[Secret]) -> str:
    """Redacts in hex dumps, where offsets and a column of letters stand between a secret's bytes."""
    lines = list(_DUMP_LINE.finditer(text))
    data, marks = bytes.fromhex("".join(line[1] for line in lines)), {}
    starts = [0, *accumulate(len(line[1].replace(" ", "")) // 2 for line in lines)]
    for secret in (each for each in secrets if len(each.value) >= SHORTEST_SECRET):
        value = encodable(secret.value).encode()
        in_hex = secret._replace(label=secret.label and f"{secret.label} in hex")
        for found in re.finditer(re.escape(value), data):
            for number, place in enumerate(range(*found.span())):
                row = bisect_right(starts, place) - 1
                digits, letter = _places_in(lines[row], place - starts[row])
                marks[digits] = 2, _mark(in_hex, f" letters {2 * number}-{2 * number + 2}")
                if letter and ord(text[letter]) == value[number] and text[letter] != '"':
                    start = len(value[:number].decode())
                    marks[letter] = 1, _mark(secret, f" letters {start}-{start + 1}")
    pieces: list[str] = []
    done = 0
    for place, (size, mark) in sorted(marks.items()):
        pieces += text[done:place], mark
        done = place + size
    return "".join(pieces) + text[done:]


def _places_in(line: re.Match[str], column: int) -> tuple[int, int | None]:
    """Where a dump's line has that byte's digits, and its letter. The letters may be escaped for JSON."""
    digits = line.start(1) + [*re.finditer(r"\w\w", line[1])][column].start()
    shown = (chr(byte) if 32 <= byte < 127 else "." for byte in bytes.fromhex(line[1]))
    each = (re.escape(letter.strip("\\")) for letter in shown)
    pattern = r" {2,60}\|?" + "".join(rf"\\*+(?:({letter})|u[0-9a-f]{{4}})" for letter in each)
    letters = re.compile(pattern).match(line.string, line.end())
    return digits, letters.start(column + 1) if letters and letters[column + 1] else None


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
