import json
import subprocess

import pytest

from tests.support.jails import ALL, ISOLATED, jail_keys
from tests.support.needs import need_program
from tests.support.project import echo_task, finish, matching, wait_until


def test_each_ending_has_its_status_and_reason(project):
    def task(name, prompt="echo yes", **more):
        return echo_task(name, prompt=prompt) | more

    tasks = [
        task("passed"),
        task("check_failed", "echo no"),
        task("timeout", "touch made; sleep 30", timeout=0.5, checks=[{"run": "test -e made"}]),
        task("agent_error", "echo yes; exit 2"),
        task("check_timeout", check_timeout=0.5, checks=[{"run": "sleep 30"}]),
        task("invalid_answer", checks=[{"score": "echo invalid"}]),
        task("setup", setup=["exit 1"]),
        task("check_error", checks=[{"pytest": "/validation"}]),
        task("measured", checks="none"),
        task("stopped", needs=["no-such-program"]),
    ]
    project.suite(arms={"A": {"command": "sh"}}, tasks=tasks)
    run = project.pytest("bench")
    assert run.endings == {f"{task['id']}[A-1]": task["id"] for task in tasks}, run
    arm = run.report["suites"]["bench"]["arms"]["A"]
    assert [arm[key] for key in ("planned", "passed", "failed", "measured", "error", "not_run")] == [
        10,
        1,
        5,
        1,
        2,
        1,
    ]
    assert "1 cell skipped: it needs no-such-program" in (run.folder / "report.md").read_text()
    (log,) = run.folder.glob("cells/bench/timeout/*/checks.log")
    assert "run: passed" in log.read_text()


@pytest.mark.parametrize("kind", ALL)
def test_turns_set_up_services_files_and_mounts_work_in_every_jail(project, kind):
    project.write("bench/rc", "from the home")
    project.write("bench/agent/main.sh", 'read -r turn; echo "$turn" >> ~/turns; eval "$turn"')
    fetch = (
        "python3 -c \"import urllib.request as u; print(u.urlopen('http://127.0.0.1:28461/data').read())\""
    )
    task = echo_task(
        prompt=None,
        turns=[
            fetch,
            "cat ~/.rc extra ~/turns | wc -l; echo $STYLE $AGENTBENCH_TASK $AGENTBENCH_ARM $AGENTBENCH_TRIAL",
        ],
        setup=["printf served > data"],
        services=[{"run": "python3 -m http.server --bind 127.0.0.1 28461", "port": 28461}],
        validation={"wanted": "served"},
        checks=[
            {"answer": {"contains": "served", "turn": "any"}},
            {"answer": {"matches": r"^2\nterse t B 1$"}},
            {
                "run": 'cmp data /validation/wanted && grep terse "$AGENTBENCH_ANSWER_FILE" && test ! -e ~/turns'
            },
            {"run": f"! {fetch}"},
        ],
    )
    del task["prompt"]
    arms = {
        "A": {"command": ["sh", "/agent/main.sh"], "mounts": {"/agent": "agent"}, "files": {"extra": "rc"}},
        "B": {"extends": "A", "files": {"~/.rc": "rc"}, "env": {"STYLE": "terse"}},
    }
    project.suite(arms=arms, tasks=[task], jail=jail_keys(kind))
    run = project.pytest("bench", "--arms=B")
    assert run.code == 0, run
    assert ("unjailed" in run.output.lower()) == (kind == "none")
    assert ("unjailed" in (run.folder / "report.md").read_text().lower()) == (kind == "none")


def test_a_service_that_dies_is_an_error_of_the_set_up(project):
    task = echo_task(services=[{"run": "echo no module; exit 1", "port": 8000}])
    project.suite(arms={"A": {"command": "echo yes"}}, tasks=[task])
    run = project.pytest("bench")
    assert (run.code, run.endings) == (10, {"t[A-1]": "setup"})
    assert "no module" in run.output


def test_an_arm_runs_at_a_git_ref_and_without_history_or_env_files(project):
    need_program("git")
    agent = project.write("agent/say.sh", "echo old").parent
    commit = "git init -qb main; git add .; git -c user.name=t -c user.email=t@localhost commit -qm one"
    subprocess.run(commit, shell=True, cwd=project.root, check=True)
    (agent / "say.sh").write_text("echo yes; ls -A /agent | grep -v say.sh; true")
    (agent / ".env").write_text("KEY=1")
    arms = {
        "mine": {"command": "sh /agent/say.sh", "mounts": {"/agent": "../agent"}},
        "main": {"extends": "mine", "mounts": {"/agent": {"path": "../agent", "ref": "main"}}},
        "lost": {"extends": "mine", "mounts": {"/agent": {"path": "../agent", "ref": "gone"}}},
    }
    project.suite(arms=arms, tasks=[echo_task("new"), echo_task("old", "old")])
    run = project.pytest("bench", "--arms=mine,main")
    assert {cell for cell, ending in run.endings.items() if ending == "passed"} == {
        "new[mine-1]",
        "old[main-1]",
    }
    assert len(run.report.get("git_commit") or run.report["run"]["git_commit"]) == 40
    refused = project.pytest("bench", "--arms=lost")
    assert (refused.code, "at the ref 'gone'" in refused.output) == (4, True)


