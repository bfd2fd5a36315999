"""`agent: codex`"""

from __future__ import annotations

import json
from collections.abc import Mapping

from pytest_agentbench.agents.cell import GATEWAY_FORWARD, Cell
from pytest_agentbench.agents.programs.base import PATIENCE_MS, RETRIES, Program, ProgramReport
from pytest_agentbench.llm.json_values import Object, as_object, as_text
from pytest_agentbench.store import trees

_PROFILE = "agentbench"
_NEED_A_NETWORK = ("apps", "plugins", "image_generation", "unbounded_connection_retries")


class Codex(Program):
    keys = frozenset({"system", "program", "args", "mcp"})
    executable = "codex"
    varies = (r"<current_date>[\d-]+<", r"(?m)^(Chunk ID|Wall time): .*")
    how_to_install = "npm install -g @openai/codex"
    wires = ("openai",)
    apis = ("openai-responses",)
    metrics = ("tool_errors", "retries")

    def configure(self, cell: Cell) -> None:
        """A profile lies over the arm's own `config.toml`."""
        provider = f"model_providers.{_PROFILE}"
        settings: dict[str, object] = {
            "model_provider": _PROFILE,
            f"{provider}.name": _PROFILE,
            f"{provider}.base_url": f"{cell.jail.address(GATEWAY_FORWARD)}/v1",
            f"{provider}.env_key": "OPENAI_API_KEY",
            f"{provider}.wire_api": "responses",
            f"{provider}.request_max_retries": 0,
            f"{provider}.stream_max_retries": RETRIES,
            f"{provider}.stream_idle_timeout_ms": PATIENCE_MS,
            "check_for_update_on_startup": False,
            "analytics.enabled": False,
            **{f"features.{name}": False for name in _NEED_A_NETWORK},
        }
        if not self.route.model.provider_tools:
            settings["web_search"] = "disabled"
        for name, url in cell.mcp.jail_urls.items():
            settings |= {f"mcp_servers.{name}.url": url, f"mcp_servers.{name}.required": True}
        if cell.system:
            settings["developer_instructions"] = cell.system
        toml = "".join(
            f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in settings.items()
        )
        content = toml.replace("\x7f", r"\u007f").encode(errors="replace")
        trees.write_file(cell.jail.spec.home, f".codex/{_PROFILE}.config.toml", content)

    def command(self, cell: Cell, session: str | None) -> list[str]:
        return [
            *self.located.argv,
            "exec",
            "--json",
            f"--profile={_PROFILE}",
            f"--model={self.route.model.id}",
            "--skip-git-repo-check",
            "--dangerously-bypass-approvals-and-sandbox",
            "--dangerously-bypass-hook-trust",
            *cell.arm.args,
            *(("resume", session) if session else ()),
            "-",
        ]

    def variables(self, cell: Cell) -> Mapping[str, str]:
        return {}

    def read(self, event: Object, report: ProgramReport, cell: Cell) -> None:
        match event.get("type"):
            case "thread.started":
                report.session = as_text(event.get("thread_id"))
            case "item.completed":
                self._read_item(as_object(event.get("item")), report, cell)
            case "turn.completed":
                report.answer = report.answer or ""
                report.tokens = 0  # It tells the total of the conversation.
                report.add_tokens(as_object(event.get("usage")), "input_tokens", "output_tokens")
            case "turn.failed":
                report.error = as_text(as_object(event.get("error")).get("message")) or "the turn failed"
            case "error":
                report.metrics["retries"] += as_text(event.get("message")).startswith("Reconnecting")

    def _read_item(self, item: Object, report: ProgramReport, cell: Cell) -> None:
        report.metrics["tool_errors"] += item.get("status") == "failed"
        match item.get("type"):
            case "agent_message":
                report.answer = as_text(item.get("text"))
            case "error":
                cell.notes.say("stderr", as_text(item.get("message")))
