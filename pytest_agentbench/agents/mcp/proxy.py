"""Offers a cell's servers over Streamable HTTP, to agent programs and frameworks with MCP clients of their own."""

from __future__ import annotations

import secrets
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import uvicorn
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from pytest_agentbench import unix_sockets
from pytest_agentbench.agents.mcp.connection import Connection


@asynccontextmanager
async def serving(
    connections: Mapping[str, Connection], socket_path: Path
) -> AsyncIterator[tuple[str, dict[str, str]]]:
    """Gives its origin on the host, and each server's path. The paths are secret, since any local user can connect."""
    secret = secrets.token_hex(16)
    paths = {name: f"/{secret}/{name}/mcp" for name in connections}
    managers = {
        paths[name]: StreamableHTTPSessionManager(_server_for(connection), json_response=True, stateless=True)
        for name, connection in connections.items()
    }

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        manager = managers.get(scope["path"].rstrip("/"))
        if manager and scope["method"] == "POST":
            await manager.handle_request(scope, receive, send)
        else:
            await Response(status_code=405 if manager else 404)(scope, receive, send)

    async with AsyncExitStack() as stack:
        for manager in managers.values():
            await stack.enter_async_context(manager.run())
        on_host = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        for_jail = stack.enter_context(socket.socket(socket.AF_UNIX))
        unix_sockets.bind(for_jail, socket_path)
        stack.callback(socket_path.unlink)
        config = uvicorn.Config(
            app, lifespan="off", ws="none", log_config=None, access_log=False, timeout_graceful_shutdown=1
        )
        config.load()
        server = uvicorn.Server(config)
        server.lifespan = config.lifespan_class(config)
        await server.startup([on_host, for_jail])
        stack.push_async_callback(server.shutdown)
        yield f"http://127.0.0.1:{on_host.getsockname()[1]}", paths


def _server_for(connection: Connection) -> Server[Any]:
    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=connection.tools)

    async def call_tool(_: object, asked: types.CallToolRequestParams) -> types.CallToolResult:
        return await connection.call(asked.name, asked.arguments)

    return Server(
        connection.name,
        instructions=connection.instructions,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
