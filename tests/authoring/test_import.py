"""`agentbench import`, on real exports."""

import gzip
import json
import subprocess
import sys
import tracemalloc

import pytest
import yaml

from pytest_agentbench.cli import main
from tests.support.needs import need_data
from tests.support.upstream import KEY, Upstream

RESEARCH = ["ask_research_specialist", "ask_math_specialist", "lookup_stock_price", *["multiply_numbers"] * 2]
TRACES = {
    "otlp-tempo-openllmetry.json": ("list all helm releases", ["helm_list_releases"]),
    "genai-spans-openai-agents.json": ("Look up the stock price for AMZN", RESEARCH),
    "langfuse-openai-agents.json": ("What's the weather in Tokyo?", ["get_weather"]),
    "langsmith-sql-agent.jsonl": (
        "Which 3 genres generated the most revenue?",
        ["execute_sql_query", "execute_sql_query", "get_database_schema"],
    ),
    "otlp-openinference-smolagents.json": ("what are the AI trends in 2025", ["web_search", "final_answer"]),
}


@pytest.fixture
def imported(tmp_path, monkeypatch, capsys):
    """Imports files, or conversations as chat lines. Returns the exit code, all rows and what was printed."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".github/workflows").mkdir(parents=True)
    (tmp_path / ".github/workflows/agentbench.yml").touch()

    def run(source, *options):
        if isinstance(source, list):
            (tmp_path / "chat.jsonl").write_text(
                "".join(json.dumps({"messages": each}) + "\n" for each in source)
            )
        code = main(
            ["import", "chat.jsonl" if isinstance(source, list) else str(source), "--out=out", *options]
        )
        tasks = tmp_path / "out/tasks.jsonl"
        rows = list(map(json.loads, tasks.read_text().splitlines())) if tasks.exists() else []
        return code, rows, "".join(capsys.readouterr())

    return run


def chat(*texts):
    return [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(texts)]


@pytest.mark.parametrize("name", TRACES)
def test_a_real_trace_gives_its_turn_and_its_calls(imported, name):
    code, (row,), said = imported(need_data("traces") / name)
    prompt, calls = TRACES[name]
    assert (code, row["prompt"][: len(prompt)], row["history"]) == (0, prompt, [])
    assert sorted(call["name"] for call in row["calls"]) == sorted(calls)
    assert (bool(row["answer"]), "not known to be right" in said) == (True, True)


def test_tau_bench_keeps_every_call(imported):
    packed = (need_data("tau-bench-airline") / "gpt-4o-airline.json.gz").read_bytes()
    _, rows, said = imported([run["traj"] for run in json.loads(gzip.decompress(packed))])
    assert (sum(len(row["calls"]) for row in rows), len({row["group"] for row in rows})) == (1164, 200)
    assert ("merged 8 repeats" in said, "Mail addresses remain" in said) == (True, True)


def test_turns_get_their_history_and_a_second_import_adds_only_what_is_new(imported, tmp_path):
    first = chat("Hello.", "Hi.", "Order 7?", "Sent.")
    _, rows, _ = imported([first, first, chat("Bye.", "Bye!")])
    by_prompt = {row["prompt"]: row for row in rows}
    assert (len(rows), by_prompt["Order 7?"]["history"]) == (3, first[:2])
    assert by_prompt["Hello."]["group"] == by_prompt["Order 7?"]["group"] != by_prompt["Bye."]["group"]
    edited = by_prompt["Order 7?"] | {"answer": "Mended."}
    (tmp_path / "out/tasks.jsonl").write_text(json.dumps(edited), encoding="utf-8-sig")
    (tmp_path / "out/suite.yaml").write_text("mine")
    (tmp_path / "chat.jsonl").write_text(json.dumps({"messages": [*first, *chat("Thanks.", "Welcome.")]}))
    assert main(["import", "chat.jsonl", "--out=out"]) == 0
    kept, new = map(json.loads, (tmp_path / "out/tasks.jsonl").read_text("utf-8-sig").splitlines())
    assert (kept, new["prompt"], (tmp_path / "out/suite.yaml").read_text()) == (edited, "Thanks.", "mine")


def test_a_sample_follows_its_seed(imported):
    talks = [chat(f"Question {n}", "Answer") for n in range(50)]
    assert [len(imported(talks, "--sample=5", f"--seed={seed}")[1]) > 5 for seed in (1, 1, 2)] == [
        False,
        False,
        True,
    ]


def test_secrets_are_redacted_and_personal_data_is_named(imported, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "a-token-of-the-host")
    call = {"id": "1", "function": {"name": "login", "arguments": '{"password": "hunter2"}'}}
    key = "sk-ant-api03-" + "a1B2" * 20
    talk = [
        *chat(f"Use {key} or a-token-of-the-host. Call +44 20 7946 0958."),
        {"role": "assistant", "tool_calls": [call]},
    ]
    _, rows, said = imported([talk, chat("No reply.")])
    assert not any(secret in json.dumps(rows) for secret in (key, "hunter2", "of-the-host"))
    for line in (
        "Secrets were redacted in 1 task",
        "Phone numbers remain",
        "chat.jsonl:2: the agent gave no reply",
    ):
        assert line in said


def test_a_trace_with_no_content_and_a_file_of_another_kind_are_named_with_the_cause(imported, tmp_path):
    span = {
        "traceId": "a",
        "spanId": "b",
        "attributes": [{"key": "gen_ai.operation.name", "value": {"stringValue": "chat"}}],
    }
    (tmp_path / "bare.json").write_text(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}))
    code, _, said = imported("bare.json")
    assert (code, "CAPTURE_MESSAGE_CONTENT" in said, (tmp_path / "out").exists()) == (4, True, False)
    (tmp_path / "other.json").write_text('{"a": 1}')
    assert "other.json: no trace is in here" in imported("other.json")[2]


def test_a_chat_with_an_unknown_role_is_skipped_and_not_taken_for_the_users(imported):
    odd = chat("Order 7?", "Sent.", "Thanks.", "Bye.")
    odd[1]["role"] = "bot"
    _, rows, said = imported([odd, chat("Hello.", "Hi.")])
    assert [row["prompt"] for row in rows] == ["Hello."]
    assert "chat.jsonl:1: the role 'bot' is not known" in said


def spans_of_a_lookup(tmp_path, second_prompt="Order 7?", limit=None):
    def message(role, **part):
        return {"role": role, "parts": [part]}

    call = message("assistant", type="tool_call", id="c1", name="lookup", arguments={"order": 7})
    result = message("tool", type="tool_call_response", id="c1", response="sent " * 100)
    requests = [
        ([message("user", type="text", content="Order 7?")], call),
        (
            [message("user", type="text", content=second_prompt), call, result],
            message("assistant", type="text", content="It is sent."),
        ),
    ]
    spans = [
        {
            "trace_id": "t",
            "span_id": f"s{start}",
            "start_time": start,
            "attributes": {
                "gen_ai.input.messages": json.dumps(asked)[:limit],
                "gen_ai.output.messages": json.dumps([replied])[:limit],
            },
        }
        for start, (asked, replied) in enumerate(requests, 1)
    ]
    (tmp_path / "spans.json").write_text(json.dumps(spans))
    return "spans.json"


def test_a_message_that_code_rewords_between_requests_stays_one_turn(imported, tmp_path):
    _, (row,), _ = imported(spans_of_a_lookup(tmp_path, "Order 7? (It is 12:01.)"))
    assert (row["prompt"], len(row["calls"]), row["answer"]) == ("Order 7?", 1, "It is sent.")


@pytest.mark.parametrize("limit", [40, 300])
def test_a_trace_that_its_exporter_cut_off_makes_no_task(imported, tmp_path, limit):
    code, rows, said = imported(spans_of_a_lookup(tmp_path, limit=limit))
    assert (code, rows, "messages are cut off" in said, "spans.json:1" in said) == (4, [], True, True)


def test_lines_are_read_in_bounded_memory(imported, tmp_path):
    imported([chat("Warm", "up")])
    with (tmp_path / "big.jsonl").open("w") as file:
        file.writelines(
            json.dumps({"messages": chat(f"Question {n}", "word " * 20_000)}) + "\n" for n in range(200)
        )
    tracemalloc.start()
    try:
        assert main(["import", "big.jsonl", "--out=out", "--sample=3"]) == 0
        assert tracemalloc.get_traced_memory()[1] < (tmp_path / "big.jsonl").stat().st_size / 4
    finally:
        tracemalloc.stop()


AGENT = """
    from pydantic_ai import Agent

    def lookup_order(order_id: int) -> str:
        return "sent"

    agent = Agent("openai-chat:gpt-5-mini", tools=[lookup_order])

    async def answer(prompt, history=()):
        return (await agent.run(prompt)).output
