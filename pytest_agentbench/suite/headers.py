"""Headers of a model, a service or an MCP server. `${NAME}` keeps a secret in the host's variables."""

from __future__ import annotations

import re
from collections.abc import Mapping

from pytest_agentbench.errors import Unavailable
from pytest_agentbench.redaction import Secret, secrets_in
from pytest_agentbench.suite.host_variables import host_variable

_VARIABLE = re.compile(r"\$\{(\w+)\}")


def variables_in(headers: Mapping[str, str]) -> dict[str, str]:
    """The value of one that is not set is empty."""
    names = [name for value in headers.values() for name in _VARIABLE.findall(value)]
    return {name: host_variable(name) for name in names}


def with_variables(headers: Mapping[str, str]) -> dict[str, str]:
    values = variables_in(headers)
    return {name: _VARIABLE.sub(lambda found: values[found[1]], text) for name, text in headers.items()}


def header_problem(headers: Mapping[str, str], owner: str) -> str | None:
    """What to do before the headers can be sent, if anything."""
    if unset := next((name for name, value in variables_in(headers).items() if not value), None):
        return f"set {unset}, which the {owner}'s headers name"
    if not all(value.isascii() and value.isprintable() for value in with_variables(headers).values()):
        return f"correct the {owner}'s headers: a value holds a line break or a character that no header has"
    return None


def require_headers(headers: Mapping[str, str], owner: str) -> None:
    if problem := header_problem(headers, owner):
        raise Unavailable(problem)


def header_secrets(headers: Mapping[str, str]) -> list[Secret]:
    """Returns all that the headers take from the host, and the credentials that they spell out."""
    taken = (Secret(value, name, name) for name, value in variables_in(headers).items() if value)
    return [*secrets_in(with_variables(headers), "header"), *taken]
