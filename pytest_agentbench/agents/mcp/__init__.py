"""A cell's MCP servers. Each starts once, and every kind of agent reaches it through the one connection.

The SDK is an extra and slow to import, so the modules that need it are imported on first use.
"""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_agentbench.agents.mcp.served_calls import ServedCalls
from pytest_agentbench.errors import CellFault, Unavailable, suggest
from pytest_agentbench.jails.protocol import Jail
from pytest_agentbench.llm.conversation import Tool, ToolError
from pytest_agentbench.llm.transcript import TranscriptEntry
from pytest_agentbench.store.hashing import digest
from pytest_agentbench.suite.headers import require_headers
from pytest_agentbench.suite.mcp import McpServer
from pytest_agentbench.suite.tasks import Task

if TYPE_CHECKING:
    from mcp import types

    from pytest_agentbench.agents.mcp.connection import Connection

MCP_FORWARD = "mcp"
_NOT_IN_NAMES, _LONGEST_NAME = re.compile(r"[^A-Za-z0-9_-]"), 64
_PREFIXES = ("mcp__{}__", "mcp_{}_", "{}__")
"""What agent programs put before a server's tools."""


def require_sdk(servers: Mapping[str, McpServer]) -> None:
    if servers and importlib.util.find_spec("mcp") is None:
        raise Unavailable(
            "it has MCP servers. Install their library with: pip install 'pytest-agentbench[mcp]'"
        )
    for server in servers.values():
        require_headers(server.headers, "MCP server")


class McpServers:
    """The MCP servers of a cell's task and arm: what `cell.mcp` is. It is false where there are none."""

    def __init__(self) -> None:
        self.urls: dict[str, str] = {}
        """By name, each server's Streamable HTTP address for a client on the host."""
        self.jail_urls: dict[str, str] = {}
        """The same for a client in the jail."""
        self._connections: dict[str, Connection] = {}
        self._served = ServedCalls()
        self._check_time: Callable[[], object] = lambda: None

    def __bool__(self) -> bool:
        return bool(self._connections)

    def tools(self) -> list[Tool]:
        """For a `ToolLoop`, or a framework. A name that two servers have becomes `SERVER__NAME`.

        Providers take only letters, digits, `_` and `-` in a name, so any other character becomes `_`.
        """
        return [
            Tool(
                name,
                tool.description or "",
                tool.input_schema,
                partial(each.call_for_text, tool.name, check_time=self._check_time),
            )
            for name, (each, tool) in self._offered().items()
        ]

    def call(self, tool: str, arguments: Mapping[str, Any] | None = None) -> str:
        """The result's text. Raises `ToolError` if the call failed."""
        offered = self._offered()
        names = [own.name for _, own in offered.values()]
        known = {pair[1].name: pair for pair in offered.values() if names.count(pair[1].name) == 1} | offered
        if tool not in known:
            raise ToolError(f"there is no tool '{tool}'. {suggest(tool, known)}")
        connection, own = known[tool]
        return str(connection.call_for_text(own.name, dict(arguments or {}), check_time=self._check_time))

    def plain_name(self, name: str) -> str:
        """A tool's name as its server has it, whatever a program has made of it, so that one check serves every arm."""
        offered = self._offered()
        if name in offered:
            return offered[name][1].name
        for connection, tool in offered.values():
            spellings = (prefix.format(connection.name) + tool.name for prefix in _PREFIXES)
            if any(name in (each, _NOT_IN_NAMES.sub("_", each)) for each in spellings):
                return tool.name
        return name

    def _offered(self) -> dict[str, tuple[Connection, types.Tool]]:
        pairs = [(each, tool) for each in self._connections.values() for tool in each.tools]
        own = [tool.name for _, tool in pairs]
        names = [
            f"{each.name}__{tool.name}" if own.count(tool.name) > 1 else tool.name for each, tool in pairs
        ]
        safe = [_NOT_IN_NAMES.sub("_", name) for name in names]
        for place, (name, plain) in enumerate(zip(names, list(safe), strict=True)):
            if len(plain) > _LONGEST_NAME or (plain != name and safe.count(plain) > 1):
                safe[place] = f"{plain[: _LONGEST_NAME - 9]}_{digest(name)[:8]}"
        return dict(zip(safe, pairs, strict=True))

    def completed(self, recorded: Sequence[TranscriptEntry]) -> list[TranscriptEntry]:
        """The gateway's latest entries with plain names and results, and the calls that no model asked for."""
        for entry in recorded:
            if entry["role"] in ("call", "tool") and "name" in entry:
                entry["name"] = self.plain_name(entry["name"])
        return self._served.merged_with(recorded)

    def is_named_by(self, pattern: str) -> bool:
        """Whether an entry of `tools` stands for one of the servers, or for any of their tools."""
        return any(
            _allows([pattern], server, tool.name)
            for server, connection in self._connections.items()
            for tool in connection.tools
        )


@contextmanager
def running(
    mcp: McpServers,
    servers: Mapping[str, McpServer],
    task: Task,
    jail: Jail,
    allowed: Sequence[str] | None,
    socket_path: Path,
    check_time: Callable[[], object],
) -> Iterator[None]:
    """Fills `mcp` in. A server that does not start, or ends early, is an error of the set-up."""
    from anyio.from_thread import start_blocking_portal

    from pytest_agentbench.agents.mcp.connection import connected
    from pytest_agentbench.agents.mcp.proxy import serving

    with start_blocking_portal() as portal, ExitStack() as stack:
        for name, server in servers.items():
            connection = mcp._connections[name] = stack.enter_context(
                connected(name, server, task, jail, portal, mcp._served.new.append)
            )
            if allowed is not None:
                connection.tools = [tool for tool in connection.tools if _allows(allowed, name, tool.name)]
        origin, paths = stack.enter_context(
            portal.wrap_async_context_manager(serving(mcp._connections, socket_path))
        )
        mcp.urls = {name: origin + path for name, path in paths.items()}
        mcp.jail_urls = {name: jail.address(MCP_FORWARD) + path for name, path in paths.items()}
        mcp._check_time = check_time
        yield
        lost = next((each for each in mcp._connections.values() if each.lost), None)
        problem = None if lost is None or jail.closed else lost.problem("ended while the agent used it")
    if problem:
        raise CellFault("setup", problem)


def _allows(patterns: Sequence[str], server: str, tool: str) -> bool:
    spellings = [tool, *(prefix.format(server) + tool for prefix in _PREFIXES)]
    return server in patterns or any(fnmatchcase(name, each) for name in spellings for each in patterns)
