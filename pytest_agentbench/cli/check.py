"""`agentbench check`: runs each task under `oracle` and `idle`, and names those that cannot be trusted."""

from __future__ import annotations

import argparse
import tempfile
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from pytest_agentbench.agents.reference import OTHER_COPY
from pytest_agentbench.errors import INCONCLUSIVE, UserError
from pytest_agentbench.execution.prepare.leaks import leaks
from pytest_agentbench.plugin.modes import CheckTasks
from pytest_agentbench.plugin.session import run_pytest
from pytest_agentbench.plugin.suite_registry import SuiteEntry
from pytest_agentbench.store.evidence import JOURNAL
from pytest_agentbench.store.records import SKIPPED, TESTS_LEFT_OUT, Outcome, Status
from pytest_agentbench.store.results import CellResult, read_results
from pytest_agentbench.suite.discovery import SUITE_FILE
from pytest_agentbench.text import clip, count, for_terminal

PASSES_ON = True
_REFERENCE = {"oracle", "idle"}
_DELETER = "deleter"
_Outcomes = dict[tuple[str, str], dict[str, list[Outcome]]]
"""By suite and task, and then by arm."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("suite", metavar="SUITE", help="a suite, a folder of suites, or one task's folder")
    parser.add_argument(
        "--cheats", metavar="SUITE", type=Path, help="also try that suite's arms; none may pass"
    )
    parser.epilog = "Other options go to pytest: -k, -m, --jail, --jobs, and --trials (default: 3)."


def run(options: argparse.Namespace) -> int:
    cheats = (
        options.cheats
        and (options.cheats / SUITE_FILE if options.cheats.is_dir() else options.cheats).absolute()
    )
    with tempfile.TemporaryDirectory(prefix="agentbench-check-") as folder:
        session = run_pytest(
            [options.suite, *options.pytest_arguments, f"--agentbench-run-dir={folder}", "--maxfail=0"],
            CheckTasks(cheats),
            quiet=True,
        )
        if session.was_interrupted or session.collection is None:
            return session.code
        entries = list(session.collection.registry.entries.values())
        outcomes = _by_task(read_results(Path(folder)).cells if Path(folder, JOURNAL).exists() else ())
        if not outcomes and not any(entry.sources or entry.skipped for entry in entries):
            raise UserError("no task was chosen. Check the path, -k and -m.", options.suite)
        return _judge(entries, outcomes)


def _by_task(cells: Iterable[CellResult]) -> _Outcomes:
    """Returns the outcomes of the chosen tasks. A task is not chosen if -k matched only a cheat's name."""
    outcomes: _Outcomes = defaultdict(lambda: defaultdict(list))
    for cell in cells:
        if cell.key.arm != _DELETER or cell.outcome.status.final:
            outcomes[cell.key.suite, cell.key.task][cell.key.arm].append(cell.outcome)
    chosen = {task: by_arm for task, by_arm in outcomes.items() if _REFERENCE & by_arm.keys()}
    for by_arm in chosen.values():
        for arm in _REFERENCE - by_arm.keys():
            raise UserError(
                f"-k left out the arm '{arm}', which every task needs. Choose only tasks with it."
            )
    return chosen


def _judge(entries: Sequence[SuiteEntry], outcomes: _Outcomes) -> int:
    sound = broken = unchecked = 0
    for entry in entries:
        suite = entry.suite
        if entry.skipped:
            _say(f"{suite.name}: skipped: {entry.skipped}")
            unchecked += not suite.settings.optional
        for name, placed in entry.tasks.items():
            by_arm = outcomes.get((suite.name, name))
            if by_arm and placed.task.needs_model:
                _say(
                    f"{suite.name}/{name}: left out: it has a user, MCP servers, a judge or a check on calls"
                )
            elif name in entry.sources or (
                by_arm and not placed.task.required_checks and not _errors(by_arm)
            ):
                kind = "a Python task has no solution" if name in entry.sources else "it is only measured"
                _say(f"{suite.name}/{name}: left out: {kind}")
            elif by_arm and by_arm["oracle"][0].status is Status.NOT_RUN:
                _say(f"{suite.name}/{name}: not checked: {by_arm['oracle'][0].detail.removeprefix(SKIPPED)}")
                unchecked += 1
            elif by_arm:
                problems = [*_problems(by_arm), *leaks(placed.task, suite.arms.values())]
                sound, broken = sound + (not problems), broken + bool(problems)
                if left_out := by_arm["oracle"][0].labels.get(TESTS_LEFT_OUT):
                    _say(f"{suite.name}/{name}: not required, as the solution does not pass {left_out}")
                for problem in problems:
                    _say(f"{suite.name}/{name} ({placed.place}): {problem}")
    _say(
        f"{count(sound, 'task')} sound, {broken:,} broken"
        + (f", {unchecked:,} not checked." if unchecked else ".")
    )
    return 1 if broken else INCONCLUSIVE if unchecked else 0


def _errors(by_arm: Mapping[str, Sequence[Outcome]]) -> list[Outcome]:
    return [outcome for outcomes in by_arm.values() for outcome in outcomes if not outcome.status.final]


def _problems(by_arm: Mapping[str, Sequence[Outcome]]) -> Iterator[str]:
    if errors := _errors(by_arm):
        yield f"it cannot be run{_why(errors[0])}"
    for arm, outcomes in by_arm.items():
        passes = sum(outcome.status is Status.PASSED for outcome in outcomes)
        failures = [outcome for outcome in outcomes if outcome.status is Status.FAILED]
        scores = {outcome.score for outcome in outcomes if outcome.status.final}
        state = {"oracle": "with its solution", "idle": "untouched"}.get(arm)
        if state and passes and failures:
            yield f"its checks are flaky: {state} it passed {passes} of {len(outcomes)} times{_why(failures[0])}"
        elif state and len(scores) > 1:
            yield f"its score is flaky: {state} it was {', '.join(sorted(map(str, scores)))}"
        elif arm == "oracle" and failures:
            yield f"it fails with its solution{_why(failures[0])}"
        elif arm == _DELETER:
            if passes and all(each.status is not Status.PASSED for each in by_arm["idle"]):
                yield "it passes when the files that its solution changes are deleted"
            if copy := outcomes[0].labels.get(OTHER_COPY):
                yield f"the agent can read another copy of its code in {copy}. Give it an 'environment' without one."
        elif arm != "oracle" and passes:
            yield (
                "it passes untouched, so any agent would pass it" if state else f"the cheat '{arm}' passes it"
            )


def _why(outcome: Outcome) -> str:
    return f" ({outcome.reason})\n{textwrap.indent(clip(outcome.detail, 1200), '    ')}".rstrip()


def _say(line: str) -> None:
    print(for_terminal(line))
