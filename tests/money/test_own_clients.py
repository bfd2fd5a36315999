"""A Python arm's own clients go through the gateway, however and whenever they were made."""

import pytest

from tests.support.project import echo_task
from tests.support.runs import cells_of, rows_of
from tests.support.upstream import KEY

SHOP = f"""
import os
import openai

KEYS_AT_IMPORT = [value for value in os.environ.values() if value[::-1] == "{KEY[::-1]}"]
client, async_client = openai.OpenAI(), openai.AsyncOpenAI()
asked = []

def ask(client, model="paid-1"):
    return client.chat.completions.create(model=model, messages=[{{"role": "user", "content": "Hi"}}])

def once(cell):
    assert not KEYS_AT_IMPORT + [value for value in os.environ.values() if value[::-1] == "{KEY[::-1]}"]
    asked.append(cell.prompt)
    return ask(client).choices[0].message.content

async def thrice(cell):
    ask(client), ask(openai.OpenAI())
    return (await ask(async_client)).choices[0].message.content
"""


@pytest.fixture
def shop(project, provider):
    upstream = provider("yes")
    project.env |= {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": f"{upstream.url}/v1"}
    project.write("shop.py", SHOP)
    return upstream


def arms(*names):
    return {name: {"python": f"shop:{name}", "model": "m"} for name in names}


@pytest.mark.parametrize("workers", ["--jobs=2", "-n1"])
def test_each_request_of_a_client_made_at_import_counts_for_its_cell(project, shop, workers):
    project.suite(models={"m": shop.model()}, arms=arms("once", "thrice"), tasks=[echo_task()], trials=3)
    run = project.pytest("--budget=1", workers, "--gate=thrice.cost / once.cost <= 1.1")
    assert (set(run.endings.values()), "gate failed" in run.output) == ({"passed"}, True), run
    assert {(cell["arm"], cell["requests"]) for cell in run.cells} == {("once", 1), ("thrice", 3)}
    assert sum(row.cost for row in rows_of(run)) == shop.tally.cost


def test_ordinary_test_keeps_its_client_and_the_arm_gets_another(project, shop):
    project.write(
        "bench/test_shop.py",
        f"""
        import os
        import pytest
        import shop

        def test_ordinary():
            assert os.environ["OPENAI_API_KEY"] == shop.client.api_key == "{KEY}"

        @pytest.mark.agentbench
        def test_sees_what_its_agent_left(agent):
            agent.run("Note this.")
            assert shop.asked.pop() == "Note this."
            test_ordinary()
        """,
    )
    project.suite(models={"m": shop.model()}, arms=arms("once"), trials=2)
    run = project.pytest("--budget=1")
    assert (run.code, "3 passed" in run.output) == (0, True), run
    assert sum(cell["cost_usd"] for cell in run.cells) == pytest.approx(shop.tally.cost / 10**9)
    assert shop.tally.requests == 2


def test_what_passes_the_gateway_is_refused_or_has_an_unknown_cost(project, shop):
    more = """
        import threading

        def undeclared(cell):
            try:
                ask(client, "another")
            except openai.APIError:
                return once(cell)

        def silent(cell):
            return "yes"

        next_cell, tried = threading.Event(), threading.Event()

        def late(cell):
            next_cell.wait()
            try:
                ask(client.with_options(max_retries=0))
            finally:
                tried.set()

        def after(cell):
            next_cell.set()
            tried.wait()
            return once(cell)
    """
    project.write("shop.py", SHOP + more.replace("\n        ", "\n"))
    handed = {"python": "shop:once", "model": "m", "env": {"ANTHROPIC_API_KEY": "a-key-of-its-own"}}
    every = arms("undeclared", "silent", "late", "after") | {"handed": handed}
    project.suite(models={"m": {"api": "scripted", "id": "paid-1"}}, arms=every, tasks=[echo_task()])
    project.write(
        "conftest.py",
        """
        import pytest

        @pytest.hookimpl(wrapper=True)
        def pytest_collection_modifyitems(items):
            yield
            items.sort(key=lambda item: "late" not in item.name)

        @pytest.fixture
        def task(task, arm):
            return task.model_copy(update={"timeout": 0.5}) if arm.name == "late" else task
        """,
    )
    run = project.pytest()
    cells, said = {cell["arm"]: cell for cell in run.cells}, " ".join(run.output.split())
    assert (cells["undeclared"]["reason"], cells["late"]["reason"]) == ("setup", "timeout"), run
    assert "add it to the arm's 'models'" in cells_of(run)["t[undeclared-1]"].outcome.detail
    assert (cells["after"]["requests"], shop.requests) == (1, [])
    assert (cells["silent"]["cost_usd"], cells["handed"]["cost_usd"]) == (None, None)
    assert ("Spent at least" in said, "synthetic" in said, run.report["synthetic"]) == (True, False, False)
