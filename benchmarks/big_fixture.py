"""A cell whose fixture has 10,000 files and 200 MB, of which the agent changes one, beside `cp -a` of it.

    python benchmarks/big_fixture.py

A cell's cost is what one more adds to a run, so freezing the fixture, which is done once, is shown apart.
Then the same for an environment of that size, beside a cell that has none.
"""

import os
import shutil
import statistics
import tarfile

from measuring import ENV, WITH_US, measure, project, statuses

FILES, SIZE, MORE, ROUNDS = 10_000, 20_000, 40, 3


def main():
    task = {"id": "t", "prompt": "Go", "fixture": "big", "checks": [{"run": "grep -qx new 7/7"}]}
    with project(arms={"A": {"command": "echo new > 7/7"}}, tasks=[task]) as folder:
        for number in range(FILES):
            path = folder / "big" / str(number % 100) / str(number // 100)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(os.urandom(SIZE))
        copies, removals, firsts, cells = [], [], [], []
        for _ in range(ROUNDS):
            for _ in range(3):
                copies.append(measure(["cp", "-a", "big", "copy"], folder).seconds)
                removals.append(measure(["rm", "-r", "copy"], folder).seconds)
            runs = []
            for trials in (1, 1 + MORE):
                runs.append(measure([*WITH_US, f"--trials={trials}", "--run-dir=run"], folder).seconds)
                assert statuses(folder / "run") == {"passed": trials}
                evidence = next(folder.glob("run/cells/*/t/*"))
                with tarfile.open(evidence / "changes.tar") as changes:
                    assert changes.getnames() == ["7/7"]
                stored = sum(path.stat().st_size for path in evidence.iterdir())
                shutil.rmtree(folder / "run")
            firsts.append(runs[0])
            cells.append((runs[1] - runs[0]) / MORE)
    copy, removal, first, cell = map(statistics.median, (copies, removals, firsts, cells))
    print(f"cp -a {copy:.2f} s; removing the copy {removal:.2f} s; a run of one cell {first:.1f} s")
    print(f"one more cell {cell:.2f} s, {cell / copy:.2f} times cp -a, and stores {stored / 1000:.0f} kB")


def environment():
    build = f"mkdir .venv && cd .venv && head -c {FILES * SIZE} /dev/urandom | split -a 4 -b {SIZE}"
    task = {"id": "t", "prompt": "Go", "checks": [{"run": "test -e out"}]}
    for name, keys in {"with the environment": {"environment": {"build": build}}, "without": {}}.items():
        with project(arms={"A": {"command": "touch out"}}, tasks=[task | keys]) as folder:
            ENV["AGENTBENCH_CACHE"] = str(folder / ".cache")
            first, *runs = (
                measure([*WITH_US, f"--trials={trials}", f"--run-dir=.run-{number}"], folder).seconds
                for number, trials in enumerate((1, *(1, 1 + MORE) * ROUNDS))
            )
            cell = (statistics.median(runs[1::2]) - statistics.median(runs[::2])) / MORE
            stored = sum(path.stat().st_size for path in (folder / ".run-1").rglob("*") if path.is_file())
            print(
                f"{name}: one more cell {cell:.3f} s; the first run {first:.1f} s; a run stores {stored / 1000:.0f} kB"
            )


if __name__ == "__main__":
    main()
    environment()
