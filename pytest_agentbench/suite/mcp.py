"""A task's or an arm's `mcp` servers."""

from __future__ import annotations

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from pytest_agentbench.suite.fields import Command, ExistingPath, MountPoint, Section, Text, Url, Variables


class McpServer(Section):
    """A server of the Model Context Protocol, whose tools the agent gets."""

    command: Command | None = Field(
        default=None,
        description="Starts it in the jail, once for each cell. It speaks over standard streams.",
    )
    files: dict[MountPoint, ExistingPath] = Field(
        default={}, description="Files and folders that it needs, shown read-only at these absolute paths."
    )
    env: Variables = Field(default={}, description="Variables for the command.")
    url: Url | None = Field(
        default=None, description="In place of `command`: a running server, or one of the task's `services`."
    )
    headers: dict[Text, Text] = Field(
        default={}, description="Sent to `url`. `${NAME}` is a variable of the host."
    )
    sse: bool = Field(default=False, description="`url` speaks the older transport, HTTP with SSE.")
    in_jail: bool = Field(
        default=False, description="`url` is an address as the jail sees it, such as a Compose service's."
    )

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("a server has either 'command' or 'url'. Give one")
        if (self.url and self.env) or (self.command and (self.headers or self.sse or self.in_jail)):
            raise ValueError(
                "'env' goes with 'command', and 'headers', 'sse' and 'in_jail' with 'url'. Remove the other"
            )
        return self


def _server_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,30}", name):
        raise ValueError(f"'{name}' cannot be part of a tool's name. Use up to 31 letters, digits, - and _")
    return name


McpSections = dict[Annotated[Text, AfterValidator(_server_name)], McpServer]
