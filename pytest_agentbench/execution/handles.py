"""What the `agent` and `ledger` fixtures give to a test."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING

from pytest_agentbench.agents.cell import PROMPT_FILE, Cell
from pytest_agentbench.agents.protocol import Agent
from pytest_agentbench.errors import CellFault
from pytest_agentbench.store.records import NANO, Request

if TYPE_CHECKING:
    from pytest_agentbench.execution.attempt import Attempt


class AgentHandle:
    """The arm's agent, in this cell."""

    def __init__(self, agent: Agent, cell: Cell, attempt: Attempt) -> None:
        self._agent = agent
        self._attempt = attempt
        self.cell = cell

    def run(self, prompt: str) -> str:
        """Gives the agent one turn, and returns its answer. Later calls go on with the same conversation.

        Raises `CellFault` if the agent times out or crashes. The cell has then failed, even if that is caught.
        """
        __tracebackhide__ = True
        cell = self.cell
        cell.prompt, cell.turn = prompt, cell.turn + 1
        cell.last_turn = self._attempt.stops_after(cell.turn)
        cell.notes.say("user", prompt)
        (cell.jail.spec.inbox / PROMPT_FILE).write_bytes(prompt.encode(errors="replace"))
        with self._attempt.working() as seconds_used:
            cell.deadline = time.monotonic() + cell.task.timeout - seconds_used
            answer = self._in_thread() if self._agent.runs_on_host else self._agent.act(cell)
        cell.notes.say("agent", answer)
        if cell.last_turn:
            cell.jail.stop()
        return answer

    def _in_thread(self) -> str:
        answer: Future[str] = Future()

        def act() -> None:
            try:
                answer.set_result(self._agent.act(self.cell))
            except BaseException as error:
                answer.set_exception(error)

        thread = threading.Thread(target=act, daemon=True)
        thread.start()
        thread.join(self.cell.seconds_left)
        if not answer.done():
            self.cell.jail.close()
            raise self.cell.timed_out()
        if isinstance(error := answer.exception(), Exception) and not isinstance(error, CellFault):
            raise CellFault("agent_error", repr(error))
        return answer.result()


class Ledger:
    """What this cell has used so far, as the gateway counted it."""

    def __init__(self, read: Callable[[], list[Request]]) -> None:
        self._read = read

    @property
    def requests(self) -> list[Request]:
        return self._read()

    @property
    def cost_usd(self) -> float:
        """A request whose cost is not known counts with its reservation, so this is never too low."""
        return sum(request.spent for request in self.requests) / NANO

    @property
    def tokens(self) -> int | None:
        """None if a provider did not say."""
        counts = [
            request.trace.tokens.total
            for request in self.requests
            if request.cost != 0 or request.trace.finished
        ]
        return None if None in counts else sum(count or 0 for count in counts)
