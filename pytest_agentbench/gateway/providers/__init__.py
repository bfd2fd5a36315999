"""What sets one value of a model's `api` apart from another: its address, its credential and its formats."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from pytest_agentbench.gateway.providers.azure import Azure
from pytest_agentbench.gateway.providers.base import Provider
from pytest_agentbench.gateway.providers.bedrock import Bedrock
from pytest_agentbench.gateway.providers.vertex import Vertex
from pytest_agentbench.llm.apis import VENDORS
from pytest_agentbench.llm.apis.api import Vendor
from pytest_agentbench.redaction import SHORTEST_SECRET
from pytest_agentbench.suite.host_variables import host_variable
from pytest_agentbench.suite.models import Model


class OpenRouter(Provider):
    host = Vendor("openrouter", "https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",), {})

    @property
    def vendors(self) -> tuple[str, ...]:
        return ("openai",)


class Scripted(Provider):
    host = Vendor("scripted", "http://scripted.invalid", (), {})
    keys = frozenset({"region"})

    @property
    def vendors(self) -> tuple[str, ...]:
        # AWS's variables would replace a task's own, so a cell gets them only if its model has a region.
        return tuple(name for name in VENDORS if name != "bedrock" or self.model.region)

    def missing_credential(self) -> None:
        return None


_PROVIDERS: Mapping[str, type[Provider]] = {
    kind.host.name: kind for kind in (Azure, Bedrock, Vertex, OpenRouter, Scripted)
}
USUAL_KEY_VARIABLES = frozenset(
    {
        *(name for host in (*VENDORS.values(), Azure.host, OpenRouter.host) for name in host.key_variables),
        *(
            f"{name}_API_KEY"
            for name in "AZURE CEREBRAS COHERE DEEPSEEK FIREWORKS GROQ MISTRAL TOGETHER XAI".split()  # noqa: SIM905
        ),
        "ANTHROPIC_AUTH_TOKEN",
    }
)
"""Where providers' own clients look for a key."""


def holds_provider_key(env: Mapping[str, str], key_variables: Iterable[str]) -> bool:
    """Returns whether `env` has a key under a name that is known for one, or one of the host's under any name."""
    names = USUAL_KEY_VARIABLES.union(key_variables)
    real = [key for key in map(host_variable, names) if len(key) >= SHORTEST_SECRET]
    return any((value and name in names) or any(key in value for key in real) for name, value in env.items())


def provider_for(model: Model) -> Provider:
    """An `api` that is not listed above is a vendor's own service."""
    kind = _PROVIDERS.get(model.api)
    return kind(model) if kind else Provider(model, VENDORS[model.api])
