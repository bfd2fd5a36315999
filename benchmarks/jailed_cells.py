"""Cells of one command and one check, beside bare bubblewrap, Inspect with no isolation, and a container a cell.

    python benchmarks/jailed_cells.py [--cells 1000] [--inspect PYTHON] [--image IMAGE] [--parts]

PYTHON has inspect-ai installed. IMAGE is on a running Docker engine. Each time is a whole process's, start-up
included, and the median of the rounds, in which the contenders take turns. One cell in ten must fail.
--parts adds the two things that a run cannot do without: our jails with no pytest, and pytest with no jail.
"""

import argparse
import json
import statistics
import sys

from measuring import PYTEST, WITH_US, measure, project, statuses

AGENT = "echo $(($(cat) % 10)) > out"
CHECK = "! grep -qx 0 out"
PEER = """
import subprocess, sys, tempfile
from concurrent.futures import ThreadPoolExecutor

def cell(number):
    with tempfile.TemporaryDirectory() as work:
        if sys.argv[3:]:
            both = ["docker", "run", "--rm", "-i", "--network=none", "-v", work + ":/workspace", "-w", "/workspace"]
            done = subprocess.run([*both, sys.argv[3], "sh", "-c", f"{AGENT}; {CHECK}"], input=b"%d" % number)
            return done.returncode
        jail = "bwrap --unshare-all --die-with-parent --ro-bind /usr /usr --symlink usr/bin /bin --symlink usr/lib"
        jail += f" /lib --symlink usr/lib64 /lib64 --proc /proc --dev /dev --bind {work} /workspace --chdir /workspace"
        subprocess.run([*jail.split(), "sh", "-c", AGENT], input=b"%d" % number, check=True)
        return subprocess.run([*jail.split(), "sh", "-c", CHECK]).returncode

cells = int(sys.argv[1])
with ThreadPoolExecutor(int(sys.argv[2])) as pool:
    assert sorted(pool.map(cell, range(cells))) == [0] * (cells - cells // 10) + [1] * (cells // 10)
"""
JAILS_ALONE = """
import sys, tempfile
from multiprocessing import Pool
from pathlib import Path
from pytest_agentbench import JailSpec
from pytest_agentbench.jails.bubblewrap import Bubblewrap
from pytest_agentbench.suite.jail import JailSettings

def start(owner):
    global spec
    workspace, scratch = (Path(tempfile.mkdtemp(dir=owner)) for _ in range(2))
    spec = JailSpec(JailSettings(), workspace, scratch, owner=Path(owner))

def cell(number):
    Bubblewrap(spec).run(AGENT, stdin=str(number), last=True)
    code = Bubblewrap(spec).run(CHECK, last=True).returncode
    (spec.workspace / "out").unlink()
    return code

cells = int(sys.argv[1])
with tempfile.TemporaryDirectory() as owner, Pool(int(sys.argv[2]), start, [owner]) as pool:
    assert sorted(pool.map(cell, range(cells), 10)) == [0] * (cells - cells // 10) + [1] * (cells // 10)
"""
EMPTY_TESTS = """
import pytest

@pytest.mark.parametrize("number", range(%d))
def test_nothing(number):
    pass
"""
INSPECT = """
import sys
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, mean, scorer
from inspect_ai.solver import solver
from inspect_ai.util import sandbox

@solver
def agent():
    async def solve(state, generate):
        await sandbox().exec(["sh", "-c", AGENT], input=state.input_text)
        return state
    return solve

@scorer(metrics=[mean()])
def check():
    async def score(state, target):
        return Score(value=int((await sandbox().exec(["sh", "-c", CHECK])).success))
    return score

samples = [Sample(str(number)) for number in range(int(sys.argv[1]))]
task = Task(samples, solver=agent(), scorer=check(), sandbox="local")
(log,) = eval(task, model="mockllm/model", display="none", log_dir="logs")
assert abs(log.results.scores[0].metrics["mean"].value - 0.9) < 1e-9
"""


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--cells", type=int, default=1000, help="a multiple of ten")
    parser.add_argument("--jobs", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--inspect")
    parser.add_argument("--image")
    parser.add_argument("--parts", action="store_true")
    options = parser.parse_args()
    cells, size = options.cells, [str(options.cells), str(options.jobs)]
    constants = f"AGENT, CHECK = {AGENT!r}, {CHECK!r}\n"
    commands = {
        "agentbench": [*WITH_US, f"--jobs={options.jobs}", "--jail=bubblewrap", "--run-dir=run"],
        "bare bubblewrap": [sys.executable, "-c", constants + PEER, *size],
    }
    if options.inspect:
        commands["Inspect, no isolation"] = [options.inspect, "-c", constants + INSPECT, *size]
    if options.image:
        commands["a container a cell"] = [sys.executable, "-c", constants + PEER, *size, options.image]
    if options.parts:
        commands["our jails alone"] = [sys.executable, "-c", constants + JAILS_ALONE, *size]
        commands["pytest alone"] = [*PYTEST, "empty.py"]
    dataset = {"file": "rows.jsonl", "prompt": "{{ row.n }}", "checks": [{"run": CHECK}]}
    times = {name: [] for name in commands}
    with project(arms={"A": {"command": AGENT}}, datasets=[dataset], gates=["A.pass_rate >= 0.9"]) as folder:
        (folder / "rows.jsonl").write_text(
            "".join(json.dumps({"n": number}) + "\n" for number in range(cells))
        )
        (folder / "empty.py").write_text(EMPTY_TESTS % cells)
        for number in range(options.rounds):
            for name, command in commands.items():
                times[name].append(measure(command, folder).seconds)
            assert statuses(folder / "run") == {"passed": cells - cells // 10, "failed": cells // 10}
            (folder / "run").rename(folder / f".run-{number}")  # Removing it would slow the next round.
    ours = statistics.median(times["agentbench"])
    for name, seconds in times.items():
        median = statistics.median(seconds)
        rounds = ", ".join(f"{own / our:.2f}" for own, our in zip(seconds, times["agentbench"], strict=True))
        print(f"{name:24}{median:7.2f} s  {median / ours:5.2f} times ours; by round: {rounds}")


if __name__ == "__main__":
    main()
