"""Two identical arms against a provider in trouble, which hits one of them harder. The provider is synthetic.

    python benchmarks/soak.py

It has a rate limit, bursts of 529, stalls and broken streams. The arms' `seconds` are given as a ratio in the same run.
"""

import argparse
import json
import random
import subprocess
import time
from collections import Counter
from pathlib import Path

from measuring import ENV, WITH_US, project

from pytest_agentbench import read_results
from pytest_agentbench.gateway.scripted.script import FunctionScript
from pytest_agentbench.gateway.scripted.server import ScriptedServer
from pytest_agentbench.gateway.scripted.steps import Limits

TROUBLE = {"a": 0.02, "b": 0.10}
"""By model: the share of attempts that stall, and the share that break."""
BURST, EVERY = 5, 25
CURL = (
    'for turn in 1 2; do reply=$(curl -sSf -H "x-api-key: $OPENAI_API_KEY" -d \'{"stream": true, "messages": []}\''
    ' "$OPENAI_BASE_URL/chat/completions") || exit 1; done; echo "$reply"'
)


def provider(seed):
    draws, began = random.Random(seed), time.monotonic()

    def reply(talk):
        if (time.monotonic() - began) % EVERY > EVERY - BURST:
            return {"fault": 529}
        draw, step = (
            draws.random() / TROUBLE[talk.model],
            {"say": "yes " * 30, "usage": {"output": 1000}, "delay": draws.uniform(0.3, 0.7)},
        )
        return step | ({"fault": "stall"} if draw < 1 else {"fault": "broken"} if draw < 2 else {})

    script = FunctionScript(Path(__file__), reply)
    script.limits = Limits(requests_per_minute=300)
    return ScriptedServer(script, "a-dummy-key")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--agent", choices=["curl", "chat"], default="curl")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    agent = {"command": CURL} if options.agent == "curl" else {"agent": "chat"}
    prompts = {"prompt": "Say yes."} if options.agent == "curl" else {"turns": ["Say yes.", "Again."]}
    with provider(options.seed) as server:
        model = {
            "api": "openai",
            "base_url": server.url,
            "api_key_env": "KEY",
            "price": server.rates,
            "stall_timeout": 3,
        }
        with project(
            name="soak",
            models=dict.fromkeys(TROUBLE, model),
            arms={name.upper(): agent | {"model": name} for name in TROUBLE},
            tasks=[
                {"id": f"t{n}", **prompts, "timeout": 5, "checks": [{"answer": {"contains": "yes"}}]}
                for n in range(20)
            ],
        ) as folder:
            command, began = (
                [*WITH_US, "--trials=5", "--jobs=16", "--budget=200", "--run-dir=run"],
                time.monotonic(),
            )
            subprocess.run(command, cwd=folder, env=ENV | {"KEY": server.key}, stdout=subprocess.DEVNULL)
            cells = read_results(folder / "run").cells
            report = json.loads((folder / "run/report.json").read_text())
    rows = [row for cell in cells for row in cell.requests]
    statuses = Counter(cell.outcome.status.value for cell in cells)
    print(f"{len(cells)} cells in {time.monotonic() - began:.0f} s: {dict(statuses)}")
    for detail, number in Counter(cell.outcome.detail[:100] for cell in cells if cell.outcome.reason).items():
        print(f"{number} of them: {detail}")
    for name in TROUBLE:
        lost = Counter(row.trace.error[:28] for row in rows if row.model == name and row.trace.lost)
        waited = sum(
            cell.outcome.metrics.get("waited_seconds", 0) for cell in cells if cell.key.arm == name.upper()
        )
        print(f"{name.upper()} waited {waited:.0f} s, and lost {dict(lost)}")
    seconds = [each for each in report["suites"]["soak"]["comparisons"] if each["metric"] == "seconds"]
    print(f"seconds are unknown in {sum(cell.outcome.seconds is None for cell in cells)} cells")
    for each in seconds:
        print("seconds, B over A:", {key: each[key] for key in ("value", "low", "high", "verdict")})
    ledger, settled = sum(row.spent for row in rows), sum(row.cost or 0 for row in rows)
    print(
        f"the provider's bill ${server.tally.cost / 1e9:.4f};"
        f" the ledger ${ledger / 1e9:.4f}, ${settled / 1e9:.4f} of it settled"
    )
    print(f"held over the bill: {(ledger - settled) / server.tally.cost:.1f}")
    holds = not statuses["failed"] and statuses["passed"] >= 0.98 * len(cells)
    holds &= server.tally.cost <= ledger <= settled + 10 * server.tally.cost
    raise SystemExit(not holds or any(each["verdict"] in ("better", "worse") for each in seconds))


if __name__ == "__main__":
    main()
