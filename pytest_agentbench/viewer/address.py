"""The port and the secret of a folder's viewer. They stay the same from start to start, so that links keep working."""

from __future__ import annotations

import base64
import hmac
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from pytest_agentbench.suite.cache import cache_folder

_PORTS = range(20_000, 30_000)
"""Below those that the system hands out by itself."""


def address_of(root: Path) -> tuple[int, str]:
    digest = hmac.digest(_key(), os.fsencode(root.resolve()), "sha256")
    return _PORTS[int.from_bytes(digest[:4]) % len(_PORTS)], base64.urlsafe_b64encode(digest[4:22]).decode()


def _key() -> bytes:
    """Returns the user's own key, which the first call makes. Only its owner can read the file."""
    path = cache_folder() / "viewer-key"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft, suppress(FileExistsError):
            draft.write(secrets.token_bytes(32))
            os.link(draft.name, path)
    return path.read_bytes()
