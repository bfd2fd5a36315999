"""How each of Exercism's languages switches all its tests on, and runs them."""

from __future__ import annotations

from dataclasses import dataclass

_JARS = "/usr/share/java"
_JUNIT = (
    *(f"junit-jupiter-{part}" for part in ("api", "engine", "params")),
    *(f"junit-platform-{part}" for part in ("commons", "console", "engine", "launcher", "reporting")),
    *("apiguardian-api", "assertj-core", "byte-buddy", "opentest4j", "picocli", "univocity-parsers"),
    *(f"open-test-reporting-{part}" for part in ("events", "schema")),
)
_CLASSPATH = ":".join(f"{_JARS}/{name}.jar" for name in _JUNIT)


@dataclass(frozen=True)
class Language:
    name: str
    needs: tuple[str, ...] = ()
    switch: str = r"(?!)"
    """What to remove from a test file, so that every test runs."""
    script: str = ""
    """Runs the tests, whose files are its arguments. Without one, they are pytest's."""
    summary: str = ""
    """A line that only a finished run prints: code that exits early with 0 has not passed."""
    sources: tuple[str, ...] = ()
    """Folders in which the agent may add files of its own."""
    setup: tuple[str, ...] = ()


BY_SUFFIX = {
    ".py": Language("python", switch=r"^[ \t]*@(unittest|pytest\.mark)\.skip\b(\(.*\))?[ \t]*\n"),
    ".cpp": Language(
        "cpp",
        needs=("cmake", "make", "c++"),
        # Its CMakeLists.txt runs the tests as the last step of the build.
        script="cmake -S . -B build -DEXERCISM_RUN_ALL_TESTS=1 && cmake --build build",
        summary="^All tests passed",
    ),
    ".go": Language("go", needs=("go",), script="go test -v ./...", summary="^PASS$"),
    ".java": Language(
        "java",
        needs=("javac", f"{_JARS}/junit-platform-console.jar", f"{_JARS}/assertj-core.jar"),
        switch=r'^[ \t]*@(Disabled|Ignore)\b(\(("[^"]*"|[^")])*\))?',
        script=(
            f"export CLASSPATH=classes:{_CLASSPATH}${{CLASSPATH:+:$CLASSPATH}}"
            " && find src/main src/test -name '*.java' -exec javac -encoding UTF-8 -d classes {} +"
            " && java org.junit.platform.console.ConsoleLauncher --scan-classpath classes --fail-if-no-tests"
        ),
        summary=" 0 tests failed",
        sources=("src/main",),
    ),
    ".js": Language(
        "javascript",
        needs=("node", "jest"),
        switch=r"(?<![\w.$])x(?=(test|it|describe)\s*[(.])",
        # As native modules, which spares each exercise an install of Babel.
        script=(
            """echo '{"type": "module"}' >package.json"""
            """ && echo 'import {jest} from "@jest/globals"; globalThis.jest = jest' >.globals.js"""
            " && NODE_OPTIONS=--experimental-vm-modules jest --runInBand"
            """ --config '{"transform": {}, "setupFilesAfterEnv": ["./.globals.js"]}' --runTestsByPath "$@\""""
        ),
        summary="^Tests: .* passed",
    ),
    ".rs": Language(
        "rust",
        needs=("cargo",),
        switch=r"^[ \t]*#\[ignore\b.*\][ \t]*\n",
        script="cargo test --test '*'",
        summary=r"^test result: ok\. [1-9]",
        sources=("src",),
        setup=("cargo fetch",),  # A crate that cannot be had is then the set-up's fault, not the agent's.
    ),
}
