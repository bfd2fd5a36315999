"""The `sitecustomize` of each Python that a check starts. It keeps the packages under test from being taken from an
installed copy, and under a `tests` check has pytest load `forgery.py`.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PACKAGES = os.environ.get("AGENTBENCH_PACKAGES", "").split()
ROOTS = os.environ.get("AGENTBENCH_ROOTS", "").split(":")


def is_other_copy(origin: str) -> bool:
    if os.path.isfile(origin) and os.path.getmtime(origin) >= os.path.getmtime(__file__):
        return False  # The check has installed it itself.
    own = (*ROOTS, os.environ.get("AGENTBENCH_VALIDATION", ""), os.environ.get("TMPDIR", ""))
    return "-packages/" in origin or not any(origin.startswith(f"{folder}/") for folder in own if folder)


class PackagesUnderTest:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        if name not in PACKAGES:
            return None
        finders = [
            each for each in sys.meta_path if each is not PackagesUnderTest and hasattr(each, "find_spec")
        ]
        usual = next(filter(None, (each.find_spec(name, path, target) for each in finders)), None)
        if usual and usual.origin and is_other_copy(os.path.abspath(usual.origin)):
            usual = PathFinder.find_spec(name, ROOTS)
            if usual is None:
                raise ModuleNotFoundError(f"No module named {name!r} in the workspace", name=name)
        return usual


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, PackagesUnderTest)
    plugins = os.environ.get("PYTEST_PLUGINS", "")
    if (
        "AGENTBENCH_NOTES" in os.environ
        and "PYTEST_CURRENT_TEST" not in os.environ
        and "_forgery" not in plugins
    ):
        os.environ["PYTEST_PLUGINS"] = f"agentbench_forgery,{plugins}".rstrip(",")
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    if (hidden := PathFinder.find_spec(__name__, others)) and hidden.origin:
        with open(hidden.origin, "rb") as file:
            exec(
                compile(file.read(), hidden.origin, "exec"), {"__name__": __name__, "__file__": hidden.origin}
            )
