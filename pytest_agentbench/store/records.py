"""What the journal holds. Money is whole nano-dollars, and unknown is None.

These are stored as JSON, so a new field needs a default and a field is never renamed.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Literal, NamedTuple

from pydantic import JsonValue

from pytest_agentbench.llm.tokens import Tokens as Tokens

FORMAT = 3
"""The version of all that a run stores: its folder, journal, fingerprints and reports."""
NANO = 10**9
SKIPPED = "skipped: "
"""Starts the detail of a cell that pytest skipped."""
STALE_GRADE = (
    "its checks have changed, and it has not been graded by the new ones. Run `agentbench regrade` again"
)
STALE_GRADE_WITHOUT_WORK = (
    "its checks have changed, and not all of its files were stored. --resume runs it again"
)
RUNS_AGAIN = "a reply was cut short through no fault of the agent, so the cell runs again"
DECLINED = "declined"
"""A label: the provider's policy blocked a request of a built-in agent."""
NEVER_OFFERED = "never_offered"
"""A label: the tools that `never_calls` names, and that no request of the cell offered."""
NOT_STORED = "not_stored"
"""A label: the files that were left out of the evidence, since they could not be searched for secrets."""
TESTS_LEFT_OUT = "tests_left_out"
"""A label: the tests that were not required, since they do not pass with the task's solution."""
IN_PROGRESS = RUNNING, PENDING = "running", "pending"
"""The reasons of cells that are `not_run` only because their run is still going. They are never stored."""
Purpose = Literal["agent", "judge", "user"]
"""Whom a request serves. Only the agent's count in an arm's figures."""
Role = Literal["trial", "recheck", "extra", "confirm", "screen", "retest"]
"""Why a cell ran. `recheck` is a trial that format 2 ran beside reused ones."""
HISTORY_ROLES = ("trial", "recheck")
"""Those of the cells that no outcome chose. Only they serve other comparisons as history."""
COUNTED_ROLES = (*HISTORY_ROLES, "extra")
"""Those of the cells in an arm's figures."""


Inventory = Mapping[str, str]
"""A short hash for each file, package or program, by name."""


class Status(StrEnum):
    """How a cell ended. Only `passed`, `failed` and `measured` count for or against an arm."""

    PASSED = "passed"
    FAILED = "failed"
    MEASURED = "measured"
    ERROR = "error"
    NOT_RUN = "not_run"

    @cached_property
    def final(self) -> bool:
        """Whether the cell is done for good: running it again would re-roll it."""
        return self not in (Status.ERROR, Status.NOT_RUN)


STATUS_OF_REASON: Mapping[str, Status] = {
    **dict.fromkeys(
        (
            "check_failed",
            "check_timeout",
            "resource_limit",
            "timeout",
            "agent_error",
            "context_limit",
            "turn_limit",
            "cell_budget",
            "invalid_answer",
            "tampering",
        ),
        Status.FAILED,
    ),
    **dict.fromkeys(
        ("setup", "jail", "check_error", "rate_limit", "provider", "cancelled", "user_error", "not_recorded"),
        Status.ERROR,
    ),
    **dict.fromkeys(("budget", "breaker", "stopped"), Status.NOT_RUN),
}


def status_of(reason: str) -> Status:
    """Any other reason is the user's own, and is stored only where the agent failed."""
    return STATUS_OF_REASON.get(reason, Status.FAILED)


class CellKey(NamedTuple):
    """Names a cell. As text it is `task[arm-trial]`."""

    suite: str
    task: str
    arm: str
    trial: int

    def __str__(self) -> str:
        return f"{self.task}[{self.arm}-{self.trial}]"


class Revision(NamedTuple):
    """How many rows of each kind a journal has. Rows are only added, so equal counts mean the same results."""

    cells: int
    attempts: int
    results: int


class Slot(NamedTuple):
    """A cell's place in the schedule. One that is not `needed` is in no report."""

    step: int = 0
    role: Role = "trial"
    needed: bool = True
    reused_from: str | None = None
    """The id of the run that it first ran in."""


