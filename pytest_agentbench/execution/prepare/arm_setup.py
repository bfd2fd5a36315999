"""An arm's `setup`, which may change its mounts and its home."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from pathlib import Path

from pytest_agentbench.agents.protocol import Install
from pytest_agentbench.execution.prepare.builds import BuildJail, cached_build, run_steps
from pytest_agentbench.execution.prepare.snapshots import Snapshot
from pytest_agentbench.jails.protocol import HOME, JailSpec
from pytest_agentbench.jails.proxy import AllowListProxy
from pytest_agentbench.store import trees
from pytest_agentbench.suite.arms import Arm


def build_arm(
    arm: Arm, mounts: Mapping[str, Snapshot], install: Install, jail: BuildJail
) -> tuple[dict[str, Path], Path]:
    """Returns the arm's mounts and its home, as its set-up leaves them."""
    names = {place: f"mount-{number}" for number, place in enumerate(mounts)}
    title, allow = f"the setup of arm '{arm.name}'", jail.settings.allow
    hint = "" if allow else "It has no network: list any hosts that it needs under jail.allow."

    def make(folder: Path) -> str:
        for place, name in names.items():
            trees.lay(mounts[place].path, folder, name)
        with tempfile.TemporaryDirectory(dir=jail.scratch, ignore_cleanup_errors=True) as workspace:
            spec = JailSpec(
                jail.settings,
                Path(workspace),
                folder,
                mounts=install.mounts,
                writable={place: folder / name for place, name in names.items()},
                hidden=jail.hidden,
                env=arm.env,
                path=install.path,
                forwards={"proxy": AllowListProxy(allow, lambda _: None)} if allow else {},
                owner=jail.scratch,
            )
            cwd = next((place for place in mounts if mounts[place].path.is_dir()), HOME)
            with jail.chosen.kind(spec) as opened:
                run_steps(opened, arm.setup, cwd, title, lambda: hint)
        return ""

    contents = {place: frozen.hash for place, frozen in mounts.items()}
    folder = cached_build(jail, [arm.setup, arm.env, contents, install.version], title, make)
    return {place: folder / name for place, name in names.items()}, folder / "home"
