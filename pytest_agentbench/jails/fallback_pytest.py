"""A copy of pytest alone, for images and environments that have none."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from pytest_agentbench.jails.protocol import INBOX
from pytest_agentbench.suite.cache import cache_folder

FALLBACK_PYTEST = f"{INBOX}.pytest"
PYTEST_MODULES = ("pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments")


def fallback_pytest() -> Path:
    """Returns its folder in the cache, since Docker Desktop shares few folders but the home."""
    pluggy = importlib.metadata.version("pluggy")
    folder = cache_folder() / f"pytest-{importlib.metadata.version('pytest')}-{pluggy}"
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
        draft = Path(temporary, "pytest")
        # The header of a pytest session asks pluggy for its version, which it reads from here.
        (metadata := draft / f"pluggy-{pluggy}.dist-info").mkdir(parents=True)
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: pluggy\nVersion: {pluggy}\n")
        for name in PYTEST_MODULES:
            found = importlib.util.find_spec(name)
            if found and found.origin and found.submodule_search_locations:
                shutil.copytree(Path(found.origin).parent, draft / name)
            elif found and found.origin:
                shutil.copy2(found.origin, draft)
        with suppress(OSError):  # Another worker was first.
            draft.rename(folder)
    return folder
