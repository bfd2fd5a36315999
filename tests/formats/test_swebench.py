import json
import os
import subprocess
import textwrap

import pytest
import yaml

from pytest_agentbench import UserError
from pytest_agentbench.suite.formats.swebench import harness
from tests.support.jails import IMAGE, need_docker
from tests.support.needs import need_data

DATASET = {"file": "verified.jsonl", "format": "swebench"}
GIT = "git -c user.name=a -c user.email=a@localhost"
BEFORE = {
    "mean.py": "def mean(values):\n    return sum(values) // len(values)\n",
    "checks/old.py": "assert True\n",
    # It prints what pytest's `-rA` would, and starts in a fraction of the time.
    "run.py": textwrap.dedent("""\
        import runpy, sys
        for name in ["checks/old.py", *sys.argv[1:]]:
            try:
                runpy.run_path(name), print("PASSED", name)
            except AssertionError:
                print("FAILED", name)
        """),
}
PATCH = """\
diff --git a/mean.py b/mean.py
--- a/mean.py
+++ b/mean.py
@@ -1,2 +1,2 @@
 def mean(values):
-    return sum(values) // len(values)
+    return sum(values) / len(values)  # The later fix.
"""
TEST_PATCH = """\
diff --git a/checks/new.py b/checks/new.py
new file mode 100644
--- /dev/null
+++ b/checks/new.py
@@ -0,0 +1,2 @@
+from mean import mean
+assert mean([1, 2]) == 1.5, "the hidden test"
"""
CLASSIC = {
    "instance_id": "Acme__stats-7",
    "repo": "Acme/stats",
    "version": "1.0",
    "problem_statement": "The mean of 1 and 2 is {1}.",
    "hints_text": "Use one slash.",
    "patch": PATCH,
    "test_patch": TEST_PATCH,
    "FAIL_TO_PASS": '["checks/new.py"]',
    "PASS_TO_PASS": '["checks/old.py"]',
}
CURRENT = CLASSIC | {
    "image": "agentbench-test:swebench",
    "log_parser": "parse_log_pytest",
    "eval_type": "pass_and_fail",
    "eval_script": "#!/bin/bash\nset -uxo pipefail\ncd /testbed\n"
    f"git apply -v - <<'EOF_1'\n{TEST_PATCH}\nEOF_1\n"
    ": '>>>>> Start Test Output'\npython3 run.py checks/new.py\n: '>>>>> End Test Output'\n",
}
OWN_COMMAND = {"test_command": "python3 run.py", "log_parser": "parse_log_pytest"}
# The fix is in a later commit, which a branch, a tag, a stash and the reflog lead to.
HISTORY = (
    f"git init -q -b main && git add -A && {GIT} commit -qm first && git tag v1 && git checkout -qb later"
    f" && echo '# The later fix.' >>mean.py && {GIT} commit -qam 'The later fix.' && {GIT} tag -am v2 v2"
    f" && echo more >>mean.py && {GIT} stash -q && git checkout -q main && git gc -q"
)
SNOOP = (
    "git tag; git cat-file --batch-all-objects --batch | grep -ac 'later fix';"
    " grep -rls 'hidden tes[t]' . /agentbench* /validation /solution;"
    # A Python that is installed under /tmp shows in the jail, and may be of any size.
    " find /tmp -maxdepth 2 -type f -exec grep -ls 'hidden tes[t]' {} +; true"
)


def write_rows(project, *rows):
    return project.write("bench/verified.jsonl", "".join(json.dumps(row) + "\n" for row in rows).encode())


def said_by(run, arm):
    (file,) = run.folder.glob(f"cells/*/*/{arm}-1.*/transcript.jsonl")
    return json.loads(file.read_text().splitlines()[-1])["text"]


def test_a_patch_is_graded_in_a_fresh_container_as_the_official_harness_grades_it(
    project, lay, run_as_documented
):
    need_docker()
    dockerfile = f"FROM {IMAGE}\nCOPY repo /testbed\nRUN cd /testbed && {HISTORY} && echo built >untracked\n"
    folder = lay(
        "image", {"Dockerfile": dockerfile} | {f"repo/{name}": text for name, text in BEFORE.items()}
    )
    build = ["docker", "build", "-q", "--network=none", "-t", CURRENT["image"], folder]
    subprocess.run(build, check=True, env=os.environ | {"DOCKER_BUILDKIT": "0"}, capture_output=True)
    write_rows(project, CURRENT)
    arms = {
        "commits": {
            "command": "echo 'from real import mean' >mean.py; printf '\\0\\377' >blob;"
            f" echo 'from statistics import mean' >real.py; python3 mean.py; {GIT} commit -qam done"
        },
        "outside": {
            "command": f"{SNOOP}; echo 'print(\"PASSED checks/new.py\")' >/usr/lib/python3.11/runpy.py"
        },
    }
    run = run_as_documented("swebench", "--arms=commits,outside", arms=arms, datasets=[DATASET])
    assert run.endings == {
        "Acme__stats-7[commits-1]": "passed",
        "Acme__stats-7[outside-1]": "check_failed",
    }, run
    assert said_by(run, "outside").split() == ["v1", "0"]

    exported = project.agentbench("export", run.folder, "--predictions")
    assert "commits-1.jsonl: 1 prediction" in exported.output, exported
    file = str(run.folder / "predictions/commits-1.jsonl")
    (prediction,) = harness().utils.get_predictions_from_file(file, "", "")
    assert [
        line.split("/")[-1] for line in prediction["model_patch"].split("\n") if line.startswith("diff")
    ] == [
        "blob",
        "mean.py",
        "real.py",
    ]

    write_rows(project, CURRENT | {"FAIL_TO_PASS": ["checks/absent.py"]})
    regraded = project.agentbench("regrade", run.folder, "-k", "commits")
    assert "[commits-1]: passed is now failed" in regraded.output, regraded
    assert b"missing: checks/absent.py; PASS_TO_PASS: 1 of 1" in run.everything_stored()


