"""What the processes of a run say to each other."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_agentbench.gateway.routes import Route
from pytest_agentbench.redaction import Secret
from pytest_agentbench.store.records import FORMAT, CellKey, Inventory, SuiteInfo, Work
from pytest_agentbench.suite.suites import ErrorLimit, ReuseSettings


@dataclass(frozen=True)
class RunOptions:
    root: Path
    folder: Path | None = None
    resume: bool = False
    regrade: bool = False
    seed: int | None = None
    budget: int | None = None
    gates: tuple[str, ...] = ()
    baseline: Path | None = None
    stop_early: bool = False
    shard: tuple[int, int] | None = None
    debugging: bool = False
    began_in: int = FORMAT
    """The format whose defaults the run keeps."""
    auto: bool = False
    confirm: bool = False
    reuse: Path | None = None
    replay: Path | None = None
    skip_other_gates: bool = False

    @property
    def is_scheduled(self) -> bool:
        """Whether results have a say in which cells run."""
        return bool(self.stop_early or self.auto or self.confirm or self.reuse) and not self.debugging


@dataclass(frozen=True)
class ResumedSuite:
    """What a resumed run already holds of one suite."""

    arms: tuple[str, ...]
    trials: int


@dataclass(frozen=True)
class ResolvedOptions:
    options: RunOptions
    """With what a resumed run had recorded filled in."""
    earlier: Mapping[str, ResumedSuite]
    recorded_trials: Mapping[str, int] = field(default_factory=dict)
    """By suite, those that a replay has."""


@dataclass(frozen=True)
class ArmAccess:
    """What the gateway allows each cell of an arm."""

    routes: Mapping[str, Route]
    budget: int | None = None
    max_requests: int | None = None
    secrets: tuple[Secret, ...] = field(default=(), repr=False)
    """Those that its cells may meet. They reach its model as they are, and are kept out of the evidence."""
    varies: tuple[str, ...] = ()


@dataclass(frozen=True)
class SuitePlan:
    info: SuiteInfo
    access: Mapping[str, ArmAccess] = field(default_factory=dict)
    max_errors: ErrorLimit | None = None
    side_routes: Mapping[str, Route] = field(default_factory=dict)
    """The models of its judges and simulated users, by name."""
    trials: int = 1
    """With `--trials=auto`, the most for one task."""
    reuse: ReuseSettings = field(default_factory=ReuseSettings)
    varies: tuple[str, ...] = ()
    """Patterns for the parts of a request that a replay ignores."""
    inventories: Mapping[str, Inventory] = field(default_factory=dict, repr=False)
    """Those that its arms' `inputs` name."""
    roots: Mapping[str, Path] = field(default_factory=dict)
    """For each arm with a `ref`, where that commit has pytest's root folder."""

    @property
    def routes(self) -> list[Route]:
        of_arms = (route for arm in self.access.values() for route in arm.routes.values())
        return [*of_arms, *self.side_routes.values()]


@dataclass(frozen=True)
class Share:
    """A shard's part of the whole schedule."""

    fraction: float
    whole: str
    """That schedule's hash."""


@dataclass(frozen=True)
class Plan:
    suites: Sequence[SuitePlan]
    cells: Mapping[CellKey, str]
    """In order, each with its item's id."""
    share: Share | None = None
    grows: bool = False
    """Whether further plans will add arms and cells to it."""


@dataclass(frozen=True)
class OpenedRun:
    folder: Path
    leave_out: frozenset[CellKey]
    """Cells that this session must not run."""
    wanted_fixtures: frozenset[str]
    """Those that this caller is to store in the run's folder."""
    is_scheduled: bool = False
    """Whether the coordinator hands the cells out, as results come in."""
    reused: int = 0


@dataclass(frozen=True)
class StartedAttempt:
    attempt: int
    keys: Mapping[str, str] = field(default_factory=dict, repr=False)
    """For the gateway, by role."""
    work: Work | None = None
    """Work that is done already, and needs only grading."""
    seed: int = 0
