"""Gemini's generateContent."""

from pytest_agentbench.llm.apis.api import Api, Vendor
from pytest_agentbench.llm.apis.gemini.request import GeminiRequest
from pytest_agentbench.llm.apis.gemini.response import GeminiReader, GeminiWriter

GOOGLE = Vendor(
    "gemini",
    "https://generativelanguage.googleapis.com",
    ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    {"GOOGLE_GEMINI_BASE_URL": "{base_url}", "GEMINI_API_KEY": "{key}"},
    key_header="x-goog-api-key",
    key_prefix="",
    listed_as="google",
)
API = Api("gemini", GOOGLE, GeminiRequest(), GeminiReader, GeminiWriter())
