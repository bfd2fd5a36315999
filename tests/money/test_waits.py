"""Whole runs in which the gateway makes agents wait. None of that may count against them."""

import pytest

from tests.support.jails import ALL, jail_keys
from tests.support.project import echo_task
from tests.support.runs import cells_of, rows_of, without_waits

ASKER = """
import http.client, json, os, sys, threading, time, urllib.parse

def ask(prompt, env=os.environ):
    url = urllib.parse.urlsplit(env["OPENAI_BASE_URL"])
    connection = http.client.HTTPConnection(url.netloc, timeout=5)
    body = json.dumps({"messages": [{"role": "user", "content": prompt}]})
    connection.request("POST", "/v1/chat/completions", body, {"x-api-key": env["OPENAI_API_KEY"]})
    return json.load(connection.getresponse())["choices"][0]["message"]["content"]

def work_meanwhile(prompt, env=os.environ):
    replies = []
    asking = threading.Thread(target=lambda: replies.append(ask(prompt, env)), daemon=True)
    asking.start()
    began = time.monotonic()
    while asking.is_alive() and time.monotonic() < began + 60:
        pass
    return replies[0]

def sleep_meanwhile(prompt, env=os.environ):
    threading.Thread(target=ask, args=(prompt, env), daemon=True).start()
    time.sleep(60)

def on_host(cell):
    return globals()[cell.arm.env["HOW"]](cell.arm.name + cell.prompt, cell.env)

if __name__ == "__main__":
    print(globals()[os.environ["HOW"]](os.environ["AGENTBENCH_ARM"] + sys.stdin.read()))
"""


def asker(project, how, on_host=False, model="m"):
    project.write("bench/asker.py", ASKER)
    keys = {"command": ["python3", "/agent/asker.py"], "files": {"/agent/asker.py": "asker.py"}}
    return ({"python": "asker:on_host"} if on_host else keys) | {"model": model, "env": {"HOW": how}}


@pytest.mark.parametrize("kind", ALL)
def test_clock_stops_for_an_agent_that_waits_and_not_for_one_that_works_meanwhile(project, provider, kind):
    upstream = provider({"fault": 429, "retry_after": 7, "times": 1, "say": "yes"})
    arms = {"waits": asker(project, "ask"), "works": asker(project, "work_meanwhile")}
    if kind == "bubblewrap":
        arms |= {"chat": {"agent": "chat", "system": "S"}, "host-waits": asker(project, "ask", on_host=True)}
        arms["host-works"] = asker(project, "work_meanwhile", on_host=True)
        arms["host-works-asleep"] = asker(project, "sleep_meanwhile", on_host=True)
    project.suite(
        models={name: upstream.model(retry_for=60) for name in arms},
        arms={name: arm | {"model": name} for name, arm in arms.items()},
        tasks=[echo_task(timeout=4)],
        jail=jail_keys(kind),
    )
    run = project.pytest("--budget=50", f"--jobs={len(arms)}")
    assert run.endings == {f"t[{name}-1]": "timeout" if "works" in name else "passed" for name in arms}, run
    outcome = cells_of(run)["t[waits-1]"].outcome
    assert (outcome.metrics["waited_seconds"] > 6, outcome.seconds) == (True, None)
    assert "The time of waits is unknown in 1 cell" in run.output
    assert "chat" not in arms or cells_of(run)["t[chat-1]"].outcome.seconds < 4
    assert "is waiting for its rate limit (HTTP 429" in run.output
    assert "waits waited" in run.output
    assert sum(row.trace.status == 200 for row in rows_of(run)) == sum("works" not in name for name in arms)


def test_our_own_queue_makes_neither_of_two_equal_arms_worse(project, provider):
    upstream = provider({"say": "yes", "delay": 0.8})
    project.suite(
        models={"a": upstream.model(), "b": upstream.model(concurrency=1)},
        arms={name: {"agent": "chat", "model": name.lower()} for name in "AB"},
        tasks=[echo_task(timeout=2.3)],
        trials=6,
    )
    run = project.pytest("--budget=50", "--jobs=6")
    assert list(run.endings.values()) == ["passed"] * 12, run


def test_each_limit_and_fault_gives_its_own_outcome(project, provider):
    def reply(talk):
        return {
            "thinks": {"think": 30_000},
            "cut": {"think": 30_000},
            "stalls-once": {"delay": 0 if talk.repeat else 30},
            "stalls": {"delay": 30},
            "writes": {"say": "word " * 4000, "pace": 0.2},
            "gives-up": {"fault": 429, "retry_after": 30},
            "tight": {"usage": {"input": 1000, "output": 3000}, "fault": 504, "times": 1},
            "tools": {} if talk.step else {"shell": "true"},
        }[talk.model] | {"say": "word " * 4000 if talk.model == "writes" else "yes"}

    upstream = provider(reply, strict=True)
    models = {
        "thinks": {},
        "cut": {"max_output": 4096},
        "stalls-once": {"stall_timeout": 4},
        "stalls": {"stall_timeout": 1.5},
        "writes": {},
        "gives-up": {"retry_for": 60},
        "tight": {},
        "tools": {},
    }
    arms = {name: {"agent": "chat", "model": name} for name in models}
    arms["tight"]["budget"] = 0.07
    arms["tools"]["agent"] = "tools"
    impatient = 'curl -s -m 1.5 -H "x-api-key: $OPENAI_API_KEY" -d {} $OPENAI_BASE_URL/chat/completions'
    arms["gives-up"] = {"command": f"{impatient} || echo sorry", "model": "gives-up"}
    arms["renames"] = {"command": impatient.replace("{}", """'{"model": "other"}'"""), "model": "thinks"}
    arms["own_service"] = {"python": "own:act"}
    arms["own_bill"] = {"python": "own:report"}
    project.write(
        "bench/own.py",
        "def act(cell): return 'yes'\ndef report(cell): return cell.record('cost', 0.0002) or 'yes'",
    )
    project.suite(
        models={name: upstream.model(id=name, **keys) for name, keys in models.items()},
        arms=arms,
        tasks=[echo_task(timeout=3)],
    )
    project.write(
        "conftest.py",
        """
        import pytest

        @pytest.fixture
        def task(task, arm):
            return task if arm.name in ("writes", "stalls-once") else task.model_copy(update={"timeout": 120})
        """,
    )
    run = project.pytest(
        "--budget=100", "--jobs=4", "--gate=own_service.cost < 0.001", "--gate=own_bill.cost < 0.001"
    )
    failing = {
        "cut": "check_failed",
        "stalls": "provider",
        "writes": "timeout",
        "gives-up": "rate_limit",
        "renames": "setup",
    }
    assert run.endings == {f"t[{name}-1]": failing.get(name, "passed") for name in arms}, run
    said, cells = " ".join(run.output.split()), {cell["arm"]: cell for cell in run.cells}
    assert "cut had replies cut at an output limit in 1 cell, of which 1 failed" in said
    assert (without_waits(cells["cut"]["metrics"]), cells["tight"]["cost_usd"]) == ({"cut_replies": 1}, 0.013)
    assert (cells["own_service"]["cost_usd"], "own_service could reach a model past the gateway" in said) == (
        None,
        True,
    )
    assert ("gate undecided: own_service.cost" in said, "gate passed: own_bill.cost" in said) == (True, True)
    assert cells_of(run)["t[tools-1]"].requests[-1].trace.wire == "openai-responses"
