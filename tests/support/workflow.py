"""Runs the steps of the workflow that `init` writes, with stand-ins for GitHub's actions and for `gh`."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig

import yaml

from tests.support.project import Run

# The one run that this `gh` knows is the last that uploaded each artifact.
GH = """#!/bin/sh
case "$*" in
  "run list"*) if [ -d "$STORE/agentbench-history" ]; then echo 1; fi ;;
  "run download"*) mkdir -p "$7"; cp -r "$STORE/$5/." "$7" ;;
  "pr comment"*) cp "$5" "$STORE/comment"; echo posted >>"$STORE/comments" ;;
  "api --method PATCH"*/comments/7*) cp "${6#body=@}" "$STORE/comment" ;;
  *artifacts?name=*) if [ -d "$STORE/${2#*name=}" ]; then echo 1; fi ;;
  */comments*) if grep -qsF "$MARKER" "$STORE/comment"; then echo 7; fi ;;
  *) exit 1 ;;
esac
"""
NODE_24 = {"actions/checkout": 5, "actions/setup-python": 6, "actions/upload-artifact": 6}
NODE_24 |= {"actions/cache/restore": 5, "actions/cache/save": 5}


def layered_venv(folder):
    """An environment with this one's packages, to which a test can add packages and programs of its own."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    packages = next(folder.glob("lib/python*/site-packages"))
    (packages / "base.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n")
    for name, module in (("pytest", "pytest"), ("agentbench", "pytest_agentbench")):
        write_program(folder / "bin" / name, f'#!/bin/sh\nexec {folder}/bin/python -P -m {module} "$@"\n')
    return packages


def write_program(path, text):
    path.write_text(text)
    path.chmod(0o755)


def _holds(condition, event, env):
    python = condition.replace("&&", " and ").replace("||", " or ").replace("always()", "True")
    python = python.replace("steps.builds.outputs.cache-hit", "''")
    return eval(python.replace("github.event_name", repr(event)).replace("env.RUN", repr(env.get("RUN"))))


class Runner:
    def __init__(self, project, venv, *, installs=False):
        self.project, self.venv, self.store, self.installs = project, venv, project.home / "store", installs
        self.store.mkdir()
        write_program(venv / "bin/gh", GH)
        self.workflow = yaml.safe_load((project.root / ".github/workflows/agentbench.yml").read_text())
        self.jobs = 0

    def __call__(self, event, **variables):
        """Returns the step `Run`. Every other step must succeed. The first job's installation serves the others."""
        self.jobs += 1
        shutil.rmtree(
            self.project.home / ".cache/agentbench/builds", ignore_errors=True
        )  # It is a new machine.
        (temp := self.project.tmp / f"job-{self.jobs}").mkdir()
        env = self.project.env | {name: str(value) for name, value in self.workflow["env"].items()}
        env |= {name: value for name, value in os.environ.items() if name.startswith(("UV_", "PIP_", "SSL_"))}
        env |= {"PATH": f"{self.venv}/bin:{env['PATH']}", "STORE": str(self.store), "RUNNER_TEMP": str(temp)}
        env |= {"GITHUB_WORKFLOW": "agentbench", "GITHUB_EVENT_NAME": event, "GITHUB_RUN_ID": str(self.jobs)}
        env |= {"GITHUB_ENV": str(temp / "env"), "GITHUB_STEP_SUMMARY": str(temp / "summary")}
        env |= {"GITHUB_RUN_ATTEMPT": "1", "NUMBER": "1", "NO_SECRETS": "false"} | variables
        env["PYTEST_ADDOPTS"] += "".join(f" -p no:{name}" for name in self.project.blocked_plugins)
        result = None
        for step in self.workflow["jobs"]["benchmark"]["steps"]:
            is_installed = step.get("name") == "Install" and not (self.installs and self.jobs == 1)
            if is_installed or not _holds(step.get("if", "True"), event, env):
                continue
            if "uses" in step:
                self._act(step, temp)
                continue
            command = ["bash", "-e", "-c", step["run"]]
            done = subprocess.run(command, cwd=self.project.root, env=env, text=True, capture_output=True)
            print(done.stdout, done.stderr)
            if step["name"] == "Run":
                env["RUN"] = (temp / "env").read_text().rpartition("RUN=")[2].strip()
                result = Run(done.returncode, done.stdout + done.stderr, temp / env["RUN"])
            else:
                assert done.returncode == 0, done
        return result

    def start(self, branch="main"):
        """Commits all that there is as the default branch."""
        self.project.write(".gitignore", "__pycache__/\n")
        for words in (("init", "-b", branch), ("add", "-A"), ("commit", "-m", "Start"), ("tag", "start")):
            self.project.git(*words)

    def pull_request(self, change, event="pull_request", **variables):
        """A new one. GitHub checks out a commit whose first parent is the base."""
        for name in ("cache", "agentbench-runs-1"):
            shutil.rmtree(self.store / name, ignore_errors=True)
        self.project.git("switch", "--detach", "start")
        change()
        self.project.git("add", "-A")
        self.project.git("commit", "--allow-empty", "-m", "Change")
        return self(event, **variables)

    def _act(self, step, temp):
        name, _, version = step["uses"].partition("@v")
        assert int(version) >= NODE_24[name]
        if path := step["with"].get("path"):
            path = path.replace("${{ runner.temp }}", str(temp)).replace("~", str(self.project.home))
            usual = "builds" if path.endswith("builds") else "cache"
            kept = self.store / re.sub(r"\$\{\{.*\}\}", "1", step["with"].get("name", usual))
            source, target = (kept, path) if name.endswith("restore") else (path, kept)
            if os.path.exists(source):
                shutil.rmtree(target, ignore_errors=True)
                subprocess.run(["mkdir", "-p", target], check=True)
                subprocess.run(
                    ["cp", "-al" if kept.name == "builds" else "-a", f"{source}/.", target], check=True
                )