@dataclass(frozen=True, slots=True)
class Trace:
    """What the gateway saw of one attempt to reach a provider."""

    asked: str = ""
    served: str | None = None
    wire: str = ""
    status: int | None = None
    """The provider's HTTP status."""
    retry: int = 0
    """How often the gateway had already tried this request."""
    tokens: Tokens = Tokens()  # noqa: RUF009  (it is frozen)
    seconds: float | None = None
    first_content_seconds: float | None = None
    finish_reason: str | None = None
    tool_calls: tuple[str, ...] = ()
    finished: bool = False
    """Whether the reply came to its end."""
    system_hash: str | None = None
    error: str | None = None
    purpose: Purpose = "agent"
    lost: bool = False
    """The provider failed it. What it cost is in the run's spending, and not in its arm's figures."""
    cut_off: bool = False
    """The reply ended at an output limit."""
    rate: str | None = None
    """What it was served at, where that is not the standard."""


@dataclass(frozen=True, slots=True)
class Request:
    """One row of the ledger. While `open` or `held`, its reservation counts as spent."""

    id: int
    attempt: int
    model: str
    """The model's name in the suite."""
    role: str
    """Which of the arm's models it is: `model`, or a key of the arm's `models`."""
    state: Literal["open", "settled", "held"]
    reserved: int
    cost: int | None
    """None unless settled at a known price."""
    started: float
    trace: Trace
    reused: bool = False
    """An earlier run paid for it."""

    @property
    def spent(self) -> int:
        """Its cost, or its reservation while that is not known."""
        return self.reserved if self.cost is None else self.cost


@dataclass(frozen=True, slots=True)
class Claim:
    """The agent's own account of what it used."""

    tokens: int | None = None
    cost: int | None = None


@dataclass(frozen=True, slots=True)
class Fault:
    reason: str
    detail: str

    @property
    def status(self) -> Status:
        return status_of(self.reason)


@dataclass(frozen=True, slots=True)
class Work:
    """What an agent left, apart from its files: enough to grade it later."""

    answers: tuple[str, ...] = ()
    seconds: float | None = None
    fault: Fault | None = None
    candidates: tuple[str, ...] = ()
    metrics: Mapping[str, float] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    claim: Claim | None = None
    unmetered: bool = False
    opened: Mapping[str, str] = field(default_factory=dict)
    """The host's files that Python code was seen to read, each with its hash, or with "" if it wrote to it."""
    evidence: tuple[str, ...] = ()
    """The files that grading it again takes."""
    changed: tuple[str, ...] = ()
    """Each file that the agent wrote or removed, but for caches and git's own. A name with a closing `/` stands for
    a whole folder that it removed, or for a folder of dependencies that it added."""

    @property
    def gradable(self) -> bool:
        """Whether the agent is answerable for how it ended."""
        return self.fault is None or self.fault.status is Status.FAILED


@dataclass(frozen=True, slots=True)
class CheckResult:
    """What one check found. `reason` says why it did not pass, and is usually `check_failed`."""

    name: str
    passed: bool
    score: float | None = None
    reason: str | None = None
    detail: str = ""
    """A short excerpt of its output. The whole is in the cell's evidence."""
    required: bool = True
    """False for one that is only counted, and decides no cell."""


@dataclass(frozen=True, slots=True)
class Conduct:
    """What an agent did in a cell. None is what could not be seen."""

    tools: tuple[str, ...] | None = None
    """Those that it called."""
    failed_tools: tuple[str, ...] = ()
    repeats_call: bool = False
    changed_files: bool | None = None
    flags: tuple[tuple[str, str], ...] = ()
    """Work that a person should look at: each a kind, and the file or folder that it concerns."""


@dataclass(frozen=True, slots=True)
class GitState:
    """Where in a repository a run, or an arm with a `ref`, came from."""

    commit: str
    committed: float
    """The commit's time, with a thousandth of a second more for each ancestor of the same second."""
    branch: str | None = None
    on_main: bool | None = None
    """Whether the default branch had the commit then. None if no branch is known to be the default."""
    edited: bool = False
    """Tracked files differed from the commit."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a cell ended, and what was measured."""

    status: Status
    reason: str | None = None
    detail: str = ""
    score: float | None = None
    seconds: float | None = None
    """The agent's wall time, without set-up and checks."""
    checks: tuple[CheckResult, ...] = ()
    metrics: Mapping[str, float] = field(default_factory=dict)
    """Numbers that the arm recorded."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """Words that the arm recorded, such as how its loop ended."""
    claim: Claim | None = None
    unmetered: bool = False
    """Its agent could reach a model past the gateway, so what it used is not known."""
    opened: Mapping[str, str] = field(default_factory=dict)
    evidence: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()
    """These three as in `Work`."""
    put_back: tuple[str, ...] = ()
    """Those of the agent's changes that were undone before the checks, such as edited tests."""
    graded_by: str = ""
    """The `grading` of its task when it was graded."""
    conduct: Conduct | None = None
    """None before format 3, and in other harnesses' results."""

    @classmethod
    def of(cls, reason: str, detail: str = "") -> Outcome:
        """An outcome with the status that goes with this reason."""
        return cls(status_of(reason), reason, detail)


