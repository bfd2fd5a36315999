"""OpenAI's chat completions, which OpenRouter and most local servers also speak."""

from pytest_agentbench.llm.apis.api import Api, Vendor
from pytest_agentbench.llm.apis.openai_chat.request import ChatRequest
from pytest_agentbench.llm.apis.openai_chat.response import ChatReader, ChatWriter

OPENAI = Vendor(
    "openai",
    "https://api.openai.com/v1",
    ("OPENAI_API_KEY",),
    {"OPENAI_BASE_URL": "{base_url}", "OPENAI_API_BASE": "{base_url}", "OPENAI_API_KEY": "{key}"},
    base_path="/v1",
    listed_as="openai",
)
API = Api("openai-chat", OPENAI, ChatRequest(), ChatReader, ChatWriter())
