"""Prints, one a line, all that a program can rely on in whichever version of the package it imports."""

import argparse
import importlib
import inspect
import keyword
import re
import sys
import typing
from functools import cached_property

import pytest_agentbench
from pytest_agentbench import cli
from pytest_agentbench.plugin import builtin, fixtures, hookspecs
from pytest_agentbench.plugin.options import OPTIONS
from pytest_agentbench.suite.schema import schemas

NAMES = sys.argv[1:] or dir(pytest_agentbench)
"""Any other type is known by the attributes that lead to it, since its name may change."""
NEVER_CONSTRUCTED = {"AgentHandle", "Cell", "Ledger", "ModelClient"}
"""Users are handed these."""


def is_ours(value):
    return getattr(value, "__module__", "").startswith("pytest_agentbench")


def hints_of(value):
    try:
        return typing.get_type_hints(value)
    except NameError:
        return {}


def classes_in(hint):
    if inspect.isclass(hint) and is_ours(hint):
        yield hint
    for inner in typing.get_args(hint):
        yield from classes_in(inner)


def parameters(path, function):
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind is each.POSITIONAL_OR_KEYWORD:
            yield f"{path}(argument {position})", each.name
        if each.name not in ("self", "cls"):
            yield f"{path}({each.name}=)", "required" if each.default is each.empty else "optional"


def members(kind):
    """Each public attribute, with its type where that is stated."""
    found = {}
    for base in filter(is_ours, reversed(kind.__mro__)):
        if (start := vars(base).get("__init__")) and inspect.unwrap(start).__code__.co_filename[0] != "<":
            found |= dict.fromkeys(re.findall(r"self\.(\w+)(?=[^(.\n]* = )", inspect.getsource(start)))
        for name, value in dict(vars(base)).items():
            getter = value.fget if isinstance(value, property) else getattr(value, "func", None)
            found[name] = (
                hints_of(getter).get("return") if isinstance(value, property | cached_property) else None
            )
    found |= hints_of(kind)
    return {name: hint for name, hint in found.items() if not name.startswith(("_", "model_"))}


def attributes(path, kind, trail=()):
    for name, hint in members(kind).items():
        yield f"{path}.{name}", ""
        if inspect.isroutine(method := getattr(kind, name, None)) and is_ours(method) and callable(method):
            yield from parameters(f"{path}.{name}", method)
        for inner in classes_in(hint):
            if inner not in trail and inner.__name__ not in NAMES:
                yield from attributes(f"{path}.{name}", inner, (*trail, kind))


def keys(path, schema, definitions):
    schema = definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    for value in (*schema.get("enum", ()), *filter(None, [schema.get("const")])):
        yield f"{path}: {value}", ""
    for name, inner in schema.get("properties", {}).items():
        yield f"{path}.{name}", ""
        yield from keys(f"{path}.{name}", inner, definitions)
    inside = [
        schema.get("items"),
        schema.get("additionalProperties"),
        *schema.get("patternProperties", {}).values(),
    ]
    for inner in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *inside):
        if isinstance(inner, dict):
            yield from keys(path, inner, definitions)


def surface():
    for name in NAMES:
        public = getattr(pytest_agentbench, name)
        yield name, ""
        if inspect.isclass(public):
            yield from attributes(name, public)
        if name not in NEVER_CONSTRUCTED and (inspect.isfunction(public) or is_ours(public.__init__)):
            yield from parameters(name, public)
    for module, kind in ((fixtures, "FixtureFunctionDefinition"), (hookspecs, "function")):
        for name, value in vars(module).items():
            if type(value).__name__ == kind and is_ours(value) and not name.startswith("_"):
                yield f"pytest {name}", ""
    for hook in ("agents", "checks", "jails", "formats"):
        yield from ((f"{hook}: {name}", "") for name in getattr(builtin, f"pytest_agentbench_{hook}")())
    yield from ((f"pytest --{name}", "") for name in OPTIONS)
    for name in cli.COMMANDS:
        parser = argparse.ArgumentParser()
        importlib.import_module(f"{cli.__name__}.{name}{'_' * keyword.iskeyword(name)}").add_arguments(parser)
        yield from (
            (f"agentbench {name} {flag}", "") for flag in re.findall(r"--[\w-]+", parser.format_usage())
        )
    kinds = builtin.pytest_agentbench_checks(), builtin.pytest_agentbench_formats()
    for file, schema in schemas(*kinds[: schemas.__code__.co_argcount]).items():
        yield from keys(file, schema, schema.get("$defs", {}))


if __name__ == "__main__":
    for line in dict(surface()).items():
        print(*line, sep="\t")
