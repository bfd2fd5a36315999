"""The language of gates. A gate is parsed into a tree, and is never evaluated as Python.

gate      = sum (">=" | "<=" | ">" | "<" | "==") sum
sum       = product (("+" | "-") product)*
product   = atom (("*" | "/") atom)*
atom      = NUMBER ["%"] | "-" atom | "(" sum ")" | ("low" | "high") "(" sum ")" | "p1".."p99" "(" reference ")"
          | reference
reference = ["baseline" "."] [[ARM] ["[" TAG_OR_TASK "]"] "."] (METRIC | "checks" "." CHECK)
"""

from __future__ import annotations

import difflib
import math
import re
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from pytest_agentbench.analysis.gates.tree import Arithmetic, End, Expression, Gate, Number, Reference
from pytest_agentbench.analysis.metrics import CHECK, METRICS, TYPICAL
from pytest_agentbench.errors import UserError, suggest
from pytest_agentbench.text import clip

if TYPE_CHECKING:
    from pytest_agentbench.store.records import SuiteInfo

_BASELINE = "baseline"
_MOST_TOKENS = 200
_RELATIONS = (">=", "<=", "==", ">", "<")
_TOKEN = re.compile(
    r"""\s*(?:
        (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?%?)
      | (?P<word>[^\W\d]\w*)
      | (?P<quoted>'[^']+'|"[^"]+")
      | \[\s*(?P<selector>'[^']+'|"[^"]+"|[^\]]*[^\]\s])\s*\]
      | (?P<sign>>=|<=|==|\S)
    )""",
    re.VERBOSE,
)


def parse_gate(text: str, suite: SuiteInfo | None = None) -> Gate:
    """`baseline.cost` reads the baseline run, unless `suite` has an arm of that name."""
    gate = _Parser(text).gate()
    if suite is None or all(arm.name != _BASELINE for arm in suite.arms):
        return gate
    return gate.rewritten(
        lambda each: replace(each, arm=_BASELINE, baseline=False) if each.baseline and not each.arm else each
    )


def reject(text: str, problem: str) -> NoReturn:
    shown = " ".join(clip(text, 200).split())
    raise UserError(f'gate "{shown}": {problem}')


class _Token(NamedTuple):
    kind: str
    text: str

    @property
    def name(self) -> str:
        quoted = len(self.text) > 2 and self.text[0] == self.text[-1] and self.text[0] in "'\""
        return self.text[1:-1] if quoted else self.text


