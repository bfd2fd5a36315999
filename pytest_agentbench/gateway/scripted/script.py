"""Loads a script, and picks its step for a conversation."""

from __future__ import annotations

import asyncio
import glob
import importlib.util
import sys
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

from pytest_agentbench.errors import UserError
from pytest_agentbench.gateway.scripted import shell
from pytest_agentbench.gateway.scripted.conversation import ScriptedConversation
from pytest_agentbench.gateway.scripted.steps import LAST_WORD, Limits, Rule, Rules, ScriptStep
from pytest_agentbench.store.hashing import digest, tree_hash
from pytest_agentbench.suite.parsing import parse
from pytest_agentbench.suite.recordings import read_recording
from pytest_agentbench.suite.yamlfile import read_yaml
from pytest_agentbench.text import slug

FIXED_SENTENCE = "This is a scripted reply."

ReplyFunction = Callable[[ScriptedConversation], object]


class Script(ABC):
    def __init__(self, path: Path) -> None:
        self.path = path
        self.limits = Limits()
        self._recordings: dict[Path, dict[str, list[str]]] = {}

    async def step(self, conversation: ScriptedConversation) -> ScriptStep:
        """The next step, boiled down to text and at most one call of a tool that the client has."""
        step = await self._choose(conversation)
        if step.replay is not None:
            step = step.model_copy(update={"say": self._recorded(step.replay, conversation)})
        command = step.shell
        if step.lay is not None:
            command = shell.laying(self.path.parent / step.lay.replace("{task}", conversation.task))
        if command is None and step.call is None:
            command = shell.submitting(conversation, step.say or "")
        if command is None:
            return step
        if (call := shell.call_for(conversation, command)) is None:
            raise UserError("the script runs a command, but the request offers no shell tool.", self.path)
        return step.model_copy(update={"call": call[0], "arguments": call[1]})

    def content(self) -> list[object]:
        """All that is known to decide its replies."""
        return [self.path.read_bytes(), *self._recordings.values()]

    @abstractmethod
    async def _choose(self, conversation: ScriptedConversation) -> ScriptStep: ...

    def _recording(self, path: Path) -> dict[str, list[str]]:
        if path not in self._recordings:
            self._recordings[path] = read_recording(path)
        return self._recordings[path]

    def _recorded(self, path: Path, conversation: ScriptedConversation) -> str:
        answers = self._recording(path).get(conversation.task)
        if not answers:
            raise UserError(f"no row has the task_id '{conversation.task}'. Add one.", path)
        return answers[(conversation.trial - 1 + conversation.repeat) % len(answers)]


class RuleScript(Script):
    def __init__(self, path: Path, rules: tuple[Rule, ...]) -> None:
        super().__init__(path)
        self._rules = rules
        for step in (step for rule in rules for step in rule.steps):
            if step.replay is not None:
                self._recording(step.replay)
            if step.lay is not None and "{task}" not in step.lay:
                shell.laying(path.parent / step.lay)

    def content(self) -> list[object]:
        patterns = {
            glob.escape(step.lay).replace("{task}", "*")
            for rule in self._rules
            for step in rule.steps
            if step.lay
        }
        names = sorted(
            {name for pattern in patterns for name in glob.glob(pattern, root_dir=self.path.parent)}
        )
        folders = (self.path.parent / name for name in names)
        return [
            *super().content(),
            *(tree_hash(folder, shell.is_not_laid) for folder in folders if folder.is_dir()),
        ]

    async def _choose(self, conversation: ScriptedConversation) -> ScriptStep:
        rule = next(
            (rule for place, rule in enumerate(self._rules) if rule.matches(conversation, place)), None
        )
        if rule is None:
            return ScriptStep(say=FIXED_SENTENCE)
        # A plain chat has no tools, and neither has a program's side request for a title.
        has_shell = shell.call_for(conversation, "") is not None
        steps = [step for step in rule.steps if has_shell or not step.needs_shell]
        return steps[conversation.step] if conversation.step < len(steps) else ScriptStep(say=LAST_WORD)


class FunctionScript(Script):
    def __init__(self, path: Path, reply: ReplyFunction) -> None:
        super().__init__(path)
        self._reply = reply

    async def _choose(self, conversation: ScriptedConversation) -> ScriptStep:
        # The function may sleep, and other cells' streams share this thread.
        return await asyncio.to_thread(self._call, conversation)

    def _call(self, conversation: ScriptedConversation) -> ScriptStep:
        try:
            result = self._reply(conversation)
        except (Exception, SystemExit) as error:
            raise _script_error(error, self.path) from None
        if isinstance(result, ScriptStep):
            return result
        if not isinstance(result, str | dict):
            raise UserError(f"reply() returned {type(result).__name__}. Return text or a step.", self.path)
        return parse(ScriptStep, {"say": result} if isinstance(result, str) else result, self.path)


def load_script(path: Path | None) -> Script:
    if path is None:
        return RuleScript(Path(), ())
    if path.suffix == ".py":
        reply = _import_reply(path)
        script: Script = FunctionScript(path, reply)
        script.limits = parse(
            Limits, sys.modules[_module_name(path)].__dict__.get("PROVIDER_LIMITS", {}), path
        )
    else:
        written = parse(Rules, read_yaml(path), path)
        script = RuleScript(path, written.rules)
        script.limits = written.limits
    return script


def _module_name(path: Path) -> str:
    return f"agentbench_script_{slug(str(path)).replace('.', '_')}"


def _import_reply(path: Path) -> ReplyFunction:
    name = _module_name(path)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        # Compiled here so that no __pycache__ appears in the suite's folder.
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise _script_error(error, path) from None
    reply: ReplyFunction | None = getattr(module, "reply", None)
    if not callable(reply):
        raise UserError("a Python script needs a function reply(conversation). Define it.", path)
    return reply


def _script_error(error: BaseException, path: Path) -> UserError:
    lines = [
        frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
    ]
    line = lines[-1] if lines else getattr(error, "lineno", None)
    return UserError(f"the script raised {type(error).__name__}: {error}. Correct it.", path, line)


def script_hash(path: Path) -> str:
    """Of the script and all that it reads. Raises `UserError` for a bad one."""
    return digest(load_script(path).content())
