"""What we add to `pytest` in a project that has no suite.

python benchmarks/no_suite.py
"""

import statistics

from measuring import PYTEST, WITH_US, measure, project

PAIRS = 100


def main():
    with project() as folder:
        for number in range(10):
            (folder / f"test_{number}.py").write_text("def test_it():\n    assert 1 + 1 == 2\n")
        pairs = [
            [measure(command, folder).seconds * 1000 for command in (PYTEST, WITH_US)] for _ in range(PAIRS)
        ]
        assert not (folder / ".agentbench").exists()
    without = statistics.median(first for first, _ in pairs)
    low, added, high = statistics.quantiles((second - first for first, second in pairs), n=4)
    print(f"without us {without:.0f} ms; we add {added:.1f} ms (quartiles {low:.1f} to {high:.1f})")


if __name__ == "__main__":
    main()
