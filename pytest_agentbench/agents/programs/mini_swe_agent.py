"""`agent: mini-swe-agent`"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import yaml

from pytest_agentbench.agents.cell import GATEWAY_FORWARD, Cell
from pytest_agentbench.agents.programs.base import PATIENCE_MS, RETRIES, Program, ProgramReport, write_input
from pytest_agentbench.agents.protocol import Install
from pytest_agentbench.errors import CellFault, Unavailable
from pytest_agentbench.gateway.routes import Route
from pytest_agentbench.jails.protocol import HOME
from pytest_agentbench.llm.json_values import Object, as_object, as_objects, as_text, load, merged, text_of
from pytest_agentbench.store import trees
from pytest_agentbench.suite.tasks import Task

_PATHS = {"openai": "/v1", "anthropic": "", "gemini": "/v1beta"}
_OWN_CONFIG = ".config/mini-swe-agent/mini.yaml"
_TRAJECTORY = ".config/mini-swe-agent/trajectory.json"
_LARGEST_TRAJECTORY = 2**28


class MiniSweAgent(Program):
    keys = frozenset({"system", "program", "args"})
    executable = "mini"
    how_to_install = "uv tool install mini-swe-agent"
    wires = tuple(_PATHS)
    apis = ("openai-chat", "anthropic", "gemini")
    metrics = ("turns", "tool_errors")

    def install(self, routes: Mapping[str, Route], tasks: Sequence[Task], trials: int) -> Install:
        install = super().install(routes, tasks, trials)
        prefix = Path(self.located.argv[0]).parent.parent
        stock = next(prefix.glob("lib/python*/*-packages/minisweagent/config/mini.yaml"), None)
        if stock is None:
            raise Unavailable(
                f"{self.located.argv[-1]} is not in an environment that holds its package."
                f" Install it with: {self.how_to_install}"
            )
        self._stock: Object = yaml.safe_load(stock.read_bytes())
        return install

    def command(self, cell: Cell, session: str | None) -> list[str]:
        trees.write_file(cell.jail.spec.home, _TRAJECTORY, b"")
        return [
            *self.located.argv,
            f"--config={write_input(cell, 'mini.yaml', yaml.safe_dump(self._config(cell)))}",
            f"--output={cell.jail.inside(f'{HOME}/{_TRAJECTORY}')}",
            f"--model={self.wire}/{self.route.model.id}",
            "--agent-class=default",
            "--cost-limit=0",
            *cell.arm.args,
        ]

    def _config(self, cell: Cell) -> Object:
        try:
            own = yaml.safe_load(trees.read_file(cell.jail.spec.home, _OWN_CONFIG) or b"")
        except yaml.YAMLError as error:
            reason = "setup" if cell.turn == 1 else "agent_error"
            raise CellFault(
                reason, f"~/{_OWN_CONFIG} is not YAML. Correct it in the arm's 'files': {error}"
            ) from None
        config = merged(self._stock, as_object(own))
        base_url = cell.jail.address(GATEWAY_FORWARD) + _PATHS[self.wire]
        ours: Object = {
            "run": {"task": _with_earlier_turns(cell)},
            "model": {
                "model_kwargs": {"api_base": base_url, "max_retries": 0, "timeout": PATIENCE_MS // 1000}
            },
        }
        if cell.system:
            # By its variable, so that the text is not read as a template.
            template = as_text(as_object(config.get("agent")).get("system_template"))
            ours["agent"] = {"system_template": f"{template}\n{{{{ AGENTBENCH_SYSTEM }}}}"}
        return merged(config, ours)

    def variables(self, cell: Cell) -> Mapping[str, str]:
        return {
            "MSWEA_CONFIGURED": "true",
            "MSWEA_SILENT_STARTUP": "1",
            "MSWEA_COST_TRACKING": "ignore_errors",
            "MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT": str(RETRIES + 1),
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        }

    def events(self, cell: Cell, stdout: str) -> Iterator[Object]:
        trajectory = load(trees.read_file(cell.jail.spec.home, _TRAJECTORY, _LARGEST_TRAJECTORY) or b"")
        return iter(as_objects(as_object(trajectory).get("messages")))

    def read(self, event: Object, report: ProgramReport, cell: Cell) -> None:
        extra, text = as_object(event.get("extra")), text_of(event.get("content"))
        if response := as_object(extra.get("response")):
            report.metrics["turns"] += 1
            report.add_tokens(as_object(response.get("usage")), "total_tokens")
        match event.get("role"):
            case "assistant":
                cell.state["last_said"] = text
            case "tool":
                report.metrics["tool_errors"] += bool(extra.get("returncode"))
            case "exit" if extra.get("exit_status") == "Submitted":
                # It is told to submit with no other output, so its answer is mostly in its last message.
                report.answer = as_text(extra.get("submission")).strip() or cell.state.pop("last_said", "")
            case "exit":
                report.error = text or "it did not submit"


def _with_earlier_turns(cell: Cell) -> str:
    """It cannot resume a conversation, so each turn is told of those before it."""
    speakers = {"user": "The user said", "agent": "You answered"}
    said = [
        f"{speakers[entry['role']]}:\n{entry['text']}"
        for entry in cell.notes.transcript
        if entry["role"] in speakers
    ]
    return cell.prompt if cell.turn == 1 else "\n\n".join([*said[:-1], f"Now the user says:\n{cell.prompt}"])
