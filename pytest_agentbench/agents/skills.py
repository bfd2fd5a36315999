"""A task's or an arm's `skills`: folders in the jail, each with a `SKILL.md` that says when it is of use."""

from __future__ import annotations

import re
from contextlib import suppress

import yaml

from pytest_agentbench.agents.cell import Cell

_INSTALL = '[ ! -d "$0" ] || { mkdir -p "$HOME/$1" && cp -RL "$0"/. "$HOME/$1"; }'
_READ = r'for file in "$0"/*/SKILL.md; do [ ! -f "$file" ] || { printf "\0%s\n" "$file"; head -c 8192 "$file"; }; done'
_FRONT_MATTER = re.compile(r"\ufeff?---\s*\n(.*?)\n---", re.DOTALL)


def install_skills(cell: Cell, folder: str) -> None:
    """Copies them to where a program looks, which is this folder of its home."""
    for skills in cell.skills:
        cell.run(["/bin/sh", "-c", _INSTALL, skills, folder])


def describe_skills(cell: Cell) -> str:
    """For the end of a system prompt. Empty if there are none."""
    lines = []
    listing = "".join(cell.run(["/bin/sh", "-c", _READ, skills]).stdout for skills in cell.skills)
    for found in listing.split("\0")[1:]:
        file, _, text = found.partition("\n")
        with suppress(yaml.YAMLError, RecursionError):
            keys = yaml.safe_load(head[1]) if (head := _FRONT_MATTER.match(text)) else None
            if isinstance(keys, dict) and isinstance(keys.get("description"), str):
                lines.append(f"\n- {file}: {keys['description'].strip()}")
    return "\n\nWhere one of these skills applies, read its file first:" + "".join(lines) if lines else ""
