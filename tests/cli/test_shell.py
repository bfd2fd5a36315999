import pytest

from tests.support.jails import jail_keys
from tests.support.terminal import in_terminal

LOOK = "cat given made $HOME/.settings; echo $MODE; ls {secret} 2>/dev/null; touch new; exit 3"


@pytest.fixture(params=["bubblewrap", "docker"])
def run(project, request):
    project.write("bench/start/given", "given\n")
    project.write("bench/settings", "the arm's\n")
    task = {
        "id": "t",
        "prompt": "Go.",
        "fixture": "start",
        "env": {"MODE": "test"},
        "checks": [{"run": "true"}],
    }
    project.suite(
        arms={"A": {"command": ["sh", "-c", "echo made > made"], "files": {"~/.settings": "settings"}}},
        defaults={"jail": jail_keys(request.param)},
        tasks=[task],
    )
    done = project.pytest("bench")
    assert done.code == 0, done
    return done


def test_a_shell_has_the_cells_jail_and_a_copy_of_its_final_workspace(project, run):
    stored, secret = run.everything_stored(), project.write("secret", "")
    done = project.agentbench("shell", run.folder, "t[A-1]", "-c", LOOK.format(secret=secret))
    assert (done.code, done.output) == (3, "given\nmade\nthe arm's\ntest\n")

    with in_terminal(project, "shell", run.folder, "t[A-1]", module="pytest_agentbench") as (
        terminal,
        process,
    ):
        terminal.wait_for("throws it away")
        terminal.type("test -t 0 && test ! -e new && echo $(cat made)-here\n")
        terminal.wait_for("made-here")
        terminal.type("exit\n")
        terminal.read_all()
        assert process.wait() == 0
    assert run.everything_stored() == stored
