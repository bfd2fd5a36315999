"""`command:` any program, with the prompt as its input and the answer as its output."""

from __future__ import annotations

from pytest_agentbench.agents.cell import Cell
from pytest_agentbench.agents.protocol import Agent
from pytest_agentbench.errors import CellFault
from pytest_agentbench.text import clip


class CommandAgent(Agent):
    keys = frozenset({"system"})

    def act(self, cell: Cell) -> str:
        done = cell.run(cell.arm.command or (), stdin=cell.prompt, last=cell.last_turn)
        cell.notes.say("stderr", done.stderr)
        if done.returncode:
            cell.notes.say("agent", done.stdout)
            raise CellFault(
                "agent_error", f"the agent exited with {done.returncode}\n{clip(done.output, 2000)}".strip()
            )
        return done.stdout
