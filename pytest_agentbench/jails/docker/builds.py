"""What goes into an image that we build, and the tag that follows from it."""

from __future__ import annotations

import hashlib
import json
import os
import stat
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from docker.utils.build import exclude_paths

from pytest_agentbench.errors import UserError
from pytest_agentbench.suite.discovery import SUITE_FILE, TASK_FILE
from pytest_agentbench.suite.textfile import MEGABYTE, read_text

_ANSWERS = (TASK_FILE, "validation", "solution")
_NEVER = {SUITE_FILE, ".agentbench", "__pycache__"}


@dataclass(frozen=True)
class Build:
    dockerfile: Path
    context: Path
    hidden: Collection[Path]
    arguments: Mapping[str, str] = field(default_factory=dict)
    target: str | None = None

    def __post_init__(self) -> None:
        if not self.dockerfile.is_file():
            raise UserError("jail.dockerfile names a folder. Name the Dockerfile in it.", self.dockerfile)
        if not self.dockerfile.is_relative_to(self.context):
            raise UserError("this lies outside its build's context. Move it there.", self.dockerfile)

    @classmethod
    def of_service(cls, keys: Mapping[str, Any], hidden: Collection[Path]) -> Self:
        """From a Compose service's `build`."""
        context = Path(keys["context"])
        arguments = {
            name: text.replace("$$", "$") for name, text in keys.get("args", {}).items() if text is not None
        }
        dockerfile = Path(os.path.normpath(context / keys.get("dockerfile", "Dockerfile")))
        return cls(dockerfile, context, hidden, arguments, keys.get("target"))

    @cached_property
    def names(self) -> list[str]:
        """The files of its context, less what `.dockerignore` names and whatever holds an answer."""
        root = self.context.resolve()
        ignore = root / ".dockerignore"
        lines = read_text(ignore, MEGABYTE).splitlines() if ignore.is_file() else []
        patterns = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
        paths = [root / name for name in exclude_paths(str(root), patterns, self._own_name)]
        secret = {path.resolve() for path in self.hidden}
        for folder in (root, *paths):
            if os.path.exists(folder / TASK_FILE):
                secret |= {folder / name for name in _ANSWERS}
            if os.path.exists(folder / TASK_FILE) or os.path.exists(folder / SUITE_FILE):
                secret.add(folder / ".git")
        left_out = {path.relative_to(root) for path in secret if path != root and path.is_relative_to(root)}
        names = [path.relative_to(root) for path in paths]
        return sorted(
            str(name)
            for name in names
            if _NEVER.isdisjoint(name.parts) and left_out.isdisjoint((name, *name.parents))
        )

    @cached_property
    def tag(self) -> str:
        total = hashlib.sha256(os.fsencode(self._own_name))
        for name in self.names:
            path = self.context / name
            mode = path.lstat().st_mode
            total.update(b"\0%s\0%d\0" % (os.fsencode(name), stat.S_IFMT(mode) | mode & stat.S_IXUSR))
            if stat.S_ISLNK(mode):
                total.update(os.fsencode(os.readlink(path)))
            elif stat.S_ISREG(mode):
                with path.open("rb") as file:
                    total.update(hashlib.file_digest(file, "sha256").digest())
        if self.arguments or self.target:
            total.update(json.dumps([self.arguments, self.target], sort_keys=True).encode())
        return f"agentbench-build:{total.hexdigest()[:32]}"

    @property
    def _own_name(self) -> str:
        return str(self.dockerfile.relative_to(self.context))
