"""Asks a model outside of any run, through a real gateway, and so under a budget."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from pytest_agentbench.agents.client import ModelAccess, ModelClient
from pytest_agentbench.agents.notes import Notes
from pytest_agentbench.agents.time_limit import TimeLimit
from pytest_agentbench.errors import CellFault
from pytest_agentbench.gateway.access import Grant
from pytest_agentbench.gateway.routes import Route, preferred_api, secrets_of
from pytest_agentbench.gateway.server import Gateway
from pytest_agentbench.llm.apis import APIS
from pytest_agentbench.llm.apis.api import Api
from pytest_agentbench.redaction import Redactor
from pytest_agentbench.store.journal import Journal
from pytest_agentbench.store.records import CellKey, RunInfo
from pytest_agentbench.suite.arms import MAIN_ROLE


@dataclass
class _Caller:
    access: Mapping[str, ModelAccess]
    notes: Notes = field(default_factory=Notes)
    time_limit: TimeLimit = field(default_factory=TimeLimit)

    def timed_out(self) -> CellFault:
        return CellFault("timeout", "")


class _Client(ModelClient):
    apis: tuple[str, ...] = ()

    def _api(self, *, responses: bool) -> Api:
        route = self._access.route
        spoken = (
            api for name in self.apis for api in APIS if api.name == name and api.vendor.name in route.wires
        )
        return next(spoken, preferred_api(route, responses=responses))


class OwnRequests(ExitStack):
    """All of its clients share one journal, which goes when it is closed."""

    attempt = 0
    """The journal's number for the latest client."""

    def __enter__(self) -> Self:
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.journal = self.enter_context(Journal.create(self._folder / "journal", RunInfo()))
        return self

    @contextmanager
    def client(self, route: Route, budget: int | None, apis: tuple[str, ...] = ()) -> Iterator[ModelClient]:
        """Each has a gateway of its own, since one model's bad key would stop the others."""
        self.attempt += 1
        redactor, socket = Redactor(secrets_of([route.model])), self._folder / "gateway"
        with Gateway(
            self.journal, budget=budget, socket_path=socket, redactor=redactor, on_stop=lambda _: None
        ) as gateway:
            keys = gateway.grant(
                Grant(self.attempt, CellKey("", "own", "", 1), 0, {MAIN_ROLE: route}, self._folder)
            )
            client = _Client(_Caller({MAIN_ROLE: ModelAccess(route, keys[MAIN_ROLE], socket)}), MAIN_ROLE)
            client.apis = apis
            yield client
            gateway.revoke(self.attempt)
