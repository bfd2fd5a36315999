"""Joins xdist's workers to the controller, over a channel of xdist's own connection to each."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_agentbench.plugin.state import CONTROLLER, controller_of

if TYPE_CHECKING:
    from pytest_agentbench.run.artifact_store import ArtifactStore
    from pytest_agentbench.run.calls import ControllerCalls, RunCalls

_SESSION_FINISH = "agentbench-sessionfinish"


def is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


def name_of(config: pytest.Config) -> str:
    return str(getattr(config, "workerinput", {}).get("workerid", ""))


@contextmanager
def standing_in_for(item: pytest.Item) -> Iterator[Callable[[pytest.Item], None]]:
    """Gives what puts another item in this one's place, since a worker reports only the item that it was handed."""
    items = item.session.items
    if not is_worker(item.config):
        yield lambda _: None
        return
    plugins = item.config.pluginmanager.get_plugins()
    place = next(plugin.item_index for plugin in plugins if type(plugin).__name__ == "WorkerInteractor")
    try:
        yield partial(items.__setitem__, place)
    finally:
        items[place] = item


def _given(config: pytest.Config) -> dict[str, Any]:
    given: dict[str, Any] = getattr(config, "workerinput", {}).get("agentbench", {})
    return given


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    spec = node.gateway.spec
    given = {"calls": node.gateway.newchannel(), "remote": not spec.popen or bool(spec.via)}
    if given["remote"]:
        given["tunnel"] = node.gateway.newchannel()
    node.workerinput["agentbench"] = given
    threading.Thread(target=_serve, args=(node, given), daemon=True).start()


def _serve(node: Any, given: dict[str, Any]) -> None:
    with suppress(OSError, EOFError):
        for number, message in enumerate(given["calls"]):
            from pytest_agentbench.plugin.xdist.tunnel import serve_tunnel
            from pytest_agentbench.run.calls import targets_of
            from pytest_agentbench.run.rpc import answer

            controller = controller_of(node.config)
            if given["remote"] and number == 0:
                serve_tunnel(node, given["tunnel"], controller)
            given["calls"].send(answer(message, targets_of(controller)))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_node_collection_finished(node: Any) -> None:
    config = node.config
    if (controller := config.stash.get(CONTROLLER, None)) is None:
        return
    if controller.refusal:
        raise pytest.UsageError(controller.refusal)
    if controller.plan and not config.pluginmanager.has_plugin(_SESSION_FINISH):
        register_controller_hooks(config)
        # xdist hands out long runs of items. Cells must start in the order of the schedule, or pairs are torn.
        scheduler = config.pluginmanager.get_plugin("dsession").sched
        if getattr(scheduler, "maxschedchunk", 0) is None:
            scheduler.maxschedchunk = 1
        if terminal := config.pluginmanager.get_plugin("terminalreporter"):
            from pytest_agentbench.text import for_terminal

            terminal.write_line("")
            for line in list(controller.header_lines):
                terminal.write_line(f"agentbench: {for_terminal(line)}")


def register_controller_hooks(config: pytest.Config) -> None:
    from pytest_agentbench.plugin.progress import ProgressLine
    from pytest_agentbench.plugin.sessionfinish import SessionFinish
    from pytest_agentbench.plugin.xdist.crashes import CrashHandler

    controller, register = config.stash[CONTROLLER], config.pluginmanager.register
    assert controller.plan is not None
    assert controller.coordinator is not None
    register(SessionFinish(config, controller), _SESSION_FINISH)
    register(CrashHandler(controller.plan, controller.coordinator), "agentbench-crashes")
    register(ProgressLine(config, controller.coordinator), "agentbench-progress")


def connect(config: pytest.Config) -> ControllerCalls:
    if not is_worker(config):
        return controller_of(config)
    from pytest_agentbench.run.calls import ControllerProxy
    from pytest_agentbench.run.rpc import RpcClient

    channel = _given(config)["calls"]
    client = RpcClient(channel.send)

    def receive(message: bytes | None) -> None:
        client.deliver(message)
        runner = config.pluginmanager.get_plugin("agentbench-runtest")
        if message is None and runner and runner.current:
            os.kill(os.getpid(), signal.SIGINT)  # Nobody is left to take its result.

    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    channel.setcallback(receive, endmarker=None)
    return ControllerProxy(client)


def scratch_of(config: pytest.Config, controller: ControllerCalls) -> Path:
    if not _given(config).get("remote"):
        return controller.scratch()
    from pytest_agentbench.run.scratch import Scratch

    scratch = Scratch()
    config.add_cleanup(scratch.close)
    return scratch.path


def join_run(
    config: pytest.Config, controller: ControllerCalls, scratch: Path, folder: Path
) -> tuple[RunCalls, ArtifactStore]:
    from pytest_agentbench.plugin.xdist.tunnel import join_tunnel
    from pytest_agentbench.run.artifact_store import ArtifactStore, RemoteArtifactStore
    from pytest_agentbench.run.calls import ControllerProxy, RunCalls

    if not (isinstance(controller, ControllerProxy) and _given(config)["remote"]):
        return RunCalls.of(controller), ArtifactStore(folder)
    join_tunnel(_given(config)["tunnel"], scratch)
    return RunCalls.of(controller), RemoteArtifactStore(folder, scratch / "outbox", controller)