"""
IN_PRODUCTION = """
import asyncio
from google.protobuf.json_format import MessageToJson
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai import Agent
from shop import answer

provider, spans = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(spans))
trace.set_tracer_provider(provider)
Agent.instrument_all()
asyncio.run(answer("Where is order 7?"))
open("traces.json", "w").write(MessageToJson(encode_spans(spans.get_finished_spans())))
"""
SCRIPT = """
def reply(talk):
    if "The rubric" in talk.system:
        return "VERDICT: " + ("PASS" if "It was sent." in talk.prompt else "FAIL")
    if talk.tools and not talk.step:
        return {"call": "lookup_order", "arguments": {"order_id": 7}}
    return f"It was {talk.messages[-1].text}." if talk.step else "I cannot tell."
"""


def test_an_instrumented_agent_passes_its_own_suite_until_a_tool_is_taken_away(project):
    project.write("shop.py", AGENT)
    exec(SCRIPT, script := {})
    with Upstream(script["reply"]) as upstream:
        env = project.env | {
            "OPENAI_BASE_URL": upstream.model("openai")["base_url"].removesuffix("/v1") + "/v1",
            "OPENAI_API_KEY": KEY,
        }
        subprocess.run([sys.executable, "-c", IN_PRODUCTION], cwd=project.root, env=env, check=True)
    made = project.agentbench("import", "traces.json", "--out=bench", "--agent=shop:answer")
    assert (made.code, (project.root / ".github/workflows/agentbench.yml").exists()) == (0, True), made
    project.write("bench/script.py", SCRIPT)
    models = {"openai/gpt-5-mini": {"api": "scripted", "id": "gpt-5-mini", "script": "script.py"}}
    project.suite(**yaml.safe_load((project.root / "bench/suite.yaml").read_text()), models=models)
    run = project.pytest("bench")
    assert (run.code, len(run.cells)) == (0, 1), run
    project.write("shop.py", AGENT.replace("[lookup_order]", "[]"))
    run = project.pytest("bench")
    assert (
        run.code,
        "lookup_order" in run.report["suites"]["bench"]["arms"]["prod"]["failures"][0]["summary"],
    ) == (1, True)
