"""An arm's `setup`: run once in a jail, and cached by content."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from pytest_agentbench.agents.protocol import Install
from pytest_agentbench.errors import CellFault
from pytest_agentbench.execution.prepare.snapshots import Snapshot
from pytest_agentbench.jails.choice import Chosen
from pytest_agentbench.jails.protocol import HOME, JailSpec
from pytest_agentbench.jails.proxy import Proxy
from pytest_agentbench.store import trees
from pytest_agentbench.store.file_lock import locked
from pytest_agentbench.store.hashing import digest
from pytest_agentbench.suite.arms import Arm
from pytest_agentbench.suite.cache import cache_folder
from pytest_agentbench.suite.jail import JailSettings
from pytest_agentbench.text import clip

_SECONDS = 1800


def build_arm(
    arm: Arm,
    mounts: Mapping[str, Snapshot],
    install: Install,
    jail: Chosen,
    settings: JailSettings,
    hidden: Sequence[Path],
    scratch: Path,
) -> tuple[dict[str, Path], Path]:
    """The arm's mounts and its home, as its set-up leaves them."""
    settings = jail.kind.prepare(
        settings.model_copy(update={"workdir": None, "user": None, "compose": None}), hidden
    )
    contents = {place: frozen.hash for place, frozen in mounts.items()}
    identity = [arm.setup, arm.env, contents, install.version, jail.name, settings.image, sys.executable]
    folder = cache_folder() / "arms" / digest(identity)[:24]
    built = {place: folder / f"mount-{number}" for number, place in enumerate(mounts)}
    with locked(folder.with_suffix(".lock")):
        if not (folder / "done").exists():
            trees.remove(folder)
            folder.mkdir(mode=0o700)
            for place, path in built.items():
                trees.lay(mounts[place].path, folder, path.name)
            log: list[str] = []
            with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as workspace:
                spec = JailSpec(
                    settings,
                    Path(workspace),
                    folder,
                    mounts=install.mounts,
                    writable=built,
                    hidden=hidden,
                    env=arm.env,
                    path=install.path,
                    forwards={"proxy": Proxy(settings.allow, log.append)} if settings.allow else {},
                    owner=scratch,
                )
                _run_setup(
                    arm, jail, spec, next((place for place in built if built[place].is_dir()), HOME), log
                )
            (folder / "done").write_text("\n".join(log))
    return built, folder / "home"


def _run_setup(arm: Arm, chosen: Chosen, spec: JailSpec, cwd: str, log: list[str]) -> None:
    with chosen.kind(spec) as jail:
        for command in arm.setup:
            try:
                done = jail.run(command, cwd=cwd, timeout=_SECONDS)
            except CellFault as fault:
                raise arm.place.error(f"the setup of arm '{arm.name}' failed: {fault.detail}") from None
            log.append(done.output)
            if done.returncode:
                ending = "timed out" if done.timed_out else f"exited with {done.returncode}"
                hint = (
                    ""
                    if spec.settings.allow
                    else " It has no network: list any hosts that it needs under jail.allow."
                )
                output = clip("\n".join(log), 3000)
                raise arm.place.error(
                    f"the setup of arm '{arm.name}' {ending} at {command!r}.{hint}\n{output}".strip()
                )
