"""Our options. Each has a prefixed form and an ini key, and a short form unless another plugin owns that."""

from __future__ import annotations

from typing import Any

import pytest

TAKEN = pytest.StashKey[list[str]]()
"""Short forms that were given, and went to another plugin."""
MODE_PLUGIN = "agentbench-mode"
"""The name under which a command that drives the session registers its `Mode`."""

OPTIONS: dict[str, dict[str, Any]] = {
    "arms": {
        "metavar": "A,B",
        "help": "the arms to run, the control first: a name, a matrix, a glob, ARM@MODEL, or ARM:REF at a git commit",
    },
    "trials": {
        "metavar": "N",
        "help": "repeats of each task under each arm, or auto: until the gates are settled",
    },
    "seed": {"metavar": "N", "help": "fixes the order of cells and each cell's seed (default: 0)"},
    "budget": {"metavar": "USD", "help": "the most that the run may spend, over all workers and resumes"},
    "gate": {"metavar": "EXPR", "action": "append", "help": "adds a gate, such as 'B.pass_rate >= 0.8'"},
    "baseline": {"metavar": "DIR", "help": "an earlier run that gates and the report compare against"},
    "run-dir": {"metavar": "DIR", "help": "where the run goes (default: a new folder in .agentbench/runs)"},
    "resume": {"action": "store_true", "help": "run only what has no result yet, or ended in error"},
    "stop-early": {"action": "store_true", "help": "stop once the comparison and the gates are settled"},
    "reuse": {
        "metavar": "DIR",
        "nargs": "?",
        "const": "true",
        "help": "take results from the earlier runs in --reuse=DIR (default: .agentbench/runs)",
    },
    "confirm": {
        "action": "store_true",
        "help": "run each task once, run surprising failures again, and name the tasks that broke",
    },
    "replay": {
        "metavar": "RUN",
        "help": "answer model requests from that run's recording, with no key and no cost",
    },
    "skip-other-gates": {
        "action": "store_true",
        "help": "skip a suite's gates on arms that --arms leaves out",
    },
    "jail": {"metavar": "KIND", "help": "auto, bubblewrap, docker or none"},
    "jobs": {"metavar": "N", "help": "run N cells at once, in light processes forked after collection"},
    "shard": {"metavar": "I/N", "help": "run the I-th of N parts, to be joined by `agentbench merge`"},
}
_INI_TYPES: dict[object, Any] = {"append": "linelist", "store_true": "bool", None: "string"}


def key_of(name: str) -> str:
    """Both the ini key and the parsed option's attribute."""
    return f"agentbench_{name.replace('-', '_')}"


def add_prefixed(parser: pytest.Parser) -> None:
    group = parser.getgroup("agentbench", "benchmarks of AI agents")
    for name, details in OPTIONS.items():
        group.addoption(f"--agentbench-{name}", dest=key_of(name), **details)
        parser.addini(
            key_of(name), f"default for --agentbench-{name}", type=_INI_TYPES[details.get("action")]
        )


def add_short(parser: pytest.Parser, config: pytest.Config, args: list[str]) -> None:
    """Runs after other plugins and the first conftests have added theirs."""
    # Else `--reuse suites/` would take the suites for its folder.
    args[:] = [
        f"{word}=true"
        if word == "--agentbench-reuse" or (word == "--reuse" and _is_free(parser, word))
        else word
        for word in args
    ]
    given = {word.partition("=")[0] for word in args}
    taken = config.stash[TAKEN] = []
    for name, details in OPTIONS.items():
        flag = f"--{name}"
        if given.isdisjoint((flag, "-h", "--help")):
            continue
        if _is_free(parser, flag):
            short = details | {"help": f"short for --agentbench-{name}"}
            parser.getgroup("agentbench").addoption(flag, dest=key_of(name), **short)
        else:
            taken.append(name)


def _is_free(parser: pytest.Parser, flag: str) -> bool:
    try:
        return flag in parser.parse_known_and_unknown_args([flag])[1]
    except pytest.UsageError:
        return False
