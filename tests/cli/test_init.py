import json
import shlex
import subprocess

import jsonschema
import pytest
import yaml

from pytest_agentbench.plugin import builtin
from pytest_agentbench.suite.schema import schemas
from tests.support.needs import ROOT, need_program


def test_the_command_that_it_prints_gives_a_report(project):
    made = project.agentbench("init", "my suites/one")
    _, *arguments = shlex.split(made.output.splitlines()[-1])
    run = project.pytest(*arguments)
    assert (run.code, len(run.cells), run.report["synthetic"]) == (0, 20, True), run
    assert project.agentbench("check", "my suites/one", "--trials=1").code == 0
    again = project.agentbench("init", "my suites/one")
    assert (again.code, "nothing was written" in again.output) == (4, True)
    schema = json.loads((project.root / "my suites/one/.suite.schema.json").read_text())
    jsonschema.validate(yaml.safe_load((project.root / "my suites/one/suite.yaml").read_text()), schema)


def test_the_support_template_is_the_shipped_suite_and_its_workflow_has_the_extra(project):
    assert project.agentbench("init", "--template", "support").output.endswith("pytest suites/support\n")
    for name in ("suite.yaml", "shop.py", "script.py"):
        assert (project.root / "suites/support" / name).read_text() == (
            ROOT / "suites/support" / name
        ).read_text()
    assert "[mcp]" in (project.root / ".github/workflows/agentbench.yml").read_text()


@pytest.mark.parametrize("options", [(), ("--command=true",)], ids=str)
def test_the_workflow_passes_actionlint(project, options):
    project.agentbench("init", *options)
    done = subprocess.run(
        [need_program("actionlint"), ".github/workflows/agentbench.yml"],
        cwd=project.root,
        capture_output=True,
    )
    assert (done.returncode, done.stdout) == (0, b"")


@pytest.mark.parametrize("kind", ["suite", "task"])
def test_the_schema_takes_every_shipped_file_and_no_misspelt_key(kind):
    validator = jsonschema.Draft202012Validator(
        schemas(builtin.pytest_agentbench_checks(), builtin.pytest_agentbench_formats())[kind]
    )
    files = list((ROOT / "suites").rglob(f"{kind}.yaml"))
    assert files
    for file in files:
        keys = yaml.safe_load(file.read_text())
        validator.validate(keys)
        assert not validator.is_valid(keys | {"timout": 1})


def test_a_teams_own_function_or_command_runs_as_it_is_whichever_model_it_names(project):
    agent = """
        import json, os, urllib.request

        def answer(prompt):
            body = json.dumps({"model": open("model.txt").read(), "messages": [{"role": "user", "content": prompt}]})
            headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
            url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
            request = urllib.request.Request(url, body.encode(), headers)
            return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]

        if __name__ == "__main__":
            print(answer(input()))
    """
    project.write("agent.py", agent)
    project.write("model.txt", "gpt-4o")
    assert "Write it as module:function" in project.agentbench("init", "--agent=agent").output
    project.write("conftest.py", "import only_in_the_projects_environment")
    printed = project.agentbench("init", "--agent=agent:answer").output.splitlines()[-1]
    assert project.pytest(*shlex.split(printed)[1:], "--trials=1").code == 0
    (project.root / "conftest.py").unlink()
    project.agentbench("init", "suites/second", "--command=python3 agent.py")
    run = project.pytest("suites", "--trials=1")
    assert (run.code, [cell["status"] for cell in run.cells], run.report["synthetic"]) == (
        0,
        ["passed"] * 2,
        True,
    ), run

    suite = project.root / "suites/first/suite.yaml"
    suite.write_text(suite.read_text().replace(', id: "*"', ""))
    assert "make it the 'id' of the arm's model" in project.pytest("suites/first", "--trials=1").output
    project.write("requirements.txt", "")
    project.agentbench("init", "suites/third", "--agent=agent:answer")
    assert "pip install -r requirements.txt" in (project.root / "suites/third/suite.yaml").read_text()
