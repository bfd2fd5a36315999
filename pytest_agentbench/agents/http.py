"""`http:` a service, started for the cell or already running."""

from __future__ import annotations

import json
import re
import socket
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import quote

from pytest_agentbench.agents.cell import Cell
from pytest_agentbench.agents.protocol import Agent, Install
from pytest_agentbench.errors import CellFault
from pytest_agentbench.gateway.routes import Route
from pytest_agentbench.jails.inbound import exposed, loopback_port
from pytest_agentbench.jails.services import BackgroundProcess, shell_text
from pytest_agentbench.suite.arms import Arm
from pytest_agentbench.suite.headers import with_variables
from pytest_agentbench.suite.http import PLACEHOLDER, PORT
from pytest_agentbench.suite.tasks import Task
from pytest_agentbench.text import clip, encodable

if TYPE_CHECKING:
    import httpx

_NOT_THE_AGENTS = {401: "setup", 403: "setup", 404: "setup", 405: "setup", 429: "rate_limit"}
_NOT_THE_AGENTS |= dict.fromkeys((502, 503, 504), "provider")
"""Of a service that we did not start: these tell of its address, its key or its host."""
_WRONG_REQUEST = dict.fromkeys((301, 302, 307, 308), "url") | {415: "headers", 422: "body"}


@dataclass
class _Conversation:
    client: httpx.Client
    url: str
    in_jail: bool
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    messages: list[dict[str, str]] = field(default_factory=list)


class HttpAgent(Agent):
    keys = frozenset({"system", "mcp"})
    runs_on_host = True

    def __init__(self, arm: Arm) -> None:
        super().__init__(arm)
        assert arm.http is not None
        self._service = arm.http

    def install(self, routes: Mapping[str, Route], tasks: Sequence[Task], trials: int) -> Install:
        arm, service = self.arm, self._service
        self._headers = with_variables(service.headers)
        if not service.start and (arm.mcp or (arm.system and not service.uses("system"))):
            key = "mcp" if arm.mcp else "system"
            raise arm.place.error(f"arm '{arm.name}': a running service cannot be given '{key}'. Remove it.")
        self.metered = bool(service.start) or all(
            any(each.gateway and each.port == loopback_port(service.url) for each in task.services)
            for task in tasks
        )
        return Install()

    @contextmanager
    def lifespan(self, cell: Cell) -> Iterator[None]:
        import httpx

        service, url = self._service, self._service.url
        with ExitStack() as stack:
            if service.start:
                port = str(_free_port())
                url, command = PORT.sub(port, url), PORT.sub(port, shell_text(service.start))
                process = BackgroundProcess(cell.jail, command, {**cell.environment(), "PORT": port})
                process.wait_for(loopback_port(url) or 0, cell.task.setup_timeout)
                stack.callback(_keep_output, cell, process)
            ports = {each.port for each in cell.task.services if each.port}
            if in_jail := bool(service.start) or loopback_port(url) in ports:
                url = stack.enter_context(exposed(cell.jail, url))
            # The cell's own time limit ends a request. Certificates are slow to load, and only TLS needs them.
            client = httpx.Client(
                timeout=None, trust_env=not loopback_port(url), verify=url.startswith("https")
            )
            cell.state["http"] = _Conversation(stack.enter_context(client), url, in_jail)
            yield

    def act(self, cell: Cell) -> str:
        talk: _Conversation = cell.state["http"]
        talk.messages.append({"role": "user", "content": cell.prompt})
        status, text = self._send(cell, talk)
        if status >= 300:
            reason = "agent_error" if talk.in_jail else _NOT_THE_AGENTS.get(status, "agent_error")
            if status in _WRONG_REQUEST:
                reason, text = "setup", f"Check the arm's {_WRONG_REQUEST[status]}.\n{text}"
            raise CellFault(reason, f"the service answered HTTP {status}\n{clip(text, 2000)}".strip())
        answer = text if self._service.answer is None else _answer_in(text, self._service.answer)
        talk.messages.append({"role": "assistant", "content": answer})
        return answer

    def _send(self, cell: Cell, talk: _Conversation) -> tuple[int, str]:
        import httpx

        values = {
            "prompt": cell.prompt,
            "messages": talk.messages,
            "system": cell.system or "",
            "cell": talk.id,
            "task": cell.task.id,
            "trial": cell.trial,
            "turn": cell.turn,
            "seed": cell.seed,
        }
        url = _fill_text(talk.url, values, _escaped)
        headers = httpx.Headers(
            {name: _fill_text(text, values, _escaped) for name, text in self._headers.items()}
        )
        content = None
        if (body := self._service.sent_body) is not None:
            content = json.dumps(_fill(body, values))
            headers.setdefault("content-type", "application/json")
        received, limit = bytearray(), cell.task.jail.output
        try:
            with talk.client.stream(self._service.method, url, headers=headers, content=content) as response:
                for chunk in response.iter_bytes():
                    received += chunk
                    if len(received) > limit:
                        raise CellFault("resource_limit", f"the reply is over {limit:,} bytes (jail.output)")
        except httpx.HTTPError as error:
            unreached = isinstance(error, httpx.ConnectError | httpx.ProxyError | httpx.LocalProtocolError)
            reason = "setup" if unreached and not talk.in_jail else "agent_error"
            raise CellFault(reason, f"no reply came from {self._service.url}: {error}") from None
        return response.status_code, received.decode(response.encoding or "utf-8", errors="replace")


def _fill(template: object, values: Mapping[str, object]) -> object:
    if isinstance(template, dict):
        return {key: _fill(item, values) for key, item in template.items()}
    if isinstance(template, list):
        return [_fill(item, values) for item in template]
    if not isinstance(template, str):
        return template
    whole = PLACEHOLDER.fullmatch(template)
    return values[whole[1]] if whole and whole[1] in values else _fill_text(template, values, str)


def _fill_text(template: str, values: Mapping[str, object], escape: Callable[[str], str]) -> str:
    return PLACEHOLDER.sub(lambda found: escape(_as_text(values.get(found[1], found[0]))), template)


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _escaped(text: str) -> str:
    return quote(encodable(text), safe="")


def _answer_in(text: str, path: str) -> str:
    try:
        value = json.loads(text)
        for step in re.findall(r"[^.\[\]]+", path.removeprefix("$")):
            value = value[int(step) if isinstance(value, list) else step]
    except (ValueError, LookupError, TypeError, RecursionError):
        raise CellFault(
            "agent_error", f"the reply has no JSON with '{path}' in it:\n{clip(text, 2000)}"
        ) from None
    return "" if value is None else _as_text(value)


def _free_port() -> int:
    """On the host, whose ports an unjailed service shares."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _keep_output(cell: Cell, process: BackgroundProcess) -> None:
    with suppress(CellFault):  # After a timeout the jail is gone.
        cell.notes.say("stderr", process.output())