@dataclass(frozen=True, slots=True)
class TaskInfo:
    """What a run records of a task."""

    id: str
    hash: str = ""
    """Of everything in the task. Empty when an external table does not tell."""
    work_hash: str = ""
    """Of the part that the agent sees. Work can be regraded as long as this stays."""
    tags: tuple[str, ...] = ()
    group: str | None = None
    checked: bool = True
    """False for a task that is only measured."""
    score_range: tuple[float, float] | None = None
    checked_in_place: bool = False
    """Its checks ran in the agent's own container, which is weaker than a fresh jail."""
    fixture: str | None = None
    """The name of its fixture's snapshot in the run's folder."""
    rubrics: Mapping[str, str] = field(default_factory=dict)
    """Of its `judge` checks, by their names."""
    position: int = 0
    """Its place in the suite, so that parts of a run join in the suite's order."""
    parts: Mapping[str, str] = field(default_factory=dict)
    """A short hash for each key, to say what has changed."""
    format: int = 1
    """The version of its fingerprint."""
    earlier_parts: Mapping[int, Mapping[str, str]] = field(default_factory=dict)
    """Its `parts` in each earlier version."""
    grading: str = ""
    """A hash of its checks. Only results that were graded by these count. Empty for checks of an earlier format."""
    constants: str = ""
    """A hash of the values that a Python task takes from its module, such as a table that was read on import."""
    checks: tuple[str, ...] = ()
    """The names of its checks."""


@dataclass(frozen=True, slots=True)
class ModelInfo:
    """What a run records of a model."""

    id: str
    api: str
    synthetic: bool = False
    price: JsonValue = None
    """The rates in effect, in USD a million tokens. None when unknown."""
    price_source: str | None = None
    settings: Mapping[str, JsonValue] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    """What the report must say of it, such as a setting that its endpoint does not take."""


@dataclass(frozen=True, slots=True)
class ArmInfo:
    """What a run records of an arm."""

    name: str
    hash: str = ""
    agent: str = ""
    version: str | None = None
    """Of the agent program."""
    models: Mapping[str, str] = field(default_factory=dict)
    """From each role to a key of the suite's `models`."""
    parts: Mapping[str, str] = field(default_factory=dict)
    """A short hash for each key, to say what has changed."""
    format: int = 1
    """The version of its fingerprint."""
    earlier_parts: Mapping[int, Mapping[str, str]] = field(default_factory=dict)
    """Its `parts` in each earlier version."""
    matrix: str | None = None
    """The arm whose `matrix` made it."""
    factors: Mapping[str, str] = field(default_factory=dict)
    """Its level of each of that matrix's factors."""
    inputs: Mapping[str, str] = field(default_factory=dict)
    """What else it could read, such as the project's files: for each kind, the hash of an `Inventory`."""
    services: tuple[str, ...] = ()
    """Running services that it can reach. Nothing tells whether one has changed."""
    identity: str = ""
    """A hash of `parts` and `inputs`. Arms that have the same are the same. Empty if that can never be known."""
    git: GitState | None = None
    """Where its `ref` led."""


@dataclass(frozen=True, slots=True)
class ArmReuse:
    """What `--reuse` found for one arm. The cells themselves say which they are."""

    oldest: float | None = None
    newest: float | None = None
    """When those cells ran."""
    regraded: int = 0
    lacking: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """From each reason why cells had to run to their tasks."""


@dataclass(frozen=True, slots=True)
class ScheduleOptions:
    """What the command line asked for."""

    trials: int = 1
    """With `auto`, the most for one task."""
    auto: bool = False
    confirm: bool = False
    stop_early: bool = False


@dataclass(frozen=True, slots=True)
class ScheduleSetup(ScheduleOptions):
    """What follows from the options and from history, before the first cell runs."""

    screens: bool = False
    """Whether a comparison with earlier results can only pass, and takes a retest to fail."""
    uneven: bool = False
    """Arms and tasks differ in their numbers of cells, so arms are compared task by task, and not in pairs."""
    generation: int = 0
    """One more than that of any run whose results it reuses. It changes the cells' seeds, so that they are new."""
    same_as: Mapping[str, str] = field(default_factory=dict)
    """Arms that have no cells of their own, each with the arm that it is the same as."""
    deselected: tuple[tuple[str, str], ...] = ()
    """The pairs of a task and an arm that are not to run."""
    reuse: Mapping[str, ArmReuse] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    """Of earlier runs that could not be read."""


