"""An arm's `project` and its `environment`, as the arm's jails show them."""

from __future__ import annotations

import importlib.util
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_agentbench.errors import UserError, shown_path, suggest
from pytest_agentbench.execution.prepare.builds import BuildJail
from pytest_agentbench.execution.prepare.environments import BuiltEnvironment, build_environment
from pytest_agentbench.execution.prepare.inputs import file_hash
from pytest_agentbench.execution.prepare.project_files import ProjectFiles
from pytest_agentbench.execution.prepare.snapshots import SnapshotStore, commit_all
from pytest_agentbench.jails.layers import Layer
from pytest_agentbench.jails.protocol import PROJECT, JailSpec
from pytest_agentbench.store import trees
from pytest_agentbench.store.fingerprint import PROJECT_FILES
from pytest_agentbench.store.records import Inventory
from pytest_agentbench.suite.arms import Arm


@dataclass(frozen=True)
class ArmProject:
    files: Layer
    environments: Mapping[tuple[str, str | None], BuiltEnvironment]
    """One for each kind of jail and image that the suite's tasks have."""
    parts: Mapping[str, object]
    inventories: Mapping[str, Inventory]
    """These two are for the arm's fingerprint."""

    def added_to(self, spec: JailSpec, kind: str) -> JailSpec:
        spec = replace(spec, layers={**spec.layers, PROJECT: self.files})
        return self.environments[kind, spec.settings.image].added_to(spec) if self.environments else spec


def prepare_project(
    arm: Arm, files: ProjectFiles, snapshots: SnapshotStore, jails: Sequence[BuildJail]
) -> ArmProject:
    """Freezes the files, and builds their environment."""
    if PROJECT in arm.mounts:
        raise UserError(f"its project is at {PROJECT}. Choose another place under 'mounts'.")
    _require_module(arm, files)
    frozen = snapshots.files(files.folder, files.own)

    def copy(target: Path) -> None:
        trees.lay(frozen.path, target)
        for name in files.ignored:
            trees.copy_entry(files.folder / name, target, name)
        if re.search(rb"setuptools.scm|vcs", trees.read_file(target, "pyproject.toml") or b""):
            commit_all(target)  # It takes its version from git.

    environments = {
        key: build_environment(arm.environment, files.folder, jail, f"arm '{arm.name}'", PROJECT, copy)
        for key, jail in {(jail.chosen.name, jail.settings.image): jail for jail in jails}.items()
        if arm.environment
    }
    inventories = {PROJECT_FILES: {f"file {name}": file_hash(frozen.path / name) for name in files.own}}
    if environments:
        inventories["packages"] = dict(
            each for built in environments.values() for each in built.packages.items()
        )
    size = sum(os.lstat(frozen.path / name).st_size for name in files.own)
    return ArmProject(
        Layer(frozen.path, size, sum(1 for _ in trees.walk(frozen.path))),
        environments,
        {
            "project": frozen.hash,
            "dependencies": sorted(built.hash for built in environments.values()) or None,
        },
        inventories,
    )


def _require_module(arm: Arm, files: ProjectFiles) -> None:
    name = (arm.function or "").partition(":")[0].removesuffix(".py").replace("/", ".")
    modules = [
        file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        for file in files.own
        if file.endswith(".py")
    ]
    if name and not any(f".{each}".endswith(f".{name}") for each in modules):
        top = name.partition(".")[0]
        if not top or any(top in each.split(".") for each in modules) or not importlib.util.find_spec(top):
            hint = suggest(name, (each.removeprefix("src.") for each in modules))
            fix = (
                hint
                if hint.startswith("Did")
                else "It must lie outside of the suite, and git must not ignore it."
            )
            where = f"at '{arm.ref}'" if arm.ref else f"in {shown_path(files.folder)}"
            raise UserError(f"its project has no module '{name}' {where}. {fix}")
