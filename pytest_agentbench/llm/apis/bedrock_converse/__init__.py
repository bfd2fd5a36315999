"""Amazon Bedrock's Converse."""

from pytest_agentbench.llm.apis.api import Api, Vendor
from pytest_agentbench.llm.apis.bedrock_converse.request import ConverseRequest
from pytest_agentbench.llm.apis.bedrock_converse.response import ConverseReader, ConverseWriter
from pytest_agentbench.llm.eventstream import EVENT_STREAM

BEDROCK = Vendor(
    "bedrock",
    "https://bedrock-runtime.{region}.amazonaws.com",
    ("AWS_BEARER_TOKEN_BEDROCK",),
    {
        **dict.fromkeys(("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "ANTHROPIC_BEDROCK_BASE_URL"), "{base_url}"),
        # botocore sends no bearer token over plain HTTP. A signature names its access key, which serves as well.
        "AWS_ACCESS_KEY_ID": "{key}",
        "AWS_SECRET_ACCESS_KEY": "unused",
    },
    listed_as="aws",
)
API = Api("bedrock-converse", BEDROCK, ConverseRequest(), ConverseReader, ConverseWriter(), EVENT_STREAM)
