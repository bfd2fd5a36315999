"""`agent: claude-code`"""

from __future__ import annotations

import json
from collections.abc import Mapping

from pytest_agentbench.agents.cell import Cell
from pytest_agentbench.agents.programs.base import PATIENCE_MS, RETRIES, Program, ProgramReport, write_input
from pytest_agentbench.llm.json_values import Object, as_count, as_object, as_objects, as_text
from pytest_agentbench.store.records import NANO

_SIDE_MODELS = (
    *(f"ANTHROPIC_DEFAULT_{size}_MODEL" for size in ("HAIKU", "SONNET", "OPUS", "FABLE")),
    "ANTHROPIC_SMALL_FAST_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
)
_TOKENS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
_COUNTED = {"api_retry": "retries", "compact_boundary": "compactions"}


class ClaudeCode(Program):
    keys = frozenset({"system", "tools", "program", "args", "mcp"})
    executable = "claude"
    varies = (r"Today's date is [\d/-]+", r"OS Version: .*")
    how_to_install = "npm install -g @anthropic-ai/claude-code"
    skills_folder = ".claude/skills"
    wires = ("anthropic",)
    apis = ("anthropic",)
    metrics = ("turns", "tool_errors", "permission_denials", "retries", "compactions")

    def command(self, cell: Cell, session: str | None) -> list[str]:
        words = [*self.located.argv, "--print", "--output-format=stream-json", "--verbose"]
        words += [f"--model={self.route.model.id}", "--permission-mode=bypassPermissions"]
        if not self.route.model.provider_tools:
            words.append("--disallowed-tools=WebSearch")
        if cell.own_tools is not None:
            words.append(f"--tools={','.join(cell.own_tools)}")
        if cell.mcp:
            servers = {name: {"type": "http", "url": url} for name, url in cell.mcp.jail_urls.items()}
            words.append(f"--mcp-config={write_input(cell, 'mcp.json', json.dumps({'mcpServers': servers}))}")
        if cell.system:
            words += ["--append-system-prompt-file", write_input(cell, "system.txt", cell.system)]
        if session:
            words.append(f"--resume={session}")
        return [*words, *cell.arm.args]

    def variables(self, cell: Cell) -> Mapping[str, str]:
        model = self.route.model
        limit = {"CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(model.max_output)}
        return {
            "IS_SANDBOX": "1",  # Without it, it will not skip permissions as root.
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_DISABLE_TERMINAL_TITLE": "1",
            # The gateway tells a stall from a wait, and the task's timeout ends a long reply.
            **dict.fromkeys(("API_TIMEOUT_MS", "CLAUDE_STREAM_IDLE_TIMEOUT_MS"), str(PATIENCE_MS)),
            "CLAUDE_CODE_MAX_RETRIES": str(RETRIES),
            **dict.fromkeys(_SIDE_MODELS, model.id),
            **(limit if model.max_output else {}),
        }

    def read(self, event: Object, report: ProgramReport, cell: Cell) -> None:
        report.session = as_text(event.get("session_id")) or report.session
        if event.get("type") == "result":
            self._read_result(event, report)
        elif metric := _COUNTED.get(as_text(event.get("subtype"))):
            report.metrics[metric] += 1
        for block in as_objects(as_object(event.get("message")).get("content")):
            report.metrics["tool_errors"] += bool(block.get("is_error"))

    def _read_result(self, result: Object, report: ProgramReport) -> None:
        report.answer = as_text(result.get("result"))
        if result.get("is_error"):
            report.error = report.answer or json.dumps(result.get("errors") or result.get("subtype"))
        report.metrics["turns"] += as_count(result.get("num_turns")) or 0
        report.metrics["permission_denials"] += len(as_objects(result.get("permission_denials")))
        # These two are totals of the conversation, with its earlier turns and its subagents.
        report.tokens = 0
        for usage in as_object(result.get("modelUsage")).values():
            report.add_tokens(as_object(usage), *_TOKENS)
        cost = result.get("total_cost_usd")
        # It goes by list prices, which say nothing of a price that the suite has set.
        if (
            isinstance(cost, float)
            and 0 < cost < NANO
            and not (self.route.synthetic or self.route.model.price)
        ):
            report.cost = round(cost * NANO)
