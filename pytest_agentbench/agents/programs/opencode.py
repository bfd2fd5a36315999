"""`agent: opencode`"""

from __future__ import annotations

import json
from collections.abc import Mapping

from pytest_agentbench.agents.cell import GATEWAY_FORWARD, Cell
from pytest_agentbench.agents.programs.base import Program, ProgramReport, write_input
from pytest_agentbench.gateway.routes import UNKNOWN_CONTEXT_WINDOW, preferred_api
from pytest_agentbench.llm.apis import openai_responses
from pytest_agentbench.llm.json_values import Object, as_object, as_text
from pytest_agentbench.suite.arms import MAIN_ROLE

_PROVIDER = "agentbench"
_SDKS = {
    "openai": ("@ai-sdk/openai-compatible", "/v1"),
    "anthropic": ("@ai-sdk/anthropic", "/v1"),
    "gemini": ("@ai-sdk/google", "/v1beta"),
}
_NEED_A_NETWORK = ("AUTOUPDATE", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "MODELS_FETCH")


class OpenCode(Program):
    keys = frozenset({"system", "tools", "program", "args", "mcp"})
    executable = "opencode"
    varies = (r"Today's date: [\w ]+",)
    how_to_install = "npm install -g opencode-ai"
    skills_folder = ".config/opencode/skills"
    wires = tuple(_SDKS)
    metrics = ("turns", "tool_errors")

    def command(self, cell: Cell, session: str | None) -> list[str]:
        resume = ("--session", session) if session else ("--title", "task")  # Or it asks the model for one.
        return [*self.located.argv, "run", "--format", "json", *resume, *cell.arm.args]

    def variables(self, cell: Cell) -> Mapping[str, str]:
        off = {f"OPENCODE_DISABLE_{name}": "1" for name in _NEED_A_NETWORK}
        return off | {
            "OPENCODE_CONFIG_CONTENT": json.dumps(self._settings(cell)),
            "npm_config_offline": "true",
        }

    def _settings(self, cell: Cell) -> Object:
        """These lie over the arm's own `opencode.json`."""
        route, (sdk, path) = self.route, _SDKS[self.wire]
        window = 0 if route.context_window == UNKNOWN_CONTEXT_WINDOW else route.context_window
        limit = {"context": window, "output": route.model.max_output or route.most_output or 0}
        address = cell.jail.address(GATEWAY_FORWARD) + path
        provider = {
            "npm": "@ai-sdk/openai" if preferred_api(route) is openai_responses.API else sdk,
            "options": {"baseURL": address, "apiKey": cell.access[MAIN_ROLE].key, "timeout": False},
            "models": {route.model.id: {"limit": limit}},
        }
        allowed = {"*": "allow", "doom_loop": "allow", "external_directory": "allow"}
        if cell.tools is not None:
            named = [f"{name}_*" if name in cell.mcp.jail_urls else name for name in cell.tools]
            allowed |= {"*": "deny", **dict.fromkeys(named, "allow")}
        return {
            **dict.fromkeys(("model", "small_model"), f"{_PROVIDER}/{route.model.id}"),
            "provider": {_PROVIDER: provider},
            "enabled_providers": [_PROVIDER],
            "permission": allowed,
            "instructions": [write_input(cell, "system.md", cell.system)] if cell.system else [],
            "mcp": {name: {"type": "remote", "url": url} for name, url in cell.mcp.jail_urls.items()},
            "share": "disabled",
            "snapshot": False,
        }

    def read(self, event: Object, report: ProgramReport, cell: Cell) -> None:
        part = as_object(event.get("part"))
        report.session = as_text(event.get("sessionID")) or report.session
        match event.get("type"):
            case "step_start":
                report.answer = ""
            case "text":
                report.answer = (report.answer or "") + as_text(part.get("text"))
            case "tool_use":
                report.metrics["tool_errors"] += as_object(part.get("state")).get("status") == "error"
            case "step_finish":
                report.metrics["turns"] += 1
                report.add_tokens(tokens := as_object(part.get("tokens")), "input", "output", "reasoning")
                report.add_tokens(as_object(tokens.get("cache")), "read", "write")
            case "error":
                error = as_object(event.get("error"))
                report.error = as_text(as_object(error.get("data")).get("message") or error.get("name"))
