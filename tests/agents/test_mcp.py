"""Real MCP servers in real jails. The models are synthetic."""

import os
import re

import pytest

from pytest_agentbench import Transcript
from tests.support.needs import need_program
from tests.support.project import echo_task
from tests.support.runs import cells_of, transcript_of

# By hand, in an older version of the protocol. It starts far quicker than one made with the SDK.
SERVER = """
import json, sys, time
print("starting", flush=True)
count = 0
for line in sys.stdin:
    asked = json.loads(line)
    reply = {"error": {"code": -32601, "message": "unknown method"}}
    if asked["method"] == "initialize":
        info = {"name": "counter", "version": "1"}
        reply = {"result": {"protocolVersion": "2025-03-26", "capabilities": {"tools": {}}, "serverInfo": info}}
    elif asked["method"] == "tools/list":
        tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("add", "crash", "hang")]
        reply = {"result": {"tools": tools}}
    elif asked["method"] == "tools/call":
        {"crash": lambda: sys.exit("it broke"), "hang": lambda: time.sleep(30)}.get(asked["params"]["name"], int)()
        count += 1
        reply = {"result": {"content": [{"type": "text", "text": f"count {count}"}]}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **reply}), flush=True)
open("count", "w").write(str(count))
"""
SCRIPT = """
def reply(talk):
    if talk.step:
        return talk.messages[-1].text
    name = next((tool.name for tool in talk.tools if tool.name.endswith(talk.prompt.split()[-1])), None)
    return {"call": name} if name else "no such tool"
"""
SERVICE = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("web")
server.tool("add")(lambda: "count 2")
server.run("streamable-http", port=8123)
"""
COUNTER = {"counter": {"command": ["python", "/tools/server.py"], "files": {"/tools/server.py": "server.py"}}}
TWICE = {
    "id": "twice",
    "turns": ["add", "add"],
    "checks": [{"calls": ["add", "add"]}, {"answer": {"contains": "count 2"}}, {"run": "grep -x 2 count"}],
}


def suite(project, arms, tasks):
    project.write("bench/server.py", SERVER)
    project.write("bench/script.py", SCRIPT)
    models = {"m": {"api": "scripted", "script": "script.py"}}
    project.suite(models=models, arms=arms, tasks=tasks, defaults={"mcp": COUNTER})


@pytest.mark.parametrize("jail", ["bubblewrap", "none"])
def test_a_server_is_fresh_for_each_cell_lasts_over_turns_and_saves_at_its_end(project, jail):
    project.write(
        "bench/arms.py", "from pytest_agentbench import ToolLoop\nact = lambda c: ToolLoop(c).run(c.prompt)"
    )
    suite(
        project, {"A": {"agent": "tools", "model": "m"}, "B": {"python": "arms:act", "model": "m"}}, [TWICE]
    )
    run = project.pytest(f"--jail={jail}", "--jobs=2")
    assert set(run.endings.values()) == {"passed"}, run


def test_a_servers_faults_are_not_the_agents(project):
    def task(name, prompt="add", wanted="count 1", **keys):
        return echo_task(name, wanted, prompt=prompt, **keys)

    web = {"counter": {"url": "http://127.0.0.1:8123/mcp"}}
    tasks = [
        task("crash", "crash"),
        task("hang", "hang", timeout=1),
        task("missing", mcp={"counter": {"command": ["no-such-program"]}}),
        task("mute", mcp={"counter": {"command": "sleep 30"}}, setup_timeout=0.5),
        task("limited", "crash", "no such tool", tools=["add"]),
        task("misspelt", tools=["countre"]),
        task("twins", "other__add", mcp={"other": COUNTER["counter"]}),
        task("url", wanted="count 2", mcp=web, services=[{"run": ["python", "-c", SERVICE], "port": 8123}]),
    ]
    suite(project, {"A": {"agent": "tools", "model": "m"}, "chat": {"agent": "chat", "model": "m"}}, tasks)
    assert "chat cannot use the MCP servers of task 'crash'" in project.pytest().output
    run = project.pytest("--arms=A")
    outcomes = {cell.key.task: cell.outcome for cell in cells_of(run).values()}
    assert {name: outcome.reason for name, outcome in outcomes.items() if outcome.reason} == {
        **dict.fromkeys(("crash", "missing", "mute", "misspelt"), "setup"),
        "hang": "timeout",
    }, run
    for name, said in {"crash": "it broke", "missing": "no-such-program", "mute": "setup_timeout"}.items():
        assert said in outcomes[name].detail


@pytest.mark.skipif(not os.environ.get("AGENTBENCH_THOROUGH"), reason="set AGENTBENCH_THOROUGH=1")
@pytest.mark.parametrize(("agent", "program"), [("claude-code", "claude"), ("gemini-cli", "gemini")])
def test_a_preset_keeps_one_server_over_its_turns(project, agent, program):
    need_program(program)
    suite(project, {"A": {"agent": agent, "model": "m", "tools": ["counter"]}}, [TWICE])
    run = project.pytest()
    assert set(run.endings.values()) == {"passed"}, run


@pytest.mark.skipif(not os.environ.get("AGENTBENCH_THOROUGH"), reason="set AGENTBENCH_THOROUGH=1")
def test_codex_offers_the_servers_tools_to_its_model(project):
    need_program("codex")
    suite(project, {"A": {"agent": "codex", "model": "m"}}, [echo_task(checks="none")])
    run = project.pytest()
    (log,) = run.folder.rglob("requests.jsonl")
    assert '"hang"' in log.read_text() or "counter__hang" in log.read_text(), run


def test_calls_that_no_model_asked_for_are_seen_and_wrapped_results_are_the_servers(project):
    project.write(
        "bench/arms.py",
        """
        import json
        from pytest_agentbench import Tool, ToolLoop

        def direct(cell):
            cell.model().ask("nothing")
            return cell.mcp.call("add", {"own": True})

        def wrapping(cell):
            cell.mcp.call("add", {"own": True})
            add = Tool("add", "", {}, lambda given: json.dumps({"result": cell.mcp.call("add", given)}))
            return ToolLoop(cell, [add]).run(cell.prompt)
        """,
    )
    checks = [{"never_calls": ["add", "refund"]}]
    arms = {name: {"python": f"arms:{name}", "model": "m"} for name in ("direct", "wrapping")}
    suite(project, arms, [{"id": "t", "prompt": "add", "checks": checks}])
    run = project.pytest()
    assert set(run.endings.values()) == {"check_failed"}, run
    calls = Transcript.of(transcript_of(run, "t[wrapping-1]")).tool_calls
    assert [(call.arguments, call.result) for call in calls] == [({"own": True}, "count 1"), ({}, "count 2")]
    assert "direct was not offered, and so could not fail on them: refund." in run.output


def test_model_gets_a_name_that_providers_take_and_all_of_a_result(project, provider):
    upstream = provider(lambda talk: "yes" if talk.step else {"call": talk.tools[-1].name})
    image = {"type": "image", "mimeType": "image/png", "data": "aW1hZ2U="}
    server = SERVER.replace('("add", "crash", "hang")', '("orders_list", "orders.list")').replace(
        '"text": f"count {count}"}]', f'"text": "One order."}}, {image}], "structuredContent": {{"id": 7}}'
    )
    project.write("bench/server.py", server)
    project.suite(
        models={"m": upstream.model()},
        arms={"A": {"agent": "tools", "model": "m"}},
        tasks=[echo_task(mcp=COUNTER, checks=[{"calls": ["orders.list"]}])],
    )
    run = project.pytest("--budget=1")
    assert run.endings == {"t[A-1]": "passed"}, run
    body = upstream.requests[-1].body
    names = [tool["function"]["name"] for tool in body["tools"][-2:]]
    assert (names[0], bool(re.fullmatch(r"orders_list_\w{8}", names[1]))) == ("orders_list", True)
    assert body["messages"][-2]["content"] == 'One order.\n[image]\n{"id": 7}'
    assert body["messages"][-1]["content"][1]["image_url"] == {"url": "data:image/png;base64,aW1hZ2U="}
