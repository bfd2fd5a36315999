"""Anthropic's messages."""

from pytest_agentbench.llm.apis.anthropic.request import MessagesRequest
from pytest_agentbench.llm.apis.anthropic.response import MessagesReader, MessagesWriter
from pytest_agentbench.llm.apis.api import Api, Vendor

ANTHROPIC = Vendor(
    "anthropic",
    "https://api.anthropic.com",
    ("ANTHROPIC_API_KEY",),
    {"ANTHROPIC_BASE_URL": "{base_url}", "ANTHROPIC_API_KEY": "{key}"},
    key_header="x-api-key",
    key_prefix="",
    listed_as="anthropic",
)
API = Api("anthropic", ANTHROPIC, MessagesRequest(), MessagesReader, MessagesWriter())
