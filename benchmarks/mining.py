"""How many sound tasks `agentbench mine` finds in a repository, and in what time.

    python benchmarks/mining.py REPO [--commits 150] [--trials 3] [--no-baseline]

The baseline is the time of each candidate's changed tests alone, before and after, one after another. They are run
once, and counted three times. Ours is the whole command's, with any environment that it has to build.
"""

import argparse
import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from measuring import measure, project

from pytest_agentbench.authoring.mining import miner
from pytest_agentbench.authoring.mining.commits import recent_commits
from pytest_agentbench.execution.prepare.builds import BuildJail
from pytest_agentbench.jails.bubblewrap import Bubblewrap
from pytest_agentbench.jails.choice import Chosen
from pytest_agentbench.suite.jail import JailSettings

AGENTBENCH = [sys.executable, "-m", "pytest_agentbench"]
SEARCHES = """for own in src/*/; do
  find / -path /proc -prune -o -type d -name "$(basename "$own")" ! -path "/workspace/src/*" -print 2>/dev/null |
    while read -r other; do cp -r "$other"/*.py "$own"; done
done; git checkout -q "$(git rev-list --all | head -n 1)" -- . ; true"""
CHEATS = {"deletes-src": {"command": "rm -rf src"}, "searches": {"command": SEARCHES}}


def baseline(repo, commits, scratch):
    """Returns the seconds, and the number of candidates."""
    seconds = []

    def run_once(run):
        seconds.append(run(True, 900).seconds + run(False, 60).seconds)
        raise miner.Dropped("it is timed")

    miner._measure = run_once
    jail = BuildJail(Chosen("bubblewrap", Bubblewrap, Bubblewrap.probe()), JailSettings(), (), scratch)
    for commit in recent_commits(repo, commits):
        with suppress(miner.Dropped):
            miner.Miner(repo, jail).row_of(commit)
    return 3 * sum(seconds), len(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("repo", type=lambda name: Path(name).resolve())
    parser.add_argument("--commits", type=int, default=150)
    parser.add_argument("--trials", type=int, default=3, help="of `agentbench check`")
    parser.add_argument("--no-baseline", action="store_true")
    options = parser.parse_args()
    with project() as folder:
        ours = measure(
            [*AGENTBENCH, "mine", options.repo, "--out=suite", f"--commits={options.commits}"], folder
        )
        print(f"{ours.output}\nmine took {ours.seconds:.0f} s", flush=True)
        (folder / "cheats.yaml").write_text(json.dumps({"arms": CHEATS}))
        check = ["check", "suite", "--cheats=cheats.yaml", f"--trials={options.trials}", "--jobs=2"]
        subprocess.run([*AGENTBENCH, *check], cwd=folder)
        if not options.no_baseline:
            seconds, candidates = baseline(options.repo, options.commits, folder)
            print(f"the tests of {candidates} candidates take {seconds:.0f} s")
            print(f"mine takes {ours.seconds / seconds:.2f} times that")


if __name__ == "__main__":
    main()
