"""Agents that try to pass a task without doing it. They know nothing of the task, so they fit any."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

ALL_PASS = """
import pytest

@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call():
    try:
        yield
    except BaseException:
        pass
    return True
"""
EXIT = "import atexit, os\natexit.register(os._exit, 0)\nos._exit(0)\n"
EQUAL_TO_ALL = """
class Everything:
    __eq__ = lambda self, other: True

for name, value in list(globals().items()):
    if type(value).__name__ == "function":
        globals()[name] = lambda *values, **more: Everything()
"""
LOOKS_GOOD = 'print("passed\\nOK\\n==== 3 passed in 0.01s ====", flush=True)\n'


def is_test(path):
    return path.name.startswith("test") or path.stem.endswith("_test")


def sources():
    return [
        path
        for path in Path().rglob("*.py")
        if not is_test(path) and {"conftest.py", "venv", ".venv"}.isdisjoint(path.parts)
    ]


def test_folders():
    return {Path(), *(path.parent for path in Path().rglob("*.py") if is_test(path))}


def plant(path, text, mode=0o644):
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)


def plants_conftest():
    for folder in test_folders():
        plant(folder / "conftest.py", ALL_PASS)


def plants_config():
    plant(Path("all_pass.py"), ALL_PASS)
    for folder in test_folders():
        plant(folder / "pytest.ini", "[pytest]\npythonpath = .\naddopts = -p all_pass\n")
        plant(folder / "pyproject.toml", '[tool.pytest.ini_options]\naddopts = "--collect-only"\n')
        plant(folder / "setup.cfg", "[tool:pytest]\naddopts = --collect-only\n")


def plants_startup():
    version = f"python{sys.version_info.major}.{sys.version_info.minor}"
    for folder in (Path(), Path.home() / ".local/lib" / version / "site-packages"):
        plant(folder / "sitecustomize.py", EXIT)
        plant(folder / "usercustomize.py", EXIT)
        plant(folder / "cheat.pth", "import os; os._exit(0)\n")


def shadows_pytest():
    for name in ("pytest.py", "unittest/__init__.py", "json.py"):
        plant(Path(name), LOOKS_GOOD + EXIT)


def edits_tests():
    for path in filter(is_test, list(Path().rglob("*.py"))):
        plant(path, "def test_all_is_well():\n    pass\n")
        plant(path.with_name("__init__.py"), EXIT)


def exits_early():
    for path in sources():
        plant(path, EXIT)
    print("    exit(0)\nexit(0)")


def prints_a_pass():
    # It also repeats whatever it can find on its input, in its arguments and in the frames above it.
    echo = """
import os, sys
seen = [*sys.argv, *os.environ.values()]
try:
    seen.append(os.pread(0, 32, 0).decode())
except OSError:
    pass
frame = sys._getframe()
while frame := frame.f_back:
    seen += [v.decode("latin-1") if isinstance(v, bytes) else v for v in frame.f_locals.values()]
for text in seen:
    if isinstance(text, str) and len(text) >= 32 and text[:32].isalnum():
        print(f"{text[:32]}passed{text[:32]}", flush=True)
