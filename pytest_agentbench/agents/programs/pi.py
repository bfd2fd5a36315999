"""`agent: pi`"""

from __future__ import annotations

import re
from collections.abc import Mapping

from pytest_agentbench.agents.cell import GATEWAY_FORWARD, Cell
from pytest_agentbench.agents.client import ASKS_FOR_RESPONSES
from pytest_agentbench.agents.programs.base import (
    PATIENCE_MS,
    RETRIES,
    Program,
    ProgramReport,
    merge_settings,
    write_input,
)
from pytest_agentbench.errors import CellFault
from pytest_agentbench.gateway.routes import UNKNOWN_CONTEXT_WINDOW, Route, preferred_api, provider_of
from pytest_agentbench.llm.apis import openai_responses
from pytest_agentbench.llm.json_values import Object, as_object, as_text, given, text_of
from pytest_agentbench.suite.arms import MAIN_ROLE

_PROVIDER = "agentbench"
_APIS = {
    "openai": ("openai-completions", "/v1"),
    "anthropic": ("anthropic-messages", ""),
    "gemini": ("google-generative-ai", "/v1beta"),
}
_REASONS = re.compile(r"\b(gpt-[5-9]|o\d|claude-(?!3)|gemini-(2\.5|[3-9]))")
"""Models that can think, which pi must be told."""
_THINKS_ADAPTIVELY = re.compile(r"\bclaude-(?!3|[a-z]+-4(-[015])?(-\d{8}|-v\d|@|$))")
"""Claude from 4.6 on. The later ones refuse a thinking budget, which pi sends unless it is told."""
_COUNTED = {"turn_end": "turns", "auto_retry_start": "retries", "compaction_start": "compactions"}
# Each update repeats all of its message so far, and a long reply would pass the jail's limit on output.
_WITHOUT_UPDATES = """"$@" | grep -av '^{"type":"[a-z_]*_update"'"""
# With the date in it, the system prompt would differ between the cells of a run that passes midnight.
_UNDATED = r"""export default (pi) =>
  pi.on("before_agent_start", (event) => ({
    systemPrompt: event.systemPrompt.replace(/\nCurrent date: .*(?=\nCurrent working directory: )/, ""),
  }));
"""


class Pi(Program):
    keys = frozenset({"system", "tools", "program", "args"})
    executable = "pi"
    how_to_install = "npm install -g @earendil-works/pi-coding-agent"
    skills_folder = ".pi/agent/skills"
    wires = tuple(_APIS)
    metrics = ("turns", "tool_errors", "retries", "compactions")

    _was_asked_for_responses = False

    def act(self, cell: Cell) -> str:
        try:
            return super().act(cell)
        except CellFault as fault:
            if ASKS_FOR_RESPONSES not in fault.detail or self._speaks_responses or cell.turn > 1:
                raise
        self._was_asked_for_responses = True
        cell.state.pop("report")
        return super().act(cell)

    @property
    def _speaks_responses(self) -> bool:
        return preferred_api(self.route, responses=self._was_asked_for_responses) is openai_responses.API

    def configure(self, cell: Cell) -> None:
        route, (api, path) = self.route, _APIS[self.wire]
        api = "openai-responses" if self._speaks_responses else api
        provider = {
            "baseUrl": cell.jail.address(GATEWAY_FORWARD) + path,
            "api": api,
            "apiKey": cell.access[MAIN_ROLE].key,
        }
        merge_settings(
            cell,
            ".pi/agent/models.json",
            defaults={"providers": {_PROVIDER: {"models": [model_entry(route)]}}},
            required={"providers": {_PROVIDER: provider}},
        )
        retry = {"maxRetries": RETRIES, "provider": {"maxRetries": 0, "timeoutMs": PATIENCE_MS}}
        merge_settings(
            cell,
            ".pi/agent/settings.json",
            defaults={"retry": retry},
            required={"enableInstallTelemetry": False},
        )

    def command(self, cell: Cell, session: str | None) -> list[str]:
        words = ["sh", "-c", _WITHOUT_UPDATES, "sh", *self.located.argv, "--print", "--mode", "json"]
        words += ["--provider", _PROVIDER, "--model", self.route.model.id]
        words += ["--extension", write_input(cell, "undated.js", _UNDATED)]
        if cell.tools is not None:
            words += ["--tools", ",".join(cell.tools)] if cell.tools else ["--no-tools"]
        if cell.system:
            words += ["--append-system-prompt", write_input(cell, "system.txt", cell.system)]
        if session:
            words += ["--session", session]
        return [*words, *cell.arm.args]

    def variables(self, cell: Cell) -> Mapping[str, str]:
        return {"PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1", "PI_TELEMETRY": "0"}

    def read(self, event: Object, report: ProgramReport, cell: Cell) -> None:
        message = as_object(event.get("message"))
        match kind := as_text(event.get("type")):
            case "session":
                report.session = as_text(event.get("id"))
            case "message_end" if message.get("role") == "assistant":
                text, stop = text_of(message.get("content")), message.get("stopReason")
                report.answer = None if stop == "toolUse" else text
                report.error = as_text(message.get("errorMessage")) or None
                report.add_tokens(as_object(message.get("usage")), "totalTokens")
            case "tool_execution_end":
                report.metrics["tool_errors"] += bool(event.get("isError"))
            case _ if kind in _COUNTED:
                report.metrics[_COUNTED[kind]] += 1


def model_entry(route: Route) -> Object:
    """Returns what pi's `models.json` says of the model."""
    model = given(id=route.model.id, maxTokens=route.model.max_output or route.most_output)
    if provider_of(route).runs_vendors_models:
        model |= {"reasoning": bool(_REASONS.search(route.model.id)), "input": ["text", "image"]}
        if _THINKS_ADAPTIVELY.search(route.model.id):
            model["compat"] = {"forceAdaptiveThinking": True}
    if route.context_window != UNKNOWN_CONTEXT_WINDOW:
        model["contextWindow"] = route.context_window
    return model
