"""`agentbench check`: runs each task under `oracle` and `idle`, and names those that cannot be trusted."""

from __future__ import annotations

import argparse
import tempfile
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pytest_agentbench.cli.session import run_pytest, was_interrupted
from pytest_agentbench.errors import INCONCLUSIVE, UserError
from pytest_agentbench.execution.prepare.leaks import leaks
from pytest_agentbench.plugin.suite_registry import SuiteEntry
from pytest_agentbench.store.evidence import JOURNAL
from pytest_agentbench.store.records import SKIPPED, Outcome, Status
from pytest_agentbench.store.results import Results, read_results
from pytest_agentbench.suite.discovery import SUITE_FILE
from pytest_agentbench.text import clip, count, for_terminal

PASSES_ON = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("suite", metavar="SUITE", help="a suite, a folder of suites, or one task's folder")
    parser.add_argument(
        "--cheats", metavar="SUITE", type=Path, help="also try that suite's arms; none may pass"
    )
    parser.epilog = "Other options go to pytest: -k, -m, --jail, --jobs, and --trials (default: 3)."


def run(options: argparse.Namespace) -> int:
    arguments = [options.suite, "--agentbench-mode=check", "--dist=no", *options.pytest_arguments]
    if options.cheats:
        cheats = options.cheats / SUITE_FILE if options.cheats.is_dir() else options.cheats
        arguments.append(f"--agentbench-cheats={cheats.absolute()}")
    with tempfile.TemporaryDirectory(prefix="agentbench-check-") as folder:
        session = run_pytest([*arguments, f"--agentbench-run-dir={folder}", "-n0", "--maxfail=0"], quiet=True)
        if was_interrupted(session) or session.collection is None:
            return session.code
        entries = list(session.collection.registry.entries.values())
        ran = Path(folder, JOURNAL).exists()
        if not ran and not any(entry.sources for entry in entries):
            raise UserError("no task was chosen. Check the path, -k and -m.", options.suite)
        return _judge(entries, read_results(Path(folder)) if ran else None)


def _judge(entries: Sequence[SuiteEntry], results: Results | None) -> int:
    outcomes: dict[tuple[str, str], dict[str, list[Outcome]]] = defaultdict(lambda: defaultdict(list))
    for cell in results.cells if results else ():
        outcomes[cell.key.suite, cell.key.task][cell.key.arm].append(cell.outcome)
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
            elif name in entry.sources or (by_arm and not placed.task.checks and not _errors(by_arm)):
                kind = "a Python task has no solution" if name in entry.sources else "it is only measured"
                _say(f"{suite.name}/{name}: left out: {kind}")
            elif by_arm and by_arm["oracle"][0].status is Status.NOT_RUN:
                _say(f"{suite.name}/{name}: not checked: {by_arm['oracle'][0].detail.removeprefix(SKIPPED)}")
                unchecked += 1
            elif by_arm:
                problems = [*_problems(by_arm), *leaks(placed.task, suite.arms.values())]
                sound, broken = sound + (not problems), broken + bool(problems)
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
        elif arm != "oracle" and passes:
            yield (
                "it passes untouched, so any agent would pass it" if state else f"the cheat '{arm}' passes it"
            )


def _why(outcome: Outcome) -> str:
    return f" ({outcome.reason})\n{textwrap.indent(clip(outcome.detail, 1200), '    ')}".rstrip()


def _say(line: str) -> None:
    print(for_terminal(line))
