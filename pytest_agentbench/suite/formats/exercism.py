"""Exercism's exercises, as in the Aider polyglot benchmark: stubs to fill in, and the track's own tests."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from pydantic import BaseModel, Field

from pytest_agentbench.errors import UserError
from pytest_agentbench.suite.datasets import Dataset, Draft, Refused
from pytest_agentbench.suite.fields import InnerPath
from pytest_agentbench.suite.formats.folders import read_folders, unsupported
from pytest_agentbench.suite.formats.languages import BY_SUFFIX, Language
from pytest_agentbench.suite.parsing import parse
from pytest_agentbench.suite.textfile import MEGABYTE, json_errors, read_data, read_text

_FILE = ".meta/config.json"
_LARGEST_TEXT = 16 * MEGABYTE
_WITHHELD = {".meta", ".docs", ".approaches", ".articles", ".git", "__pycache__", "node_modules", "target"}
_BUILD_FILES = {"CMakeLists.txt", "Cargo.toml"}  # They say which tests run, so they are not the agent's.
_JAVA_REFERENCE = ".meta/src/reference/java"
# The tests run in a new copy of the exercise, under its own name, which C++ builds depend on.
_IN_A_COPY = """\
set -e
copy=$(mktemp -d)/{name}
cp -R /validation "$copy"
tar -cf - {sources} | tar -xf - -C "$copy"
cd "$copy"
({script}) >../output 2>&1 || failed=$?
cat ../output
[ -z "$failed" ] || exit "$failed"
grep -Eq {summary} ../output || {{ echo 'The tests did not run to their end.'; exit 1; }}
"""


class _Files(BaseModel):
    solution: tuple[InnerPath, ...] = Field(min_length=1)
    test: tuple[InnerPath, ...] = Field(min_length=1)
    example: tuple[InnerPath, ...] = ()
    exemplar: tuple[InnerPath, ...] = ()


class _Config(BaseModel):
    """Its other keys are for Exercism's website."""

    files: _Files


def read(dataset: Dataset) -> Iterator[Draft | Refused]:
    return read_folders(
        dataset, _FILE, lambda folder: Draft(_keys(folder, _read_files(folder / _FILE)), folder / _FILE)
    )


def _read_files(file: Path) -> _Files:
    with json_errors(file):
        keys = json.loads(read_data(file, MEGABYTE))
    files = parse(_Config, keys, file).files
    for name in (*files.test, *files.example, *files.exemplar):
        if not (file.parents[1] / name).is_file():
            raise UserError(f"it lists {name}, which the exercise does not have. Correct 'files'.", file)
    return files


def _keys(folder: Path, files: _Files) -> dict[str, object]:
    suffix = PurePosixPath(files.test[0]).suffix
    if (language := BY_SUFFIX.get(suffix)) is None:
        raise unsupported(f"the language of '{suffix}' files", folder / _FILE)
    stubs = [name for name in files.solution if name not in _BUILD_FILES]
    examples = [*files.example, *files.exemplar]
    tree: dict[str, object] = {
        name: {"path": folder / name} for name in _given(folder) if name not in examples
    }
    for name in tree:
        if name in files.test or (name.endswith(suffix) and name.startswith(("src/test/", "tests/"))):
            tree[name] = re.sub(language.switch, "", read_text(folder / name, _LARGEST_TEXT), flags=re.M)
    keys: dict[str, object] = {
        "id": f"{language.name}/{folder.name}",
        "prompt": _prompt(folder, stubs),
        "tags": [language.name],
        "needs": language.needs,
        "fixture": tree,
        "protect": [name for name in tree if name not in stubs],
        "check_timeout": 180,
    }
    if language.script:
        keys |= {"validation": tree, "checks": [{"run": _command(folder, language, stubs, files.test)}]}
    else:
        keys |= {"checks": [{"pytest": [f"./{name}" for name in files.test]}]}
    if language.setup:
        keys["setup"] = language.setup
    if examples and stubs:
        keys["solution"] = _solution(folder, stubs, examples)
    return keys


def _given(folder: Path) -> Iterator[str]:
    for parent, below, names in os.walk(folder):
        below[:] = sorted(set(below) - _WITHHELD)
        yield from (Path(parent, name).relative_to(folder).as_posix() for name in sorted(names))


def _prompt(folder: Path, stubs: Sequence[str]) -> str:
    pages = [folder / f".docs/{name}.md" for name in ("introduction", "instructions", "instructions.append")]
    texts = [read_text(page, _LARGEST_TEXT).strip() for page in pages if page.exists() or page == pages[1]]
    ask = f"Write your solution in: {', '.join(stubs)}. Keep the names that the tests use, and install no packages."
    return "\n\n".join([*texts, ask]) + "\n"


def _command(folder: Path, language: Language, stubs: Sequence[str], tests: Sequence[str]) -> list[str]:
    script = _IN_A_COPY.format(
        name=shlex.quote(folder.name),
        sources=shlex.join(f"./{name}" for name in language.sources or stubs),
        script=language.script,
        summary=shlex.quote(language.summary),
    )
    return ["/bin/sh", "-c", script, "sh", *(f"./{name}" for name in tests)]


def _solution(folder: Path, stubs: Sequence[str], examples: Sequence[str]) -> dict[str, object]:
    """An example replaces the stub of its name, else a free one of its suffix, else lies beside the first."""
    unlisted = sorted(
        path.relative_to(folder).as_posix() for path in (folder / _JAVA_REFERENCE).glob("*.java")
    )
    sources = [PurePosixPath(name) for name in dict.fromkeys((*examples, *unlisted))]
    places = [PurePosixPath(name) for name in stubs]
    free = [place for place in places if place.name not in {source.name for source in sources}]
    solution: dict[str, object] = {}
    for source in sources:
        named = [place for place in places if place.name == source.name]
        alike = [place for place in free if place.suffix == source.suffix and str(place) not in solution]
        # A Java file must have the name of its class.
        chosen = [*named, *(() if source.suffix == ".java" else alike), places[0].with_name(source.name)]
        solution[str(chosen[0])] = {"path": folder / source}
    return solution
