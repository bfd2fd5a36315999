"""Copies a shipped suite into a project, and runs its README's commands there."""

import json
import shlex
import shutil

import yaml

from pytest_agentbench import read_results
from tests.support.needs import ROOT
from tests.support.runs import cells_of

NAMES = ("variants", "models", "arena", "routing", "estimation")


class Shipped:
    def __init__(self, project, name):
        self.project, self.name = project, name
        self.folder = project.root / "suites" / name
        left_out = shutil.ignore_patterns("__pycache__", ".earlier", "*.gz", "gpt4-*")
        shutil.copytree(ROOT / "suites" / name, self.folder, ignore=left_out)
        self.settings = yaml.safe_load((self.folder / "suite.yaml").read_text())

    def change(self, **keys):
        self.settings |= keys
        self.project.write(self.folder / "suite.yaml", self.settings)

    def write(self, name, content):
        self.project.write(self.folder / name, content)

    def pytest(self, *arguments, **options):
        return self.project.pytest(self.folder, *arguments, **options)

    def readme(self, number, *narrower):
        """Runs the README's n-th command, with arguments that keep it short."""
        lines = (self.folder / "README.md").read_text().splitlines()
        program, *words = shlex.split([line[2:] for line in lines if line.startswith("$ ")][number - 1])
        if program == "agentbench":
            return self.project.agentbench(*words, *narrower)
        into = next((word.partition("=")[2] for word in words if word.startswith("--run-dir=")), None)
        words = [word for word in words if not word.startswith("--run-dir=")]
        return self.project.pytest(*words, *narrower, into=into)

    def check(self, *narrower):
        return self.project.agentbench("check", self.folder, "--trials=1", *narrower)

    def findings(self, run):
        return run.report["suites"][self.name]


def sent_by(run, name):
    """The requests of one cell, as the gateway recorded them."""
    folder = read_results(run.folder).evidence(cells_of(run)[name])
    return [json.loads(line) for line in (folder / "requests.jsonl").read_text().splitlines()]


def compared(findings):
    return {
        (each["arm"], each["control"], each["metric"]): each
        for each in findings["comparisons"] + findings["changes"]
    }
