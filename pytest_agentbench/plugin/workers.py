"""Joins xdist's workers to the controller, over a channel of xdist's own connection to each."""

from __future__ import annotations

import os
import signal
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import pytest

from pytest_agentbench.plugin.state import CONTROL, control_of

if TYPE_CHECKING:
    from pytest_agentbench.run.control import Control
    from pytest_agentbench.run.coordinator import Coordinator
    from pytest_agentbench.run.link import Link
    from pytest_agentbench.run.site import Site

_ENDING = "agentbench-ending"
_LINK: pytest.StashKey[Link] = pytest.StashKey()


def is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


def _given(config: pytest.Config) -> dict[str, Any]:
    given: dict[str, Any] = getattr(config, "workerinput", {}).get("agentbench", {})
    return given


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    spec = node.gateway.spec
    given = {"calls": node.gateway.newchannel(), "distant": not spec.popen or bool(spec.via)}
    if given["distant"]:
        given["tunnel"] = node.gateway.newchannel()
    node.workerinput["agentbench"] = given
    threading.Thread(target=_serve, args=(node, given), daemon=True).start()


def _serve(node: Any, given: dict[str, Any]) -> None:
    with suppress(OSError, EOFError):
        for number, message in enumerate(given["calls"]):
            from pytest_agentbench.run.link import answer

            if given["distant"] and number == 0:
                from pytest_agentbench.plugin.distant import serve_distant

                serve_distant(node, given["tunnel"], control_of(node.config))
            given["calls"].send(answer(lambda: control_of(node.config), message))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_node_collection_finished(node: Any) -> None:
    config = node.config
    if (control := config.stash.get(CONTROL, None)) is None:
        return
    if control.refusal:
        raise pytest.UsageError(control.refusal)
    if control.plan and not config.pluginmanager.has_plugin(_ENDING):
        take_charge(config)
        # xdist deals out long runs of items. Cells must start in the order of the schedule, or pairs are torn.
        scheduler = config.pluginmanager.get_plugin("dsession").sched
        if getattr(scheduler, "maxschedchunk", 0) is None:
            scheduler.maxschedchunk = 1
        if terminal := config.pluginmanager.get_plugin("terminalreporter"):
            from pytest_agentbench.text import printable

            terminal.write_line("")
            for remark in list(control.remarks):
                terminal.write_line(f"agentbench: {printable(remark)}")


def take_charge(config: pytest.Config) -> None:
    from pytest_agentbench.plugin.ending import Ending
    from pytest_agentbench.plugin.losses import Losses
    from pytest_agentbench.plugin.progress import Progress

    control, register = config.stash[CONTROL], config.pluginmanager.register
    assert control.plan is not None
    assert control.coordinator is not None
    register(Ending(config, control), _ENDING)
    register(Losses(control.plan, control.coordinator), "agentbench-losses")
    register(Progress(config, control.coordinator), "agentbench-progress")


def reach_control(config: pytest.Config) -> Control:
    if not is_worker(config):
        return control_of(config)
    from pytest_agentbench.run.link import Link, Remote

    channel = _given(config)["calls"]
    link = config.stash[_LINK] = Link(channel.send)

    def receive(message: bytes | None) -> None:
        link.deliver(message)
        running = config.pluginmanager.get_plugin("agentbench-running")
        if message is None and running and running.current:
            os.kill(os.getpid(), signal.SIGINT)  # Nobody is left to take its result.

    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    channel.setcallback(receive, endmarker=None)
    return cast("Control", Remote(link))


def scratch_of(config: pytest.Config, control: Control) -> Path:
    if not _given(config).get("distant"):
        return control.scratch()
    from pytest_agentbench.run.scratch import Scratch

    scratch = Scratch()
    config.add_cleanup(scratch.close)
    return scratch.path


def site_of(config: pytest.Config, control: Control, scratch: Path, folder: Path, seed: int) -> Site:
    from pytest_agentbench.run.link import Remote
    from pytest_agentbench.run.site import DistantSite, Site

    if not is_worker(config):
        assert control.coordinator is not None
        return Site(control, control.coordinator, scratch, folder, seed)
    coordinator = cast("Coordinator", Remote(config.stash[_LINK], "coordinator."))
    if not _given(config)["distant"]:
        return Site(control, coordinator, scratch, folder, seed)
    from pytest_agentbench.plugin.distant import join_distant

    site = DistantSite(control, coordinator, scratch, folder, seed)
    join_distant(_given(config)["tunnel"], site.gateway)
    return site
