"""Gives a check's jail the files of `inside/`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from pytest_agentbench.jails.protocol import INBOX, WORKSPACE, Jail

SOURCE_FOLDERS = ("src", "lib")
"""Where a project may keep its Python packages, besides its top and its `PYTHONPATH`."""


@cache
def text_of(name: str) -> str:
    return (Path(__file__).parent / "inside" / name).read_text()


def give(jail: Jail, name: str, as_name: str) -> None:
    (jail.spec.inbox / as_name).write_text(text_of(name))


def guard_imports(jail: Jail, packages: Sequence[str]) -> dict[str, str]:
    """Returns the variables under which Python takes these packages from the workspace, or not at all."""
    give(jail, "start_up.py", "sitecustomize.py")
    own = [folder for folder in jail.default_environment().get("PYTHONPATH", "").split(":") if folder]
    roots = (Path(WORKSPACE, folder) for folder in ("", *own, *SOURCE_FOLDERS))
    return {
        "PYTHONPATH": ":".join((INBOX, *own)),
        "AGENTBENCH_PACKAGES": " ".join(packages),
        "AGENTBENCH_ROOTS": ":".join(str(root) for root in roots if root.is_relative_to(WORKSPACE)),
    }


def keeping_guard(command: str | Sequence[str]) -> str | Sequence[str]:
    """Returns the command with our folder first in any `PYTHONPATH` that it sets."""
    if isinstance(command, str):
        return re.sub(r"(?<![\w$-])PYTHONPATH=", rf"\g<0>{INBOX}:", command)
    return [str(keeping_guard(word)) for word in command]
