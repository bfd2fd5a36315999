"""`http:` a service, started for the cell or already running."""

from __future__ import annotations

import json
import socket
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from statistics import fmean
from typing import TYPE_CHECKING
from urllib.parse import quote

from pytest_agentbench.agents.cell import Cell
from pytest_agentbench.agents.http_reply import Chunk, answer_in, as_text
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
    import httpx2

_NOT_THE_AGENTS = {401: "setup", 403: "setup", 404: "setup", 405: "setup", 429: "rate_limit"}
_NOT_THE_AGENTS |= dict.fromkeys((502, 503, 504), "provider")
"""Of a service that we did not start: these tell of its address, its key or its host."""
_WRONG_REQUEST = dict.fromkeys((301, 302, 307, 308), "url") | {415: "headers", 422: "body"}


@dataclass
class _Conversation:
    client: httpx2.Client
    url: str
    in_jail: bool
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    first_seconds: list[float] = field(default_factory=list)


class HttpAgent(Agent):
    keys = frozenset({"system", "mcp"})
    runs_on_host = True

    def __init__(self, arm: Arm) -> None:
        super().__init__(arm)
        assert arm.http is not None
        self._service, self.takes_history = arm.http, arm.http.uses("messages")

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
        import httpx2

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
            client = httpx2.Client(
                timeout=None, trust_env=not loopback_port(url), verify=url.startswith("https")
            )
            cell.state["http"] = _Conversation(stack.enter_context(client), url, in_jail)
            yield

    def act(self, cell: Cell) -> str:
        talk: _Conversation = cell.state["http"]
        response, chunks = self._send(cell, talk)
        status, encoding = response.status_code, response.encoding or "utf-8"
        if status >= 300:
            text = b"".join(chunk.data for chunk in chunks).decode(encoding, errors="replace")
            reason = "agent_error" if talk.in_jail else _NOT_THE_AGENTS.get(status, "agent_error")
            if status in _WRONG_REQUEST:
                reason, text = "setup", f"Check the arm's {_WRONG_REQUEST[status]}.\n{text}"
            raise CellFault(reason, f"the service answered HTTP {status}\n{clip(text, 2000)}".strip())
        answer = answer_in(chunks, response.headers.get("content-type", ""), encoding, self._service.answer)
        if answer.first_seconds is not None:
            talk.first_seconds.append(answer.first_seconds)
            cell.record("first_token_seconds", round(fmean(talk.first_seconds), 3))
        return answer.text

    def _send(self, cell: Cell, talk: _Conversation) -> tuple[httpx2.Response, list[Chunk]]:
        import httpx2

        values = {
            "prompt": cell.prompt,
            "messages": [*cell.history, {"role": "user", "content": cell.prompt}],
            "system": cell.system or "",
            "cell": talk.id,
            "task": cell.task.id,
            "trial": cell.trial,
            "turn": cell.turn,
            "seed": cell.seed,
        }
        url = _fill_text(talk.url, values, _escaped)
        headers = httpx2.Headers(
            {name: _fill_text(text, values, _escaped) for name, text in self._headers.items()}
        )
        content = None
        if (body := self._service.sent_body) is not None:
            content = json.dumps(_fill(body, values))
            headers.setdefault("content-type", "application/json")
        chunks, received, limit = [], 0, cell.task.jail.output
        left = cell.seconds_left  # The cell's clock leaves out waits in the gateway.
        try:
            with talk.client.stream(self._service.method, url, headers=headers, content=content) as response:
                for chunk in response.iter_bytes():
                    chunks.append(Chunk(max(left - cell.seconds_left, 0), chunk))
                    if (received := received + len(chunk)) > limit:
                        raise CellFault("resource_limit", f"the reply is over {limit:,} bytes (jail.output)")
        except httpx2.HTTPError as error:
            unreached = isinstance(error, httpx2.ConnectError | httpx2.ProxyError | httpx2.LocalProtocolError)
            reason = "setup" if unreached and not talk.in_jail else "agent_error"
            raise CellFault(reason, f"no reply came from {self._service.url}: {error}") from None
        return response, chunks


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
    return PLACEHOLDER.sub(lambda found: escape(as_text(values.get(found[1], found[0]))), template)


def _escaped(text: str) -> str:
    return quote(encodable(text), safe="")


def _free_port() -> int:
    """On the host, whose ports an unjailed service shares."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _keep_output(cell: Cell, process: BackgroundProcess) -> None:
    with suppress(CellFault):  # After a timeout the jail is gone.
        cell.notes.say("stderr", process.output())
