"""SWE-bench: each row is an issue, a repository in an image, and the tests that its fix makes pass."""

from __future__ import annotations

import importlib.util
import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from types import ModuleType
from typing import Annotated

from pydantic import Field

from pytest_agentbench.errors import Unavailable
from pytest_agentbench.suite.datasets import Dataset, Draft, Refused
from pytest_agentbench.suite.fields import Place, Text
from pytest_agentbench.suite.rows import read_rows
from pytest_agentbench.suite.tasks import as_tags

_NEEDED = ("instance_id", "repo", "problem_statement", "FAIL_TO_PASS", "PASS_TO_PASS")
_OPTIONAL = (
    "patch",
    "test_patch",
    "version",
    "image",
    "eval_script",
    "log_parser",
    "eval_type",
    "image_assets",
)
_OWN_ENVIRONMENT = {"fixture", "jail.image", "jail.dockerfile"}
_DEFAULTS = {"timeout": 1800, "check_timeout": 1800}
_LIMITS = {"memory": "8g", "disk": "10g", "processes": 4096, "output": "128m"}
# Those of Lite and Verified that `pytest -rA` does not test.
_RUNNERS = {
    "django/django": "./tests/runtests.py --verbosity 2 --settings=test_sqlite --parallel 1",
    "sphinx-doc/sphinx": "tox --current-env -epy39 -v --",
    "sympy/sympy": "bin/test -C --verbose",
}
_PROMPT = """\
Resolve the issue below by changing the code of {repo}, which is in your working directory.
Your changes are kept as a patch, and checked by tests that you do not see.

<issue>
{issue}
</issue>
"""
_CHANGED_FILE = re.compile(r"^diff --git a/(.+) b/(.+)$(\ndeleted file mode)?", re.MULTILINE)
_SOURCE_FILE = re.compile(r"\.(?:py|[cm]?[jt]sx?|go|rs|java|kt|scala|rb|php|cs|c|cc|cpp|sh)$")
_TEST_FILE = re.compile(r"(?:(?<!conf)test|spec)[^/]*$", re.IGNORECASE)
_END_OF_PATCH = "END_OF_TEST_PATCH_5f0c1e"
_ACTIVATE = (
    "if [ -f /opt/miniconda3/bin/activate ]; then set +ux; . /opt/miniconda3/bin/activate testbed; set -x; fi"
)
_TestCommand = Annotated[
    Text | dict[Text, Text] | None,
    Field(description="`swebench`: runs the test files that follow it. One for all, or by repository."),
]
_LogParser = Annotated[
    Text | None,
    Field(description="`swebench`: the parser of the tests' log. Default: the row's or repository's."),
]
NOT_APPLICABLE = "agentbench: the test patch does not apply to the untouched repository"


@cache
def harness() -> ModuleType:
    """`swebench.harness`, which takes seconds to import."""
    if importlib.util.find_spec("swebench") is None:
        raise Unavailable("SWE-bench's own package grades it. Run: pip install 'pytest-agentbench[swebench]'")
    before = set(os.environ)
    module = importlib.import_module("swebench.harness")
    for name in os.environ.keys() - before:  # It loads any .env file that it finds.
        del os.environ[name]
    return module


def read(
    dataset: Dataset, *, test_command: _TestCommand = None, log_parser: _LogParser = None
) -> Iterator[Draft | Refused]:
    rows = iter(read_rows(dataset.path, expect=(*_NEEDED, *_OPTIONAL)))
    for line, row in rows:
        place = Place(dataset.path, line)
        for name in _NEEDED:
            if row.get(name) in (None, ""):
                raise place.error(f"this row has no '{name}'. A SWE-bench row has: {', '.join(_NEEDED)}.")
        if dataset.excludes(name := str(row["instance_id"]).strip()):
            continue
        if _lacks_command(row, test_command):
            raise place.error(
                _ask_for_commands([row, *(later.values for later in rows)], dataset, test_command)
            )
        if _needs_downloads(row, place):
            yield Refused(
                name, place.error("its tests need the files in 'image_assets', which are not fetched.")
            )
        else:
            yield Draft(_keys(name, row, dataset, test_command, log_parser, place), dataset.path, line, row)


def _keys(
    name: str,
    row: Mapping[str, object],
    dataset: Dataset,
    given: _TestCommand,
    parser: _LogParser,
    place: Place,
) -> dict[str, object]:
    repo, patch = str(row["repo"]).strip(), str(row.get("patch") or "")
    jail = {key: value for key, value in _LIMITS.items() if f"jail.{key}" not in dataset.stated}
    keys: dict[str, object] = {
        "id": name,
        "prompt": _PROMPT.format(repo=repo, issue=str(row["problem_statement"]).strip()),
        "tags": as_tags([repo.rpartition("/")[2]]),
        "patch": True,
        "jail": jail,
        "checks": [
            {
                "swebench": _script(repo, row, given, place),
                "fail_to_pass": _tests(row, "FAIL_TO_PASS", place),
                "pass_to_pass": _tests(row, "PASS_TO_PASS", place),
                "log_parser": parser or row.get("log_parser") or _parser_of(repo, place),
                "eval_type": row.get("eval_type") or "pass_and_fail",
                "repo": repo,
                "version": row.get("version") or "",
            }
        ],
        **{key: value for key, value in _DEFAULTS.items() if key not in dataset.stated},
    }
    if _OWN_ENVIRONMENT.isdisjoint(dataset.stated):
        official = f"swebench/sweb.eval.x86_64.{name}:latest".replace("__", "_1776_").lower()
        jail["image"] = row.get("image") or official
        keys["env"] = {"BASH_ENV": "/root/.bashrc"}  # It puts the repository's Python on PATH.
    if dataset.stated.isdisjoint({"fixture", "jail.workdir"}):
        jail["workdir"] = "/testbed"
    if patch.strip():
        keys["solution"] = {"patch.diff": _with_last_newline(patch)}
        keys["solution_command"] = "git apply /solution/patch.diff || patch -Np1 -F5 -i /solution/patch.diff"
    return keys


