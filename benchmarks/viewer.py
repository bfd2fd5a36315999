"""How soon `agentbench view` shows a finished cell, what watching costs a run, and how its first screen scales.

    python benchmarks/viewer.py [live] [watched] [first-screen]

The model is scripted. A first screen is timed from the start of the command until the browser has drawn the page.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from big_report import write_run
from measuring import ENV, WITH_US, project
from playwright.sync_api import sync_playwright

from pytest_agentbench.cli import main as agentbench

ROUNDS = 5
ARM = """
import time

def act(cell):
    time.sleep(float(cell.system))
    answer = cell.model().ask(cell.prompt)
    with open("ended", "a") as log:
        print(time.time(), file=log)
    return answer
"""


@contextmanager
def viewer(folder):
    command = [sys.executable, "-m", "pytest_agentbench", "view", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=ENV) as process:
        try:
            yield process.stdout.readline().split()[4]
        finally:
            process.terminate()


@contextmanager
def suite(tasks, seconds):
    with project(
        models={"m": {"api": "scripted"}},
        arms={"A": {"python": "arms:act", "model": "m", "system": str(seconds)}},
        tasks=[
            {"id": f"t{n}", "prompt": "Hi.", "checks": [{"answer": {"contains": "reply"}}]}
            for n in range(tasks)
        ],
    ) as folder:
        (folder / "arms.py").write_text(ARM)
        (folder / "runs").mkdir()
        yield folder


def start(folder, name, *options):
    command = [*WITH_US, f"--run-dir=runs/{name}", *options]
    return subprocess.Popen(command, cwd=folder, env=ENV, stdout=subprocess.DEVNULL)


def watch(page, url, folder, name):
    while not (folder / "runs" / name / "cells").exists():
        time.sleep(0.05)
    page.goto(f"{url}run?run={name}")


def live(page):
    """From the end of an agent's work, and so with its grading, until the page counts the cell."""
    with suite(14, 1.37) as folder, viewer(folder / "runs") as url, start(folder, "live"):
        watch(page, url, folder, "live")
        seen = {}
        for cell in range(3, 13):
            page.wait_for_function("(n) => document.querySelector('progress').value >= n", arg=cell)
            seen[cell] = time.time()
        ended = [float(line) for line in (folder / "ended").read_text().split()]
    delays = [moment - ended[cell - 1] for cell, moment in seen.items()]
    print(f"a finished cell shows after {statistics.median(delays):.2f} s, and {max(delays):.2f} s at most")


def watched(page):
    times = {False: [], True: []}
    with suite(300, 0.2) as folder, viewer(folder / "runs") as url:
        for number in range(2 * ROUNDS):
            is_watched, began = number % 4 in (1, 2), time.perf_counter()
            with page.context.new_page() as tab, start(folder, number, "--jobs=4") as run:
                if is_watched:
                    watch(tab, url, folder, str(number))
            assert run.returncode == 0
            times[is_watched].append(time.perf_counter() - began)
    alone, seen = (statistics.median(times[each]) for each in (False, True))
    print(f"300 cells take {alone:.1f} s alone and {seen:.1f} s watched: {seen / alone:.3f} times as long")


def first_screen(page):
    with tempfile.TemporaryDirectory() as name:
        roots = {
            what: Path(name, str(place)) for place, what in enumerate(("small", "200 runs", "100,000 cells"))
        }
        for what, tasks in (("small", 10), ("100,000 cells", 5000)):
            (run := roots[what] / "run").mkdir(parents=True)
            write_run(run, tasks)
            with open(Path(name, "log"), "w") as log, redirect_stdout(log):
                agentbench(["report", str(run), "--out", str(run)])
        for number in range(200):
            shutil.copytree(
                roots["small"] / "run", roots["200 runs"] / str(number), ignore=lambda *_: ["cells"]
            )
        for screen, path in (("the list", ""), ("a run's verdicts", "run?run={}")):
            times = {what: [] for what in roots}
            for _ in range(ROUNDS):
                for what, root in roots.items():
                    began = time.perf_counter()
                    with viewer(root) as url:
                        asked = time.perf_counter()
                        page.goto(url + path.format(next(root.iterdir()).name))
                        page.evaluate("new Promise(requestAnimationFrame)")
                        times[what].append((time.perf_counter() - began, time.perf_counter() - asked))
                        page.goto("about:blank")
            medians = {
                what: [*map(statistics.median, zip(*each, strict=True))] for what, each in times.items()
            }
            for what, (whole, own) in medians.items():
                ratio = whole / medians["small"][0]
                print(
                    f"{screen}, {what}: {whole:.2f} s, {ratio:.2f} times the small run's; {own:.2f} s for the page"
                )


def main():
    parts = {"live": live, "watched": watched, "first-screen": first_screen}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name in sys.argv[1:] or parts:
            with browser.new_context() as context:
                parts[name](context.new_page())


if __name__ == "__main__":
    main()
