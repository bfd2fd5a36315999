"""Runs a script's commands through whatever shell tool the client offers."""

from __future__ import annotations

import base64
import shlex
from pathlib import Path

from pytest_agentbench.errors import UserError
from pytest_agentbench.gateway.scripted.conversation import ScriptedConversation
from pytest_agentbench.llm.json_values import Object, as_object, as_text

_NAMES = (
    "bash",
    "shell",
    "exec_command",
    "shell_command",
    "run_shell_command",
    "execute_bash",
    "run_command",
)
_COMMAND_KEYS = ("command", "cmd", "script")
_BLANKS = {"boolean": False, "integer": 60_000, "number": 60_000}
_SUBMIT = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
_LONGEST_COMMAND = 100_000  # Linux takes 128 kB in one argument.


def call_for(conversation: ScriptedConversation, command: str) -> tuple[str, Object] | None:
    """The client's shell tool, and the arguments that make it run `command`."""
    tools = {tool.name.lower(): tool for tool in conversation.tools}
    tool = next((tools[name] for name in _NAMES if name in tools), None)
    if tool is None:
        return None
    properties = as_object(tool.parameters.get("properties"))
    kinds = {key: as_text(as_object(schema).get("type")).lower() for key, schema in properties.items()}
    required = tool.parameters.get("required")
    arguments: Object = {
        key: _BLANKS.get(kind, "A scripted command.")
        for key, kind in kinds.items()
        if isinstance(required, list) and key in required
    }
    key = next((key for key in _COMMAND_KEYS if key in kinds), "command")
    arguments[key] = ["sh", "-c", command] if kinds.get(key) == "array" else command
    return tool.name, arguments


def submitting(conversation: ScriptedConversation, text: str) -> str | None:
    """mini-swe-agent takes no reply without a command: it ends when one prints its marker."""
    asks_for_marker = any(_SUBMIT in message.text for message in conversation.messages[:1])
    if not asks_for_marker or call_for(conversation, "") is None:
        return None
    return f"printf '%s\\n' {_SUBMIT} {shlex.quote(text)}"


def is_not_laid(name: str) -> bool:
    return "__pycache__" in name.split("/")


def laying(folder: Path) -> str:
    """A command that writes the folder's files into the working directory."""
    if not folder.is_dir():
        raise UserError(
            "the script lays this folder, but it does not exist. Create it, or correct 'lay'.", folder
        )
    commands = []
    for path in sorted(folder.rglob("*")):
        relative = path.relative_to(folder)
        if is_not_laid(relative.as_posix()):
            continue
        name = shlex.quote(f"./{relative.as_posix()}")
        if path.is_symlink():
            commands.append(f"ln -sfn -- {shlex.quote(str(path.readlink()))} {name}")
        elif path.is_dir():
            commands.append(f"mkdir -p {name}")
        else:
            commands.append(f"echo '{base64.b64encode(path.read_bytes()).decode()}' | base64 -d > {name}")
            if path.stat().st_mode & 0o100:
                commands.append(f"chmod +x {name}")
    command = " && ".join(commands) or "true"
    if len(command) > _LONGEST_COMMAND:
        raise UserError(
            "this folder is too large to lay with one command. Split it over several steps.", folder
        )
    return command
