"""One browser agent, and three ways for a small router model to steer it."""

import json
import re

from pytest_agentbench import ModelError, ToolError, ToolLoop

ROUTE_FROM = 0.40
SELECT_FROM = 0.55
WATCH = """You watch a browser agent. Reply in JSON: {"goal_met": true or false, "cheap": 0 to 1}.
"cheap" is the chance that a cheap model would get the next action right."""
SELECT = """Pick a model for this browser mission: "first" is strong and dear, "second" is weak and cheap.
Reply in JSON: {"model": "first" or "second", "confidence": 0 to 1}."""


def browser_loop(cell):
    def act(*words):
        page = cell.run(["python", "-S", "browser.py", *words], timeout=60).stdout
        if not page.strip() or page.startswith("Error: "):
            raise ToolError(page.removeprefix("Error: ").strip() or "the browser did not answer")
        return page

    def visit(path: str) -> str:
        """Open a path of the site, such as /."""
        return act("visit", path)

    def click(label: str) -> str:
        """Click the button or link with this text."""
        return act("click", label)

    def fill(field: str, text: str) -> str:
        """Type into the field with this name."""
        return act("fill", field, text)

    def attach(field: str, file: str) -> str:
        """Choose a file in the file field with this name."""
        return act("attach", field, file)

    return ToolLoop(cell, [visit, click, fill, attach], max_turns=20)


def ask_router(cell, system, prompt, figure):
    """Its JSON, with `figure` a number from 0 to 1. A router that fails or rambles has no opinion."""
    try:
        said = cell.model("router").ask(prompt, system=system, temperature=0)
        opinion = json.loads(re.search(r"\{.*\}", said, re.S)[0])
        return opinion if 0 <= opinion[figure] <= 1 else {}
    except (ModelError, KeyError, TypeError, ValueError):
        return {}


def progress(cell, loop):
    results = [message for message in loop.messages if message.answers]
    actions = [
        f"{'failed' if each.failed else 'done'}: {each.answers.name} {each.answers.arguments}"
        for each in results
    ]
    return "\n".join([f"Mission: {cell.prompt}", *actions, f"Page:\n{results[-1].text if results else ''}"])


def alone(cell):
    return browser_loop(cell).run(cell.prompt)


def steered(cell):
    """`guarded`, and `routed` if the arm has a second model."""
    for metric in ("primary_turns", "routed_turns", "forced_retries", "fallbacks", "early_endings"):
        cell.record(metric, 0)
    loop = browser_loop(cell)
    loop.say(cell.prompt)
    while True:
        opinion = ask_router(cell, WATCH, progress(cell, loop), "cheap")
        if loop.turns and opinion.get("goal_met") is True:
            cell.count("early_endings")
            return "The router judged the goal met."
        if "second" in cell.arm.models and opinion.get("cheap", 0) >= ROUTE_FROM and routed_turn(cell, loop):
            continue
        reply = loop.propose()
        cell.count("primary_turns")
        if not loop.accept(reply):
            return reply.text


def routed_turn(cell, loop):
    """Whether the second model took the turn well. It may not end the mission."""
    try:
        reply = loop.propose("second")
    except ModelError:
        cell.count("fallbacks")
        return False
    cell.count("routed_turns")
    failed = not reply.tool_calls or any(result.failed for result in loop.accept(reply))
    cell.count("forced_retries", failed)
    return not failed


def selected(cell):
    def choose():
        opinion = ask_router(cell, SELECT, cell.prompt, "confidence")
        return (
            "second" if opinion.get("model") == "second" and opinion["confidence"] >= SELECT_FROM else "first"
        )

    choice = cell.remember("choice", choose)
    cell.label("choice", choice)
    return browser_loop(cell).run(cell.prompt, "second" if choice == "second" else "model")
