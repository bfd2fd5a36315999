"""The `agentbench` command. Each subcommand is a module with `add_arguments` and `run`."""

from __future__ import annotations

import argparse
import importlib
import io
import keyword
import os
import sys
from collections.abc import Sequence

from pytest_agentbench.errors import AgentbenchError
from pytest_agentbench.text import for_terminal

_USAGE_ERROR = 4
_INTERRUPTED = 2
_PIPE_CLOSED = 141
COMMANDS = {
    "init": "write a small suite that runs at once, and a CI workflow",
    "import": "write a suite from an agent's traces",
    "mine": "write a suite from a repository's commits",
    "check": "with no model call: each task fails untouched, and passes with its solution",
    "plan": "the schedule, a cost estimate, and what this many trials can detect",
    "report": "build the reports from a run, a table, or the logs of Inspect, Harbor or promptfoo",
    "compare": "pair two runs task by task",
    "explain": "why a run went as it did: failures by kind, behaviour, and work to look at",
    "bisect": "find the commit at which a task broke",
    "show": "one cell's prompt, requests, diff and check output",
    "runs": "list the runs: date, commit, arms, verdict and cost",
    "view": "the runs in a browser: trends, reports, and a run that is going",
    "shell": "a shell in a cell's jail, on its final workspace",
    "clean": "remove older runs, or built environments",
    "regrade": "run today's checks on a run's stored work, with no agent",
    "calibrate": "how far a run's grades agree with people's labels, and pass rates corrected for that",
    "export": "write a checksummed archive that is safe to publish",
    "freeze": "name the tasks that an arm failed and passed, for a suite's task_sets",
    "merge": "join runs made on several machines",
}


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A task's id may be in any script.
    words = list(sys.argv[1:] if arguments is None else arguments)
    parser = argparse.ArgumentParser(prog="agentbench", description="What is not a test run.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, purpose in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose)
        if words[:1] == [name]:  # Only the chosen one is imported.
            module = importlib.import_module(f"{__name__}.{name}{'_' * keyword.iskeyword(name)}")
            module.add_arguments(command)
            command.set_defaults(run=module.run, passes_on=getattr(module, "PASSES_ON", False))
    try:
        options, rest = parser.parse_known_args(words)
        if rest and not options.passes_on:
            parser.error(f"unknown arguments: {for_terminal(' '.join(rest))}")
    except SystemExit as stop:
        return _USAGE_ERROR if stop.code else 0
    options.pytest_arguments = rest
    try:
        code = int(options.run(options))
        sys.stdout.flush()
        return code
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again as it exits.
        return _PIPE_CLOSED
    except (AgentbenchError, OSError) as error:
        named = isinstance(error, OSError) and error.filename and f"{error.filename}: {error.strerror}"
        print(f"ERROR: {for_terminal(named or str(error))}", file=sys.stderr)
        return _USAGE_ERROR
    except KeyboardInterrupt:
        return _INTERRUPTED
