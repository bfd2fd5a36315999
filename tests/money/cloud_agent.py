"""Makes one streamed tool call through each cloud's own clients, as they are, and prints what it can see."""

import json
import os
import sys
from pathlib import Path

SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}}
MESSAGES = [{"role": "user", "content": "Refund 7."}]
TOOLS = [{"name": "refund", "input_schema": SCHEMA}]


def claude(client, model):
    with client.messages.stream(model=model, messages=MESSAGES, tools=TOOLS, max_tokens=99) as stream:
        return stream.get_final_message().content[0].input


def azure():
    from openai import AzureOpenAI

    tools = [{"type": "function", "function": {"name": "refund", "parameters": SCHEMA}}]
    chunks = AzureOpenAI().chat.completions.create(
        model="my-deployment", messages=MESSAGES, tools=tools, stream=True
    )
    yield json.loads(
        "".join(
            call.function.arguments for chunk in chunks for call in chunk.choices[0].delta.tool_calls or ()
        )
    )


def bedrock():
    import anthropic
    import boto3

    model = os.environ["AGENTBENCH_MODEL"]
    reply = boto3.client("bedrock-runtime").converse_stream(
        modelId=model,
        messages=[{"role": "user", "content": [{"text": "Refund 7."}]}],
        toolConfig={"tools": [{"toolSpec": {"name": "refund", "inputSchema": {"json": SCHEMA}}}]},
    )
    deltas = [
        event["contentBlockDelta"]["delta"] for event in reply["stream"] if "contentBlockDelta" in event
    ]
    yield json.loads("".join(delta["toolUse"]["input"] for delta in deltas))
    yield claude(anthropic.AnthropicBedrock(), model)
    yield claude(anthropic.Anthropic(), model)


def vertex():
    import anthropic
    from google import genai

    client = genai.Client(vertexai=True, project="the-agents-own", location="us-central1")
    config = {"tools": [{"function_declarations": [{"name": "refund", "parameters_json_schema": SCHEMA}]}]}
    chunks = client.models.generate_content_stream(
        model=os.environ["AGENTBENCH_MODEL"], contents="Refund 7.", config=config
    )
    yield next(call.args for chunk in chunks for call in chunk.function_calls or ())
    yield claude(anthropic.AnthropicVertex(), os.environ["AGENTBENCH_MODEL_CLAUDE"])


seen = [*os.environ.values(), *(path.read_text() for path in Path("/agentbench").iterdir())]
assert not [text for text in seen if "real-" in text]
print("yes" if all(arguments == {"order": 7} for arguments in globals()[sys.argv[1]]()) else "no")
