"""What we add to `pytest` in a project that has no suite.

    python benchmarks/no_suite.py

It needs uv. Two new environments hold the same packages, and one of them our wheel as well. Neither may write
bytecode, as in many containers, which is the slower case.
"""

import statistics
import subprocess
import sys
from pathlib import Path

from measuring import measure, project

PAIRS = 300


def uv(*words):
    subprocess.run(["uv", "--quiet", *words], check=True)


def main():
    with project() as folder, project() as installs:
        uv("build", "--wheel", "--out-dir", installs, Path(__file__).parents[1])
        for name in ("without", "with"):
            uv("venv", "--python", sys.executable, installs / name)
            uv("pip", "install", "--compile-bytecode", "--python", installs / name, *installs.glob("*.whl"))
        uv("pip", "uninstall", "--python", installs / "without", "pytest-agentbench")
        for number in range(10):
            (folder / f"test_{number}.py").write_text("def test_it():\n    assert 1 + 1 == 2\n")
        commands = [
            [installs / name / "bin/python", "-B", "-m", "pytest", "-q"] for name in ("without", "with")
        ]
        pairs = [[measure(command, folder).seconds * 1000 for command in commands] for _ in range(PAIRS)]
        assert not (folder / ".agentbench").exists()
    without = statistics.median(first for first, _ in pairs)
    low, added, high = statistics.quantiles((second - first for first, second in pairs), n=4)
    print(f"without us {without:.0f} ms; we add {added:.1f} ms (quartiles {low:.1f} to {high:.1f})")


if __name__ == "__main__":
    main()
