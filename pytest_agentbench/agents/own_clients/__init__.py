"""Leads the clients that a Python arm makes for itself to the gateway, and keeps real keys from them."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path

from pytest_agentbench.agents.cell import Cell
from pytest_agentbench.agents.own_clients.entrance import HOST, entrance
from pytest_agentbench.agents.own_clients.stale_globals import StaleGlobals
from pytest_agentbench.gateway.providers import USUAL_KEY_VARIABLES
from pytest_agentbench.gateway.routes import Route, provider_of
from pytest_agentbench.llm.apis import VENDORS
from pytest_agentbench.redaction import SHORTEST_SECRET
from pytest_agentbench.suite.arms import MAIN_ROLE
from pytest_agentbench.suite.host_variables import host_variable, replaced_variables

_OTHER_ADDRESSES = {
    **dict.fromkeys(("ANTHROPIC_API_BASE", "GOOGLE_VERTEX_BASE_URL"), ""),
    **dict.fromkeys(("OPENROUTER_API_BASE", "OPENROUTER_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL"), "/v1"),
    "GEMINI_API_BASE": "/v1beta",
}
"""Frameworks and the clouds' clients read these. Each has the path that they expect."""


class OwnClients:
    """An arm with no model keeps the host's variables, and has an unknown cost."""

    def __init__(self, routes: Mapping[str, Route], key_variables: Collection[str]) -> None:
        self._routes, self._key_variables = routes, {*key_variables, *USUAL_KEY_VARIABLES}
        self._globals = StaleGlobals(())
        self._turn = ExitStack()

    def importing(self) -> AbstractContextManager[None]:
        return replaced_variables(self._variables(entrance().import_port)) if self._routes else nullcontext()

    def watch(self, files: Collection[Path]) -> None:
        """Takes the files of the arm's modules."""
        self._globals = StaleGlobals(files)

    def renew(self) -> bool:
        """Makes anew the clients that others have made. Returns whether all of the arm's now lead to the gateway."""
        stale = (
            self._real_keys() if self._routes else [entrance().key] if entrance.cache_info().currsize else []
        )
        with self.importing():
            return self._globals.renew(stale) or not self._routes

    @contextmanager
    def running(self, cell: Cell) -> Iterator[None]:
        with ExitStack() as turn:
            self._turn, cell.time_limit.thread = turn, threading.get_native_id()
            turn.enter_context(self._globals.replaced())
            if self._routes:
                access = cell.access.get(MAIN_ROLE) or next(iter(cell.access.values()))
                known = filter(None, (*self._real_keys(), host_variable("AWS_ACCESS_KEY_ID")))
                turn.enter_context(replaced_variables(self._variables(entrance().port)))
                turn.enter_context(entrance().open_for(access, list(known)))
            yield

    def leave(self) -> None:
        """Ends a turn whose function has timed out, and is still running."""
        self._turn.close()

    def _real_keys(self) -> list[str]:
        return [key for key in map(host_variable, self._key_variables) if len(key) >= SHORTEST_SECRET]

    def _variables(self, port: int) -> dict[str, str | None]:
        address, key, real = f"http://{HOST}:{port}", entrance().key, self._real_keys()
        # Each API leads here, so that a model which the arm does not declare is refused rather than paid for.
        variables: dict[str, str | None] = {
            name: value
            for vendor in VENDORS.values()
            for name, value in vendor.variables(address, key).items()
            if value.startswith(address)
        }
        variables |= {name: address + path for name, path in _OTHER_ADDRESSES.items()}
        for name, value in os.environ.items():
            if name in self._key_variables or not set(real).isdisjoint(value.split()):
                variables[name] = key
        variables["AWS_BEARER_TOKEN_BEDROCK"] = None  # botocore sends none over plain HTTP.
        if host_variable("AZURE_OPENAI_ENDPOINT"):
            variables["AZURE_OPENAI_ENDPOINT"] = address
        if any(name.lower().endswith("_proxy") for name in os.environ):
            direct = f"{host_variable('no_proxy') or host_variable('NO_PROXY')},{HOST}".strip(",")
            variables |= dict.fromkeys(("no_proxy", "NO_PROXY"), "*" if direct.startswith("*,") else direct)
        for route in reversed(list(self._routes.values())):
            variables |= provider_of(route).agent_variables(address, key, self._write)
        return variables

    def _write(self, name: str, content: bytes) -> str:
        if not (path := Path(self._folder, name)).exists():
            (draft := path.with_suffix(f".{os.getpid()}")).write_bytes(content)
            draft.replace(path)  # Jobs share the folder.
        return str(path)

    @cached_property
    def _folder(self) -> str:
        self._kept = tempfile.TemporaryDirectory(prefix="agentbench-")
        return self._kept.name
