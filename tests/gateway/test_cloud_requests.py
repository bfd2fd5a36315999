"""What the clouds are sent, and what their models cost."""

from decimal import Decimal

import pytest

from pytest_agentbench.errors import UserError
from pytest_agentbench.gateway.providers.base import Outgoing
from pytest_agentbench.gateway.routes import provider_of, resolve_route
from pytest_agentbench.llm.apis import find_target
from pytest_agentbench.suite.models import Model

CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
ACCOUNT = "arn:aws:bedrock:eu-west-1:123456789012"


def route(**keys):
    return resolve_route("m", Model(**keys))


def sent(route, **headers):
    named = {f"anthropic-{name}": value for name, value in headers.items()}
    request = Outgoing(find_target("/v1/messages"), {"model": "m", "messages": []}, named)
    return provider_of(route).address(request), request.body


def test_bedrock_gets_only_the_betas_that_it_knows():
    beta = "prompt-caching-scope-2026-01-05, context-1m-2025-08-07,advanced-tool-use-2025-11-20"
    _, body = sent(route(api="bedrock", id=CLAUDE, region="us-east-1"), beta=beta)
    assert body["anthropic_beta"] == ["context-1m-2025-08-07", "tool-search-tool-2025-10-19"]


@pytest.mark.parametrize(
    ("api", "first"), [("bedrock", "bedrock-2023-05-31"), ("vertex", "vertex-2023-10-16")]
)
def test_clients_version_is_kept(api, first):
    cloud = route(api=api, id=CLAUDE, region="us-east-1", project="p" if api == "vertex" else None)
    versions = [sent(cloud, version=each)[1]["anthropic_version"] for each in ("2023-06-01", "2026-10-21")]
    assert versions == [first, "2026-10-21"]


def test_inference_profile_has_its_models_price_and_format():
    own = f"{ACCOUNT}:application-inference-profile/a1b2c3"
    listed = route(api="bedrock", id=f"{ACCOUNT}:inference-profile/{CLAUDE}")
    for each in (listed, route(api="bedrock", id=CLAUDE, deployment=own)):
        assert (each.price.input, each.wires[1], each.model.region) == (
            Decimal("3.3"),
            "anthropic",
            "eu-west-1",
        )
        assert "/model/arn%3Aaws%3Abedrock%3A" in sent(each)[0]
    with pytest.raises(UserError, match="Put the ARN under 'deployment'"):
        route(api="bedrock", id=own)


@pytest.mark.parametrize(
    ("model", "factor"),
    [("claude-sonnet-4-5@20250929", "1.1"), ("gemini-3.5-flash", "1.1"), ("gemini-2.5-pro", "1")],
)
def test_vertex_is_dearer_outside_global_for_newer_models(model, factor):
    there, everywhere = (route(api="vertex", id=model, region=each).price for each in ("us-east5", "global"))
    assert (there.input / everywhere.input, there.output / everywhere.output) == (Decimal(factor),) * 2