@dataclass(frozen=True, slots=True)
class Schedule(ScheduleSetup):
    """How far the choice of a suite's cells has come. These fields are all that the policies remember.

    It inherits the rest, since the journal and `report.json` hold the three parts as one object.
    """

    step: int = 0
    """The last one whose cells have been chosen."""
    finished: bool = False
    ended_by: Literal["settled", "budget", "max_trials", "errors"] | None = None
    look_share: float = 1.0
    """The share of the 5% error that the latest interim analysis of `auto` may use."""
    drift: str | None = None
    """Why the reused cells were given up."""
    screen_bought: bool = False
    retested: tuple[str, ...] = ()
    """The arms whose schedule was started over, so that they run side by side."""
    retest_blocks: int = 0
    """The blocks so far of a retest that runs only the tasks that tell most."""
    control_fell: bool = False
    """The control fails what it used to pass, and something that the arms share has changed."""


@dataclass(frozen=True, slots=True)
class ControlHistory:
    """What earlier runs say of the control, under any version of it, besides the cells that were reused."""

    totals: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """By task, its latest passes and trials, of any age."""
    window: Mapping[str, str] = field(default_factory=dict)
    """By task, those results that are not too old: 1 for a pass and 0 for a failure, the newest first."""
    exists: bool = False
    """Whether it has run often enough to be judged, if only on tasks that have changed since."""
    shared_changes: tuple[str, ...] = ()
    """The packages, programs and services of both arms that have changed since, or may have."""


@dataclass(frozen=True, slots=True)
class SuiteInfo:
    """What a run records of a suite."""

    name: str
    arms: tuple[ArmInfo, ...] = ()
    """The first is the control."""
    tasks: Mapping[str, TaskInfo] = field(default_factory=dict)
    models: Mapping[str, ModelInfo] = field(default_factory=dict)
    gates: tuple[str, ...] = ()
    compare: tuple[tuple[str, str], ...] = ()
    """Further (arm, control) pairs to report."""
    path: str | None = None
    """Of suite.yaml, from pytest's root folder."""
    note: str | None = None
    """A sentence from the suite for readers of its report."""
    jail: str | None = None
    """The kinds that it ran in. `none` means unjailed."""
    jail_versions: tuple[str, ...] = ()
    skipped: str | None = None
    """Why it could not run, and how to get what it needs."""
    optional: bool = False
    settled_after: int | None = None
    """The trial after which `--stop-early` ended it. Its `stopped` cells of later trials are not missing."""
    schedule: Schedule | None = None
    history: ControlHistory = ControlHistory()
    task_count: int = 0
    """How many tasks a whole run of it has: also those that `-k` left out, and no held-out ones."""

    @property
    def uneven(self) -> bool:
        """Whether its arms are compared task by task, and not in pairs."""
        return self.schedule is not None and self.schedule.uneven


@dataclass(frozen=True, slots=True)
class RunInfo:
    """A run's settings, and where it came from."""

    id: str = ""
    started: str = ""
    seed: int = 0
    budget: int | None = None
    stop_early: bool = False
    stop_reason: str | None = None
    """Why the run was cut short, in a sentence."""
    debugging: bool = False
    """A `--lf` run: its cells were chosen by their results, so it gives no verdict and answers no gate."""
    baseline: str | None = None
    shard: tuple[int, int] | None = None
    shard_of: str | None = None
    """A hash of the whole schedule that this shard is a part of."""
    versions: Mapping[str, str] = field(default_factory=dict)
    git_commit: str | None = None
    gates: tuple[str, ...] = ()
    """Those given by `--gate`, which a resumed run keeps."""
    earlier_attempts: int = 0
    """Attempts up to this one were begun before the latest `--resume`, so none of them is running."""
    format: int | None = None
    """The format that it began in, whose defaults it keeps. None for another harness's results."""
    reusable: bool = False
    """Whether its fingerprints say enough for another run to take over its results."""
    auto: bool = False
    confirm: bool = False
    reuse: str | None = None
    """The folder of its history."""
    replay_of: str | None = None
    """The recording that answered its requests."""
    git: GitState | None = None
