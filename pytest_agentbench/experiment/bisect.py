"""Runs one task under an arm at one commit after another, until it is clear which of them broke it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pytest_agentbench.errors import UserError, suggest
from pytest_agentbench.experiment.driver import Experiment
from pytest_agentbench.stats.bisection import Bisection
from pytest_agentbench.store.git import git
from pytest_agentbench.store.records import Outcome, Status
from pytest_agentbench.text import count, gist, listed

_TRIES = 2
"""A commit cannot run if so many of its cells in a row give no grade."""


class Commit(NamedTuple):
    hash: str
    subject: str

    def __str__(self) -> str:
        return f"{self.hash[:10]} ({self.subject})"


@dataclass(frozen=True)
class BisectAnswer:
    commit: str | None
    """None unless one is shown to have broken the task."""
    probability: float
    """That one of the `suspects` did."""
    cells: int
    suspects: Sequence[str]
    """The likeliest commit, and those beside it that cannot run."""
    passed_over: Sequence[str]
    summary: str


def commits_between(folder: Path, good: str, bad: str) -> list[Commit]:
    """Returns `good`, and the commits that lead from it to `bad`. A merged branch counts as its merge."""
    try:
        first, last = (
            git(folder, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").strip()
            for ref in (good, bad)
        )
    except UserError as error:
        raise UserError(
            f"git does not know both '{good}' and '{bad}' here ({error}). Correct or fetch them.", folder
        ) from None
    after = set(git(folder, "rev-list", "--ancestry-path", f"{first}..{last}").split())
    if not after:
        raise UserError(f"'{good}' does not come before '{bad}'. Give --good an ancestor of --bad.")
    log = ("log", "--no-show-signature", "--format=%H %s", "--first-parent", "--reverse")
    lines = (git(folder, *log, "-1", first, "--") + git(folder, *log, f"{first}..{last}", "--")).split("\n")
    commits = [Commit(*line.partition(" ")[::2]) for line in lines if line]
    return [commit for commit in commits if commit.hash == first or commit.hash in after]


class CommitSearch:
    def __init__(
        self,
        experiment: Experiment,
        arm: str,
        task: str,
        commits: Sequence[Commit],
        tell: Callable[[str], None],
    ) -> None:
        if task not in experiment.tasks:
            raise UserError(f"--task: unknown task '{task}'. {suggest(task, experiment.tasks)}")
        self._experiment, self._arm, self._task, self._commits, self._tell = (
            experiment,
            arm,
            task,
            commits,
            tell,
        )
        self._last, self._belief = len(commits) - 1, Bisection(len(commits) - 1)
        self._identities: dict[int, str] = {}
        self._grades: Counter[tuple[int, bool]] = Counter()
        self._misses: Counter[int] = Counter()
        self._passed_over: list[int] = []
        self._cells = 0
        self._crashes_count = False
        """Whether the bad commit crashes. If it does not, a crash is another commit's own trouble."""

    def run(self, most_cells: int) -> BisectAnswer:
        self._prepare(0)
        self._prepare(self._last)
        if self._identities[0] and self._identities[0] == self._identities[self._last]:
            return self._answer(f"The two ends do not differ: {self._arm} is the same arm at both.")
        stop = None
        while not (stop or self._belief.is_settled):
            if self._cells >= most_cells:
                stop = "--max-cells was reached"
            else:
                stop = self._try(self._belief.next_commit() if self._cells else self._last)
        return self._answer(self._summary(stop))

    def _prepare(self, place: int) -> None:
        (suite,) = self._experiment.run(self._name(place), tasks=()).suites.values()
        identity = self._identities[place] = suite.arms[0].identity
        if identity and (same := [each for each, other in self._identities.items() if other == identity]):
            self._belief.rule_out(min(same), max(same))

    def _try(self, place: int) -> str | None:
        """Runs one cell at this commit. Returns why the search must stop, if it must."""
        try:
            if place not in self._identities:
                self._prepare(place)
        except UserError as error:
            self._pass_over(place, str(error))
            return None
        # Cells of one trial share a seed, and each of these must be a draw of its own.
        trial = self._cells + 1
        cells = self._experiment.run(
            self._name(place), tasks=self._task, trials=trial, first_trial=trial
        ).cells
        outcome = next(cell.outcome for cell in cells if cell.key.task == self._task)
        if outcome.reason == "budget":
            return "the budget ran out"
        self._cells += 1
        self._note(place, outcome)
        return None

    def _note(self, place: int, outcome: Outcome) -> None:
        if outcome.status is Status.MEASURED:
            raise UserError(f"task '{self._task}' has no check that could fail. Name another.")
        crashed = outcome.reason == "agent_error"
        self._crashes_count |= crashed and place == self._last
        self._tell(f"{self._commits[place]}: {outcome.reason or outcome.status}")
        if outcome.status.final and (self._crashes_count or not crashed):
            self._misses[place] = 0
            self._grades[place, outcome.status is Status.PASSED] += 1
            self._belief.note(place, passed=outcome.status is Status.PASSED)
            return
        self._misses[place] += 1
        if self._misses[place] >= _TRIES:
            self._pass_over(place, f"{outcome.reason}: {outcome.detail}")

    def _pass_over(self, place: int, why: str) -> None:
        said = f"{self._commits[place]} cannot run: {gist(why)}"
        if place in (0, self._last):
            raise UserError(f"{said}\nMend that, or give another {'--bad' if place else '--good'}.")
        self._tell(said)
        self._passed_over.append(place)
        self._belief.pass_over(place)

    def _summary(self, stop: str | None) -> str:
        places, probability = self._belief.suspects()
        names = listed([str(self._commits[place]) for place in places])
        if self._belief.no_fall > 0.5:
            good, bad = self._passes(0, 1), self._passes(self._last, None)
            ends = f"{self._task} passed {good} at the good end, and {bad} at the bad"
            return f"The two ends are not shown to differ: {ends}." + f" Then {stop}." * bool(stop)
        if stop:
            return f"No commit is shown, since {stop}. The likeliest is {names}, with {probability:.0%}."
        if len(places) > 1:
            return f"One of {count(len(places), 'commit')} broke {self._task}, and no more can run: {names}."
        return (
            f"{names} broke {self._task}, with a probability of {probability:.0%}.\n"
            f"The task passed {self._passes(0, places[0])} before it, and {self._passes(places[0], None)} from it on."
        )

    def _passes(self, start: int, stop: int | None) -> str:
        passed, failed = (
            sum(self._grades[place, grade] for place in range(self._last + 1)[start:stop])
            for grade in (True, False)
        )
        return f"{passed} of {passed + failed}"

    def _answer(self, summary: str) -> BisectAnswer:
        places, probability = self._belief.suspects()
        suspects = [self._commits[place].hash for place in places if self._belief.no_fall <= 0.5]
        commit = suspects[0] if len(suspects) == 1 and self._belief.is_settled else None
        passed_over = [self._commits[place].hash for place in sorted(self._passed_over)]
        return BisectAnswer(commit, probability, self._cells, suspects, passed_over, summary)

    def _name(self, place: int) -> str:
        return f"{self._arm}:{self._commits[place].hash[:12]}"