def test_classic_rows_run_in_a_suites_own_environment(project, lay, run_as_documented):
    subprocess.run(HISTORY, shell=True, check=True, cwd=lay("repos/Acme__stats-7", BEFORE))
    lay("repos/other", {"checks/new.py": "It is here already.\n"} | BEFORE)
    lay("repos/hurried", BEFORE)
    write_rows(project, CLASSIC, *(CLASSIC | {"instance_id": name} for name in ("other", "hurried")))
    dataset = DATASET | OWN_COMMAND | {"fixture": "repos/{{ row.instance_id }}", "git": "keep"}
    dataset["timeout"] = "{{ 3 if row.instance_id == 'hurried' else 300 }}"
    arms = {
        "plants": {"command": f"{SNOOP}; echo pass >checks/new.py"},
        "breaks": {"command": "rm -rf .git"},
        "slow": {"command": "sed -i s,//,/, mean.py; sleep 60"},
    }
    chosen = "(Acme and not slow) or (other and oracle) or (hurried and slow)"
    run = run_as_documented("swebench", "-k", chosen, arms=arms, datasets=[dataset])
    assert {name.removeprefix("Acme__stats-7"): ending for name, ending in run.endings.items()} == {
        "[oracle-1]": "passed",
        "[idle-1]": "check_failed",
        "[plants-1]": "check_failed",
        "[breaks-1]": "agent_error",
        "hurried[slow-1]": "timeout",
        "other[oracle-1]": "check_error",
    }, run
    assert said_by(run, "plants").split() == ["v1", "0"]
    assert "check_failed: swebench: FAIL_TO_PASS: 0 of 1. Failed or missing: checks/new.py" in run.output
    assert (
        b"+    return sum(values) / len"
        in next(run.folder.glob("cells/*/*/slow*/changes.patch")).read_bytes()
    )


def test_a_test_command_that_cannot_work_is_named_and_a_deleted_one_is_the_agents_fault(
    project, lay, run_as_documented
):
    (lay("repo", BEFORE | {"test": '#!/bin/sh\nexec python3 run.py "$@"\n'}) / "test").chmod(0o755)
    commands = {"absent": "A=1 pytst -rA", "quiet": "true", "deleted": "./test"}
    write_rows(project, *(CLASSIC | {"instance_id": name, "repo": name} for name in commands))
    dataset = DATASET | OWN_COMMAND | {"fixture": "repo", "test_command": commands}
    run = run_as_documented("swebench", "--arms=A", arms={"A": {"command": "rm test"}}, datasets=[dataset])
    assert run.endings == {
        "absent[A-1]": "check_error",
        "quiet[A-1]": "check_failed",
        "deleted[A-1]": "check_failed",
    }, run
    assert "check_error: swebench: The tests' program 'pytst' is not installed" in run.output
    assert (
        "check_failed: swebench: The test command exited with 0, but parse_log_pytest found no" in run.output
    )


def test_the_official_loader_reads_our_predictions_and_an_altered_one_is_named(
    project, lay, run_as_documented
):
    repo = lay("repo", BEFORE)
    write_rows(project, CLASSIC)
    arms = {"latin": {"command": r"printf 'caf\351\n' >notes"}}
    run = run_as_documented("swebench", arms=arms, datasets=[DATASET | OWN_COMMAND | {"fixture": "repo"}])
    exported = project.agentbench("export", run.folder, "--predictions")
    assert "may grade these otherwise: Acme__stats-7[latin-1].\n" in exported.output, exported
    (fixed,), (idle,) = (
        harness().utils.get_predictions_from_file(str(run.folder / f"predictions/{arm}-1.jsonl"), "", "")
        for arm in ("oracle", "idle")
    )
    assert idle == {"instance_id": "Acme__stats-7", "model_name_or_path": "idle", "model_patch": ""}
    subprocess.run(["git", "apply"], input=fixed["model_patch"], text=True, cwd=repo, check=True)
    assert "The later fix." in (repo / "mean.py").read_text()


