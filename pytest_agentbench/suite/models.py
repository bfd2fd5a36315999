"""A suite's `models`."""

from __future__ import annotations

from decimal import Decimal
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PositiveInt

from pytest_agentbench.suite.fields import ExistingPath, Json, Seconds, Section, Text, Texts
from pytest_agentbench.suite.yamlfile import plain

Api = Literal["openai", "anthropic", "gemini", "openrouter", "scripted"]
Dollars = Annotated[Decimal, Field(ge=0, allow_inf_nan=False), BeforeValidator(plain)]


class Rates(Section):
    input: Dollars = Field(description="USD a million uncached input tokens.")
    output: Dollars = Field(description="USD a million output tokens.")
    cache_read: Dollars | None = Field(None, description="The same for cached input. Default: `input`.")
    cache_write: Dollars | None = Field(None, description="For input written to the cache. Default: `input`.")
    cache_write_1h: Dollars | None = Field(None, description="For one-hour writes. Default: `cache_write`.")
    reasoning: Dollars | None = Field(None, description="For reasoning tokens. Default: `output`.")


class Tier(Rates):
    above: PositiveInt = Field(description="These rates price a whole request with more input tokens than this.")


class Price(Rates):
    tiers: tuple[Tier, ...] = Field((), description="Other rates for long contexts.")


class Model(Section):
    id: Text = Field("", description="What the provider calls it. Default: its name here.")
    api: Api = Field(description="The provider's wire format, or `scripted` for the stand-in.")
    base_url: Text | None = Field(None, description="The provider's address. Default: the API's own.")
    api_key_env: Text | None = Field(None, description="The host's variable that holds the key.")
    price: Price | None = Field(None, description="Default: from `genai-prices`, or from OpenRouter.")
    max_output: PositiveInt = Field(4096, description="The output limit of a request that sets none.")
    concurrency: PositiveInt | None = Field(None, description="Most requests at once, over all workers.")
    budget: Dollars | None = Field(None, description="Most USD that the run may spend on this model.")
    timeout: Seconds = Field(600, description="Seconds for each attempt to reach the provider.")
    settings: dict[Text, Json] = Field({}, description="Set in each request, such as `temperature`.")
    provider: Text | None = Field(None, description="OpenRouter's provider to pin. Default: the cheapest.")
    provider_tools: Texts = Field((), description="Tools that the provider may run itself.")
    script: ExistingPath | None = Field(None, description="What a `scripted` model says and does.")