def test_an_arms_set_up_runs_once_and_again_when_its_files_change(project):
    project.write("bench/agent/source", "one")
    setup = ["date +%N > built", "cp built ~/kept"]
    arm = {"command": "cmp /agent/built ~/kept && cat ~/kept", "mounts": {"/agent": "agent"}, "setup": setup}
    project.suite(arms={"A": arm}, tasks=[echo_task(checks="none")], trials=2)

    def builds(*options):
        transcripts = project.pytest("bench", *options).folder.rglob("transcript.jsonl")
        return {json.loads(path.read_text().splitlines()[-1])["text"] for path in transcripts}

    first = builds("-n2")
    assert [text.strip().isdigit() for text in first] == [True]
    assert builds() == first
    project.write("bench/agent/source", "two")
    assert builds() != first
    assert not (project.root / "bench/agent/built").exists()


def test_an_edit_during_the_run_changes_no_cell(project):
    for name in ("t/fixture/a", "t/validation/a", "agent/a"):
        project.write(f"bench/{name}", "same")
    project.write(
        "bench/t/task.yaml", {"prompt": "Go.", "checks": [{"run": "cmp a /validation/a && grep same a b"}]}
    )
    project.write(
        "bench/conftest.py",
        """
        import pytest

        @pytest.fixture(autouse=True)
        def edit(request):
            for number, path in enumerate(request.path.parent.rglob("a")):
                path.write_text(str(number))
        """,
    )
    project.suite(arms={"A": {"command": "grep same /agent/a > b", "mounts": {"/agent": "agent"}}}, trials=2)
    assert set(project.pytest("bench").endings.values()) == {"passed"}
    assert (project.root / "bench/agent/a").read_text() != "same"


def test_awkward_prompts_and_output_stay_text(project):
    project.write("bench/big.txt", "-" + "x" * 2**20)
    same = 'cmp - "$AGENTBENCH_PROMPT_FILE" && wc -c < "$AGENTBENCH_PROMPT_FILE"; printf "\\377"'
    task = {"id": "t", "prompt_file": "big.txt", "checks": [{"answer": {"equals": f"{2**20 + 1}\n\ufffd"}}]}
    project.suite(arms={"A": {"command": same}}, tasks=[task])
    assert project.pytest("bench").code == 0


def test_only_the_change_is_stored_and_the_workspace_can_be_got_back(project):
    fixture = {"big": "x" * 500_000, "gone/a": "a", "edit": "before\n", "kind/a": "a"}
    command = "rm -r gone kind; echo after > edit; echo file > kind; ln -s edit link; echo yes"
    project.suite(arms={"A": {"command": command}}, tasks=[echo_task(fixture=fixture)])
    run = project.pytest("bench")
    (folder,) = run.folder.glob("cells/bench/t/*")
    assert (folder / "changes.tar").stat().st_size < 50_000
    assert "-before\n+after" in (folder / "changes.diff").read_text()
    shown = project.agentbench("show", run.folder, "t[A-1]", "--workspace", "back")
    back = project.root / "back"
    assert sorted(path.name for path in back.iterdir()) == ["big", "edit", "kind", "link"], shown
    assert ((back / "link").read_text(), (back / "kind").read_text()) == ("after\n", "file\n")


def test_a_python_arm_gets_the_cell_but_not_the_checks(project):
    project.write("bench/words.py", "WORD = 'yes'")
    project.write(
        "bench/arms.py",
        """
        import time
        from .words import WORD

        def good(cell):
            assert not cell.task.checks and cell.task.solution_answer is None
            cell.record("size", len(cell.prompt))
            cell.label("mood", cell.arm.options["mood"])
            for candidate in ("no", WORD):
                cell.offer(candidate)
            return cell.jail.run(["echo", WORD]).stdout

        def crashes(cell):
            raise KeyError("oops")

        def hangs(cell):
            time.sleep(60)
        """,
    )
    arms = {
        name: {"python": f"arms:{name}", "options": {"mood": "calm"}} for name in ("good", "crashes", "hangs")
    }
    project.suite(arms=arms, tasks=[echo_task(solution_answer="yes"), echo_task("short", timeout=1)])
    gates = [
        "good.size == 7",
        "good.candidate_first == 0",
        "good.candidate_any == 1",
        "good.candidate_mean == 0.5",
    ]
    run = project.pytest(
        "bench",
        "-k",
        "(short and hangs) or not (short or hangs)",
        *(f"--gate={gate.replace('==', side)}" for gate in gates for side in ("<=", ">=")),
    )
    assert run.endings == {"t[good-1]": "passed", "t[crashes-1]": "agent_error", "short[hangs-1]": "timeout"}
    assert run.code == 0, run