def _with_last_newline(patch: str) -> str:
    return patch if patch.endswith("\n") else f"{patch}\n"


def _decoded(row: Mapping[str, object], name: str, place: Place) -> object:
    """The published files hold lists and mappings as text."""
    value = row.get(name)
    try:
        return json.loads(value) if isinstance(value, str) and value else value
    except (ValueError, RecursionError):
        raise place.error(
            f"this row's '{name}' is not JSON. Get the rows again, as JSON Lines or Parquet."
        ) from None


def _tests(row: Mapping[str, object], name: str, place: Place) -> list[str]:
    tests = _decoded(row, name, place)
    if not (isinstance(tests, list) and all(isinstance(test, str) for test in tests)):
        raise place.error(f"""this row's '{name}' should list tests, like ["test_a"]. Correct it.""")
    return tests


def _needs_downloads(row: Mapping[str, object], place: Place) -> bool:
    assets = _decoded(row, "image_assets", place)
    return isinstance(assets, dict) and any(assets.get(key) for key in ("patch", "test_patch"))


def _parser_of(repo: str, place: Place) -> str:
    parser = harness().log_parsers.python.MAP_REPO_TO_PARSER_PY.get(repo)
    if parser is None:
        raise place.error(
            f"swebench has no log parser for {repo}. Add one to the dataset, such as 'log_parser: parse_log_pytest'."
        )
    return str(parser.__name__)


def _script(repo: str, row: Mapping[str, object], given: _TestCommand, place: Place) -> str:
    if command := _command(repo, given):
        graded = [*_tests(row, "FAIL_TO_PASS", place), *_tests(row, "PASS_TO_PASS", place)]
        return _classic_script(repo, command, str(row.get("test_patch") or ""), graded, place)
    return str(row["eval_script"])


def _command(repo: str, given: _TestCommand) -> str | None:
    return given.get(repo) if isinstance(given, dict) else given


def _lacks_command(row: Mapping[str, object], given: _TestCommand) -> bool:
    return not (row.get("eval_script") or _command(str(row["repo"]).strip(), given))


def _ask_for_commands(rows: Iterable[Mapping[str, object]], dataset: Dataset, given: _TestCommand) -> str:
    """For all repositories at once, with those that the dataset has already."""
    commands = dict(given) if isinstance(given, dict) else {}
    for row in rows:
        wanted = row.get("repo") and not dataset.excludes(str(row.get("instance_id")).strip())
        if wanted and _lacks_command(row, given):
            repo = str(row["repo"]).strip()
            commands[repo] = _RUNNERS.get(repo, "pytest -rA")
    return (
        "this is a classic row, which does not say how to run its tests. Either get current rows, which have"
        " 'eval_script' (huggingface.co/SWE-bench has them), or give the dataset each repository's command, which"
        " takes test files. Start from these, and try them with `agentbench check`; swebench 4.1.0 lists each"
        f" version's in harness/constants:\n  test_command: {json.dumps(commands)}"
    )


def _test_files(files: Sequence[str], graded: Iterable[str]) -> list[str]:
    """Returns the files that hold tests. A runner that is given a data file may refuse to run any."""
    named = {test.partition("::")[0] for test in graded}
    sources = list(filter(_SOURCE_FILE.search, files))
    return [file for file in files if file in named] or list(filter(_TEST_FILE.search, sources)) or sources


def _classic_script(repo: str, command: str, test_patch: str, graded: Iterable[str], place: Place) -> str:
    """Puts the test files back, applies the test patch, and runs those files between the parsers' two marks."""
    changes, constants = _CHANGED_FILE.findall(test_patch), harness().constants
    if not changes:
        raise place.error(
            "this row has neither 'eval_script' nor a 'test_patch' from git. Get the rows again."
        )
    tests = _test_files([new for _, new, deleted in changes if not deleted], graded)
    if repo == "django/django":  # Its runner takes modules.
        tests = [name.removeprefix("tests/").removesuffix(".py").replace("/", ".") for name in tests]
    touched = shlex.join(dict.fromkeys(name for change in changes for name in change[:2]))
    patch = f"<<'{_END_OF_PATCH}'\n{_with_last_newline(test_patch)}{_END_OF_PATCH}"
    lines = [
        _ACTIVATE,
        f"test_patch() {{ cat {patch}\n}}",
        f"test_patch | git apply --check --cached || {{ echo '{NOT_APPLICABLE}'; exit; }}",
        f'for name in {touched}; do rm -rf -- "$name"; git checkout -q HEAD -- "$name" 2>/dev/null; done',
        "test_patch | git apply || exit",
        f": '{constants.START_TEST_OUTPUT}'",
        f"{command.strip()} {shlex.join(tests)}",
        f": '{constants.END_TEST_OUTPUT}'",
    ]
    return "\n".join(lines)
