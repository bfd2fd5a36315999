"""A gate once it is parsed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from pytest_agentbench.analysis.metrics import metric_named


@dataclass(frozen=True)
class Number:
    value: float


@dataclass(frozen=True)
class Reference:
    metric: str
    arm: str | None = None
    """None stands for every arm."""
    selector: str | None = None
    """A tag or a task."""
    baseline: bool = False
    percentile: int | None = None
    """None stands for the mean."""

    @property
    def owner(self) -> str:
        """The cells that it reads, as a gate names them."""
        return f"{'baseline.' * self.baseline}{self.arm}{f'[{self.selector}]' if self.selector else ''}"


@dataclass(frozen=True)
class Arithmetic:
    operator: str
    left: Expression
    right: Expression


@dataclass(frozen=True)
class End:
    """One end of the interval of `inner`."""

    side: str
    inner: Expression


Expression = Number | Reference | Arithmetic | End


@dataclass(frozen=True)
class Gate:
    text: str
    left: Expression
    relation: str
    right: Expression

    @property
    def references(self) -> list[Reference]:
        return [*_references(self.left), *_references(self.right)]

    def rewritten(self, change: Callable[[Reference], Reference]) -> Gate:
        return replace(self, left=_rewritten(self.left, change), right=_rewritten(self.right, change))

    def for_arm(self, arm: str) -> Gate:
        return self.rewritten(lambda each: replace(each, arm=arm) if each.arm is None else each)


def _references(expression: Expression) -> Iterator[Reference]:
    match expression:
        case Reference():
            yield expression
        case Arithmetic(_, left, right):
            yield from _references(left)
            yield from _references(right)
        case End(_, inner):
            yield from _references(inner)


def _rewritten(expression: Expression, change: Callable[[Reference], Reference]) -> Expression:
    match expression:
        case Reference():
            return change(expression)
        case Arithmetic(operator, left, right):
            return Arithmetic(operator, _rewritten(left, change), _rewritten(right, change))
        case End(side, inner):
            return End(side, _rewritten(inner, change))
    return expression


def is_paired(expression: Expression) -> bool:
    match expression:
        case Arithmetic(sign, Reference() as left, Reference() as right):
            alike = (left.metric, left.selector) == (right.metric, right.selector)
            alike &= not (left.percentile or right.percentile)
            return alike and (sign == "-" or (sign == "/" and metric_named(left.metric).amount))
    return False


def estimates(expression: Expression) -> Iterator[Expression]:
    """The parts that each get an interval of their own."""
    match expression:
        case Arithmetic(_, left, right) if not is_paired(expression):
            yield from estimates(left)
            yield from estimates(right)
        case End(_, inner):
            yield from estimates(inner)
        case Reference() | Arithmetic():
            yield expression


def without_ends(expression: Expression) -> Expression:
    match expression:
        case End(_, inner):
            return inner
        case Arithmetic(sign, left, right):
            return Arithmetic(sign, without_ends(left), without_ends(right))
    return expression
