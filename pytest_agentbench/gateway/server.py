"""The gateway as the rest of the run sees it."""

from __future__ import annotations

import socket
from collections.abc import Callable, Iterable
from pathlib import Path

from pytest_agentbench import unix_sockets
from pytest_agentbench.gateway.access import Grant, SessionResult, SessionStatus
from pytest_agentbench.gateway.background import BackgroundServer
from pytest_agentbench.gateway.budget import Budget
from pytest_agentbench.gateway.handler import Handler
from pytest_agentbench.gateway.routes import provider_of
from pytest_agentbench.gateway.transfer import LARGEST_BODY
from pytest_agentbench.llm.transcript import TranscriptEntry
from pytest_agentbench.redaction import Redactor
from pytest_agentbench.store.journal import Journal
from pytest_agentbench.store.ledger import BudgetLedger
from pytest_agentbench.store.records import Purpose

GRACE_SECONDS = 10.0


class Gateway:
    """Serves on a Unix socket while it is entered. Its methods may be called from any thread.

    `on_stop` gets one sentence when no further request should be made, and `on_wait` one now and then while
    requests wait. Both are called on the gateway's own thread, so they must not call `grant` or `revoke`.
    """

    def __init__(
        self,
        journal: Journal,
        *,
        budget: int | None,
        socket_path: Path,
        redactor: Redactor,
        on_stop: Callable[[str], None],
        on_wait: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.socket_path = socket_path
        self._budget = Budget(BudgetLedger(journal, budget), on_stop)
        self._handler = Handler(self._budget, redactor, on_wait)

    def __enter__(self) -> Gateway:
        listener = socket.socket(socket.AF_UNIX)
        try:
            unix_sockets.bind(listener, self.socket_path)
        except OSError:
            listener.close()
            raise
        self._server = BackgroundServer(self._handler.handle, listener, LARGEST_BODY)
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._server.call(self._handler.close())
        finally:
            self._server.close()
            self.socket_path.unlink(missing_ok=True)

    def grant(self, grant: Grant) -> dict[str, str]:
        """A key for each role, good for this attempt only."""
        for route in () if grant.replay else grant.routes.values():
            provider_of(route).prepare()
        return self._server.call(self._handler.grant(grant))

    def let_in(self, attempt: int, has_waited: bool = False) -> bool:
        """Whether the attempt's models have room for its agent. If so, that room is now its own."""
        return self._server.call(self._handler.let_in(attempt, has_waited))

    def status(self, attempt: int) -> SessionStatus:
        return self._server.call(self._handler.status(attempt))

    def take_transcript(self, attempt: int) -> list[TranscriptEntry]:
        """What the attempt has said to its models and they to it, since the last call."""
        return self._server.call(self._handler.take_transcript(attempt))

    def offered_tools(self, attempt: int) -> list[str]:
        return self._server.call(self._handler.offered_tools(attempt))

    def revoke(
        self, attempt: int, purpose: Purpose = "agent", *, grace: float = GRACE_SECONDS
    ) -> SessionResult:
        """Kills the attempt's keys. Replies still coming have `grace` seconds before they are held."""
        return self._server.call(self._handler.revoke(attempt, purpose, grace))

    def out_of_money(self, names: Iterable[str] = ()) -> bool:
        """Whether the run's cap, or the cap of one of these models, has refused a request."""
        return self._budget.out_of_money(names)
