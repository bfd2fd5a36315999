"""`cell.model()` and the `chat` agent, against a synthetic provider."""

import json

from tests.support.project import echo_task
from tests.support.runs import cells_of, rows_of

APIS = ("openai", "anthropic", "gemini")
QUICK_FAULT = {"retry_after": 0}


def test_chat_keeps_one_conversation_in_each_format(project, provider):
    upstream = provider(lambda talk: "|".join([talk.system, *(message.text for message in talk.messages)]))
    project.suite(
        models={api: upstream.model(api) for api in APIS},
        arms={api: {"agent": "chat", "model": api, "system": "S"} for api in APIS},
        tasks=[{"id": "t", "turns": ["é", "b"], "checks": [{"answer": {"equals": "S|é|S|é|b"}}]}],
    )
    run = project.pytest("--budget=1")
    assert list(run.endings.values()) == ["passed"] * 3, run
    assert sum(row.cost for row in rows_of(run)) == upstream.tally.cost
    assert all(row.trace.first_content_seconds for row in rows_of(run))


def test_conversation_with_tool_calls_moves_between_providers(project, provider):
    def reply(talk):
        results = [message.text for message in talk.messages if message.role == "tool"]
        if len(results) < 6:
            return {"say": "Next.", "call": "double", "arguments": {"number": len(results)}}
        return "".join(filter(str.isdigit, "".join(results)))

    upstream = provider(reply)
    project.write(
        "bench/arms.py",
        '''
        from itertools import cycle
        from pytest_agentbench import ToolLoop

        def double(number: int) -> int:
            """Doubles."""
            return 2 * number

        def take_turns(cell):
            loop = ToolLoop(cell, [double])
            loop.say(cell.prompt)
            for role in cycle(cell.arm.models):
                reply = loop.propose(role)
                assert reply.tokens.output and reply.finish_reason
                if not loop.accept(reply):
                    return reply.text
        ''',
    )
    project.suite(
        models={api: upstream.model(api) for api in APIS},
        arms={"A": {"python": "arms:take_turns", "models": {api: api for api in APIS}}},
        tasks=[echo_task(wanted="0246810")],
    )
    run = project.pytest("--budget=1")
    assert run.endings == {"t[A-1]": "passed"}, run
    assert [row.role for row in rows_of(run)] == [*APIS, *APIS, "openai"]
    assert json.dumps(upstream.requests[2].body).count("skip_thought_signature_validator") == 2


def test_each_fault_has_its_reason_and_an_arm_can_fall_back(project, provider):
    steps = {
        "rate_limit": {"fault": 429, **QUICK_FAULT},
        "provider": {"fault": "broken", "say": "A reply that is long enough to be cut in its middle."},
        "context_limit": {"fault": 400, "message": "prompt is too long"},
    }
    upstream = provider(lambda talk: steps[talk.prompt] if talk.model == "shaky" else talk.prompt)
    project.write(
        "bench/arms.py",
        """
        from pytest_agentbench import ModelError

        def fall_back(cell):
            try:
                return "answered: " + cell.model().ask(cell.prompt)
            except ModelError as error:
                return cell.model("spare").ask(error.reason)
        """,
    )
    arms = {api: {"python": "arms:fall_back", "model": api, "models": {"spare": "good"}} for api in APIS}
    project.suite(
        models={api: upstream.model(api, id="shaky") for api in APIS} | {"good": upstream.model()},
        arms=arms | {"alone": {"agent": "chat", "model": "openai"}},
        tasks=[echo_task(reason, reason, prompt=reason) for reason in steps],
    )
    run = project.pytest("--budget=1")
    assert run.endings == {
        f"{reason}[{arm}-1]": reason if arm == "alone" else "passed"
        for reason in steps
        for arm in (*APIS, "alone")
    }, run


def test_threads_share_a_client_and_limits_are_not_model_errors(project):
    project.write(
        "bench/arms.py",
        """
        from concurrent.futures import ThreadPoolExecutor
        from pytest_agentbench import ModelError

        def many(cell):
            prompts = [f"question {number}" for number in range(40)]
            with ThreadPoolExecutor(20) as pool:
                return "yes" if list(pool.map(cell.model().ask, prompts)) == prompts else "mixed up"

        def stubborn(cell):
            while True:
                try:
                    cell.model().ask("again")
                except ModelError:
                    pass

        def lost(cell):
            return cell.model("modle").ask("Hello")
        """,
    )
    project.write("bench/script.py", "def reply(talk):\n    return talk.prompt\n")
    project.write("bench/slow.yaml", {"rules": [{"steps": [{"say": "word " * 20, "pace": 0.4}]}]})
    project.suite(
        models={
            "echo": {"api": "scripted", "script": "script.py"},
            "slow": {"api": "scripted", "script": "slow.yaml"},
        },
        arms={
            "many": {"python": "arms:many", "model": "echo"},
            "stubborn": {"python": "arms:stubborn", "model": "echo", "max_turns": 3},
            "lost": {"python": "arms:lost", "model": "echo"},
            "slow": {"agent": "chat", "model": "slow"},
        },
        tasks=[echo_task(), echo_task("short", timeout=1)],
    )
    run = project.pytest("-k", "(short and slow) or not (short or slow)")
    assert run.endings == {
        "t[many-1]": "passed",
        "t[stubborn-1]": "turn_limit",
        "t[lost-1]": "setup",
        "short[slow-1]": "timeout",
    }, run
    assert "Did you mean 'model'?" in cells_of(run)["t[lost-1]"].outcome.detail