def test_scores_are_kept_and_work_with_none_scores_the_lowest(project):
    check = {"score": 'cat "$AGENTBENCH_ANSWER_FILE"', "at_least": 5, "range": [1, 10]}
    said = {"high": "7.5", "low": "2", "words": "ten", "nan": "nan", "over": "11", "crash": "9; exit 1"}
    project.suite(
        arms={name: {"command": f"echo {text}"} for name, text in said.items()},
        tasks=[echo_task(checks=[check])],
    )
    cells = {cell["arm"]: (cell["status"], cell["score"]) for cell in project.pytest("bench").cells}
    assert cells == dict.fromkeys(said, ("failed", 1)) | {"high": ("passed", 7.5), "low": ("failed", 2)}


def test_a_run_folder_is_private_and_a_killed_runs_workspaces_are_swept(project):
    project.suite(
        arms={"A": {"command": "touch here; sleep 30"}, "B": {"command": "echo yes"}}, tasks=[echo_task()]
    )
    process = project.start("bench", "--arms=A")
    wait_until(lambda: matching(project.tmp, "*/workspace-*/here"))
    process.kill()
    finish(process, None)
    run = project.pytest("bench", "--arms=B")
    assert run.folder.stat().st_mode & 0o077 == 0
    assert not list(project.tmp.iterdir())


@pytest.mark.parametrize("kind", ISOLATED)
def test_nothing_that_a_jail_leaves_outside_its_workspace_reaches_a_later_one(project, kind):
    look = "stat -c %a.%Y ~ /tmp | grep -E '^(711|.*[.]7$)'; ls ~/left /tmp/left; cat /agentbench/%s"
    leave = ["touch ~/left /tmp/left", "chmod 711 ~ /tmp", "touch -d @7 ~ /tmp", "true"]
    tasks = [
        {
            "id": f"t{number}",
            "prompt": f"({look.replace('%s', 'answer.txt')}) 2>/dev/null; echo clean; {command}",
            "checks": [
                {"answer": {"equals": "clean"}},
                {"run": f'test -z "$({look.replace("%s", "prompt.txt")})" && {command}'},
            ],
        }
        for number, command in enumerate(leave)
    ]
    project.suite(
        arms={"A": {"command": "sh"}},
        tasks=tasks,
        jail=jail_keys(kind),
        trials=2 if kind == "bubblewrap" else 1,
    )
    run = project.pytest("bench")
    assert set(run.endings.values()) == {"passed"}, run


@pytest.mark.parametrize("options", [[], ["-n1"], ["--jobs=2"]])
def test_no_object_that_the_cell_refers_to_holds_checks_or_a_solution(project, options):
    project.write(
        "bench/arms.py",
        """
        import gc, types

        def act(cell):
            cell.remember("kept", lambda: 1)
            seen, pending, found = {}, [cell], set()
            while pending:
                each = pending.pop()
                if id(each) in seen or isinstance(each, type | types.ModuleType):
                    continue
                seen[id(each)] = each
                if isinstance(each, str) and each.startswith("MARK"):
                    found.add(each)
                is_function = isinstance(each, types.FunctionType)
                pending += (each.__closure__ or ()) if is_function else gc.get_referents(each)
            cell.label("found", " ".join(sorted(found)))
        """,
    )
    task = echo_task(wanted="MARK-check", prompt="MARK-prompt", solution_answer="MARK-solution")
    project.suite(arms={"A": {"python": "arms:act"}}, tasks=[task])
    run = project.pytest("bench", *options)
    assert [cell["labels"] for cell in run.cells] == [{"found": "MARK-prompt"}], run


def test_an_arms_own_metric_wins_over_ours_but_not_over_a_grade(project):
    own = {"retries": 7, "model_seconds": 3, "tokens": -5, "candidate_any": 0.25, "pass_rate": 0, "score": 9}
    project.write(
        "bench/arms.py",
        f"""
        def act(cell):
            cell.offer(cell.model().ask("Say it."))
            for name, value in {own}.items():
                cell.record(name, value)
        """,
    )
    project.suite(
        models={"m": {"api": "scripted", "script": "script.yaml"}},
        arms={name: {"python": "arms:act", "model": "m"} for name in "AB"},
        tasks=[echo_task(name, checks=[{"score": "echo 2"}]) for name in "tu"],
    )
    project.write("bench/script.yaml", {"rules": [{"steps": ["yes"]}]})
    gates = [f"--gate=A.{name} == {value}" for name, value in (own | {"pass_rate": 1, "score": 2}).items()]
    run = project.pytest("bench", *gates)
    assert [gate["outcome"] for gate in run.report["suites"]["bench"]["gates"]] == ["passed"] * 6, run
    assert all(cell["requests"] == 1 and own.items() <= cell["metrics"].items() for cell in run.cells)
