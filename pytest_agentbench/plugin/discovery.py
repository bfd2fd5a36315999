"""Notices suites while pytest walks the folders, and keeps it out of tasks' own files."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_agentbench.plugin.options import MODE_PLUGIN
from pytest_agentbench.plugin.state import ASKED_TASKS, AskedTask
from pytest_agentbench.suite.discovery import SUITE_FILE, TASK_FILE, is_ours, nearest_suite, task_folder_of

if TYPE_CHECKING:
    from pytest_agentbench.plugin.collection import Collection

COLLECTION: pytest.StashKey[Collection] = pytest.StashKey()
"""In each process that collects, once it has met a suite."""
_SUITE_OF_FOLDER = pytest.StashKey[dict[Path, Path | None]]()


def collection_of(config: pytest.Config) -> Collection:
    if COLLECTION not in config.stash:
        from pytest_agentbench.gc_pause import gc_frozen, gc_thaw

        gc_thaw()
        with gc_frozen():
            from pytest_agentbench.plugin.collection import Collection

        config.stash[COLLECTION] = Collection(config)
        config.pluginmanager.register(config.stash[COLLECTION], "agentbench-collection")
    return config.stash[COLLECTION]


def _absolute(config: pytest.Config, argument: str) -> Path:
    return Path(os.path.abspath(config.invocation_params.dir / argument.partition("::")[0]))


def keep_conftests_of_tasks_out(config: pytest.Config) -> None:
    """Before it collects, pytest imports `conftest.py` from each argument, and from `test*` folders in it."""
    known = config.known_args_namespace
    at_root = config.invocation_params.dir == config.rootpath
    arguments = known.file_or_dir or (config.getini("testpaths") if at_root else None) or ["."]
    safe = [_safe_start(_absolute(config, argument)) or argument for argument in arguments]
    if safe != arguments:
        known.file_or_dir = safe


def _safe_start(path: Path) -> str | None:
    if task := task_folder_of(path):
        return str(nearest_suite(task.parent))
    if os.path.isdir(path) and (suite := nearest_suite(path)) and any(path.glob(f"test*/{TASK_FILE}")):
        return str(suite)
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection(session: pytest.Session) -> None:
    """A task's folder, or a folder of tasks, stands for those tasks of its suite."""
    config = session.config
    asked = config.stash[ASKED_TASKS] = []
    arguments = []
    for argument in config.args:
        path = _absolute(config, argument)
        task = task_folder_of(path) if os.path.exists(path) else None
        suite = nearest_suite((task or path).parent) if task or os.path.isdir(path) else None
        if (
            suite
            and (task or not os.path.exists(path / SUITE_FILE))
            and (task or any(path.glob(f"*/{TASK_FILE}")))
        ):
            asked.append(AskedTask(str(suite), str(task or path)))
            arguments += [] if task else [argument]
        else:
            arguments.append(argument)
    whole = [_absolute(config, argument) for argument in arguments]
    asked[:] = [task for task in asked if not any(Path(task.suite).is_relative_to(path) for path in whole)]
    config.args = [*arguments, *dict.fromkeys(task.suite for task in asked)]


@pytest.hookimpl(tryfirst=True)
def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    suites = config.stash.setdefault(_SUITE_OF_FOLDER, {})
    folder = collection_path.parent
    if folder not in suites:
        suites[folder] = nearest_suite(folder)
    suite = suites[folder]
    if suite and (
        os.path.exists(collection_path / TASK_FILE) or collection_of(config).owns(suite, collection_path)
    ):
        return True
    return None


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.name in (SUITE_FILE, "suite.yml") and (
        parent.session.isinitpath(file_path) or is_ours(file_path)
    ):
        from pytest_agentbench.plugin.items import SuiteFile

        return SuiteFile.from_parent(
            parent, path=file_path, load=lambda: collection_of(parent.config).tasks_of(file_path)
        )
    return None


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if metafunc.definition.get_closest_marker("agentbench"):
        collection_of(metafunc.config).parametrize(metafunc)


def pytest_collection_modifyitems(config: pytest.Config) -> None:
    """A gate that no suite answers must not pass for lack of one."""
    flags = {word.partition("=")[0].replace("--agentbench-", "--") for word in config.invocation_params.args}
    asked = config.getoption("agentbench_gate") and "--gate" in flags
    if asked or config.pluginmanager.has_plugin(MODE_PLUGIN):
        collection_of(config).require_a_suite()
