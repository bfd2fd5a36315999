"""Runs a command in a temporary project, and takes its time and memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import yaml

# Only what a user who installed us would have.
PYTEST = [
    sys.executable,
    "-m",
    "pytest",
    "-q",
    "--disable-plugin-autoload",
    "-p",
    "xdist.plugin",
    "-p",
    "timeout",
]
WITH_US = [*PYTEST, "-p", "agentbench"]
ENV = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


class Measure(NamedTuple):
    seconds: float
    megabytes: float
    output: str


@contextmanager
def project(**suite):
    with tempfile.TemporaryDirectory(prefix="benchmark-") as folder:
        Path(folder, "pytest.ini").write_text("[pytest]\n")
        if suite:
            Path(folder, "suite.yaml").write_text(yaml.safe_dump(suite))
        yield Path(folder)


def measure(command, folder, *, code=0, family=False):
    """Memory is the largest process's peak or, with `family`, the peak of all their proportional shares."""
    with tempfile.TemporaryFile("w+") as output:
        started, peak = time.perf_counter(), 0
        process = subprocess.Popen(command, cwd=folder, env=ENV, stdout=output, stderr=output)
        while not (ended := os.wait4(process.pid, os.WNOHANG if family else 0))[0]:
            peak = max(peak, _shared_out(psutil.Process(process.pid)))
            for _ in range(300):
                if psutil.Process(process.pid).status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.01)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(ended[1])
        output.seek(0)
        printed = output.read()
    assert process.returncode == code, printed[-3000:]
    return Measure(seconds, (peak or ended[2].ru_maxrss * 1024) / 2**20, printed)


def _shared_out(top):
    total = 0
    for process in (top, *top.children(recursive=True)):
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


def statuses(run):
    with open(run / "results.jsonl") as lines:
        return Counter(json.loads(line)["status"] for line in lines)
