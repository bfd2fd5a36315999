"""The SDK's client for one server, on an event loop in another thread."""

from __future__ import annotations

import asyncio
import json
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import wait
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress
from typing import Any

import anyio
import httpx2
from anyio.from_thread import BlockingPortal
from mcp import Client, MCPError, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError
from mcp.shared.message import SessionMessage

from pytest_agentbench.errors import CellFault
from pytest_agentbench.jails.inbound import exposed, loopback_port, start_with_streams
from pytest_agentbench.jails.protocol import Jail
from pytest_agentbench.jails.services import BackgroundProcess
from pytest_agentbench.llm.conversation import ToolCall, ToolError, ToolOutput
from pytest_agentbench.suite.headers import with_variables
from pytest_agentbench.suite.mcp import McpServer
from pytest_agentbench.suite.tasks import Task

_LONGEST_MESSAGE = 64 * 2**20
_SECONDS_TO_END = 2
_POLL = 0.1
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class Connection:
    def __init__(self, name: str, portal: BlockingPortal, note: Callable[[ToolCall], None]) -> None:
        self.name, self._portal, self._note = name, portal, note
        self.process: BackgroundProcess | None = None
        self.tools: list[types.Tool] = []
        self.instructions: str | None = None
        self.lost = False

    @asynccontextmanager
    async def open(self, transport: Any, seconds: float) -> AsyncIterator[None]:
        with anyio.fail_after(seconds) as limit:
            async with Client(transport) as self._client:
                self.instructions, cursor = self._client.instructions, None
                while True:
                    page = await self._client.list_tools(cursor=cursor)
                    self.tools += page.tools
                    if not (cursor := page.next_cursor):
                        break
                limit.deadline = float("inf")
                yield

    async def call(self, tool: str, arguments: dict[str, Any] | None) -> types.CallToolResult:
        try:
            if not any(each.name == tool for each in self.tools):
                raise ToolError(f"there is no tool '{tool}'")
            result = await self._client.call_tool(tool, arguments)
        except (MCPError, ToolError, RuntimeError, ValueError) as error:
            self.lost |= isinstance(error, ConnectionClosedError)
            result = types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
        self._note(ToolCall("", tool, arguments or {}, _whole_text(result), bool(result.is_error)))
        return result

    def call_for_text(self, tool: str, arguments: dict[str, Any], *, check_time: Callable[[], object]) -> str:
        """`check_time` raises once the cell's time is up."""
        pending = self._portal.start_task_soon(self.call, tool, arguments)
        try:
            while not wait([pending], _POLL).done:
                check_time()
        finally:
            pending.cancel()
        result = pending.result()
        if result.is_error:
            raise ToolError(_whole_text(result))
        output = ToolOutput(_whole_text(result))
        output.images = tuple(filter(None, map(_image_of, result.content)))
        return output

    def problem(self, what: str) -> str:
        return f"the MCP server '{self.name}' {what}\n{self.process.output() if self.process else ''}".strip()


@contextmanager
def connected(
    name: str,
    server: McpServer,
    task: Task,
    jail: Jail,
    portal: BlockingPortal,
    note: Callable[[ToolCall], None],
) -> Iterator[Connection]:
    connection = Connection(name, portal, note)
    with ExitStack() as stack:
        if url := server.url:
            if server.in_jail or loopback_port(url) in {
                service.port for service in task.services if service.port
            }:
                url = stack.enter_context(exposed(jail, url))
            transport = (_over_sse if server.sse else _over_http)(url, with_variables(server.headers))
        else:
            connection.process, line = start_with_streams(jail, server.command or (), server.env)
            transport = _over_streams(stack.enter_context(line))
        try:
            stack.enter_context(
                portal.wrap_async_context_manager(connection.open(transport, task.setup_timeout))
            )
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            why = (
                f"in {task.setup_timeout:g} s (setup_timeout)"
                if isinstance(error, TimeoutError)
                else f"({error})"
            )
            raise CellFault("setup", connection.problem(f"did not answer {why}")) from None
        yield connection


@asynccontextmanager
async def _over_http(url: str, headers: dict[str, str]) -> AsyncIterator[Any]:
    async with AsyncExitStack() as stack:
        client = httpx2.AsyncClient(headers=headers, timeout=None, trust_env=not loopback_port(url))
        await stack.enter_async_context(client)
        yield await stack.enter_async_context(
            streamable_http_client(url, http_client=client, keep_open_on_network_error=True)
        )


def _over_sse(url: str, headers: dict[str, str]) -> Any:
    def client(*_: object, **__: object) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(headers=headers, timeout=None, trust_env=not loopback_port(url))

    return sse_client(url, httpx_client_factory=client)


@asynccontextmanager
async def _over_streams(line: socket.socket) -> AsyncIterator[Any]:
    """The SDK's own transport for standard streams would start the server on the host."""
    reader, writer = await asyncio.open_connection(sock=line, limit=_LONGEST_MESSAGE)
    deliver, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, queued = anyio.create_memory_object_stream[SessionMessage]()
    ended = anyio.Event()

    async def read() -> None:
        with deliver, suppress(OSError, ValueError):
            while text := await reader.readline():
                with suppress(ValueError, anyio.BrokenResourceError):  # Servers print other things too.
                    await deliver.send(SessionMessage(types.jsonrpc_message_adapter.validate_json(text)))
        ended.set()

    async def write() -> None:
        async for each in queued:
            with suppress(OSError):
                writer.write(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
                await writer.drain()

    with incoming, outgoing, queued:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(read)
            tasks.start_soon(write)
            try:
                yield incoming, outgoing
                # The end of its input tells a server to save its state and exit.
                incoming.close()
                with anyio.move_on_after(_SECONDS_TO_END), suppress(OSError):
                    writer.write_eof()
                    await ended.wait()
            finally:
                tasks.cancel_scope.cancel()
                writer.transport.abort()


def _whole_text(result: types.CallToolResult) -> str:
    text = "\n".join(map(_text_of, result.content))
    if (structured := result.structured_content) is None or _says_the_same(result, structured):
        return text
    return f"{text}\n{json.dumps(structured, ensure_ascii=False)}".lstrip("\n")


def _says_the_same(result: types.CallToolResult, structured: object) -> bool:
    """Servers are asked to repeat it as text. A value that is no object is under `result`, and a list is split up."""
    texts = list(map(_text_of, result.content))
    wrapped = (
        structured["result"]
        if isinstance(structured, dict) and structured.keys() == {"result"}
        else structured
    )
    for items in ([structured], [wrapped], wrapped if isinstance(wrapped, list) else []):
        with suppress(ValueError):
            if texts and all(
                text == item or json.loads(text) == item for text, item in zip(texts, items, strict=True)
            ):
                return True
    return False


def _image_of(block: types.ContentBlock) -> tuple[str, str] | None:
    inner = block.resource if isinstance(block, types.EmbeddedResource) else block
    kind, data = (
        getattr(inner, "mime_type", None),
        getattr(inner, "data", None) or getattr(inner, "blob", None),
    )
    return (kind, data) if kind in _IMAGE_TYPES and data else None


def _text_of(block: types.ContentBlock) -> str:
    inner = block.resource if isinstance(block, types.EmbeddedResource) else block
    return str(
        getattr(inner, "text", None)
        or getattr(inner, "uri", "")
        or f"[{block.type}]" * (block.type != "text")
    )