_CHECKS = _Token("word", "checks")


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        found = (match for match in _TOKEN.finditer(text.rstrip()) if match.lastgroup)
        self._tokens = [_Token(str(match.lastgroup), match[str(match.lastgroup)]) for match in found]
        if len(self._tokens) > _MOST_TOKENS:
            reject(text, "it is too long. Split it into several gates.")
        self._tokens.append(_Token("end", ""))
        self._at = 0
        self._in_interval = False

    def gate(self) -> Gate:
        left = self._sum()
        relation = self._take(*_RELATIONS) or self._expected("a comparison such as >=")
        gate = Gate(self._text, left, relation, self._sum())
        if self._next.kind != "end":
            self._expected("the end", "Give each condition as a gate of its own.")
        if not gate.references:
            reject(self._text, "it names no metric. Write it like B.pass_rate >= 0.8.")
        return gate

    @property
    def _next(self) -> _Token:
        return self._tokens[self._at]

    def _advance(self) -> _Token:
        self._at += 1
        return self._tokens[self._at - 1]

    def _take(self, *signs: str) -> str | None:
        return self._advance().text if self._next.kind == "sign" and self._next.text in signs else None

    def _expected(self, what: str, fix: str = "Write it like B.pass_rate >= 0.8.") -> NoReturn:
        found = "it ends" if self._next.kind == "end" else f"found '{clip(self._next.text, 40)}'"
        if self._next.text == ",":
            fix = "Write numbers with a point, like 0.8."
        elif re.search(r"(?<![\w'\"@/.-])\w+[-@/:][\w@/:.-]*\.[a-z]", self._text):
            fix = "Put quotes around an arm's name that is not one plain word: 'gpt-5-mini'.cost."
        reject(self._text, f"expected {what}, but {found}. {fix}")

    def _sum(self) -> Expression:
        left = self._product()
        while operator := self._take("+", "-"):
            left = Arithmetic(operator, left, self._product())
        return left

    def _product(self) -> Expression:
        left = self._atom()
        while operator := self._take("*", "/"):
            left = Arithmetic(operator, left, self._atom())
        return left

    def _atom(self) -> Expression:
        if sign := self._take("-", "+"):
            inner = self._atom()
            if isinstance(inner, Number):
                return Number(-inner.value if sign == "-" else inner.value)
            return Arithmetic(sign, Number(0), inner)
        if self._take("("):
            return self._bracketed()
        if self._next.kind == "number":
            return self._number(self._advance().text)
        if self._next.kind == "word" and self._tokens[self._at + 1] == ("sign", "("):
            return self._percentile() if re.fullmatch(r"p\d+", self._next.text) else self._end()
        return self._reference()

    def _bracketed(self) -> Expression:
        inner = self._sum()
        if not self._take(")"):
            self._expected("')'", "Close the bracket.")
        return inner

    def _number(self, written: str) -> Number:
        value = float(written.removesuffix("%")) / (100 if written.endswith("%") else 1)
        if not math.isfinite(value):
            reject(self._text, f"{clip(written, 40)} is too large. Use a smaller number.")
        return Number(value)

    def _percentile(self) -> Reference:
        name = self._advance().text
        self._advance()
        inner = self._bracketed()
        if not re.fullmatch("p[1-9][0-9]?", name):
            reject(self._text, f"there is no {clip(name, 20)}. Use one from p1 to p99.")
        if not isinstance(inner, Reference) or inner.percentile or inner.metric in (*TYPICAL, "broken_tasks"):
            reject(
                self._text, f"{name}() takes one figure that each cell has. Write it like {name}(B.seconds)."
            )
        return replace(inner, percentile=int(name[1:]))

    def _end(self) -> End:
        side = self._advance().text
        if side not in ("low", "high"):
            reject(self._text, f"unknown function '{side}'. {suggest(side, ('low', 'high', 'p95'))}")
        if self._in_interval:
            reject(self._text, "an interval's end has no interval. Remove the inner low() or high().")
        self._advance()
        self._in_interval = True
        inner = self._bracketed()
        self._in_interval = False
        return End(side, inner)

    def _reference(self) -> Reference:
        names = [] if self._next.kind == "selector" else [self._name("a number or a metric")]
        selector = None
        while True:
            if self._next.kind == "selector" and selector is None:
                selector = self._advance().name
                if not self._take("."):
                    self._expected("'.' and a metric", "Write it like B[critical].pass_rate.")
                names.append(self._name("a metric"))
                if names[-1] == _CHECKS and self._take("."):
                    names.append(self._name("a check's name"))
                break
            if not self._take("."):
                break
            names.append(self._name("a metric"))
        *owners, metric = names
        # An arm may be named `checks` too, and then `checks.cost` is its cost.
        if owners[-1:] == [_CHECKS] and (owners[:-1] or selector or metric.text not in METRICS):
            owners, metric = owners[:-1], _Token("quoted", f"'{CHECK}{metric.name}'")
        baseline = owners[:1] == [("word", _BASELINE)]
        if len(owners) > 1 + baseline:
            written = ".".join(owner.name for owner in owners)
            reject(self._text, f"if {written} is an arm, put quotes around it. Else start with 'baseline.'.")
        self._refuse_misspelling(metric)
        return Reference(metric.name, owners[-1].name if owners[baseline:] else None, selector, baseline)

    def _name(self, what: str) -> _Token:
        return self._advance() if self._next.kind in ("word", "quoted") else self._expected(what)

    def _refuse_misspelling(self, metric: _Token) -> None:
        """Arms record metrics of any name, so only a near miss of ours can be caught before the run."""
        if metric.kind == "quoted" or metric.text in METRICS or metric.text in TYPICAL:
            return
        main = [name for name, known in METRICS.items() if known.main]
        if near := difflib.get_close_matches(metric.text.lower(), main, n=1, cutoff=0.8):
            fix = f"Did you mean '{near[0]}'? If an arm records it, put quotes around it."
            reject(self._text, f"unknown metric '{metric.text}'. {fix}")
