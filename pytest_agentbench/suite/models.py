"""A suite's `models`."""

from __future__ import annotations

from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BeforeValidator, Field, PositiveInt

from pytest_agentbench.llm.apis import VENDORS
from pytest_agentbench.suite.fields import ExistingPath, Json, Seconds, Section, Text, Texts
from pytest_agentbench.suite.yamlfile import plain

if TYPE_CHECKING:
    Api = str
else:
    Api = Literal[*VENDORS, "azure", "vertex", "openrouter", "scripted"]
ANY_MODEL = "*"
Dollars = Annotated[Decimal, Field(ge=0, allow_inf_nan=False), BeforeValidator(plain)]


class Rates(Section):
    input: Dollars = Field(description="USD a million uncached input tokens.")
    output: Dollars = Field(description="USD a million output tokens.")
    cache_read: Dollars | None = Field(
        default=None, description="The same for cached input. Default: `input`."
    )
    cache_write: Dollars | None = Field(
        default=None, description="For input written to the cache. Default: `input`."
    )
    cache_write_1h: Dollars | None = Field(
        default=None, description="For one-hour writes. Default: `cache_write`."
    )
    reasoning: Dollars | None = Field(default=None, description="For reasoning tokens. Default: `output`.")


class Tier(Rates):
    """The rates for long requests."""

    above: PositiveInt = Field(
        description="These rates price a whole request with more input tokens than this."
    )


class Price(Rates):
    """What a model costs."""

    tiers: tuple[Tier, ...] = Field(default=(), description="Other rates for long contexts.")
    tool_call: Dollars | None = Field(
        default=None, description="USD for each call of a tool that the provider runs."
    )


class Model(Section):
    """A model, and the provider that serves it."""

    id: Text = Field(
        default="",
        description="What the provider calls it. Default: its name here. A scripted `*` answers to any.",
    )
    api: Api = Field(description="The provider's API, or `scripted` for the stand-in.")
    base_url: Text | None = Field(default=None, description="The provider's address. Default: the API's own.")
    api_key_env: Text | None = Field(default=None, description="The host's variable that holds the key.")
    price: Price | None = Field(default=None, description="Default: from `genai-prices`, or from OpenRouter.")
    max_output: PositiveInt | None = Field(
        default=None,
        description="The output limit of a request that sets none. Default: only what the budget needs.",
    )
    context_window: PositiveInt | None = Field(
        default=None, description="Most input tokens. Default: the table's."
    )
    concurrency: PositiveInt | None = Field(
        default=None, description="Most requests at once, over all workers."
    )
    budget: Dollars | None = Field(default=None, description="Most USD that the run may spend on this model.")
    timeout: Seconds = Field(default=600, description="Seconds for each attempt, to the reply's last byte.")
    stall_timeout: Seconds = Field(default=300, description="Seconds that a stream may go without a byte.")
    retry_for: Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(plain)] = Field(
        default=300, description="Seconds for which a request that the provider refuses is tried again."
    )
    format: Literal["chat", "responses"] | None = Field(
        default=None,
        description="What built-in agents and `pi` speak. Default: `responses` at OpenAI and Azure.",
    )
    headers: dict[Text, Text] = Field(
        default={}, description="Sent with each request. `${NAME}` is a variable of the host's."
    )
    deployment: Text | None = Field(
        default=None,
        description="Azure's name for it, or the ARN of a Bedrock inference profile. Default: `id`.",
    )
    region: Text | None = Field(
        default=None, description="Bedrock's region, or Vertex's location. Default: as its SDK finds it."
    )
    project: Text | None = Field(default=None, description="Vertex's project. Default: as its SDK finds it.")
    settings: dict[Text, Json] = Field(default={}, description="Set in each request, such as `temperature`.")
    provider: Text | None = Field(
        default=None, description="OpenRouter's provider to pin. Default: the cheapest that takes tools."
    )
    provider_tools: Texts = Field(default=(), description="Tools that the provider may run itself.")
    script: ExistingPath | None = Field(default=None, description="What a `scripted` model says and does.")
