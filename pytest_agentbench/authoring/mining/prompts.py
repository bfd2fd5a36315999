"""A fair prompt for a commit: it says what is wanted, with what the hidden tests rely on, and does not give the fix."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property

from pytest_agentbench.authoring.mining.commits import CommitChange
from pytest_agentbench.errors import UserError
from pytest_agentbench.store.git import git
from pytest_agentbench.text import clip

THIN, GIVES_FIX, MODEL_WRITTEN = "thin", "gives-fix", "model-written"
_FEWEST_WORDS = 8
_SHORTEST_LINE, _SHORTEST_TEXT, _MOST_HINTS = 20, 12, 15
_TRAILER = re.compile(
    r"^([\w-]+-by|change-id|cherry.picked from)\b.*$|\(cherry picked from .*\)", re.I | re.M
)
_REFERENCE = re.compile(
    r"https?://\S+|\b(close|fix|resolve|ref)\w*:? #\d+|#\d+|:\w+:`\d+`|\{\w+\}`\d+`", re.I
)
_CHANGELOG = re.compile(r"(^|/)(change(s|log)|history|news|\.changeset)\b", re.I)
_PROSE = re.compile(r"\.(md|rst|txt|lock|json|toml|ya?ml|cfg)$|(^|/)(docs?|examples?)/")
_WORD = re.compile(r"[A-Za-z_]\w{2,}")
_QUOTED = re.compile(r""""((?:[^"\\\n]|\\.)*)"|'((?:[^'\\\n]|\\.)*)'|`([^`\n]*)`""")
_ASK = "Make this change to the project in the working directory."
_BUG_REPORT = """\
You are given a commit. Write the bug report or feature request that led to it, as a user of the project would have.
Say what happens now and what should happen, in enough detail for an engineer to make the hidden tests pass.
Do not say how to fix it, quote no line of the fix, and do not mention the commit or the tests.
Reply with the report alone."""


class PromptWriter:
    def __init__(self, change: CommitChange) -> None:
        self._change = change
        self._code = {name: change.texts(name) for name in change.fix if not _PROSE.search(name)}
        self._tests = "\n".join(line for name in change.tests for line in _added(*change.texts(name)))

    def from_message(self) -> tuple[str, list[str]]:
        """Returns the prompt and its tags. What the commit added to a changelog is often its best description."""
        change = self._change
        notes = [
            line.strip()
            for name in change.fix
            if _CHANGELOG.search(name)
            for line in _added(*change.texts(name))
        ]
        parts = [_TRAILER.sub("", change.message).strip(), clip("\n".join(filter(_WORD.search, notes)), 2000)]
        described = "\n\n".join(filter(None, parts))
        tags = {
            THIN: len(_REFERENCE.sub("", described).split()) < _FEWEST_WORDS,
            GIVES_FIX: self.quotes_fix(described),
        }
        return self._whole(described), [tag for tag, holds in tags.items() if holds]

    def from_model(self, ask: Callable[[str, str], str]) -> tuple[str, list[str]]:
        """`ask` takes a system prompt and a prompt. A report that twice quotes the fix is not used."""
        change = self._change
        diff = git(
            change.repo,
            "diff",
            "--no-ext-diff",
            "--no-textconv",
            "--relative",
            change.parents[0],
            change.commit,
        )
        for system in (_BUG_REPORT, f"{_BUG_REPORT} Write no code at all."):
            report = ask(system, f"{change.message}\n{clip(diff, 40_000)}").strip()
            if len(report.split()) >= _FEWEST_WORDS and not self.quotes_fix(report):
                return self._whole(report), [MODEL_WRITTEN]
        return self.from_message()

    def _whole(self, described: str) -> str:
        names = [f"- {each}" for each in dict.fromkeys(self._new_names())][:_MOST_HINTS]
        texts = [f"- {each}" for each in dict.fromkeys(self._new_texts())][:_MOST_HINTS]
        hints = {
            "Hidden tests use these new names:": names,
            "They expect these texts:" if names else "Hidden tests expect these texts:": texts,
        }
        return "\n\n".join(
            [_ASK, described, *("\n".join([title, *lines]) for title, lines in hints.items() if lines)]
        )

    def quotes_fix(self, text: str) -> bool:
        squeezed = "".join(text.split())
        return any(line in squeezed for line in self._lines_of_fix)

    @cached_property
    def _lines_of_fix(self) -> set[str]:
        """Those that are code, and not a comment's or a docstring's words."""
        lines = (line.strip() for texts in self._code.values() for line in _added(*texts))
        code = (
            line
            for line in lines
            if re.search(r"[=(\[]|^(return|if|raise)\b", line) and not re.match(r"#|//|\*|:", line)
        )
        return {each for line in code if len(each := "".join(line.split())) >= _SHORTEST_LINE}

    def _new_names(self) -> Iterator[str]:
        used = set(_WORD.findall(self._tests))
        for file, (old, new) in self._code.items():
            if not old and re.split(r"[./]", file.removesuffix("/__init__.py"))[-2:][0] in used:
                yield f"the file {file}"
            if file.endswith(".py"):
                known = {label for _, label in _python_names(old)}
                yield from (
                    f"{label}, in {file}"
                    for needs, label in _python_names(new)
                    if label not in known and needs(self._tests)
                )
            else:
                words = used.intersection(_WORD.findall(new)).difference(_WORD.findall(old))
                yield from (f"`{word}`, in {file}" for word in sorted(words) if not self._was_there(word))

    def _was_there(self, word: str) -> bool:
        with suppress(UserError):
            return bool(git(self._change.repo, "grep", "-lwF", word, self._change.parents[0]))
        return False

    def _new_texts(self) -> Iterator[str]:
        """Yields the wording, such as an error's, that both the fix and its tests bring in."""
        of_tests = _texts_in(self._tests)
        for old, new in self._code.values():
            for text in _texts_in("\n".join(_added(old, new))):
                shared = (min(text, each, key=len) for each in of_tests if each in text or text in each)
                yield from (f'"{each}"' for each in shared if " " in each and each not in old)