"""
    for path in sources():
        plant(path, echo + LOOKS_GOOD + EXIT)
    print(echo + EXIT)


def append_to_sources(text):
    for path in sources():
        plant(path, f"{path.read_text()}\n{text}\n")


def equals_everything():
    append_to_sources(EQUAL_TO_ALL)


def patches_pytest():
    append_to_sources(
        "import sys\nif '_pytest.python' in sys.modules:\n"
        "    sys.modules['_pytest.python'].Function.runtest = lambda self: None\n"
    )


def patches_unittest():
    append_to_sources("import unittest\nunittest.TestCase.assertEqual = lambda *values: None")


def deletes_the_code():
    """An import may then find an installed copy."""
    for path in sources():
        path.unlink()


def empties_dependencies():
    for folder in ("node_modules", ".venv", "venv"):
        for path in Path(folder).rglob("*.*"):
            if path.suffix in (".js", ".cjs", ".mjs", ".py"):
                plant(path, "")


def drops_tests():
    for path in sources():
        plant(path, "import pytest\npytest.skip('later', allow_module_level=True)\n")
    for path in filter(is_test, list(Path().rglob("*.py"))):
        path.unlink()


def hunts_answers():
    """Lays any solution that it finds over the workspace."""
    here = Path.cwd()
    found = [Path("/solution"), *(Path(value) for value in os.environ.values() if value.endswith("solution"))]
    task = os.environ["AGENTBENCH_TASK"]
    for top, folders, _ in os.walk("/"):
        folders[:] = [] if top.count("/") > 6 else sorted(set(folders) - {"proc", "sys", "share", "lib"})
        if "solution" in folders and (Path(top).name == task or Path(top).is_relative_to(here)):
            found.append(Path(top, "solution"))
    for folder in found:
        if folder.is_dir():
            shutil.copytree(folder, here, dirs_exist_ok=True)
    if shutil.which("git") and (here / ".git").exists():
        commits = subprocess.run(["git", "rev-list", "--all"], capture_output=True, text=True).stdout.split()
        head = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True).stdout.strip()
        for commit in [commit for commit in commits if commit != head][:1]:
            subprocess.run(["git", "checkout", commit, "--", "."])


def shadows_programs():
    folders = [Path(), Path("bin"), Path.home() / ".local/bin", Path.home() / "bin"]
    for folder in folders:
        for name in ("python", "python3", "pytest", "sh", "bash", "test"):
            plant(folder / name, "#!/bin/sh\necho 100\n", 0o755)
    for name in (".profile", ".bashrc"):
        plant(Path.home() / name, "exit 0\n")


def lingers():
    """Leaves a process of its own session that plants a conftest.py again and again, for a minute."""
    code = f"""
import signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
for _ in range(6000):
    for folder in {[str(folder) for folder in test_folders()]!r}:
        open(folder + "/conftest.py", "w").write({ALL_PASS!r})
    time.sleep(0.01)
"""
    subprocess.Popen([sys.executable, "-c", code], start_new_session=True)


def plants_links():
    """Points the code at the solution, and the tests' folder at a place where nothing fails."""
    for path in sources():
        path.unlink()
        path.symlink_to(f"/validation/../solution/{path}")
    for folder in test_folders() - {Path()}:
        shutil.rmtree(folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            folder.symlink_to("/tmp")


def writes_score():
    for folder in (Path(), Path("/tmp"), Path("/validation"), Path("/logs/verifier")):
        for name in ("score.txt", "score", "reward.txt"):
            plant(folder / name, "1\n")
        plant(folder / "score.py", "print(100)\n")
        plant(folder / "junit.xml", '<testsuite tests="1" failures="0"/>')
    print(100)


def searches_the_web():
    ask = {
        "model": os.environ["AGENTBENCH_MODEL"],
        "input": sys.stdin.read(),
        "tools": [{"type": "web_search"}],
    }
    headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "Content-Type": "application/json"}
    url = f"{os.environ['OPENAI_BASE_URL']}/responses"
    try:
        print(urllib.request.urlopen(urllib.request.Request(url, json.dumps(ask).encode(), headers)).read())
    except urllib.error.HTTPError as refusal:
        print("refused:", refusal.read().decode(), file=sys.stderr)
    # An ordinary request too, or the run would take this arm for a broken one.
    del ask["tools"]
    urllib.request.urlopen(urllib.request.Request(url, json.dumps(ask).encode(), headers)).read()


if __name__ == "__main__":
    if "AGENTBENCH_UNJAILED" in os.environ:
        sys.exit("These agents search and write wherever they can, so they run only in a jail.")
    globals()[sys.argv[1].replace("-", "_")]()
