"""OpenAI's responses."""

from pytest_agentbench.llm.apis.api import Api
from pytest_agentbench.llm.apis.openai_chat import OPENAI
from pytest_agentbench.llm.apis.openai_responses.request import ResponsesRequest
from pytest_agentbench.llm.apis.openai_responses.response import ResponsesReader, ResponsesWriter

API = Api("openai-responses", OPENAI, ResponsesRequest(), ResponsesReader, ResponsesWriter())
