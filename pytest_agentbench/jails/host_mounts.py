"""What a bubblewrap jail shows of the host: the system's programs and the running Python, and no more."""

from __future__ import annotations

import importlib.util
import os
import shutil
import site
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path

from pytest_agentbench.jails.masking import masks, secret_places
from pytest_agentbench.store import trees
from pytest_agentbench.store.file_lock import locked

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
_FROM_ETC = ("alternatives", "ssl/certs", "fonts", "chromium.d", "pki/ca-trust", "java-*", "R", "ld.so.cache")
_OWN_ETC = {
    "passwd": "agent:x:1000:1000:agent:/home/agent:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n",
    "group": "agent:x:1000:\nnogroup:x:65534:\n",
    "hosts": "127.0.0.1 localhost jail\n",
}
_PYTHON_PARTS = ("bin", "lib", "lib64", "include", "pyvenv.cfg")


@cache
def pytest_folder() -> Path:
    """The site-packages folder that holds pytest, which checks need inside."""
    found = importlib.util.find_spec("pytest")
    return Path(found.origin).parent.parent if found and found.origin else Path(sys.prefix)


@lru_cache(maxsize=4)
def etc(scratch: Path) -> str:
    """A copy of the few parts of /etc that programs need, made once: each mount adds to every jail's start."""
    folder = scratch / "etc"
    with locked(folder.with_suffix(".lock")):
        if not folder.exists():
            draft = Path(tempfile.mkdtemp(dir=scratch))
            for source in (path for pattern in _FROM_ETC for path in Path("/etc").glob(pattern)):
                copy = partial(shutil.copytree, symlinks=True) if source.is_dir() else shutil.copy
                with suppress(OSError):  # What the user cannot read, programs do without.
                    copy(source, draft / source.relative_to("/etc"))
            for name, text in _OWN_ETC.items():
                (draft / name).write_text(text)
            draft.rename(folder)
    return str(folder)


def arguments(mounts: Mapping[str, Path], hidden: Iterable[Path], *, with_packages: bool) -> list[str]:
    """Bubblewrap's arguments for what it shows of the host."""
    return list(_arguments(tuple(mounts.items()), tuple(hidden), with_packages))


@lru_cache(maxsize=64)
def _arguments(
    mounts: tuple[tuple[str, Path], ...], hidden: tuple[Path, ...], with_packages: bool
) -> tuple[str, ...]:
    secret = secret_places(hidden)
    links = [path for path in _SYSTEM if os.path.islink(path)]
    shown = {path: Path(path) for path in _SYSTEM if path not in links and os.path.isdir(path)}
    shown |= {str(path): path for path in _python(secret)}
    if with_packages:  # A pytest started inside loads this plugin, which may be installed in place.
        shown |= {str(path): path for path in (pytest_folder(), Path(__file__).parents[1])}
    else:  # An agent program that is installed beside us keeps its packages.
        folders = secret_places([pytest_folder(), *map(Path, site.getsitepackages())]) - secret
        secret |= {each for each in folders if not any(each.is_relative_to(path) for _, path in mounts)}
    shown |= dict(mounts)
    steps = {}
    for place, source in shown.items():
        real = Path(os.path.realpath(source))
        through = [Path(other) for other in (*shown, *links) if other != place and _under(place, other)]
        covered = any(
            real.is_relative_to(path) and path.is_relative_to(top) for path in secret for top in through
        )
        if through and place == str(source) and not covered:
            continue
        steps[place] = ["--ro-bind", str(real), place]
        for mask, is_folder in masks(place, source, secret):
            steps.setdefault(mask, ["--tmpfs", mask] if is_folder else ["--ro-bind", os.devnull, mask])
    words = [word for path in links for word in ("--symlink", os.readlink(path), path)]
    words += [word for place in sorted(steps) for word in steps[place]]
    return (
        *words,
        *(word for step in steps.values() if step[0] == "--tmpfs" for word in ("--remount-ro", step[1])),
    )


def _under(path: str, folder: str) -> bool:
    return path.startswith(folder + "/")


def _python(secret: set[Path]) -> Iterator[Path]:
    """A virtual environment's Python is a chain of links, and each one's install must be there."""
    prefixes = {Path(sys.prefix), Path(sys.base_prefix)}
    for program in trees.link_chain(Path(sys.executable))[1:]:
        prefixes.add(program.parent.parent if program.parent.name == "bin" else program)
    for prefix in prefixes - {Path("/"), Path("/usr")}:
        if prefix.name == ".local" or any(path.is_relative_to(prefix.resolve()) for path in secret):
            yield from (prefix / part for part in _PYTHON_PARTS if (prefix / part).exists())
        else:
            yield prefix
