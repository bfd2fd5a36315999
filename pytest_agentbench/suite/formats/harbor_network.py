"""What a Harbor task may reach. Only the suite can open the network."""

from __future__ import annotations

import json
import re
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import urlsplit

from pytest_agentbench.errors import UserError
from pytest_agentbench.suite.compose import Model, host_names
from pytest_agentbench.suite.datasets import Dataset
from pytest_agentbench.suite.formats.folders import unsupported
from pytest_agentbench.suite.formats.harbor_config import TASK_FILE, TaskConfig
from pytest_agentbench.suite.textfile import MEGABYTE, read_text

_DOWNLOADS = re.compile(
    r"^[^#\n]*?\b((?:apt-get|apt|apk|dnf|yum|pip3?|npm|uv) +(?:-\S+ +)*(?:install|add|update)\b(?!.*--no-index)"
    r"|uvx\b|(?:curl|wget|git clone) .*https?://(?!localhost|127\.|0\.0\.0\.0)[\w-]+\.[a-z]\S*)",
    re.MULTILINE,
)


def allowed_hosts(folder: Path, config: TaskConfig, dataset: Dataset) -> tuple[str, ...] | None:
    """None for all that the suite allows."""
    environment, file = config.environment, folder / TASK_FILE
    if environment.allowed_hosts and environment.network != "allowlist":
        raise UserError("'allowed_hosts' needs network_mode = \"allowlist\". Add it.", file)
    if environment.network in ("no-network", "allowlist"):
        hosts = tuple(host.lower().rstrip(".") for host in environment.allowed_hosts)
        for host in hosts:
            if "/" in host or ":" in host:
                raise unsupported(f"the address '{host}' in 'allowed_hosts'", file)
        rules = dataset.allowed_hosts
        if lacking := [host for host in hosts if not any(fnmatchcase(host, rule.lower()) for rule in rules)]:
            raise UserError(
                f"it needs the network. Add {json.dumps(lacking)} to the suite's jail.allow.", file
            )
        return hosts
    if not dataset.allowed_hosts and (
        why := _download(folder) or (environment.network and "it asks for an open one")
    ):
        fix = 'Add the hosts to the suite\'s jail.allow, or ["*"] for every public host.'
        raise UserError(f"it needs the network: {why}. {fix}", file)
    return None


def _download(folder: Path) -> str | None:
    """Offline, a check that cannot install its tools would write 0, and blame the agent."""
    for test in (*folder.glob("tests/test.sh"), *sorted(folder.glob("steps/*/tests/test.sh"))):
        if found := _DOWNLOADS.search(read_text(test, 64 * MEGABYTE)):
            return f"{test.relative_to(folder)} runs '{found[1]}'"
    return None


def mcp_servers(folder: Path, config: TaskConfig, model: Model | None, dataset: Dataset) -> dict[str, object]:
    servers: dict[str, object] = {}
    inside, file = (
        {"localhost", "127.0.0.1", "0.0.0.0", *(host_names(model) if model else ())},
        folder / TASK_FILE,
    )
    for server in config.environment.mcp_servers:
        name = re.sub(r"^[^A-Za-z]+|[^\w-]", "", server.name, flags=re.ASCII)[:31] or "server"
        if name in servers:
            raise UserError(f"two MCP servers would be named '{name}'. Rename one.", file)
        if server.transport == "stdio":
            servers[name] = {"command": [server.command, *server.args]}
            continue
        host = urlsplit(server.url or "").hostname or ""
        if any("${" in value for value in server.headers.values()):
            raise unsupported(f"a variable of the host in the headers of the MCP server '{name}'", file)
        # The host connects to such a server, past the proxy that keeps `*` from private addresses.
        if host not in inside and host not in (
            rule.lower().partition(":")[0] for rule in dataset.allowed_hosts
        ):
            raise UserError(
                f"its MCP server is at {host}. Add that very name to the suite's jail.allow.", file
            )
        servers[name] = {
            "url": server.url,
            "headers": server.headers,
            "sse": server.transport == "sse",
            "in_jail": host in inside,
        }
    return servers
