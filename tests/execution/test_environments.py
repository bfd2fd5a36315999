"""Real builds, from a registry on loopback."""

import signal

import pytest

from pytest_agentbench import read_results
from pytest_agentbench.suite.environments import environment_for
from tests.support.jails import ALL, jail_keys
from tests.support.needs import need_program, thorough
from tests.support.project import echo_task, matching, wait_until
from tests.support.registry import BUILD, registry

ENVIRONMENT = {"inputs": ["lock"], "build": BUILD}
TOOL = 'mkdir -p node_modules/.bin && echo "#!/bin/sh\ncat $PWD/node_modules/word" > node_modules/.bin/tool'
TOOL += " && chmod +x node_modules/.bin/tool && echo built > node_modules/word"


@pytest.fixture
def asked(project):
    with registry() as (address, paths):
        project.env["PIP_INDEX_URL"] = f"http://{address}"
        yield paths


@pytest.mark.parametrize("kind", ALL)
def test_it_is_built_once_and_no_check_or_later_cell_sees_what_an_agent_wrote_there(project, asked, kind):
    checks = [{"answer": {"equals": "built"}}, {"run": "tool | grep -x built"}]
    checks += [{"pytest": "/validation"}] * (kind != "none")
    test = (
        "import wordlib, importlib.util\ndef test_it():\n    assert not importlib.util.find_spec('numpy')\n"
    )
    task = echo_task(fixture={"lock": "1.0"}, validation={"test_it.py": test}, checks=checks)
    project.suite(
        environment=ENVIRONMENT | {"build": f"{TOOL} && {BUILD}"},
        arms={"A": {"command": "tool && echo spoilt > node_modules/word"}},
        tasks=[task],
        jail=jail_keys(kind),
    )
    run = project.pytest("bench", "--trials=2", *["-n2"] * (kind == "bubblewrap"))
    assert (run.code, len(asked), run.output.count("building the environment of task 't'")) == (0, 1, 1), run
    assert b"wordlib-1.0" not in run.everything_stored()
    assert [cell.outcome.changed for cell in read_results(run.folder).cells] == [(), ()]
    if kind == "bubblewrap":
        assert (project.agentbench("regrade", run.folder).code, len(asked)) == (0, 1)
        shell = project.agentbench("shell", run.folder, "t[A-1]", "-c", "tool")
        assert shell.output == "built\n"
        assert "Removed 1 build" in project.agentbench("clean", "--cache").output


@pytest.mark.parametrize(
    ("build", "said"),
    [
        ("echo no such package; exit 3", "exited with 3"),
        ("true", "List what it makes under 'keep'"),
        ("python3 -c \"import urllib.request as r; r.urlopen('http://127.0.0.1:1')\"", "refused 127.0.0.1:1"),
        ("mkdir -p .venv/site-packages/my_app-1.dist-info", "pip install -e ."),
    ],
)
def test_a_build_that_fails_is_no_cells_failure(project, build, said):
    task = echo_task(fixture={"pyproject.toml": "[project]\nname = 'My.App'"}, environment={"build": build})
    project.suite(arms={"A": {"agent": "idle"}}, tasks=[task])
    run = project.pytest("bench")
    assert (run.code, said in run.output, "suite.yaml" in run.output) == (4, True, True), run
    assert not run.folder.exists()


def test_what_an_installer_reads_is_an_input_also_where_it_is_not_listed(project):
    environment = {"build": "mkdir .venv", "inputs": ["requirements.txt"]}
    project.suite(
        arms={"A": {"agent": "idle"}}, tasks=[echo_task(fixture="fixture", environment=environment)]
    )
    built = []
    for name in ("requirements.txt", "base.txt", "patches/ms.patch", "code.py"):
        project.write(f"bench/fixture/{name}", "-r base.txt")
        built.append("building the environment" in project.pytest("bench").output)
    assert built == [True, True, True, False]


def test_a_version_file_that_the_build_writes_among_the_sources_can_be_imported(project):
    build = "python3 -m venv --without-pip .venv && echo 'number = 7' > src/shop/_version.py"
    checks = [{"run": "PYTHONPATH=src python -c 'import shop; assert shop.number == 7'"}]
    fixture = {"src/shop/__init__.py": "from ._version import number"}
    task = echo_task(fixture=fixture, environment={"build": build}, checks=checks)
    project.suite(arms={"A": {"agent": "idle"}}, tasks=[task])
    assert project.pytest("bench").endings == {"t[A-1]": "passed"}


