"""Where CI gets this very version from. It is in no package index, where its name could be anyone's."""

from __future__ import annotations

import base64
import hashlib
import io
import json
import zipfile
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import urlsplit

_PACKAGE = Path(__file__).parents[1]
_FOLDER = Path(".github", "agentbench")


def install_source(extra: str | None = None) -> tuple[str, dict[Path, bytes]]:
    """What to give to pip, and the files that the project must hold for that."""
    ours = distribution("pytest-agentbench")
    origin = json.loads(ours.read_text("direct_url.json") or "{}")
    url = urlsplit(origin.get("url", ""))
    extras = f"[{extra}]" if extra else ""
    if "vcs_info" in origin and url.scheme == "https" and not url.username:
        commit = f"git+{origin['url']}@{origin['vcs_info']['commit_id']}"
        return f"pytest-agentbench{extras} @ {commit}" if extra else commit, {}
    name = f"{_PACKAGE.name}-{ours.version}"
    files = {
        path.relative_to(_PACKAGE.parent).as_posix(): path.read_bytes()
        for path in sorted(_PACKAGE.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    for part in ("METADATA", "WHEEL", "entry_points.txt", "licenses/LICENSE"):
        files[f"{name}.dist-info/{part}"] = (ours.read_text(part) or "").encode()
    record = [f"{path},sha256={_digest(content)},{len(content)}" for path, content in files.items()]
    files[f"{name}.dist-info/RECORD"] = "\n".join([*record, f"{name}.dist-info/RECORD,,\n"]).encode()
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as wheel:
        for path, content in files.items():
            wheel.writestr(zipfile.ZipInfo(path), content, zipfile.ZIP_DEFLATED)
    target = _FOLDER / f"{name}-py3-none-any.whl"
    return f"./{target.as_posix()}{extras}", {target: packed.getvalue()}


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