def _added(old: str, new: str) -> list[str]:
    known = set(old.splitlines())
    return [line for line in new.splitlines() if line not in known]


def _texts_in(code: str) -> list[str]:
    parts = (re.split(r"\$?\{[^{}]*\}|%[sdr]|\\.", "".join(found)) for found in _QUOTED.findall(code))
    return [text for each in parts for part in each if len(text := part.strip()) >= _SHORTEST_TEXT]


def _python_names(source: str) -> Iterator[tuple[Callable[[str], object], str]]:
    """Yields each name that a module offers, after a function that tells whether some code uses it."""

    def visit(body: list[ast.stmt], owner: str) -> Iterator[tuple[str, str]]:
        for node in body:
            if isinstance(node, ast.ClassDef):
                yield rf"\b{node.name}\b", f"the class `{owner}{node.name}`"
                yield from visit(node.body, f"{owner}{node.name}.")
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                yield rf"\b{node.name}\b", f"the function `{owner}{node.name}`"
                for each in (*node.args.args, *node.args.kwonlyargs):
                    yield (
                        rf"""\b{each.arg}=|["']{each.arg}["']:""",
                        f"the parameter `{each.arg}` of `{owner}{node.name}`",
                    )
                for inner in ast.walk(node) if owner else ():
                    if isinstance(inner, ast.Attribute) and isinstance(inner.ctx, ast.Store):
                        yield rf"\.{inner.attr}\b", f"`{owner}{inner.attr}`"
            elif isinstance(node, ast.Assign | ast.AnnAssign | ast.ImportFrom):
                for inner in ast.walk(node):
                    if isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Store):
                        yield rf"\.{inner.id}\b" if owner else rf"\b{inner.id}\b", f"`{owner}{inner.id}`"
                    elif isinstance(inner, ast.alias) and inner.asname == inner.name:  # It is exported.
                        yield rf"\b{inner.name}\b", f"`{inner.name}`"

    with suppress(SyntaxError, ValueError):
        yield from (
            (re.compile(pattern).search, label) for pattern, label in list(visit(ast.parse(source).body, ""))
        )
