import re
from itertools import groupby

import pytest

from tests.support.project import echo_task

ARMS = {"A": {"command": "echo yes"}, "B": {"command": "echo yes"}}
TASK = {"prompt": "Say it.", "checks": [{"answer": {"equals": "yes"}}]}
BOMB = "raise SystemExit('imported on the host')"


def ids(project, *arguments, **options):
    run = project.pytest("--collect-only", "-q", *arguments, into=False, **options)
    assert run.code in (0, 5), run
    return re.findall(r"^\S+\.(?:yaml|py)::(.+)$", run.output, re.MULTILINE)


def test_cells_come_in_seeded_blocks_trial_by_trial(project):
    project.suite(arms=ARMS, tasks=[echo_task(f"t{number}") for number in range(12)], trials=3)
    order = ids(project)
    blocks = [list(block) for _, block in groupby(order, lambda name: re.sub(r"\[.", "", name))]
    assert [len(block) for block in blocks] == [2] * 36
    assert [name[-2] for name in order] == sorted("123" * 24)
    assert {block[0][-4] for block in blocks} == {"A", "B"}
    assert ids(project, "--seed=0") == order != ids(project, "--seed=1")
    assert ids(project, "-k", "not t3") == [name for name in order if not name.startswith("t3")]


def test_results_are_the_same_however_many_workers(project):
    draw = {"command": "test $((AGENTBENCH_SEED % 2)) = 0 && echo yes; true"}
    project.suite(
        arms={"A": draw, "B": draw}, tasks=[echo_task(f"t{number}") for number in range(4)], trials=3
    )
    runs = [project.pytest("bench", way, into=False) for way in ("-n0", "-n3", "--jobs=5")]
    folders = sorted((project.root / ".agentbench/runs").iterdir())
    assert len(folders) == 3
    for run, folder in zip(runs, folders, strict=True):
        run.folder = folder
        assert run.output.count("= agentbench =") == 1
        assert list(run.endings.items()) == list(runs[0].endings.items())
    assert set(runs[0].endings.values()) == {"passed", "check_failed"}


def test_tags_are_markers_and_held_out_ones_must_be_named(project):
    tasks = [
        echo_task("a", tags=["python", "slow"]),
        echo_task("b", tags=["python"]),
        echo_task("c", tags=["final"]),
    ]
    project.suite(arms={"A": ARMS["A"]}, tasks=tasks, held_out=["final"])
    assert ids(project, "-m", "python and not slow") == ["b[A-1]"]
    assert sorted(ids(project)) == ["a[A-1]", "b[A-1]"]
    assert ids(project, "-m", "final") == ["c[A-1]"]
    assert list(project.pytest("-m", "slow").endings) == ["a[A-1]"]


def test_folders_that_pytest_skips_are_tasks_and_their_python_is_never_imported(project):
    project.suite(
        arms={"A": ARMS["A"] | {"mounts": {"/agent": "agent"}}}, tasks=[echo_task("inline", fixture="start")]
    )
    names = ["build", "dist", "venv", "test-it", "group/deep"]
    for name in names:
        project.write(f"bench/{name}/task.yaml", TASK)
        for file in ("conftest.py", "test_a.py", "fixture/conftest.py", "validation/test_b.py"):
            project.write(f"bench/{name}/{file}", BOMB)
    for file in ("start/test_c.py", "agent/test_d.py"):
        project.write(f"bench/{file}", BOMB)
    everything = sorted(f"{name.rpartition('/')[2]}[A-1]" for name in [*names, "inline"])
    for arguments in ([], ["bench"], ["bench/suite.yaml"], ["bench", "bench/build"]):
        assert sorted(ids(project, *arguments)) == everything
    assert sorted(ids(project, cwd=project.root / "bench")) == everything
    assert ids(project, "bench/test-it") == ["test-it[A-1]"]
    assert ids(project, "bench/group") == ["deep[A-1]"]
    assert (
        ids(project, "bench/build/task.yaml")
        == ids(project, cwd=project.root / "bench/build")
        == ["build[A-1]"]
    )
    assert ids(project, f"{project.root}/bench/suite.yaml::dist[A-1]", cwd=project.home) == ["dist[A-1]"]
    assert list(project.pytest("bench/venv", "-n2").endings) == ["venv[A-1]"]


