import inspect
import typing
from functools import cached_property

import pytest

import pytest_agentbench

NAMES = dir(pytest_agentbench)
EXPORTED = {name: getattr(pytest_agentbench, name) for name in NAMES}


def is_ours(value):
    return getattr(value, "__module__", "").startswith("pytest_agentbench")


def functions_of(public):
    """A function itself, or a class's public methods and properties."""
    if not inspect.isclass(public):
        yield public
        return
    for name in dir(public):
        member = inspect.getattr_static(public, name, None)
        function = getattr(member, "fget", None) or getattr(member, "__func__", member)
        function = member.func if isinstance(member, cached_property) else function
        if not name.startswith("_") and inspect.isfunction(function) and is_ours(function):
            yield function


def types_in(hint):
    if inspect.isclass(hint) and is_ours(hint):
        yield hint
    for inner in hint if isinstance(hint, list) else typing.get_args(hint):
        yield from types_in(inner)


@pytest.mark.parametrize("name", NAMES)
def test_it_has_a_docstring_and_so_have_its_methods(name):
    public = EXPORTED[name]
    assert public.__doc__
    assert not public.__doc__.startswith(f"{name}("), "that is the one that a dataclass makes up"
    assert [function.__name__ for function in functions_of(public) if not function.__doc__] == []


@pytest.mark.parametrize("name", NAMES)
def test_its_signatures_and_fields_use_only_exported_types(name):
    public = EXPORTED[name]
    hints = {
        f"{getattr(owner, '__name__', '')}: {key}": hint
        for owner in (public, *functions_of(public))
        for key, hint in typing.get_type_hints(owner, localns=EXPORTED).items()
        if not key.startswith("_")
    }
    hidden = {
        key: kind for key, hint in hints.items() for kind in types_in(hint) if kind not in EXPORTED.values()
    }
    assert hidden == {}
