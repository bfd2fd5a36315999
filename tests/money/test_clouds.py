"""Each cloud's own client in a jail, and its own library signing in, against stand-ins on loopback.

Every credential is a dummy, and no library may look for a metadata service.
"""

import hashlib
import hmac
import json
import re
import time
from urllib.parse import quote

import pytest
from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from pytest_agentbench import Transcript
from pytest_agentbench.gateway.routes import resolve_route
from pytest_agentbench.llm.eventstream import EVENT_STREAM, FrameSplitter, encode_frame
from pytest_agentbench.suite.models import Model
from tests.support.dates import set_price_date
from tests.support.project import echo_task
from tests.support.runs import rows_of, transcript_of
from tests.support.upstream import Upstream

NO_LOOKUPS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "AZURE_TOKEN_CREDENTIALS": "AzureCliCredential",
}
USAGE = {"input": 100, "cache_read": 40, "output": 20}
CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
ON_THE_HOST = """
    import boto3, openai
    from google import genai

    aws, azure = boto3.client("bedrock-runtime"), openai.AzureOpenAI()
    google = genai.Client(vertexai=True, project="its-own", location="us-central1")

    def act(cell):
        aws.converse(modelId=cell.model().id, messages=[{"role": "user", "content": [{"text": "Hi"}]}])
        google.models.generate_content(model=cell.model("v").id, contents="Hi")
        return azure.chat.completions.create(model="my-deployment", messages=[]).choices[0].message.content
"""


def reply(talk):
    return {"say": "yes"} if not talk.tools else {"call": "refund", "arguments": {"order": 7}, "usage": USAGE}


class Azure(Upstream):
    def accepts(self, request, content):
        is_deployed = json.loads(content)["model"] == "my-deployment"
        return is_deployed and request.headers.get("authorization") == "Bearer real-entra-token"

    def standard_path(self, request):
        dated = r"/openai/deployments/my-deployment(/chat/completions)\?api-version=20.*"
        return "/v1" + "".join(
            filter(None, re.fullmatch(f"{dated}|/openai/v1(/responses)", request.path_qs).groups())
        )


class Bedrock(Upstream):
    def accepts(self, request, content):
        """Signature version 4, worked out here from AWS's description of it."""
        scope, names, signature = re.fullmatch(
            r"AWS4-HMAC-SHA256 Credential=real-id/(\d+/eu-west-1/bedrock/aws4_request),"
            r" SignedHeaders=(.*), Signature=(.*)",
            request.headers["authorization"],
        ).groups()
        headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
        parts = ["POST", quote(request.raw_path), "", headers, names, hashlib.sha256(content).hexdigest()]
        digest = hashlib.sha256("\n".join(parts).encode()).hexdigest()
        key = b"AWS4real-secret"
        for part in (
            *scope.split("/"),
            f"AWS4-HMAC-SHA256\n{request.headers['x-amz-date']}\n{scope}\n{digest}",
        ):
            key = hmac.digest(key, part.encode(), "sha256")
        return key.hex() == signature and request.headers["x-amz-security-token"] == "real-session-token"


class Vertex(Upstream):
    tokens = 0

    async def handle(self, request):
        if request.path != "/token":
            return await super().handle(request)
        self.tokens += 1
        return web.json_response({"access_token": f"real-token-{self.tokens}", "expires_in": 1})

    def accepts(self, request, content):
        return request.headers["authorization"] == f"Bearer real-token-{self.tokens}"

    def standard_path(self, request):
        place = "projects/shop/locations/europe-west1/publishers"
        if gemini := re.fullmatch(f"/v1beta1/{place}/google(/models/.*)", request.path):
            return f"/v1beta{gemini[1]}"
        assert request.path == f"/v1/{place}/anthropic/models/claude-sonnet-4-5@20250929:streamRawPredict"
        return "/v1/messages"


def sign_in_everywhere(project, token_url):
    token = {"accessToken": "real-entra-token", "expires_on": int(time.time()) + 3600}
    project.write("bin/az", f"#!/bin/sh\necho '{json.dumps(token)}'\n").chmod(0o755)
    pem = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {
        "type": "service_account",
        "client_email": "a@example.com",
        "private_key": pem.decode(),
        "token_uri": token_url,
    }
    project.env |= NO_LOOKUPS | {
        "PATH": f"{project.root}/bin:{project.env['PATH']}",
        "GOOGLE_APPLICATION_CREDENTIALS": str(project.write("account.json", json.dumps(account))),
        "AWS_ACCESS_KEY_ID": "real-id",
        "AWS_SECRET_ACCESS_KEY": "real-secret",
        "AWS_SESSION_TOKEN": "real-session-token",
    }