def test_any_id_is_safe_as_an_item_and_a_folder(project):
    names = ["../../up", "a b", "a::b", "x[1]", "Ünï 日本", "Case", "case", "a\nb", "."]
    project.suite(arms={"A": ARMS["A"]}, tasks=[echo_task(name) for name in names])
    run = project.pytest(*(f"bench/suite.yaml::{name}" for name in ids(project)))
    assert sorted(cell["task"] for cell in run.cells if cell["status"] == "passed") == sorted(names), run
    assert len({path.name.lower() for path in (run.folder / "cells/bench").iterdir()}) == len(names)


def test_collecting_and_help_make_no_folder_and_need_no_key(project):
    project.suite(arms={"A": {"agent": "chat", "model": "openai/gpt-5-mini"}}, tasks=[echo_task()])
    assert ids(project) == ["t[A-1]"]
    assert "--budget=USD" in project.pytest("--help", into=False).output
    assert project.pytest("--setup-plan", into=False).code == 0
    assert not (project.root / ".agentbench").exists()


def test_a_suite_without_the_arms_is_left_out_and_one_below_inherits(project):
    project.suite(arms=ARMS, trials=2, defaults={"tags": ["all"]})
    project.suite("bench/below", tasks=[echo_task()])
    project.suite("other", arms={"C": ARMS["A"]}, tasks=[echo_task("u")])
    run = project.pytest("--arms=B", "-m", "all")
    assert list(run.endings) == ["t[B-1]", "t[B-2]"]
    assert "left out, with none of the arms B: other" in run.output


@pytest.mark.parametrize("way", ["-n0", "-n2"])
def test_a_project_with_no_suite_is_untouched(project, way):
    project.write("other/suite.yaml", "steps: [one, two]")
    project.write(
        "plugin_of_others.py", "import pytest\n@pytest.fixture\ndef workspace():\n    return 'theirs'"
    )
    project.write(
        "test_plain.py",
        """
        import sys

        def test_light(workspace):
            assert workspace == "theirs"
            assert not {"numpy", "httpx2", "docker", "pydantic", "yaml", "aiohttp"} & set(sys.modules)
        """,
    )
    project.fresh_interpreters = True
    project.env["PYTHONDONTWRITEBYTECODE"] = "1"
    before = set(project.root.rglob("*"))
    run = project.pytest(way, "-p", "plugin_of_others", "-p", "no:cacheprovider", into=False)
    assert (run.code, "1 passed" in run.output, "= agentbench" in run.output) == (0, True, False), run
    assert set(project.root.rglob("*")) == before
    assert not list(project.tmp.glob("agentbench*"))


def test_another_plugin_may_own_a_short_option(project):
    project.suite(arms={"A": ARMS["A"]}, tasks=[echo_task()])
    project.write(
        "conftest.py",
        "def pytest_addoption(parser):\n    parser.addoption('--trials', type=int)\n    parser.addoption('--seed')",
    )
    run = project.pytest("--trials=7", "--seed=x", "--agentbench-trials=2")
    assert (len(run.cells), "ours is --agentbench-trials" in run.output) == (2, True)
    assert len(project.pytest("-o", "agentbench_trials=3").cells) == 3


def test_other_packages_add_agents_checks_jails_and_formats_through_hooks(project):
    project.write(
        "conftest.py",
        """
        from pytest_agentbench import Agent, Check, Draft

        class Shouter(Agent):
            def act(self, cell):
                return cell.prompt.upper() + cell.run("echo $FROM_JAIL").stdout

        class Length(Check):
            length: int

            def grade(self, work):
                return self.result(len(work.answer) == self.length, "wrong length")

        def lines(dataset):
            for number, line in enumerate(dataset.path.read_text().split(), 1):
                yield Draft({"id": line, "prompt": line, "checks": [{"length": 4}]}, dataset.path, number)

        def pytest_agentbench_agents():
            return {"shouter": Shouter}

        def pytest_agentbench_checks():
            return {"length": Length}

        def pytest_agentbench_formats():
            return {"lines": lines}

        def pytest_agentbench_jails():
            from pytest_agentbench.jails.bubblewrap import Bubblewrap

            class Marked(Bubblewrap):
                def run(self, command, **options):
                    return super().run(command, **options | {"env": {"FROM_JAIL": "!"}})

            return {"marked": Marked}
        """,
    )
    project.write("bench/words.txt", "hi there")
    project.suite(arms={"A": {"agent": "shouter"}}, datasets=[{"file": "words.txt", "format": "lines"}])
    assert project.pytest("--jail=marked").endings == {"hi[A-1]": "passed", "there[A-1]": "check_failed"}
