"""Renders a page with its style and scripts inside it, for `report.html` and the viewer alike."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Iterator
from functools import cache

import jinja2

from pytest_agentbench.report import figures
from pytest_agentbench.report.writers import charts, sentences, tables
from pytest_agentbench.text import listed, printable

_SCRIPTS = ("dom.js", "address.js", "plots.js", "transcript.js", "cells.js", "grid.js", "live.js", "main.js")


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
    script = "".join(['"use strict";\n', *(loader.get_source(environment, name)[0] for name in _SCRIPTS)])
    environment.globals.update(
        sentences=sentences,
        tables=tables,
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


def _shown(value: object) -> object:
    """Markup, which a template has marked safe, is a subclass of `str` and passes unchanged."""
    return printable(value) if type(value) is str else value