def test_a_build_that_was_killed_is_never_used_and_one_in_use_is_not_cleaned(project):
    build = "mkdir .venv; touch .venv/begun; while test -e wait; do sleep 0.1; done; touch .venv/whole"
    task = echo_task(fixture="fixture", environment={"build": build}, checks=[{"run": "test -e .venv/whole"}])
    wait = project.write("bench/fixture/wait", "")
    project.suite(arms={"A": {"agent": "idle"}}, tasks=[task])
    with project.start("bench") as process:
        wait_until(lambda: matching(project.tmp, "*/*/copy/.venv/begun"))
        assert "Removed 0 builds" in project.agentbench("clean", "--cache").output
        process.send_signal(signal.SIGKILL)
    wait.unlink()
    assert project.pytest("bench").code == 0


@thorough
def test_pip_gets_a_private_registrys_password_through_the_hosts_proxy_and_leaves_none(project):
    password = "a-long-password"
    build = (
        "python3 -m venv .venv && .venv/bin/pip install wordlib; env | tee .venv/variables; test ! -e fails"
    )
    project.env |= {"OPENAI_API_KEY": "a-dummy-key-of-the-host"}
    with registry(f"me:{password}") as (address, asked):
        # The registry stands in for the proxy too: only through it can this name be reached.
        project.env["http_proxy"] = f"http://{address}"
        (project.home / ".pip").mkdir()
        (project.home / ".pip/pip.conf").write_text(
            f"[global]\nindex-url = http://me:{password}@localhost:1/\n"
        )
        task = echo_task(environment={"build": build}, checks=[{"python": "import wordlib"}])
        project.suite(arms={"A": {"agent": "idle"}}, tasks=[task])
        assert (run := project.pytest("bench")).code == 0, run
    assert "http://localhost:1/wordlib/" in asked
    (kept,) = project.home.glob(".cache/agentbench/builds/*/kept/.venv/variables")
    assert "PIP_INDEX_URL=http://me:[redacted" in kept.read_text()
    assert "dummy-key" not in kept.read_text()
    project.suite(arms={"A": {"agent": "idle"}}, tasks=[echo_task(environment={"build": "env; false"})])
    output = project.pytest("bench").output
    assert ("PIP_INDEX_URL" in output, password in output) == (True, False)


AGENT = """
    import os, pathlib, wordlib

    turns = []
    print("imported")

    async def answer(prompt, history):
        turns.append(prompt)
        pathlib.Path("log").open("x" if len(turns) == 1 else "a").close()
        assert [each["content"] for each in history[::2]] == turns[:-1]
        seen = sorted(os.path.join(top, name)[2:] for top, _, names in os.walk(".") for name in names)
        seen = [name for name in seen if not name.startswith(".venv") and "__pycache__" not in name]
        return f"{wordlib.WORD} {open('prompt.md').read()} {len(turns)} {' '.join(seen)}"
"""


@pytest.mark.parametrize("kind", ALL)
def test_a_function_has_its_project_and_at_a_ref_that_commits_files_and_dependencies(project, asked, kind):
    for name in (".env", "src/.npmrc", "README.md", "ignored", "hidden/test_it.py", "bench/notes.txt"):
        project.write(name, "")
    project.write(".gitignore", "ignored\n")
    project.write("src/shop/agent.py", AGENT)
    files = "2 .gitignore lock log prompt.md pytest.ini src/shop/agent.py"
    task = {"id": "t", "turns": ["a", "b"], "validation": "../hidden"}
    arm = {"function": "shop.agent:answer", "environment": ENVIRONMENT}
    checks = [{"answer": {"equals": f"1.0 old {files}"}}]
    project.suite(arms={"A": arm}, tasks=[task | {"checks": checks}], jail=jail_keys(kind))
    project.write("lock", "1.0")
    project.write("prompt.md", "old")
    for words in (("init", "-b", "main"), ("add", "-A"), ("commit", "-m", "Start")):
        project.git(*words)
    project.write("lock", "2.0")
    project.write("prompt.md", "new")
    run = project.pytest("bench", "--arms=A:main,A", f"--trials={1 if kind == 'docker' else 2}")
    assert {(cell["arm"], cell["status"]) for cell in run.cells} == {("A:main", "passed"), ("A", "failed")}, (
        run
    )
    assert f"2.0 new {files}" in run.output
    assert "file lock" in run.output
    assert not (project.root / "log").exists()


def test_mistakes_of_a_function_arm_get_their_fix(project):
    project.write(
        "shop/agent.py", "import os\ndef quits(prompt): os._exit(0)\ndef lacks(prompt): import wordlib"
    )
    arms = {name: {"function": f"shop.agent:{name}"} for name in ("quits", "lacks", "answer")}
    project.suite(arms=arms | {"slip": {"function": "shop.agnet:answer"}}, tasks=[echo_task()])
    assert "Did you mean 'shop.agent'?" in project.pytest("bench", "--arms=slip").output
    run = project.pytest("bench", f"--arms={','.join(arms)}")
    details = {cell.key.arm: cell.outcome.detail for cell in read_results(run.folder).cells}
    assert "ended before it returned" in details["quits"]
    assert "needs 'wordlib'. Give the arm an 'environment'" in details["lacks"]
    assert "Correct the arm's 'function'. It has: quits, lacks" in details["answer"]


