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
WORKSPACE = os.getcwd()
forgery: Any = None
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

    here, packages = os.getcwd(), os.environ.get("AGENTBENCH_PACKAGES", "").split()
    given = [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(":") if path]
    inside = [here, *(path for path in given if path.startswith(here + os.sep))]
    roots = os.environ["AGENTBENCH_ROOTS"].split(":") if packages else inside

    class OwnModules:
        @staticmethod
        def find_spec(name: str, path: object = None, target: object = None) -> Any:
            found = PathFinder.find_spec(name, roots) if name in own else None
            if name in packages and found is None:
                raise ModuleNotFoundError(f"No module named {name!r} in the workspace", name=name)
            return found if found and (found.origin or name in packages) else None

    for name in [name for name in sys.modules if name.partition(".")[0] in packages and "pytest" not in name]:
        del sys.modules[name]  # pytest itself uses the likes of `packaging`.
    sys.meta_path.insert(0, OwnModules)
    sys.path[:] = [*(path for path in given if path not in inside), *sys.path, *inside]


def run_python(request: str, own: list[str], _: list[str]) -> str:
    own_text, source = request.split("\0", 1)
    module = sys.modules["check"] = type(sys)("check")
    try:
        code = forgery.compile_watched(source, own_text)
        open_workspace(own)
        exec(code, module.__dict__)
    except BaseException as error:
        import linecache
        import traceback

        linecache.cache["<check>"] = (len(source), None, source.splitlines(True), "<check>")
        traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
        return report("failed")
    forgery.probe_unittest()
    return report("passed")


def report(verdict: str, tests: str = "") -> str:
    return "\0".join((verdict.replace("\0", ""), "\n".join(forgery.findings), tests))


def junit_name(path: str, nodeid: str) -> str:
    """Returns `classname::name`, which is the same in every kind of jail."""
    hidden = os.environ.get("AGENTBENCH_VALIDATION", "\0")
    file = "validation" + path[len(hidden) :] if path.startswith(hidden) else os.path.relpath(path, WORKSPACE)
    name, bracket, case = nodeid.partition("::")[2].partition("[")
    *classes, name = name.split("::")
    return ".".join([os.path.splitext(file)[0].replace("/", "."), *classes]) + f"::{name}{bracket}{case}"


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


