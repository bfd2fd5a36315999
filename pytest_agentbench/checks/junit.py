"""Runs any test command in a jail, and reads the JUnit XML that it writes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_agentbench.checks.guards import give, guard_imports, keeping_guard
from pytest_agentbench.jails.protocol import HOME, INBOX, Completed, Jail
from pytest_agentbench.store import trees

PASSED, FAILED, SKIPPED = "passed", "failed", "skipped"
_REPORT, _NOTES = "junit.xml", ".notes"
_LARGEST_REPORT = 256 * 2**20


class TestResults(NamedTuple):
    """What one run of tests found."""

    tests: Mapping[str, str]
    """From `classname::name` to `passed`, `failed` or `skipped`. A name that comes again gets ` #2`."""
    problem: str = ""
    """Why not every test is seen to have passed."""
    forged: Sequence[str] = ()
    """Signs that the code under test has tampered with its checker."""
    output: str = ""

    @property
    def passed(self) -> list[str]:
        return [name for name, status in self.tests.items() if status == PASSED]


def run_tests(
    jail: Jail, command: str | Sequence[str], timeout: float, packages: Sequence[str] = ()
) -> tuple[TestResults, Completed]:
    """Runs a command that writes to `$JUNIT`, in a new jail, which it stops. `packages` are those under test."""
    give(jail, "forgery.py", "agentbench_forgery.py")
    give(jail, "forgery.cjs", "forgery.cjs")
    report, node = f"{HOME}/{_REPORT}", jail.spec.env.get("NODE_OPTIONS", "")
    env = guard_imports(jail, packages) | {
        "JUNIT": report,
        "AGENTBENCH_NOTES": f"{HOME}/{_NOTES}",
        "NODE_OPTIONS": f"--require {INBOX}/forgery.cjs {node}".strip(),
    }
    if not isinstance(command, str):
        command = [word.replace("$JUNIT", report) for word in command]
    done = jail.run(keeping_guard(command), env=env, timeout=timeout, last=True)
    home = jail.spec.home
    notes = [
        line.partition(" ")
        for line in (trees.read_file(home, _NOTES) or b"").decode(errors="replace").split("\n")
    ]
    forged, ended = ([rest for word, _, rest in notes if word == kind] for kind in ("forged", "ended"))
    tests = dict(_read(home))
    if tests and notes[0][0] == "began" and not ended:
        forged.append("a report was written, though pytest never came to its end")
    elif tests and ended[-1:] not in ([], ["0"]) and FAILED not in tests.values():
        forged.append("the report has none of the failures that pytest saw")
    others = [name for name, status in tests.items() if status != PASSED]
    problem = f"It exited with {done.returncode}." if done.returncode else ""
    if not tests:
        problem = f"No test is in a JUnit report at $JUNIT. {problem}".strip()
    elif others:
        problem = f"{len(others)} of {len(tests)} tests did not pass. The first is {others[0]}"
    return TestResults(tests, problem, list(dict.fromkeys(forged)), done.output), done


def _read(home: Path) -> Iterator[tuple[str, str]]:
    """`$JUNIT` may be a folder of reports, as Maven and Gradle write."""
    from lxml import etree

    is_folder = (home / _REPORT).is_dir() and not (home / _REPORT).is_symlink()
    names = [f"{_REPORT}/{name}" for name, _ in trees.walk(home / _REPORT)] if is_folder else [_REPORT]
    parser, seen = etree.XMLParser(resolve_entities=False, recover=True, huge_tree=True), Counter[str]()
    for name in sorted(name for name in names if name.endswith(".xml")):
        try:
            root = etree.fromstring(trees.read_file(home, name, _LARGEST_REPORT) or b"", parser)
        except (etree.XMLSyntaxError, OSError):
            continue
        for case in () if root is None else root.iter("testcase"):
            test, tags = f"{case.get('classname', '')}::{case.get('name', '')}", {each.tag for each in case}
            seen[test] += 1
            status = FAILED if tags & {"failure", "error"} else SKIPPED if "skipped" in tags else PASSED
            yield test if seen[test] == 1 else f"{test} #{seen[test]}", status
