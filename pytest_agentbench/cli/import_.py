"""`agentbench import`: a task for each user turn in an agent's traces."""

from __future__ import annotations

import argparse
from pathlib import Path

from pytest_agentbench.authoring.from_traces import TraceImport
from pytest_agentbench.authoring.suite_folder import TASKS, SuiteFolder
from pytest_agentbench.cli.new_suite import (
    add_agent_arguments,
    filled,
    own_arm,
    pytest_arguments,
    write_suite,
)
from pytest_agentbench.errors import UserError, shown_path
from pytest_agentbench.suite.discovery import SUITE_FILE
from pytest_agentbench.text import count, for_terminal, listed

_MODEL = "openai/gpt-5-mini"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        type=Path,
        nargs="+",
        metavar="FILE",
        help="from OpenTelemetry, Langfuse, LangSmith or a chat log",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the suite to write or add to")
    add_agent_arguments(parser.add_mutually_exclusive_group())
    parser.add_argument(
        "--model",
        default=_MODEL,
        metavar="PROVIDER/ID",
        help=f"the agent's, and the judge; default: {_MODEL}",
    )
    parser.add_argument("--sample", type=int, metavar="N", help="take only this many turns, at random")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="which sample; default: 0")


def run(options: argparse.Namespace) -> int:
    if options.sample is not None and options.sample < 1:
        raise UserError(f"--sample={options.sample}: give 1 or more.")
    arm, folder, found = own_arm(options, options.out), SuiteFolder(options.out), TraceImport(options.files)
    for row in found.rows(options.sample, options.seed):
        if row["id"] not in folder.seen:
            folder.add(row)
    _tell(found, folder)
    if not folder.task_ids:
        raise UserError("the traces gave no task, so no suite was written.")
    if not folder.suite_file.exists():
        text = filled("traces.yaml.in", arm=arm or {"agent": "chat"}, model=options.model)
        write_suite(folder.path, {SUITE_FILE: text}, installs=())
        if not arm:
            print("Its arm is a bare model. Put your agent there, or import anew with --agent or --command.")
    print(
        f"A recording is not known to be right: read {shown_path(folder.path / TASKS)}, and mend or delete rows."
        f" Then run it:\n\n    pytest {pytest_arguments(folder.path)} --budget=2"
    )
    return 0


def _tell(found: TraceImport, folder: SuiteFolder) -> None:
    lines = [
        f"Read {count(found.turns, 'user turn')} in {count(found.conversations, 'conversation')}"
        + f", and merged {count(found.repeats, 'repeat')}" * bool(found.repeats)
        + f". Added {count(folder.added, 'task')}, which makes {len(folder.task_ids):,}."
    ]
    for (kind, cause), number in found.skipped.counts.most_common():
        lines.append(
            f"Skipped {count(number, kind)}, first at {found.skipped.first_places[kind, cause]}: {cause}."
        )
    for kind, names in found.remarks.items():
        if kept := [name for name in names if name in folder.task_ids]:
            state = "were redacted" if kind == "secrets" else "remain"
            lines.append(f"{kind.capitalize()} {state} in {count(len(kept), 'task')}: {listed(kept, 5)}.")
    print(for_terminal("\n".join(lines)))
