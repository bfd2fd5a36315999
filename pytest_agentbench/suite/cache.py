"""What is fetched or built once, and kept from run to run."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

from pytest_agentbench.errors import Unavailable, shown_path
from pytest_agentbench.suite.fields import Place

_MAX_DOWNLOAD = 2**30


def cache_folder() -> Path:
    if chosen := os.environ.get("AGENTBENCH_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "agentbench"


def is_offline() -> bool:
    return bool(os.environ.get("AGENTBENCH_OFFLINE"))


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def download(url: str, sha256: str, wanted: Path | None, place: Place) -> Path:
    target = cache_folder() / "downloads" / sha256 / (Path(url.partition("?")[0]).name or "data")
    if target.is_file() and checksum(target) == sha256:
        return target
    fix = f"Download {url} to {shown_path(wanted or target)}"
    if is_offline():
        raise Unavailable(f"its dataset is not here, and AGENTBENCH_OFFLINE is set. {fix}")
    import httpx2

    draft = target.with_name(f".{os.getpid()}")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with httpx2.stream("GET", url, follow_redirects=True, timeout=15) as reply, draft.open("wb") as file:
            reply.raise_for_status()
            for chunk in reply.iter_bytes():
                if file.write(chunk) and file.tell() > _MAX_DOWNLOAD:
                    raise place.error(f"{url} is over the limit of 1 GB. Use a smaller file.")
        if (found := checksum(draft)) != sha256:
            raise place.error(f"{url} has the checksum {found}. If that file is right, correct 'sha256'.")
        return draft.replace(target)
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise Unavailable(f"its dataset could not be fetched ({cause}). {fix}") from None
    finally:
        draft.unlink(missing_ok=True)
