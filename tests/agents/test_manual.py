"""The examples of docs/agents.md and docs/local-model.md."""

import gzip
import json
import os
import re
from collections import Counter

import httpx2
import pytest

from pytest_agentbench import read_results
from pytest_agentbench.agents.programs import PROGRAMS
from tests.support.needs import ROOT, need_data, need_program


def copy_examples(project, page):
    manual = (ROOT / "docs" / page).read_text()
    for name, content in re.findall(r"```\w+\n# (\S+)\n(.*?)```", manual, re.S):
        project.write(f"bench/{name}", content)
    return manual


def test_documented_arms_pass(project):
    need_program("claude")
    manual = copy_examples(project, "agents.md")
    project.write("bench/samples.jsonl", re.search(r"```json\n(.*?)```", manual, re.S)[1])
    project.write("bench/presets/terse.md", "Use few words.")
    project.write(
        "bench/presets/hi/task.yaml", {"prompt": "Hi.", "checks": [{"answer": {"contains": "reply"}}]}
    )
    run = project.pytest("-k", "not presets or full or terse")
    assert list(run.endings.values()) == ["passed"] * 10, run


def test_manual_names_each_programs_metrics():
    manual = (ROOT / "docs/agents.md").read_text()
    for program in PROGRAMS.values():
        assert f"| {', '.join(f'`{name}`' for name in program.metrics)} |" in manual
        assert f"`{program.how_to_install}`" in manual


needs_server = pytest.mark.skipif(
    not os.environ.get("AGENTBENCH_LOCAL_PORT"), reason="needs the server of docs/local-model.md"
)


def local_suite(project):
    copy_examples(project, "local-model.md")
    address = f"127.0.0.1:{int(os.environ['AGENTBENCH_LOCAL_PORT'])}"
    suite = project.root / "bench/suite.yaml"
    size = os.environ.get("AGENTBENCH_LOCAL_SIZE", "135M")
    suite.write_text(suite.read_text().replace("127.0.0.1:8000", address).replace("135M", size))
    return address


@needs_server
def test_token_counts_equal_a_real_servers(project):
    address = local_suite(project)
    run = project.pytest()
    results = read_results(run.folder)
    assert len(results.cells) == 8, run
    assert set(run.endings.values()) <= {"passed", "check_failed"}, run
    for cell in results.cells:
        (row,) = cell.requests
        sent = json.loads((results.evidence(cell) / "requests.jsonl").read_text())["sent"]
        # At temperature 0 the server gives the same reply again, this time unstreamed and with no gateway.
        again = {key: value for key, value in sent.items() if not key.startswith("stream")}
        reply = httpx2.post(f"http://{address}/v1/chat/completions", json=again, timeout=300, trust_env=False)
        usage, tokens = reply.json()["usage"], row.trace.tokens
        assert (tokens.total - tokens.output, tokens.output) == (
            usage["prompt_tokens"],
            usage["completion_tokens"],
        )


@needs_server
def test_a_real_server_judges_and_plays_the_user(project):
    """Prints how far its verdicts agree with LLMBar's labels, on the 20 shortest pairs of the Natural set."""
    lines = gzip.decompress((need_data("llmbar") / "pairs.jsonl.gz").read_bytes()).splitlines()
    natural = [pair for pair in map(json.loads, lines) if pair["id"].startswith("Natural/")]
    pairs = sorted(natural, key=lambda pair: len(pair["input"] + pair["output_1"] + pair["output_2"]))[:20]
    rows = [
        {"task_id": f"{pair['id']}-{side}", "input": pair["input"], "completion": pair[f"output_{side}"]}
        for pair in pairs
        for side in (1, 2)
    ]
    better = {f"{pair['id']}-{pair['label']}" for pair in pairs}
    labels = [{"task": row["task_id"], "arm": "A", "passed": row["task_id"] in better} for row in rows]
    local_suite(project)
    project.write("bench/judged/rows.json", json.dumps(rows))
    project.write("labels.json", json.dumps(labels))
    check = {"judge": "The answer follows the instruction."}
    dataset = {"file": "rows.json", "id": "{{ row.task_id }}", "prompt": "{{ row.input }}", "checks": [check]}
    judged = {"judge": "smol", "arms": {"A": {"replay": "rows.json"}}, "datasets": [dataset]}
    project.write("bench/judged/suite.yaml", judged)
    user = {"model": "smol", "goal": "Your kettle leaks and you want your money back.", "max_turns": 2}
    project.write("bench/talk/suite.yaml", {"tasks": [{"id": "kettle", "user": user, "checks": "none"}]})

    talk = read_results(project.pytest("bench/talk", "--arms=plain").folder)
    (cell,) = talk.cells
    assert (cell.outcome.status, len(cell.requests), len(cell.side_requests)) == ("measured", 2, 2)
    run = project.pytest("bench/judged", "--arms=A", "--tb=no", timeout=3000)
    assert len(run.endings) == 40, run
    assert set(run.endings.values()) <= {"passed", "check_failed", "check_error"}, run
    print(Counter(run.endings.values()), project.agentbench("calibrate", run.folder, "labels.json").output)
