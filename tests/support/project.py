"""A user's project in a temporary folder, and real pytest runs in it."""

import glob
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import yaml

from tests.support.fork_server import read_at_start, run_forked
from tests.support.needs import IS_THOROUGH, not_quick

_KEPT = ("PATH", "LANG", "DOCKER_HOST")


@dataclass
class Run:
    code: int
    output: str
    folder: Path

    @property
    def cells(self):
        lines = (self.folder / "results.jsonl").read_text().split("\n")
        return [json.loads(line) for line in lines if line]

    @property
    def report(self):
        return json.loads((self.folder / "report.json").read_text())

    @property
    def endings(self):
        """From `task[arm-trial]` to its reason, or to its status if it has none."""
        return {f"{c['task']}[{c['arm']}-{c['trial']}]": c["reason"] or c["status"] for c in self.cells}

    def everything_stored(self):
        return b"\n".join(path.read_bytes() for path in self.folder.rglob("*") if path.is_file())

    def __repr__(self):
        return f"<exit {self.code}\n{self.output}>"


class Project:
    """Its processes get none of this machine's variables, so no real key can reach them."""

    def __init__(self, root, home, tmp):
        self.root, self.home, self.tmp = root, home, tmp
        self.env = {name: os.environ[name] for name in _KEPT if name in os.environ}
        self.env |= {"HOME": str(home), "TMPDIR": str(tmp), "AGENTBENCH_OFFLINE": "1", "COLUMNS": "200"}
        self.env["OPENBLAS_NUM_THREADS"] = "1"
        # Only the tests' own libraries bring these, and each slows every start.
        self.env["PYTEST_ADDOPTS"] = (
            "-p no:hypothesispytest -p no:anyio -p no:platformdirs -p no:huggingface_hub"
        )
        self.fresh_interpreters = IS_THOROUGH
        self._usual_start = read_at_start(self.env)
        self.blocked_plugins = ["pytest_cov", "rerunfailures", "unraisableexception"]
        self._runs = 0
        self.write("pytest.ini", "[pytest]\naddopts = --strict-markers\n")

    def write(self, name, content):
        """Text is dedented, bytes are kept, and anything else becomes YAML."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str | bytes):
            content = yaml.safe_dump(content, sort_keys=False).encode()
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return path

    def suite(self, folder="bench", **keys):
        return self.write(f"{folder}/suite.yaml", keys)

    def start(self, *arguments, module="pytest", cwd=None, **options):
        not_quick()
        command = [sys.executable, "-m", module, *self._words(module, arguments)]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        # A shell starts background jobs with Ctrl-C ignored, and children would inherit that.
        options["preexec_fn"] = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        return subprocess.Popen(command, cwd=cwd or self.root, env=self.env, text=True, **streams | options)

    def pytest(self, *arguments, into=None, cwd=None, timeout=400):
        """Runs into a new folder, unless `into` names one or is False."""
        self._runs += 1
        folder = self.root / (into or f".run-{self._runs}")
        place = [] if into is False else [f"--agentbench-run-dir={folder}"]
        return self._run("pytest", [*arguments, *place], folder, cwd, timeout)

    def git(self, *words):
        command = ["git", "-c", "user.name=t", "-c", "user.email=t@localhost", *words]
        subprocess.run(command, cwd=self.root, env=self.env, check=True, capture_output=True)

    def agentbench(self, *arguments, into=""):
        return self._run("pytest_agentbench", arguments, self.root / into)

    def _run(self, module, arguments, folder, cwd=None, timeout=400):
        not_quick()
        if self.fresh_interpreters or read_at_start(self.env) != self._usual_start:
            return finish(self.start(*arguments, module=module, cwd=cwd), folder, timeout)
        code, output = run_forked(module, self._words(module, arguments), self.env, cwd or self.root, timeout)
        print(output)
        return Run(code, output, folder)

    def _words(self, module, arguments):
        blocked = self.blocked_plugins if module == "pytest" else ()
        return [*map(str, arguments), *(word for name in blocked for word in ("-p", f"no:{name}"))]


def finish(process, folder, timeout=400):
    try:
        output, _ = process.communicate(timeout=timeout)
    finally:
        process.kill()
    print(output)  # pytest shows it, whole, if the test fails.
    return Run(process.returncode, output, folder)


def echo_task(name="t", wanted="yes", **more):
    return {"id": name, "prompt": "Say it.", "checks": [{"answer": {"equals": wanted}}], **more}


def matching(folder, pattern):
    """For a folder that is changing. Python 3.11's `Path.glob` raises when a folder goes while it is read."""
    return glob.glob(pattern, root_dir=folder, recursive=True)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found