def expected_failures(path: str) -> set[str]:
    """Returns the names of the tests that this file's own text marks as expected to fail."""
    import ast

    with open(path, "rb") as file:
        module = ast.parse(file.read(), path)
    words, found = {"xfail", "expectedFailure"}, set()

    def is_marked(nodes: list[Any]) -> bool:
        inner = (each for node in nodes for each in ast.walk(node))
        return any(getattr(each, "id", getattr(each, "attr", None)) in words for each in inner)

    def visit(body: list[Any], inherited: bool) -> None:
        for node in body:
            if isinstance(node, ast.Assign) and is_marked([node.value]):
                names = {getattr(target, "id", "xfail") for target in node.targets}
                words.update(names)
                inherited = inherited or "pytestmark" in names
            elif isinstance(node, ast.ClassDef):
                visit(node.body, inherited or is_marked(node.decorator_list))
            elif hasattr(node, "decorator_list") and (inherited or is_marked(node.decorator_list)):
                found.add(node.name)

    visit(module.body, False)
    return found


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

    def __init__(self, expected: set[tuple[str, str]], untrusted: str) -> None:
        """No test in the folder `untrusted` may be expected to fail."""
        self.unseen, self.untrusted = expected, untrusted
        self.may_fail: dict[str, bool] = {}
        self.xfailed: set[str] = set()
        self.collected = 0
        self.passed: set[int] = set()
        self.others: dict[str, None] = {}
        self.items: list[Any] = []
        self.skipped: set[str] = set()

    def pytest_itemcollected(self, item: Any) -> None:
        self.collected += 1
        self.items.append(item)
        self.unseen.discard((os.path.realpath(item.path), item.name.partition("[")[0]))

    def pytest_deselected(self, items: list[Any]) -> None:
        self.collected -= len(items)
        gone = set(map(id, items))
        self.items = [item for item in self.items if id(item) not in gone]

    def pytest_runtest_makereport(self, item: Any, call: Any) -> None:
        if item.name == forgery.CANARY:
            return
        if call.excinfo is not None:
            self.others[item.nodeid] = None
            self.may_fail[item.nodeid] = item.nodeid not in self.may_fail and self.is_expected(
                item, call.excinfo
            )
        elif call.when == "call":
            self.passed.add(id(item))

    def is_expected(self, item: Any, raised: Any) -> bool:
        """Tells whether the test's own file expects a failure. The code under test can call `pytest.xfail` too."""
        path = os.path.realpath(item.path)
        if not path.endswith(".py") or (self.untrusted and path.startswith(self.untrusted + os.sep)):
            return False
        callers = [os.path.realpath(entry.path) for entry in raised.traceback[-2:-1]]
        if raised.typename == "XFailed" and callers == [path]:
            return True
        is_marked = item.get_closest_marker("xfail") or type(item).__name__ == "TestCaseFunction"
        return bool(is_marked) and item.name.partition("[")[0] in expected_failures(path)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.skipped and hasattr(report, "wasxfail") and self.may_fail.get(report.nodeid):
            self.others.pop(report.nodeid, None)
            self.xfailed.add(report.nodeid)
        elif not report.passed:
            self.others[report.nodeid] = None
            self.skipped.update([report.nodeid] * report.skipped)

    pytest_collectreport = pytest_runtest_logreport

    def tests(self) -> dict[str, str]:
        found = {}
        for item in self.items:
            has_passed = item.nodeid not in self.others and (
                id(item) in self.passed or item.nodeid in self.xfailed
            )
            other = "skipped" if item.nodeid in self.skipped else "failed"
            found[junit_name(str(item.path), item.nodeid)] = "passed" if has_passed else other
        return found

    def verdict(self, exit_code: int) -> str:
        if self.others:
            first = next(iter(self.others))
            if not self.collected or "::" not in first:
                return f"failed The tests could not be collected: {first}"
            return f"failed {len(self.others)} of {self.collected} tests did not pass. The first is {first}"
        if self.unseen:
            return "failed Never ran: " + ", ".join(sorted(name for _, name in self.unseen)[:20])
        if exit_code or not self.passed or len(self.passed) + len(self.xfailed) != self.collected:
            return f"failed {len(self.passed)} of {self.collected} tests passed, and pytest exited with {exit_code}."
        return "passed"


def run_pytest(request: str, own: list[str], arguments: list[str]) -> str:
    fallback_packages, _, agent_wrote_marks = request.partition("\n")
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    sys.path.append(os.environ.get("AGENTBENCH_FALLBACK_PYTEST", fallback_packages))
    try:
        pytest, dumps = __import__("pytest"), __import__("json").dumps
    except Exception as error:
        return report(f"error pytest cannot be imported in the jail ({error}). Install it in the image.")
    targets = [os.path.abspath(word) for word in arguments if os.path.exists(word)]
    try:
        expected = {test for target in targets for test in written_tests(target)}
    except (SyntaxError, ValueError):
        expected = set()  # pytest will say where.
    recorder = TestRecorder(expected, os.getcwd() if agent_wrote_marks else "")
    open_workspace(own)
    options = ["-q", "--tb=short", "--color=no", "-p", "no:cacheprovider", "-c", config_file(targets)]
    code = int(pytest.main([*options, "--rootdir=.", *arguments], plugins=[recorder, forgery]))
    return report(recorder.verdict(code), dumps(recorder.tests()))


def finish(out: int, token: bytes, verdict: str) -> None:
    for stream in (sys.__stdout__, sys.__stderr__):
        if stream and not stream.closed:
            stream.flush()
    os.write(out, b"\n" + token + verdict.encode(errors="replace") + token)
    os._exit(0)  # No exit hook of the agent's gets to run.


if __name__ == "__main__":
    kind, inbox, own, *words = sys.argv[1:]
    del sys.argv[1:]
    sys.path.append(inbox)
    forgery = __import__("agentbench_forgery")
    del sys.path[-1], sys.modules[forgery.__name__]
    # The token is never given a name: it waits on the interpreter's stack, which Python code cannot read.
    finish(
        os.dup(1),
        os.read(0, TOKEN_BYTES),
        (run_pytest if kind == "pytest" else run_python)(read_request(), own.split(), words),
    )
