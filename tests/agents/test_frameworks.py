"""Real frameworks as Python arms, and the transcript that every kind of arm gets with no tracing code."""

import json

SHOP = '''
from agents import Agent as OpenAIAgent, OpenAIResponsesModel, RunConfig, Runner, function_tool
from openai import AsyncOpenAI
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


def refund(order_id: int) -> str:
    """Refund an order."""
    return f"order {order_id} refunded"


pydantic_agent = Agent(instructions="Be kind.", tools=[refund])
openai_agent = OpenAIAgent(name="shop", instructions="Be kind.", tools=[function_tool(refund)])


async def with_pydantic_ai(cell):
    model = cell.model()
    provider = OpenAIProvider(base_url=model.base_url, api_key=model.api_key)
    return (await pydantic_agent.run(cell.prompt, model=OpenAIChatModel(model.id, provider=provider))).output


async def with_openai_agents(cell):
    client = AsyncOpenAI(base_url=cell.model().base_url, api_key=cell.model().api_key)
    config = RunConfig(model=OpenAIResponsesModel(cell.model().id, client), tracing_disabled=True)
    return (await Runner.run(openai_agent, cell.prompt, run_config=config)).final_output
'''
TEST = """
import pytest


@pytest.mark.agentbench
async def test_refunds_once(agent):
    assert await agent.arun("Please refund order 7.") == "It is refunded."
    (refund,) = agent.transcript.calls("refund")
    assert (refund.arguments, refund.result) == ({"order_id": 7}, "order 7 refunded")
    assert [message.role for message in agent.transcript.messages] == ["system", "user", "model", "tool", "model"]
"""
SCRIPT = {"rules": [{"steps": [{"call": "refund", "arguments": {"order_id": 7}}, "It is refunded."]}]}
MODELS = {"m": {"api": "scripted", "script": "script.yaml"}}
PROGRAM = """
import http.client, json, os, sys, urllib.parse

def ask(messages):
    url = urllib.parse.urlsplit(os.environ["OPENAI_BASE_URL"])
    connection = http.client.HTTPConnection(url.netloc)
    body = json.dumps({"model": os.environ["AGENTBENCH_MODEL"], "messages": messages})
    connection.request("POST", "/v1/chat/completions", body, {"x-api-key": os.environ["OPENAI_API_KEY"]})
    return json.load(connection.getresponse())["choices"][0]["message"]

history = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": sys.stdin.read()}]
history.append(ask(history))
result = {"role": "tool", "tool_call_id": history[-1]["tool_calls"][0]["id"], "content": "x" * 30_000 + "refunded"}
print(ask([*history, result])["content"])
"""
ON_HOST = """
import subprocess, sys
from pathlib import Path

def act(cell):
    program = [sys.executable, Path(__file__).with_name("program") / "main.py"]
    return subprocess.check_output(program, env=cell.env, input=cell.prompt, text=True)
"""
CONFTEST = """
from pytest_agentbench import Check

class Refunded(Check):
    refunded: int

    def grade(self, work):
        (call,) = work.transcript.tool_calls
        return self.result(call.arguments == {"order_id": self.refunded} and call.result.endswith("refunded"))

def pytest_agentbench_checks():
    return {"refunded": Refunded}
"""


def test_framework_runs_as_a_python_arm_and_its_calls_can_be_asserted_on(project):
    project.write("bench/shop.py", SHOP)
    project.write("bench/test_shop.py", TEST)
    project.write("bench/script.yaml", SCRIPT)
    arms = {name: {"python": f"shop:with_{name}", "model": "m"} for name in ("pydantic_ai", "openai_agents")}
    project.suite(models=MODELS, arms=arms)
    run = project.pytest("bench")
    assert list(run.endings.values()) == ["passed"] * 2, run


def test_checks_read_the_transcript_of_any_arm_also_in_a_regrade_and_show_prints_it_whole(project):
    project.write("bench/program/main.py", PROGRAM)
    project.write("bench/on_host.py", ON_HOST)
    project.write("bench/script.yaml", SCRIPT)
    project.write("conftest.py", CONFTEST)
    arms = {
        "jailed": {"command": ["python", "/agent/main.py"], "mounts": {"/agent": "program"}, "model": "m"},
        "host": {"python": "on_host:act", "model": "m"},
    }

    def write_suite(order):
        read = "import json, os; t = json.load(open(os.environ['AGENTBENCH_TRANSCRIPT_FILE']))"
        program = f"{read}; assert t['tool_calls'][0]['arguments'] == {json.dumps({'order_id': order})}"
        checks = [{"refunded": order}, {"run": ["python", "-c", program]}]
        project.suite(models=MODELS, arms=arms, tasks=[{"id": "t", "prompt": "Refund 7.", "checks": checks}])

    write_suite(8)
    run = project.pytest("--jobs=2", into="run")
    assert set(run.endings.values()) == {"check_failed"}, run
    write_suite(7)
    regraded = project.agentbench("regrade", "run", into="run")
    assert list(regraded.endings.values()) == ["passed"] * 2, regraded
    shown = " ".join(project.agentbench("show", "run", "t[jailed-1]").output.split())
    assert (
        f'system Be kind. user Refund 7. call refund {{"order_id":7}} tool refund {"x" * 30_000}refunded'
        " agent It is refunded. requests"
    ) in shown


def test_structured_answers_async_tools_and_a_forgotten_await(project):
    project.write(
        "bench/arms.py",
        """
        import pydantic
        from pytest_agentbench import ToolLoop

        class Answer(pydantic.BaseModel):
            status: str

        async def status():
            return "refunded"

        async def model(cell):
            return Answer(status=ToolLoop(cell, [status]).run("Go."))

        def mapping(cell):
            return {"status": "refunded"}

        def stream(cell):
            yield "refunded"
        """,
    )
    script = "reply = lambda talk: talk.messages[-1].text if talk.step else {'call': 'status'}"
    project.write("bench/script.py", script)
    test = "import pytest\n@pytest.mark.agentbench\nasync def test_forgets(agent):\n    agent.arun('Go.')"
    project.write("bench/test_tasks.py", test)
    project.suite(
        models={"m": {"api": "scripted", "script": "script.py"}},
        arms={name: {"python": f"arms:{name}", "model": "m"} for name in ("model", "mapping", "stream")},
        tasks=[{"id": "t", "prompt": "Go.", "checks": [{"answer": {"json": {"status": "refunded"}}}]}],
    )
    run = project.pytest("-k", "not forgets or mapping")
    assert sorted(run.endings.items()) == [
        ("t[mapping-1]", "passed"),
        ("t[model-1]", "passed"),
        ("t[stream-1]", "setup"),
        ("test_forgets[mapping-1]", "check_error"),
    ], run
