"""What we add to `pytest` in a project that has no suite.

    python benchmarks/no_suite.py

It needs uv. Two new environments hold the same packages, and one of them our wheel as well.
The two runs of a pair share one core at the same time, so that they meet the same noise. CPU time is what counts.
"""

import os
import statistics
import subprocess
import sys
from pathlib import Path

from measuring import ENV, project

PAIRS = 100


def uv(*words):
    subprocess.run(["uv", "--quiet", *words], check=True)


def milliseconds(commands, folder):
    core = {min(os.sched_getaffinity(0))}
    quiet = {"cwd": folder, "env": ENV, "stdout": subprocess.DEVNULL}
    processes = [
        subprocess.Popen(command, preexec_fn=lambda: os.sched_setaffinity(0, core), **quiet)
        for command in commands
    ]
    times = []
    for process in processes:
        _, process.returncode, usage = os.wait4(process.pid, 0)
        assert process.returncode == 0
        times.append((usage.ru_utime + usage.ru_stime) * 1000)
    return times


def main():
    with project() as folder, project() as installs:
        uv("build", "--wheel", "--out-dir", installs, Path(__file__).parents[1])
        for name in ("without", "with"):
            uv("venv", "--python", sys.executable, installs / name)
            uv("pip", "install", "--compile-bytecode", "--python", installs / name, *installs.glob("*.whl"))
        uv("pip", "uninstall", "--python", installs / "without", "pytest-agentbench")
        for number in range(10):
            (folder / f"test_{number}.py").write_text("def test_it():\n    assert 1 + 1 == 2\n")
        commands = [[installs / name / "bin/python", "-m", "pytest", "-q"] for name in ("without", "with")]
        pairs = [milliseconds(commands, folder) for _ in range(1 + PAIRS)][1:]
        assert not (folder / ".agentbench").exists()
    without = statistics.median(first for first, _ in pairs)
    low, added, high = statistics.quantiles((second - first for first, second in pairs), n=4)
    print(f"without us {without:.0f} ms; we add {added:.1f} ms (quartiles {low:.1f} to {high:.1f})")


if __name__ == "__main__":
    main()
