"""Real runs. The simulated user is the scripted provider, so what it says is synthetic."""

from tests.support.runs import cells_of, transcript_of

SCRIPT = """
def reply(talk):
    if talk.model == "worker":
        return "leak" if "GOAL" in talk.system + talk.prompt else f"<think>hm</think>heard {talk.prompt}"
    if talk.task == "fault" and len(talk.messages) > 1:
        return {"fault": 400}
    if talk.task == "silent" or "GOAL" not in talk.system or "<think>" in talk.prompt:
        return " "
    turn = len(talk.messages) // 2 + 1
    if talk.task == "confirms":
        return "wish to cancel it, please. [DONE]"
    return "Thanks. [DONE]" if turn == 3 and talk.task != "endless" else f"wish {turn}"
"""
COUNT = (
    "import json, os; print('heard', input(), len(json.load(open(os.environ['AGENTBENCH_HISTORY_FILE']))))"
)


def test_the_user_speaks_until_it_is_done_with_its_own_money_limits_and_faults(project):
    project.write("bench/script.py", SCRIPT)
    model = {"api": "scripted", "script": "script.py", "max_output": 50}
    project.suite(
        models={"worker": model, "customer": model | {"price": {"input": 1000, "output": 1000}}},
        arms={
            "A": {"agent": "chat", "model": "worker", "max_turns": 3, "budget": 0.05},
            "B": {"command": ["python", "-c", COUNT]},
        },
        defaults={
            "user": {"model": "customer", "goal": "GOAL", "max_turns": 3},
            "checks": [{"answer": {"contains": "heard wish"}}],
        },
        tasks=[
            *({"id": name, "prompt": "Hi"} for name in ("opened", "confirms")),
            *({"id": name} for name in ("plain", "endless", "fault", "silent")),
        ],
    )
    run = project.pytest()
    wanted = {
        "opened": "passed",
        "confirms": "passed",
        "plain": "passed",
        "endless": "passed",
        "fault": "user_error",
        "silent": "user_error",
    }
    assert run.endings == {f"{task}[{arm}-1]": wanted[task] for task in wanted for arm in "AB"}, run
    assert [(entry["role"], entry["text"].strip()) for entry in transcript_of(run, "opened[B-1]")] == [
        ("user", "Hi"),
        ("agent", "heard Hi 0"),
        ("user", "wish 2"),
        ("agent", "heard wish 2 2"),
        ("user", "Thanks. [DONE]"),
    ]
    cells = cells_of(run)
    assert [entry["text"] for entry in transcript_of(run, "confirms[A-1]") if entry["role"] == "user"] == [
        "Hi",
        "wish to cancel it, please.",
    ]
    assert cells["confirms[A-1]"].outcome.labels["user_ended"] == "done"
    assert [entry["role"] for entry in transcript_of(run, "plain[A-1]")] == ["user", "agent"] * 2 + ["user"]
    assert (len(cells["plain[A-1]"].requests), len(cells["plain[A-1]"].side_requests)) == (2, 3)
    assert [cells[f"{name}[A-1]"].outcome.labels["user_ended"] for name in ("plain", "endless")] == [
        "done",
        "max_turns",
    ]
    spend = run.report["spend"]["by_purpose"]
    assert spend["agent"] < 0.01 < 1 < spend["user"]
