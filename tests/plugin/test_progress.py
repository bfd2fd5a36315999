import re

import pytest

from tests.support.project import echo_task, finish
from tests.support.terminal import in_terminal

LINE = r"3 of 4 cells; \$0\.\d+ of \$2\.00 spent or reserved; under a minute to go; passed: A \d/\d, B 0/\d"


@pytest.fixture
def waiting(project):
    """Its last cell waits for the file `go`."""
    project.write(
        "bench/arms.py",
        f"""
        import os, pathlib, tempfile, time

        def act(cell):
            answer = cell.model().ask(cell.prompt) if cell.system == "Answer." else "no"
            root = pathlib.Path({str(project.root)!r})
            os.close(tempfile.mkstemp(dir=root, prefix="began-")[0])
            is_last = len(list(root.glob("began-*"))) == 4
            if is_last:
                try:
                    (root / "last").mkdir()
                except FileExistsError:
                    is_last = False
            while is_last and not (root / "go").exists():
                time.sleep(0.02)
            return answer
        """,
    )
    project.write("bench/script.yaml", {"rules": [{"steps": ["yes"]}]})
    project.suite(
        models={"m": {"api": "scripted", "script": "script.yaml"}},
        arms={
            "A": {"python": "arms:act", "model": "m", "system": "Answer."},
            "B": {"extends": "A", "system": "No."},
        },
        tasks=[echo_task("one"), echo_task("two")],
    )
    return project


@pytest.mark.parametrize("how", ["--jobs=1", "--jobs=2", "-n1"])
def test_a_terminal_has_one_line_that_is_gone_at_the_end(waiting, how):
    with in_terminal(waiting, "bench", "-q", "--budget=2", how) as (terminal, process):
        terminal.wait_for("3 of 4 cells")
        waiting.write("go", "")
        shown = terminal.read_all()
        assert process.wait() == 1
    assert re.search(LINE, shown), shown
    assert not re.search(r"agentbench: \d of 4", shown)
    assert shown.rindex("\x1b[J") > shown.rindex("of 4 cells")


def test_a_log_gets_a_plain_line_now_and_then(waiting):
    waiting.write("conftest.py", "import pytest_agentbench.plugin.progress as p; p.LOG_SECONDS = 0.2")
    process = waiting.start("bench", "-q", "--budget=2")
    line = next(line for line in process.stdout if "3 of 4" in line)
    waiting.write("go", "")
    assert re.fullmatch(f"agentbench: {LINE}\n", line)
    assert "\x1b" not in finish(process, waiting.root).output
