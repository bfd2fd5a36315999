"""Picks the kind of jail for a task."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from pytest_agentbench.errors import Unavailable, UserError, suggest
from pytest_agentbench.jails.protocol import Jail
from pytest_agentbench.suite.jail import JailSettings

_AUTO = ("bubblewrap", "docker")


class Chosen(NamedTuple):
    name: str
    kind: type[Jail]
    version: str


class JailChoice:
    """Probes each kind once."""

    def __init__(self, kinds: Mapping[str, type[Jail]], forced: str | None) -> None:
        self._kinds = kinds
        self._forced = forced
        self._probed: dict[str, Chosen | Unavailable] = {}

    def choose(self, settings: JailSettings) -> Chosen:
        asked = self._forced or settings.kind
        if asked != "auto" and asked not in self._kinds:
            raise UserError(f"unknown jail '{asked}'. {suggest(asked, ['auto', *self._kinds])}")
        names = [name for name in _AUTO if name in self._kinds] if asked == "auto" else [asked]
        if settings.user and not settings.workdir:
            raise UserError("jail.user needs jail.workdir: in /workspace, the agent is you. Add it.")
        if settings.compose and not settings.workdir:
            raise UserError("jail.compose needs jail.workdir. Add it; `.` is the image's own.")
        if settings.image or settings.dockerfile or settings.workdir:
            # Work on an image's own files would, unjailed, be done to this machine's.
            names = [
                name
                for name in names
                if self._kinds[name].runs_images or not (self._kinds[name].isolated or settings.workdir)
            ]
            if not names:
                raise UserError(f"the jail '{asked}' cannot run an image. Use --jail=docker, or --jail=auto.")
        problems = []
        for name in names if settings.required or settings.workdir else [*names, "none"]:
            found = self._probe(name)
            if isinstance(found, Chosen):
                return found
            problems.append(str(found).rstrip("."))
        unjailed = "" if settings.workdir else " Or pass --jail=none to run unjailed."
        raise UserError(f"no jail can be had: {'. And '.join(problems)}.{unjailed}")

    def _probe(self, name: str) -> Chosen | Unavailable:
        if name not in self._probed:
            try:
                self._probed[name] = Chosen(name, self._kinds[name], self._kinds[name].probe())
            except Unavailable as problem:
                self._probed[name] = problem
        return self._probed[name]
