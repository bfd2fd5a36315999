"""Agents made with real frameworks, from `init` to the workflow's gate. They install from the real registries."""

import json
import os
import subprocess

import pytest
import yaml

from tests.support.needs import need_program, thorough
from tests.support.workflow import Runner, layered_venv

LANGGRAPH = {
    "helpdesk/__init__.py": "",
    "helpdesk/agent.py": '''
        from pathlib import Path

        from humanize import ordinal
        from langchain_openai import ChatOpenAI
        from langgraph.prebuilt import create_react_agent

        def lookup_order(order_id: int) -> str:
            """Says where an order is."""
            from humanize import metric
            return f"{ordinal(order_id)} in line, {metric(1500, 'm')} away"

        graph = create_react_agent(
            ChatOpenAI(model="gpt-4o-mini"), [lookup_order], prompt=Path("prompts/system.md").read_text()
        )

        def answer(question):
            return graph.invoke({"messages": [("user", question)]})["messages"][-1].content
    ''',
}
VERCEL = {
    "main.mjs": """
        import { readFileSync } from "node:fs";
        import { openai } from "@ai-sdk/openai";
        import { generateText, stepCountIs, tool } from "ai";
        import { z } from "zod";

        const execute = async () => (await import("change-case")).kebabCase("1.50 km away");
        const { text, steps } = await generateText({
          model: openai("gpt-4o-mini"),
          system: readFileSync("prompts/system.md", "utf8"),
          prompt: readFileSync(0, "utf8"),
          tools: { lookup_order: tool({ inputSchema: z.object({ order_id: z.number() }), execute }) },
          stopWhen: stepCountIs(3),
        });
        console.log(text);
    """,
}
SCRIPT = """
def reply(talk):
    if "order" not in talk.prompt:
        return "Hello."
    return talk.messages[-1].text if talk.step else {"call": "lookup_order", "arguments": {"order_id": 7}}
"""


def lock_python(project, version):
    project.write("requirements.txt", f"langgraph\nlangchain-openai\nhumanize=={version}\n")


def lock_node(project, version):
    needs = {"ai": "^5", "@ai-sdk/openai": "^2", "zod": "^4", "change-case": version}
    project.write("package.json", json.dumps({"name": "helpdesk", "dependencies": needs}))
    subprocess.run(["npm", "install", "--silent", "--package-lock-only"], cwd=project.root, check=True)


@thorough
@pytest.mark.parametrize(
    ("files", "option", "lock", "versions", "lock_file"),
    [
        (
            LANGGRAPH,
            "--agent=helpdesk.agent:answer",
            lock_python,
            ("4.9.0", "4.10.0", "4.0.0"),
            "requirements.txt",
        ),
        (VERCEL, "--command=node main.mjs", lock_node, ("5.4.3", "5.4.4", "4.1.2"), "package-lock.json"),
    ],
    ids=["langgraph", "vercel"],
)
def test_an_unchanged_agent_is_gated_on_its_lock_file(project, files, option, lock, versions, lock_file):
    need_program("npm")
    project.env |= {
        name: value for name, value in os.environ.items() if "CERT" in name or "_PROXY" in name.upper()
    }
    for name, text in {**files, "prompts/system.md": "Be kind."}.items():
        project.write(name, text)
    first, harmless, breaking = versions
    lock(project, first)
    assert project.agentbench("init", option).code == 0
    run = project.pytest("suites/first", "--jobs=2")
    assert (run.code, run.report["synthetic"], all(cell["requests"] for cell in run.cells)) == (
        0,
        True,
        True,
    ), run

    keys = yaml.safe_load((project.root / "suites/first/suite.yaml").read_text())
    keys["models"]["stand-in"]["script"] = "script.py"
    checks = [{"calls": {"lookup_order": {"order_id": 7}}}, {"answer": {"matches": "km.away"}}]
    keys["tasks"].append({"id": "order", "prompt": "Where is order 7?", "checks": checks})
    project.suite("suites/first", **keys, max_trials=3)
    project.write("suites/first/script.py", SCRIPT)
    layered_venv(project.home / "venv")
    (runner := Runner(project, project.home / "venv")).start()
    base = runner("push")
    assert (base.code, set(base.endings.values())) == (0, {"passed"}), base
    sound = runner.pull_request(lambda: lock(project, harmless))
    assert (sound.code, sound.output.count("building the environment")) == (0, 1), sound
    broken = runner.pull_request(lambda: lock(project, breaking))
    said = " ".join(broken.output.split())
    assert (broken.code, "prod broke 1 task: order" in said, f"file {lock_file}" in said) == (
        1,
        True,
        True,
    ), broken