def test_each_clouds_own_client_completes_a_streamed_tool_call_at_the_right_cost(project, jailed):
    with Azure(reply) as azure, Bedrock(reply) as bedrock, Vertex(reply) as vertex:
        sign_in_everywhere(project, f"{vertex.url}/token")
        at_google = {
            "api": "vertex",
            "base_url": vertex.url,
            "project": "shop",
            "region": "europe-west1",
            "price": vertex.rates,
        }
        models = {
            "azure": {"api": "azure", "id": "gpt-4o", "deployment": "my-deployment", "base_url": azure.url},
            "bedrock": {"api": "bedrock", "id": CLAUDE, "region": "eu-west-1", "base_url": bedrock.url},
            "vertex": at_google | {"id": "gemini-2.5-pro"},
            "claude": at_google | {"id": "claude-sonnet-4-5@20250929"},
        }
        arms = {f"chat-{name}": {"agent": "chat", "model": name} for name in models}
        for name in ("azure", "bedrock", "vertex"):
            arms[name] = jailed("cloud_agent.py", name) | {
                "command": ["python", "/agent/cloud_agent.py", name]
            }
        project.write("bench/arms.py", ON_THE_HOST)
        arms["python"] = {"python": "arms:act", "model": "bedrock", "models": {"a": "azure", "v": "vertex"}}
        arms["vertex"]["models"] = {"claude": "claude"}
        project.suite(models=models, arms=arms, tasks=[echo_task()])
        run = project.pytest("--budget=100")
    assert run.endings == {f"t[{name}-1]": "passed" for name in arms}, run
    costs = {cell["arm"]: cell["cost_usd"] for cell in run.cells}
    # At the listed 2.50, 1.25 and 10; at 3.30, 0.33 and 16.50, three times; and at the suite's 1, 0.10 and 4, twice.
    assert (costs["azure"], costs["bedrock"], costs["vertex"]) == (0.0005, 0.0020196, 0.000368)
    assert sum(row.cost for row in rows_of(run) if row.model in ("vertex", "claude")) == vertex.tally.cost
    assert vertex.tokens >= len(vertex.requests)
    assert len(Transcript.of(transcript_of(run, "t[bedrock-1]")).calls("refund")) == 3
    assert b"real-" not in run.everything_stored()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"api": "azure"}, "set AZURE_OPENAI_ENDPOINT"),
        (
            {"api": "bedrock", "region": "us-east-1", "base_url": "http://127.0.0.1:1"},
            "set AWS_BEARER_TOKEN_BEDROCK to a key, or sign in",
        ),
    ],
)
def test_suite_without_a_sign_in_is_skipped_with_the_way_to_one(project, model, message):
    project.env |= NO_LOOKUPS
    project.suite(models={"m": model}, arms={"A": {"agent": "chat", "model": "m"}}, tasks=[echo_task()])
    run = project.pytest("--budget=1")
    assert (run.code, message in " ".join(run.output.split())) == (10, True), run


def test_vertex_keeps_its_own_price_where_only_the_gemini_apis_was_cut(monkeypatch):
    set_price_date(monkeypatch)
    at = {api: resolve_route("gemini-2.5-pro", Model(api=api)).price for api in ("vertex", "gemini")}
    assert (at["vertex"].input, at["vertex"].output) == (1.25, 10)
    assert at["gemini"].output <= at["vertex"].output


def test_frames_are_read_however_they_are_cut_and_stay_sound_when_a_secret_is_removed():
    from botocore.eventstream import EventStreamBuffer

    frame = EVENT_STREAM.rewrite(
        encode_frame("note", {"text": "a secret"}), lambda data: data.replace(b"secret", b"-")
    )
    theirs, ours = EventStreamBuffer(), FrameSplitter()
    theirs.add_data(frame)
    assert next(theirs).payload == b'{"text":"a -"}'
    assert [event.data for byte in frame * 2 for event in ours.feed(bytes([byte]))] == [
        b'{"note":{"text":"a -"}}'
    ] * 2
    assert b"damaged" in ours.feed(frame[:-1] + b"?")[0].data
