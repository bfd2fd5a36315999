"""The examples of docs/agents.md and docs/local-model.md."""

import json
import os
import re

import httpx
import pytest

from pytest_agentbench import read_results
from pytest_agentbench.agents.programs import PROGRAMS
from tests.support.needs import ROOT, need_program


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


@pytest.mark.skipif(
    not os.environ.get("AGENTBENCH_LOCAL_PORT"), reason="needs the server of docs/local-model.md"
)
def test_token_counts_equal_a_real_servers(project):
    copy_examples(project, "local-model.md")
    address = f"127.0.0.1:{int(os.environ['AGENTBENCH_LOCAL_PORT'])}"
    suite = project.root / "bench/suite.yaml"
    suite.write_text(suite.read_text().replace("127.0.0.1:8000", address))
    run = project.pytest()
    results = read_results(run.folder)
    assert len(results.cells) == 8, run
    assert set(run.endings.values()) <= {"passed", "check_failed"}, run
    for cell in results.cells:
        (row,) = cell.requests
        sent = json.loads((results.evidence(cell) / "requests.jsonl").read_text())["sent"]
        # At temperature 0 the server gives the same reply again, this time unstreamed and with no gateway.
        again = {key: value for key, value in sent.items() if not key.startswith("stream")}
        reply = httpx.post(f"http://{address}/v1/chat/completions", json=again, timeout=300, trust_env=False)
        usage, tokens = reply.json()["usage"], row.trace.tokens
        assert (tokens.total - tokens.output, tokens.output) == (
            usage["prompt_tokens"],
            usage["completion_tokens"],
        )
