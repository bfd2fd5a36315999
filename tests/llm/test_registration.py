import shutil

from tests.support.needs import ROOT
from tests.support.project import echo_task

NEW_API = """
from pytest_agentbench.llm.apis.api import Api, Vendor
from pytest_agentbench.llm.apis.request import Endpoint
from pytest_agentbench.llm.apis.openai_chat import ChatReader, ChatRequest, ChatWriter


class AcmeRequest(ChatRequest):
    endpoints = {"acme/talk": Endpoint("acme/talk")}


ACME = Vendor("acme", "https://acme.invalid", ("ACME_KEY",), {"ACME_URL": "{base_url}", "ACME_KEY": "{key}"})
API = Api("acme-talk", ACME, AcmeRequest(), ChatReader, ChatWriter())
"""
CONFTEST = """
import os, yaml
from pytest_agentbench.gateway.scripted.script import load_script
from pytest_agentbench.gateway.scripted.server import ScriptedServer

server = ScriptedServer(load_script(None), "a-dummy-key").__enter__()
os.environ["KEY"] = server.key
text = open("bench/suite.yaml").read().replace("ADDRESS", server.url)
open("bench/suite.yaml", "w").write(text)
"""


def test_new_api_takes_one_folder_and_one_registration(project):
    package = shutil.copytree(ROOT / "pytest_agentbench", project.home / "copy/pytest_agentbench")
    project.env["PYTHONPATH"] = str(package.parent)
    (package / "llm/apis/acme").mkdir()
    (package / "llm/apis/acme/__init__.py").write_text(NEW_API)
    registry = package / "llm/apis/__init__.py"
    registration = "from pytest_agentbench.llm.apis import acme\nAPIS = (acme.API, "
    registry.write_text(registry.read_text().replace("APIS = (", registration))
    project.write("conftest.py", CONFTEST)
    model = {"api": "acme", "base_url": "ADDRESS", "api_key_env": "KEY", "price": {"input": 1, "output": 4}}
    arms = {
        "chat": {"agent": "chat", "model": "m"},
        "command": {
            "command": 'test "$ACME_URL" -a "$ACME_KEY" && echo This is a scripted reply.',
            "model": "m",
        },
    }
    project.suite(models={"m": model}, arms=arms, tasks=[echo_task(wanted="This is a scripted reply.")])
    run = project.pytest("--budget=1")
    assert list(run.endings.values()) == ["passed"] * 2, run
    assert {cell["arm"]: cell["cost_usd"] for cell in run.cells} == {"chat": 0.00003, "command": 0}
