"""Each attempt's access to models. The gateway is started when the first attempt needs it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_agentbench.gateway.access import Grant, Replay, SessionResult, SessionStatus
from pytest_agentbench.gateway.routes import secrets_of
from pytest_agentbench.llm.transcript import TranscriptEntry
from pytest_agentbench.redaction import Redactor
from pytest_agentbench.run.halt import Halt
from pytest_agentbench.run.messages import ArmAccess, SuitePlan
from pytest_agentbench.store.evidence import evidence_path
from pytest_agentbench.store.journal import Journal
from pytest_agentbench.store.recordings import Recordings, recorded_seed
from pytest_agentbench.store.records import CellKey, Fault, Purpose, Request

if TYPE_CHECKING:
    from pytest_agentbench.gateway.server import Gateway

GATEWAY_SOCKET = "gateway"


@dataclass
class _Session:
    key: CellKey
    suite: SuitePlan
    seed: int
    replay: Replay | None
    granted: set[Purpose] = field(default_factory=set)
    of_agent: SessionResult | None = None


class ModelSessions:
    def __init__(
        self, journal: Journal, folder: Path, scratch: Path, recordings: Recordings | None, halt: Halt
    ) -> None:
        self._journal, self._folder, self._socket = journal, folder, scratch / GATEWAY_SOCKET
        self._recordings, self._halt = recordings, halt
        self._sessions: dict[int, _Session] = {}
        self._redactor, self._exit, self._lock = Redactor(), ExitStack(), threading.RLock()
        self._gateway: Gateway | None = None
        self.on_wait: Callable[[str], None] = lambda _: None

    def hide_keys_of(self, suite: SuitePlan) -> None:
        for key in secrets_of(route.model for route in suite.routes):
            self._redactor.add(key)

    def open(self, attempt: int, key: CellKey, suite: SuitePlan, seed: int) -> int:
        """Returns the attempt's seed: this one, or in a replay the recorded one."""
        replay = None
        if self._recordings:
            fingerprint = next(arm.hash for arm in suite.info.arms if arm.name == key.arm)
            files = self._recordings.files(key, fingerprint)
            replay = Replay(files, (*suite.access[key.arm].varies, *suite.varies))
            seed = recorded if files and (recorded := recorded_seed(files[0])) is not None else seed
        self._sessions[attempt] = _Session(key, suite, seed, replay)
        return seed

    def grant(self, attempt: int, purpose: Purpose) -> Mapping[str, str]:
        """Returns gateway keys: the agent's by role, and those of judges and the simulated user by model."""
        with self._lock:
            if (session := self._sessions.get(attempt)) is None:
                return {}
            access = session.suite.access[session.key.arm]
            if purpose != "agent":
                access = ArmAccess(session.suite.side_routes, secrets=access.secrets)
            if not access.routes:
                return {}
            session.granted.add(purpose)
            evidence = self._folder / evidence_path(session.key, attempt)
            limits = (access.budget, access.max_requests, access.secrets)
            return self._started().grant(
                Grant(
                    attempt,
                    session.key,
                    session.seed,
                    access.routes,
                    evidence,
                    *limits,
                    purpose,
                    session.replay,
                )
            )

    def revoke(self, attempt: int, purpose: Purpose = "agent") -> Fault | None:
        """Ends the attempt's access to models. A fault that the gateway saw overrides what the agent did."""
        session = self._sessions.get(attempt)
        if not (session and purpose in session.granted and self._gateway):
            return None
        session.granted.discard(purpose)
        verdict = self._gateway.revoke(attempt, purpose)
        if purpose == "agent":
            session.of_agent = verdict
        return verdict.fault

    def end(self, attempt: int) -> SessionResult | None:
        """Revokes all that is left. Returns how the agent's session had ended by the time its work was stored."""
        if (session := self._sessions.get(attempt)) is None:
            return None
        result = session.of_agent
        for purpose in list(session.granted):
            self.revoke(attempt, purpose)
        with self._lock:
            self._sessions.pop(attempt, None)
        return result

    def let_in(self, attempt: int, has_waited: bool) -> bool:
        return (
            self._halt.outcome is not None
            or self._gateway is None
            or self._gateway.let_in(attempt, has_waited)
        )

    def status(self, attempt: int) -> SessionStatus:
        return self._gateway.status(attempt) if self._gateway else SessionStatus()

    def take_transcript(self, attempt: int) -> list[TranscriptEntry]:
        return self._gateway.take_transcript(attempt) if self._gateway else []

    def offered_tools(self, attempt: int) -> list[str]:
        return self._gateway.offered_tools(attempt) if self._gateway else []

    def requests(self, attempt: int) -> list[Request]:
        return [request for request in self._journal.requests(attempt) if request.trace.purpose == "agent"]

    def out_of_money(self, suite: SuitePlan) -> bool:
        models = [route.name for route in suite.routes]
        return bool(models and self._gateway and self._gateway.out_of_money(models))

    def close(self) -> None:
        self._exit.close()

    def _started(self) -> Gateway:
        from pytest_agentbench.gateway.server import Gateway

        self._gateway = self._gateway or self._exit.enter_context(
            Gateway(
                self._journal,
                budget=self._journal.run().budget,
                socket_path=self._socket,
                redactor=self._redactor,
                on_stop=self._halt.stop,
                on_wait=lambda sentence: self.on_wait(sentence),
            )
        )
        return self._gateway
