"""The tools that work in a cell's jail: shell, read, write and edit."""

from __future__ import annotations

import base64

from pytest_agentbench.agents.cell import Cell
from pytest_agentbench.llm.conversation import Tool, ToolError

NAMES = ("shell", "read", "write", "edit")
ALIASES = {"bash": "shell"}  # As benchmark.yaml and pi name it.
_LARGEST_FILE = 2**20
_FILE_SECONDS = 30  # A file may be a pipe that nobody writes to.
# A command arrives on standard input, since one argument holds only 128 kB.
_SHELL = """exec "$(command -v bash || echo sh)" -c 'eval "$(cat)"' 2>&1"""
_READ = 'test -f "$1" || { echo "$1 is not a file" >&2; exit 1; }; exec < "$1"; '


class Toolbox:
    """Each method is a tool, and its docstring is what the model reads."""

    def __init__(self, cell: Cell) -> None:
        self._cell = cell

    def tools(self) -> list[Tool]:
        """Those that the cell's arm or task allows."""
        listed = self._cell.tools
        allowed = NAMES if listed is None else [ALIASES.get(name, name) for name in listed]
        return [Tool.of(getattr(self, name)) for name in NAMES if name in allowed]

    def shell(self, command: str, timeout: float = 120) -> str:
        """Run a command in a new shell in the workspace, for at most `timeout` seconds, and get its output."""
        done = self._cell.run(_SHELL, stdin=command, timeout=timeout)
        if done.timed_out:
            raise ToolError(f"{done.output}\n[stopped after {timeout:g} s]".lstrip())
        if done.returncode:
            raise ToolError(f"{done.output}\n[exit code {done.returncode}]".lstrip())
        return done.output

    def read(self, path: str, first_line: int = 1, lines: int = 500) -> str:
        """Read lines of a text file."""
        if first_line < 1 or lines < 1:
            raise ToolError("first_line and lines must be 1 or more")
        script = f"{_READ}tail -n +{first_line} | head -n {lines + 1} | head -c {_LARGEST_FILE}"
        *wanted, rest = self._on_file(script, path).split("\n", lines)
        more = f"[the file goes on at line {first_line + lines}]" if rest and len(wanted) == lines else rest
        return "\n".join([*wanted, more])

    def write(self, path: str, content: str) -> str:
        """Create or replace a file, and the folders above it."""
        self._store(path, content.encode(errors="replace"))
        return f"Wrote {path}."

    def edit(self, path: str, old: str, new: str) -> str:
        """Replace `old` with `new` in a file. `old` must occur exactly once."""
        # As base64, so that bytes which are not UTF-8 come back as they were.
        content = base64.b64decode(self._on_file(f"{_READ}head -c {_LARGEST_FILE + 1} | base64", path))
        if len(content) > _LARGEST_FILE:
            raise ToolError(f"{path} is too large to edit. Use the shell.")
        before, after = old.encode(errors="replace"), new.encode(errors="replace")
        if (times := content.count(before)) != 1:
            raise ToolError(f"`old` occurs {times} times in {path}, and must occur once.")
        self._store(path, content.replace(before, after))
        return f"Edited {path}."

    def _store(self, path: str, content: bytes) -> None:
        self._on_file('mkdir -p -- "$(dirname -- "$1")" && cat > "$1"', path, content)

    def _on_file(self, script: str, path: str, stdin: bytes = b"") -> str:
        if len(path) > 4096:
            raise ToolError("the path is too long")
        done = self._cell.run(["sh", "-c", script, "sh", path], stdin=stdin, timeout=_FILE_SECONDS)
        if done.returncode or done.timed_out:
            raise ToolError(done.stderr.strip() or f"{path} cannot be used")
        return done.stdout
