"""Three real instances, in images built from their projects' releases. It downloads those, and Python 3.9."""

import json
import os
import subprocess
import sys

from tests.support.jails import IMAGE, need_docker
from tests.support.needs import need_data, need_program, thorough

SYMPY, PYTEST, DJANGO = "sympy__sympy-13031", "pytest-dev__pytest-11143", "django__django-16255"
RELEASES = {SYMPY: "sympy==1.1", PYTEST: "pytest==8.0.0rc1", DJANGO: "Django==4.1.3"}
LIBRARIES = "mpmath==1.3.0 hypothesis==6.82.6 xmlschema attrs asgiref sqlparse pluggy iniconfig packaging tomli tzdata"
COMMANDS = {
    "sympy/sympy": "python -c 'import sympy, sys; sys.exit(not sympy.test(*sys.argv[1:], verbose=True, colors=False))'",
    "pytest-dev/pytest": "python -m pytest -rA",
    "django/django": "python tests/runtests.py --verbosity 2 --parallel 1",
}
DOCKERFILE = f"""\
FROM {IMAGE}
COPY python /opt/python
ENV PATH=/opt/python/bin:$PATH PYTHONPATH=/testbed:/testbed/src
COPY %s /testbed
WORKDIR /testbed
RUN git init -q && git add -A && git -c user.name=a -c user.email=a@localhost commit -qm Release
"""


def build_images(folder, rows):
    def call(*words, **options):
        subprocess.run(list(map(str, words)), check=True, stdout=subprocess.DEVNULL, **options)

    call(
        need_program("micromamba"),
        "create",
        "-qy",
        "-p",
        folder / "python",
        "-c",
        "conda-forge",
        "python=3.9",
        "pip",
    )
    pip = [folder / "python/bin/python", "-m", "pip", "-q"]
    call(*pip, "install", *LIBRARIES.split())
    for row in rows:
        name, release = row["instance_id"], RELEASES[row["instance_id"]]
        call(
            *pip,
            "download",
            "--no-deps",
            "--no-binary",
            release.partition("=")[0],
            "-d",
            folder / "sdist",
            release,
        )
        (file,) = (folder / "sdist").iterdir()
        call("tar", "-xf", file, "--no-same-owner", cwd=folder)
        file.unlink()
        source = file.name.removesuffix(".tar.gz")
        if name == PYTEST:  # That release has the fix.
            call("git", "apply", "-R", input=(row["patch"] + row["test_patch"]).encode(), cwd=folder / source)
        (folder / "Dockerfile").write_text(DOCKERFILE % source)
        call(
            "docker",
            "build",
            "-q",
            "-t",
            f"agentbench-test:{name}",
            folder,
            env=os.environ | {"DOCKER_BUILDKIT": "0"},
        )


@thorough
def test_they_fail_untouched_and_the_official_harness_agrees_on_our_predictions(project, load, tmp_path):
    need_docker()
    need_program("claude")
    file = need_data("swe-bench") / "instances.jsonl"
    rows = [json.loads(line) for line in file.read_text().splitlines()]
    images = [f"agentbench-test:{row['instance_id']}" for row in rows]
    if subprocess.run(["docker", "image", "inspect", *images], capture_output=True).returncode:
        build_images(tmp_path / "build", rows)
    jail = {"image": "agentbench-test:{{ row.instance_id }}"}
    dataset = {"file": str(file), "format": "swebench", "test_command": COMMANDS, "jail": jail}
    checks = {task.id: task.checks[0] for task in load(dataset)}
    fix = next(row["patch"] for row in rows if row["instance_id"] == SYMPY)
    steps = [{"shell": f"git apply <<'END'\n{fix}END"}, {"say": "Fixed."}]
    project.write(
        "bench/script.yaml", {"rules": [{"prompt": "hstack", "steps": steps}, {"steps": [{"say": "No."}]}]}
    )
    project.suite(
        models={"m": {"api": "scripted", "script": "script.yaml"}},
        arms={
            "oracle": {"agent": "oracle"},
            "idle": {"agent": "idle"},
            "claude": {"agent": "claude-code", "model": "m"},
        },
        datasets=[dataset],
    )
    run = project.pytest("bench", "-k", "oracle or idle or sympy")
    passed = {name for name, ending in run.endings.items() if ending != "check_failed"}
    assert passed == {f"{SYMPY}[oracle-1]", f"{SYMPY}[claude-1]", f"{PYTEST}[oracle-1]"}, run
    assert {run.endings[name] for name in passed} == {"passed"}, run
    for name, kept in {SYMPY: "9 of 9", PYTEST: "114 of 114", DJANGO: "35 of 36"}.items():
        for arm, fixed in (("idle", 0), ("oracle", 1)):
            log = next(run.folder.glob(f"cells/*/{name}/{arm}-1.*/checks.log")).read_text()
            assert f"FAIL_TO_PASS: {fixed} of 1" in log
            assert f"PASS_TO_PASS: {kept}" in log

    assert project.agentbench("export", run.folder, "--predictions").code == 0
    for row in rows:
        check = checks[row["instance_id"]]
        row |= {"image": f"agentbench-test:{row['instance_id']}", "eval_script": check.swebench}
        row |= {"log_parser": check.log_parser, "eval_type": check.eval_type}
    project.write("current.json", json.dumps(rows).encode())
    for arm, resolved in {"oracle": {SYMPY, PYTEST}, "claude": {SYMPY}}.items():
        official = [
            sys.executable,
            "-m",
            "swebench.harness.run_evaluation",
            "-d",
            "current.json",
            "-id",
            "ours",
        ]
        official += ["-p", run.folder / f"predictions/{arm}-1.jsonl"]
        subprocess.run(official, cwd=project.root, env=project.env | {"HF_HUB_OFFLINE": "1"}, check=True)
        report = json.loads((project.root / f"{arm}.ours.json").read_text())
        assert (set(report["resolved_ids"]), report["error_ids"]) == (resolved, [])
