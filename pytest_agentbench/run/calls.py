"""All that a worker may ask of the controller. In the controller's own process it calls the objects themselves."""

from __future__ import annotations

from typing import NamedTuple

from pytest_agentbench.run.controller import Controller
from pytest_agentbench.run.coordinator import Coordinator
from pytest_agentbench.run.handout import Handout
from pytest_agentbench.run.model_sessions import ModelSessions
from pytest_agentbench.run.rpc import RpcProxy, remote


class ControllerProxy(RpcProxy):
    resolve_options = remote(Controller.resolve_options)
    scratch = remote(Controller.scratch)
    missing_key = remote(Controller.missing_key)
    route = remote(Controller.route)
    add_header_lines = remote(Controller.add_header_lines)
    refuse = remote(Controller.refuse)
    propose = remote(Controller.propose)
    store = remote(Controller.store)
    fetch = remote(Controller.fetch)


class CoordinatorProxy(RpcProxy):
    begin = remote(Coordinator.begin)
    skip = remote(Coordinator.skip)
    recall = remote(Coordinator.recall)
    remember = remote(Coordinator.remember)
    save_work = remote(Coordinator.save_work)
    finish = remote(Coordinator.finish)


class ModelsProxy(RpcProxy):
    grant = remote(ModelSessions.grant)
    revoke = remote(ModelSessions.revoke)
    let_in = remote(ModelSessions.let_in)
    status = remote(ModelSessions.status)
    requests = remote(ModelSessions.requests)
    offered_tools = remote(ModelSessions.offered_tools)
    take_transcript = remote(ModelSessions.take_transcript)


class HandoutProxy(RpcProxy):
    next_cell = remote(Handout.next_cell)


ControllerCalls = Controller | ControllerProxy
CoordinatorCalls = Coordinator | CoordinatorProxy
ModelCalls = ModelSessions | ModelsProxy


class RunCalls(NamedTuple):
    """What a process that runs cells calls, once the run is open."""

    coordinator: CoordinatorCalls
    models: ModelCalls
    handout: Handout | HandoutProxy

    @classmethod
    def of(cls, controller: ControllerCalls) -> RunCalls:
        if isinstance(controller, ControllerProxy):
            client = controller.client
            return cls(CoordinatorProxy(client), ModelsProxy(client), HandoutProxy(client))
        assert controller.coordinator is not None
        return cls(controller.coordinator, controller.coordinator.models, controller.coordinator.handout)


def targets_of(controller: Controller) -> dict[type[RpcProxy], object]:
    """Returns the object that answers each proxy's calls."""
    if (run := controller.coordinator) is None:
        return {ControllerProxy: controller}
    return {
        ControllerProxy: controller,
        CoordinatorProxy: run,
        ModelsProxy: run.models,
        HandoutProxy: run.handout,
    }
