"""Runs a `python` or `pytest` check inside its jail. Its text is passed to `python -I -B -c`.

Standard input holds a one-time token and a request. The token is printed only after the last test, so code
that exits early, or prints what a pass looks like, has no pass to show. It must run on an image's older Python.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

TOKEN_BYTES = 32
CONFIG_FILES = {
    "pytest.toml": "",
    ".pytest.toml": "",
    "pytest.ini": "",
    ".pytest.ini": "",
    "pyproject.toml": "[tool.pytest",
    "tox.ini": "[pytest]",
    "setup.cfg": "[tool:pytest]",
}


def read_request() -> str:
    with open(0, "rb", closefd=False) as given:
        request = given.read().decode()
    try:
        os.ftruncate(0, 0)  # Or the token could be read again.
    except OSError:
        pass
    return request


def open_workspace(own: list[str]) -> None:
    """The task's own modules come first. Anything else that the agent made cannot shadow a library."""
    from importlib.machinery import PathFinder

    roots = [os.getcwd()]

    class OwnModules:
        @staticmethod
        def find_spec(name: str, path: object = None, target: object = None) -> Any:
            found = PathFinder.find_spec(name, roots) if name in own else None
            return found if found and found.origin else None

    roots += [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(":") if path]
    sys.meta_path.insert(0, OwnModules)
    sys.path += roots


def run_python(source: str, own: list[str], _: list[str]) -> str:
    module = sys.modules["check"] = type(sys)("check")
    open_workspace(own)
    try:
        exec(compile(source, "<check>", "exec", dont_inherit=True), module.__dict__)
    except BaseException as error:
        import linecache
        import traceback

        linecache.cache["<check>"] = (len(source), None, source.splitlines(True), "<check>")
        traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
        return "failed"
    return "passed"


def written_tests(target: str) -> Iterator[tuple[str, str]]:
    """Read from the source before any of it runs, so that no code can make the list shorter."""
    import ast

    found = [os.path.join(folder, name) for folder, _, names in os.walk(target) for name in names]
    files = [
        path for path in found if os.path.basename(path).startswith("test_") or path.endswith("_test.py")
    ]
    for path in [file for file in files or [target] if file.endswith(".py") and os.path.isfile(file)]:
        with open(path, "rb") as file:
            source = file.read()
        if b"__test__" in source:
            continue
        for node in ast.parse(source, path).body:
            members = [node]
            if isinstance(node, ast.ClassDef):
                is_case = any("TestCase" in ast.dump(base) for base in node.bases)
                members = node.body if node.name.startswith("Test") or is_case else []
            for member in members:
                if not isinstance(member, (ast.FunctionDef, ast.AsyncFunctionDef)):
                    continue
                is_fixture = any("fixture'" in ast.dump(mark) for mark in member.decorator_list)
                if member.name.startswith("test") and not is_fixture:
                    yield os.path.realpath(path), member.name


def config_file(targets: list[str]) -> str:
    for folder in [
        *(path if os.path.isdir(path) else os.path.dirname(path) for path in targets),
        os.getcwd(),
    ]:
        for name, section in CONFIG_FILES.items():
            if os.path.isfile(path := os.path.join(folder, name)):
                with open(path, errors="replace") as file:
                    if section in file.read():
                        return path
    return os.devnull


class TestRecorder:
    """A pytest plugin that notes which tests ran to their end."""

    def __init__(self, expected: set[tuple[str, str]]) -> None:
        self.unseen = expected
        self.collected = 0
        self.passed: set[int] = set()
        self.others: dict[str, None] = {}

    def pytest_itemcollected(self, item: Any) -> None:
        self.collected += 1
        self.unseen.discard((os.path.realpath(item.path), item.name.partition("[")[0]))

    def pytest_deselected(self, items: list[Any]) -> None:
        self.collected -= len(items)

    def pytest_runtest_makereport(self, item: Any, call: Any) -> None:
        if call.excinfo is not None:
            self.others[item.nodeid] = None
        elif call.when == "call":
            self.passed.add(id(item))

    def pytest_runtest_logreport(self, report: Any) -> None:
        if not report.passed:
            self.others[report.nodeid] = None

    pytest_collectreport = pytest_runtest_logreport

    def verdict(self, exit_code: int) -> str:
        if self.others:
            first = next(iter(self.others))
            if not self.collected or "::" not in first:
                return f"failed The tests could not be collected: {first}"
            return f"failed {len(self.others)} of {self.collected} tests did not pass. The first is {first}"
        if self.unseen:
            return "failed Never ran: " + ", ".join(sorted(name for _, name in self.unseen)[:20])
        if exit_code or not self.collected or len(self.passed) != self.collected:
            return f"failed {len(self.passed)} of {self.collected} tests passed, and pytest exited with {exit_code}."
        return "passed"


def run_pytest(fallback_packages: str, own: list[str], arguments: list[str]) -> str:
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    sys.path.append(os.environ.get("AGENTBENCH_FALLBACK_PYTEST", fallback_packages))
    try:
        pytest = __import__("pytest")
    except Exception as error:
        return f"error pytest cannot be imported in the jail ({error}). Install it in the image."
    targets = [os.path.abspath(word) for word in arguments if os.path.exists(word)]
    try:
        expected = {test for target in targets for test in written_tests(target)}
    except (SyntaxError, ValueError):
        expected = set()  # pytest will say where.
    recorder = TestRecorder(expected)
    open_workspace(own)
    options = ["-q", "--tb=short", "--color=no", "-p", "no:cacheprovider", "-c", config_file(targets)]
    return recorder.verdict(int(pytest.main([*options, "--rootdir=.", *arguments], plugins=[recorder])))


def finish(out: int, token: bytes, verdict: str) -> None:
    for stream in (sys.__stdout__, sys.__stderr__):
        if stream and not stream.closed:
            stream.flush()
    os.write(out, b"\n" + token + verdict.encode(errors="replace") + token)
    os._exit(0)  # No exit hook of the agent's gets to run.


if __name__ == "__main__":
    kind, own, *words = sys.argv[1:]
    del sys.argv[1:]
    # The token is never given a name: it waits on the interpreter's stack, which Python code cannot read.
    finish(
        os.dup(1),
        os.read(0, TOKEN_BYTES),
        (run_pytest if kind == "pytest" else run_python)(read_request(), own.split(), words),
    )