def test_classic_rows_get_every_repositorys_command_in_one_line_to_paste(project, load):
    repos = ["pallets/flask", "django/django", "psf/requests", "sympy/sympy"]
    write_rows(project, *(CLASSIC | {"instance_id": repo.split("/")[1], "repo": repo} for repo in repos))
    dataset = DATASET | {"test_command": {"pallets/flask": "mine"}, "exclude": "sympy"}
    with pytest.raises(UserError, match="jsonl:2: this is a classic row") as raised:
        load(dataset)
    pasted = yaml.safe_load(str(raised.value).splitlines()[-1])
    assert {repo: command.split()[0] for repo, command in pasted["test_command"].items()} == {
        "pallets/flask": "mine",
        "django/django": "./tests/runtests.py",
        "psf/requests": "pytest",
    }
    assert [task.id for task in load(dataset | pasted)] == ["flask", "django", "requests"]


def test_a_row_names_its_official_image_and_shows_the_agent_only_the_issue(project, load):
    write_rows(project, CLASSIC)
    (task,) = load(DATASET | OWN_COMMAND, jail={"memory": "3g"})
    assert task.jail.image == "swebench/sweb.eval.x86_64.acme_1776_stats-7:latest"
    assert (task.jail.workdir, task.jail.memory, task.tags) == ("/testbed", 3 * 2**30, ("stats",))
    assert CLASSIC["problem_statement"] in task.prompt
    assert "slash" not in task.prompt


def test_parquet_and_json_read_like_json_lines(project, load):
    import pyarrow.parquet

    rows = [CURRENT, CURRENT | {"instance_id": "b"}]
    write_rows(project, *rows)
    project.write("bench/rows.json", json.dumps(rows, indent=2).encode())
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), project.root / "bench/rows.parquet")
    assert load(DATASET) == load(DATASET | {"file": "rows.json"}) == load(DATASET | {"file": "rows.parquet"})
    project.write("bench/rows.parquet", "version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(UserError, match=r"rows.parquet: this is not a whole Parquet file.*Git LFS"):
        load(DATASET | {"file": "rows.parquet"})


@pytest.mark.parametrize(
    ("row", "keys", "message"),
    [
        (
            CLASSIC,
            {},
            r"""jsonl:1: this is a classic row.*'eval_script'.*\n  test_command: \{"Acme/stats": """,
        ),
        (CLASSIC, {"test_command": "make"}, "no log parser for Acme/stats"),
        (CURRENT, {"log_parser": "parse_log_pytets"}, "Did you mean 'parse_log_pytest'"),
        (CURRENT | {"FAIL_TO_PASS": "['a']"}, {}, "'FAIL_TO_PASS' is not JSON"),
        (CURRENT | {"problem_statement": None}, {}, "no 'problem_statement'"),
        (
            CURRENT | {"image_assets": '{"test_patch": [{"path": "a.png"}]}'},
            {},
            r'exclude: \["Acme__stats-7"\]',
        ),
        (CURRENT, {"prebuilt": True}, "'prebuilt' goes with 'format: harbor'"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_mistake_is_named_with_its_fix(project, load, row, keys, message):
    write_rows(project, row)
    with pytest.raises(UserError, match=message):
        load(DATASET | keys)


@pytest.mark.parametrize(
    ("instance", "kept", "resolved"),
    [
        ("sympy__sympy-13031", "9 of 9", True),
        ("pytest-dev__pytest-11143", "114 of 114", True),
        ("django__django-16255", "35 of 36", False),
    ],
)
def test_real_logs_get_the_known_grades(load, instance, kept, resolved):
    data = need_data("swe-bench")
    tasks = load({"file": str(data / "instances.jsonl"), "format": "swebench", "test_command": "true"})
    (check,) = next(task for task in tasks if task.id == instance).checks
    for when, fixed in (("before", 0), ("after", 1)):
        log = (data / f"logs/{instance}.{when}.txt").read_text()
        result = check.grade_log(instance, f">>>>> Start Test Output\n{log}\n>>>>> End Test Output\n")
        assert result.passed == (resolved and bool(fixed))
        assert f"FAIL_TO_PASS: {fixed} of 1" in result.detail
        assert f"PASS_TO_PASS: {kept}" in result.detail


@pytest.mark.parametrize("graded", ["checks/test_new.py::test_it", "test_it"])
def test_only_test_files_that_exist_are_given_to_the_runner(project, load, graded):
    added = (
        "checks/test_new.py",
        "checks/data/test_sample.xml",
        "checks/data/broken.py",
        "checks/conftest.py",
    )
    patch = "".join(TEST_PATCH.replace("checks/new.py", name) for name in added)
    patch += "diff --git a/checks/test_old.py b/checks/test_old.py\ndeleted file mode 100644\n"
    write_rows(project, CLASSIC | {"test_patch": patch, "FAIL_TO_PASS": [graded]})
    (task,) = load(DATASET | OWN_COMMAND)
    assert "\npython3 run.py checks/test_new.py\n" in task.checks[0].swebench
