"""`command:` any program, with the prompt as its input and the answer as its output."""

from __future__ import annotations

import json

from pytest_agentbench.agents.cell import Cell
from pytest_agentbench.agents.protocol import Agent
from pytest_agentbench.errors import CellFault
from pytest_agentbench.jails.protocol import INBOX
from pytest_agentbench.text import clip

_HISTORY_FILE = "history.json"


class CommandAgent(Agent):
    keys = frozenset({"system", "mcp"})

    def act(self, cell: Cell) -> str:
        history = cell.state.setdefault("history", [])
        (cell.jail.spec.inbox / _HISTORY_FILE).write_text(json.dumps(history))
        env = {"AGENTBENCH_HISTORY_FILE": f"{INBOX}/{_HISTORY_FILE}", **cell.arm.env}
        done = cell.run(cell.arm.command or (), stdin=cell.prompt, env=env, last=cell.last_turn)
        cell.notes.say("stderr", done.stderr)
        if done.returncode:
            cell.notes.say("agent", done.stdout)
            raise CellFault(
                "agent_error", f"the agent exited with {done.returncode}\n{clip(done.output, 2000)}".strip()
            )
        history += [{"role": "user", "content": cell.prompt}, {"role": "assistant", "content": done.stdout}]
        return done.stdout
