"""`agentbench mine`: a task for each recent commit that makes failing tests pass."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory

from pytest_agentbench.agents.programs import PROGRAMS
from pytest_agentbench.authoring.mining.commits import instruction_files, recent_commits
from pytest_agentbench.authoring.mining.miner import Dropped, Miner
from pytest_agentbench.authoring.mining.prompts import GIVES_FIX, MODEL_WRITTEN, THIN
from pytest_agentbench.authoring.mining.runners import runner_for
from pytest_agentbench.authoring.suite_folder import TASKS, SuiteFolder
from pytest_agentbench.cli.new_suite import filled, pytest_arguments, write_suite
from pytest_agentbench.errors import INCONCLUSIVE, CellFault, Unavailable, UserError, shown_path
from pytest_agentbench.execution.prepare.builds import BuildJail
from pytest_agentbench.gateway import prices
from pytest_agentbench.gateway.routes import missing_key, resolve_route
from pytest_agentbench.jails.choice import JailChoice
from pytest_agentbench.plugin import builtin
from pytest_agentbench.run.own_requests import OwnRequests
from pytest_agentbench.store.hashing import digest
from pytest_agentbench.suite.cache import cache_folder
from pytest_agentbench.suite.discovery import SUITE_FILE
from pytest_agentbench.suite.suites import Suite, read_suite
from pytest_agentbench.text import clip, count, for_terminal

_PRESETS = {
    "claude-code": "anthropic/claude-haiku-4-5",
    "codex": "openai/gpt-5-mini",
    "gemini-cli": "gemini/gemini-2.5-flash",
    "opencode": "openai/gpt-5-mini",
    "pi": "openai/gpt-5-mini",
}
_TAGS = {
    THIN: "a prompt that says too little",
    GIVES_FIX: "a prompt or one of today's instruction files that quotes the fix",
    MODEL_WRITTEN: "a prompt that a model wrote",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "repo", type=Path, nargs="?", default=Path(), metavar="REPO", help="default: this folder"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the suite to write or add to")
    parser.add_argument(
        "--commits", type=int, default=100, metavar="N", help="how many to look at; default: 100"
    )
    parser.add_argument("--build", metavar="CMD", help="installs the dependencies in .venv or node_modules")
    parser.add_argument(
        "--tests", metavar="CMD", help="runs the test {files}, and writes JUnit XML to $JUNIT"
    )
    parser.add_argument(
        "--all-tests", action="store_true", help="hold to all tests, not only the changed files"
    )
    parser.add_argument("--model", metavar="PROVIDER/ID", help="writes each prompt as a bug report")
    parser.add_argument("--budget", type=float, metavar="USD", help="the most that --model may spend")
    parser.add_argument(
        "--jobs", type=int, default=os.cpu_count(), metavar="N", help="default: one for each core"
    )
    parser.add_argument("--jail", metavar="KIND", help="as for pytest")


def run(options: argparse.Namespace) -> int:
    _check(options)
    repo, folder = options.repo.resolve(), SuiteFolder(options.out)
    commits = recent_commits(repo, options.commits)
    if not folder.suite_file.exists():
        _write_suite(folder.path, repo, options)
    suite = read_suite(folder.suite_file.absolute())
    chosen = JailChoice(builtin.pytest_agentbench_jails(), options.jail).choose(suite.settings.jail)
    hidden = (repo, suite.folder, cache_folder())
    with (
        TemporaryDirectory(prefix="agentbench-mine-", ignore_cleanup_errors=True) as scratch,
        ExitStack() as stack,
    ):
        jail = BuildJail(chosen, chosen.kind.prepare(suite.settings.jail, hidden), hidden, Path(scratch))
        ask = options.model and stack.enter_context(_model(suite, options.model, options.budget))
        miner = Miner(repo, jail, options.build, options.tests, options.all_tests, ask)
        dropped = _mine(miner, commits, folder, _shared_keys(suite), options.jobs)
    _tell(folder, len(commits), dropped)
    return 0 if folder.task_ids else INCONCLUSIVE


def _check(options: argparse.Namespace) -> None:
    for name in ("commits", "jobs"):
        if getattr(options, name) < 1:
            raise UserError(f"--{name}={getattr(options, name)}: give 1 or more.")
    if options.model and not 0 < (options.budget or 0) < float("inf"):
        raise UserError("--model needs a budget. Add --budget=USD.")
    if options.tests and "JUNIT" not in options.tests:
        raise UserError(
            "--tests must write JUnit XML to $JUNIT. Put it in single quotes, so that the $ stays."
        )


def _write_suite(folder: Path, repo: Path, options: argparse.Namespace) -> None:
    if not (runner := runner_for(repo, options.build, options.tests)):
        raise UserError("this is no Python or Node project. Say how to run its tests, with --tests.", repo)
    agent = next((name for name in _PRESETS if shutil.which(PROGRAMS[name].executable)), "claude-code")
    files = {name: os.path.relpath(repo / name, folder.resolve()) for name in instruction_files(repo)}
    text = filled(
        "commits.yaml.in",
        agent=agent,
        model=_PRESETS[agent],
        instructions={"files": files},
        environment={key: value for key, value in runner.as_keys().items() if key == "environment" and value},
        repo=os.path.relpath(repo, folder.resolve()),
        tests=runner.command,
    )
    write_suite(folder, {SUITE_FILE: text}, installs=[PROGRAMS[agent].how_to_install])
    if not files:
        print(
            "The repository has no CLAUDE.md or AGENTS.md, so the two arms are the same until you change one."
        )


def _shared_keys(suite: Suite) -> dict[str, object]:
    """Returns what a row need not repeat."""
    environment, datasets = suite.settings.environment, suite.settings.datasets
    return {
        "environment": environment and environment.model_dump(mode="json", exclude_defaults=True),
        "tests": next((each.get("tests") for each in datasets if isinstance(each, dict)), None),
    }


@contextmanager
def _model(suite: Suite, name: str, budget: float) -> Iterator[Callable[[str, str], str]]:
    model = suite.model(name, suite.place())
    if lack := missing_key(model):
        raise Unavailable(lack)
    with OwnRequests() as own:
        try:
            with own.client(resolve_route(name, model), prices.nano(Decimal(str(budget)))) as client:
                yield lambda system, prompt: client.ask(prompt, system=system)
        except CellFault as fault:
            raise UserError(f"the model stopped: {fault.detail}\nRun the command again to go on.") from None
        finally:
            print(f"The model cost {prices.shown(own.journal.spent())}.")


def _mine(
    miner: Miner, commits: Sequence[str], folder: SuiteFolder, shared: Mapping[str, object], jobs: int
) -> Counter[str]:
    """Returns how many commits were dropped for each reason. One that was is tried again under other options."""
    tried_with = digest([miner.build, miner.tests, miner.all_tests])[:6]
    unseen = [
        each for each in commits if folder.seen.keys().isdisjoint((each[:8], f"{each[:8]} {tried_with}"))
    ]
    dropped = Counter(
        folder.seen.get(f"{each[:8]} {tried_with}", "") for each in commits if each[:8] not in folder.seen
    )
    pool = ThreadPoolExecutor(jobs)
    try:
        futures = [pool.submit(miner.row_of, commit) for commit in unseen]
        for number, (commit, future) in enumerate(
            zip(unseen, futures, strict=True), len(commits) - len(unseen) + 1
        ):
            try:
                row = future.result()
            except Dropped as drop:
                said = f"dropped: {drop.why}"
                if drop.output and not dropped[drop.why]:
                    said += "\n" + textwrap.indent(clip(drop.output, 1500), "    ")
                dropped[drop.why] += 1
                if drop.for_good:
                    folder.note(f"{commit[:8]} {tried_with}", drop.why)
            else:
                folder.add({key: value for key, value in row.items() if shared.get(key, ...) != value})
                said = "a task"
            print(for_terminal(f"[{number}/{len(commits)}] {commit[:8]} {said}"), file=sys.stderr, flush=True)
    except KeyboardInterrupt:
        print("Stopping once the running tests and builds end. Run it again to go on.", file=sys.stderr)
        raise
    finally:
        miner.stopping.set()
        pool.shutdown(cancel_futures=True)
    del dropped[""]
    return dropped


def _tell(folder: SuiteFolder, commits: int, dropped: Counter[str]) -> None:
    print(
        f"Of {count(commits, 'commit')}, {dropped.total():,} gave no task. Added {count(folder.added, 'task')},"
        f" which makes {len(folder.task_ids):,}."
    )
    for why, number in dropped.most_common():
        print(for_terminal(f"{number:6,}  {why}"))
    tags = Counter(
        tag for row in folder.rows() if isinstance(own := row.get("tags"), list) for tag in map(str, own)
    )
    for tag in filter(tags.get, _TAGS):
        print(f"{count(tags[tag], 'task')} tagged {tag}, for {_TAGS[tag]}.")
    if folder.task_ids:
        name = pytest_arguments(folder.path)
        print(f"Read the prompts in {shown_path(folder.path / TASKS)}. Then:\n")
        print(f"    agentbench check {name}\n    pytest {name} --budget=20")
