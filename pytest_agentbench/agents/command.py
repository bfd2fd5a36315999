"""`command:` any program, with the prompt as its input and the answer as its output."""

from __future__ import annotations

import json
import re

from pytest_agentbench.agents.cell import Cell
from pytest_agentbench.agents.protocol import Agent
from pytest_agentbench.errors import CellFault
from pytest_agentbench.jails.protocol import INBOX, Completed
from pytest_agentbench.text import clip

_HISTORY_FILE = "history.json"
_MISSING = re.compile(
    r"(?:No module named|Cannot find (?:package|module)) '([^'/.][^']*)'|: ([\w-]+): not found"
)


class CommandAgent(Agent):
    keys = frozenset({"system", "mcp"})
    takes_history = True

    def act(self, cell: Cell) -> str:
        (cell.jail.spec.inbox / _HISTORY_FILE).write_text(json.dumps(cell.history))
        env = {"AGENTBENCH_HISTORY_FILE": f"{INBOX}/{_HISTORY_FILE}", **cell.arm.env}
        return answer_of(
            cell, cell.run(cell.arm.command or (), stdin=cell.prompt, env=env, last=cell.last_turn)
        )


def answer_of(cell: Cell, done: Completed) -> str:
    """Returns what a program printed in this turn."""
    cell.notes.say("stderr", done.stderr)
    if done.returncode:
        cell.notes.say("agent", done.stdout)
        said = (
            f"the agent exited with {done.returncode}{_advice(cell, done.stderr)}\n{clip(done.output, 2000)}"
        )
        raise CellFault("agent_error", said.strip())
    return done.stdout


def _advice(cell: Cell, stderr: str) -> str:
    if not (found := _MISSING.search(stderr)):
        return ""
    if cell.arm.environment:
        return f": '{found[1] or found[2]}' is neither in its project nor in its 'environment'"
    if cell.arm.shows_project or found[1]:
        return f": it needs '{found[1] or found[2]}'. Give the arm an 'environment' that installs it"
    return ""
