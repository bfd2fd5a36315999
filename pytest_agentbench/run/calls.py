"""All that a worker may ask of the controller. In the controller's own process it calls the objects themselves."""

from __future__ import annotations

from pytest_agentbench.run.controller import Controller
from pytest_agentbench.run.coordinator import Coordinator
from pytest_agentbench.run.rpc import Proxy, remote


class ControllerProxy(Proxy):
    resolve_options = remote(Controller.resolve_options)
    scratch = remote(Controller.scratch)
    missing_key = remote(Controller.missing_key)
    route = remote(Controller.route)
    add_header_lines = remote(Controller.add_header_lines)
    refuse = remote(Controller.refuse)
    propose = remote(Controller.propose)
    name_cells = remote(Controller.name_cells)
    store = remote(Controller.store)
    fetch = remote(Controller.fetch)


class CoordinatorProxy(Proxy):
    admit = remote(Coordinator.admit)
    begin = remote(Coordinator.begin)
    skip = remote(Coordinator.skip)
    requests = remote(Coordinator.requests)
    recall = remote(Coordinator.recall)
    remember = remote(Coordinator.remember)
    let_in = remote(Coordinator.let_in)
    status = remote(Coordinator.status)
    offered_tools = remote(Coordinator.offered_tools)
    take_transcript = remote(Coordinator.take_transcript)
    grant = remote(Coordinator.grant)
    revoke = remote(Coordinator.revoke)
    save_work = remote(Coordinator.save_work)
    finish = remote(Coordinator.finish)


ControllerCalls = Controller | ControllerProxy
CoordinatorCalls = Coordinator | CoordinatorProxy
