"""`agent: gemini-cli`"""

from __future__ import annotations

from collections.abc import Mapping

from pytest_agentbench.agents.cell import GATEWAY_FORWARD, Cell
from pytest_agentbench.agents.programs.base import RETRIES, Program, ProgramReport, merge_settings
from pytest_agentbench.gateway.access import ANY_MODEL_PATH
from pytest_agentbench.llm.json_values import Object, as_object, as_text
from pytest_agentbench.store import trees

_MEMORY = ".gemini/GEMINI.md"


class GeminiCli(Program):
    keys = frozenset({"system", "tools", "program", "args", "mcp"})
    executable = "gemini"
    varies = (
        r"Today's date is .*",
        r"Process Group PGID: \d+",
        r"_\d{13}_\d+$",  # The time in the ids that it gives to calls.
        r"(?s)<available_skills>.*</available_skills>|antigravity-support|skill-creator",  # They come in any order.
    )
    how_to_install = "npm install -g @google/gemini-cli"
    skills_folder = ".gemini/skills"
    wires = ("gemini",)
    apis = ("gemini",)
    metrics = ("tool_errors",)

    def configure(self, cell: Cell) -> None:
        searching = [] if self.route.model.provider_tools else ["google_web_search", "web_fetch"]
        defaults = {
            "general": {"maxAttempts": RETRIES + 1},
            "tools": {"exclude": searching},
            # Each of these asks a second model.
            "model": {"skipNextSpeakerCheck": True, "disableLoopDetection": True},
        }
        required: Object = {
            "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
        }
        if cell.tools is not None:
            required["tools"] = {
                "core": [*(cell.own_tools or ()), *(f"mcp_{name}_*" for name in cell.mcp.urls)]
            }
        if cell.mcp:
            required["mcpServers"] = {
                name: {"httpUrl": url, "trust": True} for name, url in cell.mcp.jail_urls.items()
            }
        merge_settings(cell, ".gemini/settings.json", defaults=defaults, required=required)
        if cell.system and cell.turn == 1:
            system = cell.system.encode(errors="replace")  # An earlier step has added it already.
            own = (
                (trees.read_file(cell.jail.spec.home, _MEMORY) or b"")
                .removesuffix(system)
                .removesuffix(b"\n\n")
            )
            memory = b"\n\n".join(filter(None, (own, system)))
            trees.write_file(cell.jail.spec.home, _MEMORY, memory)

    def command(self, cell: Cell, session: str | None) -> list[str]:
        return [
            *self.located.argv,
            "--output-format=stream-json",
            f"--model={self.route.model.id}",
            "--approval-mode=yolo",
            *([f"--resume={session}"] if session else []),
            *cell.arm.args,
        ]

    def variables(self, cell: Cell) -> Mapping[str, str]:
        return {
            # It would start itself a second time, with a heap sized for the machine and not for the jail.
            "GEMINI_CLI_NO_RELAUNCH": "true",
            "NO_COLOR": "1",
            # It renames some models before it asks, and compresses its history with one of its own choice.
            "GOOGLE_GEMINI_BASE_URL": cell.jail.address(GATEWAY_FORWARD) + ANY_MODEL_PATH,
        }

    def read(self, event: Object, report: ProgramReport, cell: Cell) -> None:
        match event.get("type"):
            case "init":
                report.session = as_text(event.get("session_id"))
            case "message" if event.get("role") == "assistant":
                report.answer = (report.answer or "") + as_text(event.get("content"))
            case "tool_use":
                report.answer = None
            case "tool_result":
                report.metrics["tool_errors"] += event.get("status") == "error"
            case "result":
                report.answer = report.answer or ""
                report.add_tokens(as_object(event.get("stats")), "total_tokens")
                if event.get("status") != "success":
                    report.error = as_text(as_object(event.get("error")).get("message")) or "the turn failed"
