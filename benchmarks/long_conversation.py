"""What a run stores for a long conversation whose system prompt changes with each turn. The model is scripted.

python benchmarks/long_conversation.py
"""

import subprocess

from measuring import ENV, WITH_US, project

AGENT = """
from pytest_agentbench import Message

def act(cell):
    messages = []
    for turn in range(int(cell.prompt)):
        messages.append(Message("user", f"Result {turn}: " + "a line of output\\n" * 60))
        messages.append(cell.model().chat(messages, system=f"It is turn {turn}.").message)
    return "yes"
"""


def main():
    for turns in (100, 400, 1000):
        task = {"id": "t", "prompt": str(turns), "timeout": 600, "checks": [{"answer": {"equals": "yes"}}]}
        arms = {"A": {"python": "talker:act", "model": "m"}}
        with project(name="long", models={"m": {"api": "scripted"}}, arms=arms, tasks=[task]) as folder:
            (folder / "talker.py").write_text(AGENT)
            subprocess.run(
                [*WITH_US, "--run-dir=run"], cwd=folder, env=ENV, stdout=subprocess.DEVNULL, check=True
            )
            whole, recording = (
                sum(path.stat().st_size for path in (folder / "run").rglob(pattern) if path.is_file())
                for pattern in ("*", "recording.jsonl")
            )
        print(f"{turns:>5} turns: {whole / 1e6:.2f} MB, of which the recording is {recording / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
