"""The agent's part of a cell: its turns, its clock and how it ended."""

from __future__ import annotations

import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext

from pytest_agentbench.agents.cell import PROMPT_FILE, Cell
from pytest_agentbench.agents.protocol import Agent
from pytest_agentbench.checks.reasoning import without_reasoning
from pytest_agentbench.errors import CellFault
from pytest_agentbench.execution.clock import AgentClock
from pytest_agentbench.execution.faults import Ending, Phase, fault_of
from pytest_agentbench.execution.file_watch import FileWatch
from pytest_agentbench.execution.users import Turn, User
from pytest_agentbench.llm.transcript import Transcript
from pytest_agentbench.store.records import Fault


class AgentRun:
    def __init__(self, clock: AgentClock, before_first_turn: Callable[[], None]) -> None:
        self.clock = clock
        self.fault: Fault | None = None
        self.interrupted = False
        """Whether the last turn ended in an exception that is no `CellFault`."""
        self.cancelled = False
        """Whether an async test stopped waiting for a turn."""
        self.unawaited = 0
        """Calls of `arun` that have not begun."""
        self._before_first_turn = before_first_turn

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Runs the clock, and keeps the first fault. An inner turn joins the outer one."""
        if self.clock.running:
            yield
            return
        if not self.clock.started:
            self._before_first_turn()
        self.clock.start()
        self.interrupted = False
        try:
            yield
        except CellFault as error:
            self.fault = self.fault or fault_of(Phase.AGENT, error)
            raise
        except BaseException:
            self.interrupted = True
            raise
        finally:
            self.clock.stop()

    def converse(self, user: User, ask: Callable[[str], object]) -> list[str]:
        """The answers. `ask` is the `agent` fixture's `run`, which a `conftest.py` may have replaced."""
        turns: list[Turn] = []
        while (prompt := user.next(turns)) is not None:
            try:
                with self.turn():
                    turns.append(Turn(prompt, str(ask(prompt) or "")))
            except CellFault:
                if self.fault is None:
                    raise
                break
        return [turn.answer for turn in turns]


class AgentHandle:
    """The arm's agent, in this cell: what the `agent` fixture gives. `cell` is what the agent sees."""

    def __init__(
        self,
        agent: Agent,
        cell: Cell,
        run: AgentRun,
        stops_after: Callable[[int], bool],
        update_notes: Callable[[], None],
        watch: FileWatch | None,
    ) -> None:
        self._watch = watch
        self._agent, self._run, self._stops_after = agent, run, stops_after
        self._update_notes = update_notes
        self.cell = cell

    @property
    def transcript(self) -> Transcript:
        """The agent's conversation so far, with its tool calls and their results."""
        self._update_notes()
        return Transcript.of(self.cell.notes.transcript)

    def run(self, prompt: str) -> str:
        """Gives the agent one turn, and returns its answer. Later calls go on with the same conversation.

        Raises `CellFault` if the agent times out or crashes. The cell has then failed, even if that is caught.
        """
        __tracebackhide__ = True
        self._give(prompt)
        with self._run.turn():
            answer = self._act()
        return self._take(answer)

    def arun(self, prompt: str) -> Coroutine[None, None, str]:
        """`run` for an async test: other tasks go on meanwhile. Cancelling it ends the cell as a `timeout`."""
        self._run.unawaited += 1
        return self._arun(prompt)

    async def _arun(self, prompt: str) -> str:
        __tracebackhide__ = True
        import anyio

        self._run.unawaited -= 1
        if self._run.clock.running:
            raise CellFault(
                "check_error", "an agent takes one turn at a time. Await each arun before the next."
            )
        self._give(prompt)
        try:
            with self._run.turn():
                answer = await anyio.to_thread.run_sync(self._act, abandon_on_cancel=True)
        except anyio.get_cancelled_exc_class():
            self._run.interrupted, self._run.cancelled = False, True
            self.cell.jail.close()
            raise
        return self._take(answer)

    def _give(self, prompt: str) -> None:
        cell = self.cell
        (cell.jail.spec.inbox / PROMPT_FILE).write_bytes(prompt.encode(errors="replace"))
        cell.prompt, cell.turn = prompt, cell.turn + 1
        cell.last_turn = self._stops_after(cell.turn)
        if cell.turn > 1:
            self._update_notes()
        cell.notes.say("user", prompt)

    def _act(self) -> str:
        with self._run.clock.limiting(self.cell), self._watch.watching() if self._watch else nullcontext():
            return self._act_in_thread() if self._agent.runs_on_host else self._agent.act(self.cell)

    def _take(self, answer: str) -> str:
        self._update_notes()
        self.cell.notes.say("agent", answer)
        self.cell.history += [
            {"role": "user", "content": self.cell.prompt},
            {"role": "assistant", "content": answer},
        ]
        if self.cell.last_turn:
            self.cell.jail.stop()
        return without_reasoning(answer)

    def _act_in_thread(self) -> str:
        answer: Future[str] = Future()

        def act() -> None:
            try:
                answer.set_result(self._agent.act(self.cell))
            except BaseException as error:
                answer.set_exception(error)

        ended, limit = threading.Event(), self.cell.time_limit
        answer.add_done_callback(lambda _: ended.set())
        left = self.cell.seconds_left
        threading.Thread(target=act, daemon=True).start()
        with limit.interrupting(ended.set):
            ended.wait(None if limit.is_watched else left)
        if not answer.done():
            self.cell.jail.close()
            raise self.cell.timed_out()
        if isinstance(error := answer.exception(), Exception) and not isinstance(error, CellFault):
            fault = fault_of(Phase.AGENT, error, Ending.CRASH)
            raise CellFault(fault.reason, fault.detail)
        return answer.result()
