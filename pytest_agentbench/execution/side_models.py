"""The models that serve a cell and are not its arm's: its judges, or its simulated user."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from pytest_agentbench.agents.client import ModelAccess, ModelClient
from pytest_agentbench.agents.notes import Notes
from pytest_agentbench.agents.time_limit import TimeLimit
from pytest_agentbench.errors import CellFault
from pytest_agentbench.execution.context import RunContext
from pytest_agentbench.llm.conversation import Message, Reply
from pytest_agentbench.store.hashing import digest
from pytest_agentbench.store.records import CellKey, Fault, Status, status_of
from pytest_agentbench.text import encodable

_REASONS = {"judge": "check_error", "user": "user_error"}


class SideModels:
    """A gateway session of its own, opened at the first request. Its cost and faults are never the arm's."""

    def __init__(
        self, purpose: Literal["judge", "user"], key: CellKey, attempt: int, context: RunContext
    ) -> None:
        self.purpose = purpose
        self._key, self._attempt, self._context = key, attempt, context
        self._suite = context.suites[key.suite]
        self.redactor = self._suite.redactor_for(key.arm)
        self.access: Mapping[str, ModelAccess] = {}
        self.notes = Notes()
        self.time_limit = TimeLimit()  # It never expires: each request has its model's `timeout`.

    def timed_out(self) -> CellFault:
        return CellFault("provider", "the model did not answer in time")

    def client(self, name: str | None = None) -> ModelClient:
        name = self._name(name)
        if not self.access:
            keys = self._context.models.grant(self._attempt, self.purpose)
            routes, gateway = self._suite.side_routes, self._context.gateway
            self.access = {model: ModelAccess(routes[model], key, gateway) for model, key in keys.items()}
        if name not in self.access:
            raise CellFault("cancelled", "the cell has ended")
        return _SideClient(self, name)

    def once(self, name: str | None, question: object, ask: Callable[[], str]) -> str:
        coordinator = self._context.coordinator
        memo = f"{self.purpose} {digest([self._suite.model_hash(self._name(name)), self._attempt, question])}"
        if (reply := coordinator.recall(self._key, memo)) is None:
            reply = self.redactor.text(encodable(ask()))
            coordinator.remember(self._key, memo, reply)
        return self.redactor.restored(reply)

    def close(self) -> Fault | None:
        """What the gateway saw, if it was the run's budget or its end. Other faults were raised as they came."""
        if not self.access:
            return None
        self.access = {}
        fault = self._context.models.revoke(self._attempt, self.purpose)
        return fault if fault and fault.status is Status.NOT_RUN else None

    def _name(self, name: str | None) -> str:
        name = name or self._suite.suite.settings.judge
        if name is None:
            raise CellFault("check_error", "the suite has no judge. Add 'judge: MODEL' to suite.yaml.")
        if name not in self._suite.side_routes:
            raise CellFault(
                "check_error", f"the check asks model '{name}', which its judge_models must list."
            )
        return name


class _SideClient(ModelClient):
    def __init__(self, models: SideModels, name: str) -> None:
        super().__init__(models, name)
        self._purpose, self._redactor = models.purpose, models.redactor

    def chat(self, messages: Sequence[Message], **options: Any) -> Reply:
        if self._purpose == "judge":  # Its provider may be one that the agent never told them to.
            messages = [replace(each, text=self._redactor.text(each.text)) for each in messages]
        try:
            return super().chat(messages, **options)
        except CellFault as fault:
            if status_of(fault.reason) is Status.NOT_RUN or fault.reason == "not_recorded":
                raise
            raise CellFault(_REASONS[self._purpose], f"the {self._purpose}'s {fault.detail}") from None