def test_an_arms_files_are_in_the_first_commit_and_its_variables_may_be_the_hosts(project):
    need_program("git")
    project.env["TEAM_SETTING"] = "of-the-host"
    project.write("bench/rules.md", "new rules")
    project.write("bench/skills/tidy/SKILL.md", "tidy up")
    look = "git status -s; git log --all --oneline | wc -l; ls; cat $AGENTBENCH_SKILLS/*/*; echo $SETTING"
    look += "; git cat-file --batch-all-objects --batch | grep -ac 'old rules'; true"
    arm = {"command": look, "files": {"CLAUDE.md": None, "AGENTS.md": "rules.md"}, "skills": "skills"}
    fixture = {"CLAUDE.md": "old rules", "AGENTS.md": "old rules too"}
    task = echo_task(wanted="1\nAGENTS.md\ntidy upof-the-host\n0", fixture=fixture, git="fresh")
    project.suite(arms={"A": arm | {"env": {"SETTING": "${TEAM_SETTING}"}}}, tasks=[task])
    run = project.pytest("bench")
    assert run.code == 0, run
    assert b"[redacted TEAM_SETTING]" in run.everything_stored()
    assert b"upof-the-host" not in run.everything_stored()
    del project.env["TEAM_SETTING"]
    assert "set TEAM_SETTING" in project.pytest("bench").output


def test_a_large_workspace_is_the_same_for_each_cell_whatever_the_last_one_did(project):
    for number in range(1100):
        project.write(f"bench/big/{number % 11}/{number}", str(number))
    look = "find . -printf '%p %y %m %n %l\\n' -type f -printf '%s %T@\\n' | sort | cat - */* | md5sum"
    spoil = "python3 -c \"import os; os.rename('1', 'moved'); os.link('2/2', 'hard')\"; rm -r 3 4; echo > 3; mkdir 4"
    spoil += (
        "; echo x > 5/5; chmod 700 6/6; rm 7/7; mkdir -p 7/7/in; rm -r 8; ln -s / 8; chmod 0 9; echo done >&2"
    )
    project.suite(
        arms={"A": {"command": f"{look}; {spoil}"}},
        tasks=[echo_task(fixture="big", checks=[{"run": "touch 0/0 new"}])],
    )
    cells = read_results((run := project.pytest("bench", "--trials=3")).folder).cells
    said = {path.read_text() for path in run.folder.rglob("transcript.jsonl")}
    assert (run.code, len(said), len({cell.outcome.changed for cell in cells})) == (0, 1, 1), run
    assert {"1/", "moved/1", "3", "5/5", "6/6", "8"} <= set(cells[0].outcome.changed)


@pytest.mark.parametrize(
    ("files", "with_tests", "build"),
    [
        (
            {"uv.lock": "", "pyproject.toml": "[dependency-groups]\ntests = []"},
            True,
            "uv sync --frozen --no-default-groups --group tests",
        ),
        ({"poetry.lock": "", "package-lock.json": ""}, False, "poetry install --no-root && npm ci"),
        ({"requirements.txt": "", "pyproject.toml": "[project]"}, False, "pip install -r requirements.txt"),
        (
            {"pyproject.toml": "[project.optional-dependencies]\ntest = []"},
            True,
            "install -e '.[test]' pytest",
        ),
        ({"pnpm-lock.yaml": "", "package.json": ""}, False, "pnpm install --frozen-lockfile"),
    ],
)
def test_a_projects_files_call_for_an_environment(tmp_path, files, with_tests, build):
    assert environment_for(tmp_path) is None
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    found = environment_for(tmp_path, with_tests=with_tests)
    assert found.build.endswith(build)
    assert {*found.inputs} <= {*files}


def test_a_readme_that_the_build_needs_may_be_edited_and_not_deleted(project):
    environment = {"inputs": ["lock"], "build": "cat README.md && mkdir .venv"}
    arm = {"command": "echo yes", "project": "../agent", "environment": environment}
    project.suite(arms={"A": arm}, tasks=[echo_task()], jail=jail_keys("bubblewrap"))
    project.write("agent/lock", "")
    for text, builds in (("Old.", 1), ("New.", 0)):
        readme = project.write("agent/README.md", text)
        run = project.pytest("bench")
        assert (run.code, run.output.count("building the environment")) == (0, builds), run
    readme.unlink()
    run = project.pytest("bench")
    assert (run.code, "README.md: No such file" in run.output) == (4, True), run
