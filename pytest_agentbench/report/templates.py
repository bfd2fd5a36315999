"""Renders a page with its style and scripts inside it, for `report.html` and the viewer alike."""

from __future__ import annotations

import base64
import hashlib
import json
import re
from collections.abc import Callable, Iterator
from functools import cache

import jinja2

from pytest_agentbench.analysis import figures
from pytest_agentbench.report import charts, sentences, tables, why
from pytest_agentbench.text import listed, printable

_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(.+)";\n', re.MULTILINE)


def render(template: str, *packages: str, **values: object) -> Iterator[str]:
    """The templates are in `assets/` of this package, and of `packages`."""
    return _environment(*packages).get_template(template).generate(values)


def embedded(data: object) -> str:
    """JSON that cannot end the script element that holds it."""
    return json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


@cache
def _environment(*packages: str) -> jinja2.Environment:
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(name, "assets") for name in (*packages, __package__)])
    environment = jinja2.Environment(
        loader=loader,
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    script = _joined("main.js", lambda name: loader.get_source(environment, name)[0], set())
    environment.globals.update(
        sentences=sentences,
        tables=tables,
        why=why,
        charts=charts,
        figures=figures,
        embedded=embedded,
        listed=listed,
        style=loader.get_source(environment, "page.css")[0],
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        viewer=None,
    )
    return environment


def _joined(module: str, source_of: Callable[[str], str], done: set[str]) -> str:
    """Returns a module with those that it imports before it, since a page that is one file can load none.

    They then share a scope, so no two may have the same name at their top level.
    """
    if module in done:
        return ""
    done.add(module)
    source = source_of(module)
    imported = "".join(_joined(name, source_of, done) for name in _IMPORT.findall(source))
    return imported + re.sub("^export ", "", _IMPORT.sub("", source), flags=re.MULTILINE)


def _shown(value: object) -> object:
    """Markup, which a template has marked safe, is a subclass of `str` and passes unchanged."""
    return printable(value) if type(value) is str else value
