"""The secrets that a task or an arm brings to its cells."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from pytest_agentbench.redaction import Secret, secrets_in
from pytest_agentbench.suite.arms import Arm
from pytest_agentbench.suite.headers import header_secrets, variables_in, with_variables
from pytest_agentbench.suite.mcp import McpServer
from pytest_agentbench.suite.tasks import Task
from pytest_agentbench.text import slug


def secrets_of_task(task: Task) -> list[Secret]:
    return [*secrets_in(task.env, f"of {slug(task.id)}"), *_of_servers(task.mcp)]


def secrets_of_arm(arm: Arm) -> list[Secret]:
    service = [*header_secrets(arm.http.headers), *secrets_in({"url": arm.http.url})] if arm.http else []
    of_host = [Secret(value, name, name) for name, value in variables_in(arm.env).items() if value]
    return [*secrets_in(with_variables(arm.env), "of the arm"), *of_host, *_of_servers(arm.mcp), *service]


def _of_servers(servers: Mapping[str, McpServer]) -> Iterator[Secret]:
    for name, server in servers.items():
        yield from header_secrets(server.headers)
        yield from secrets_in({**server.env, "url": server.url or ""}, f"of server {slug(name)}")
