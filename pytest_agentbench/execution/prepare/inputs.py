"""What an arm can read besides what its keys name. `--reuse` takes it for unchanged only if none of that has changed.

A jail bounds it: an image shows nothing of this machine, and bubblewrap shows its programs and Python's packages.
With no jail, it is the whole project too.
"""

from __future__ import annotations

import hashlib
import os
import re
import shlex
import site
import stat
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from pytest_agentbench.agents.protocol import Agent, Install
from pytest_agentbench.execution.prepare.project_files import project_files
from pytest_agentbench.jails.inbound import loopback_port
from pytest_agentbench.jails.protocol import Jail
from pytest_agentbench.store.fingerprint import HARNESS_CODE, IGNORED_FILES, PROJECT_FILES
from pytest_agentbench.store.hashing import digest
from pytest_agentbench.store.opened_files import hash_now
from pytest_agentbench.store.records import Inventory
from pytest_agentbench.store.source_files import files_in, own_code_behind
from pytest_agentbench.suite.arms import Arm
from pytest_agentbench.suite.jail import REGISTRIES
from pytest_agentbench.suite.tasks import Task

_ENDS = 2**16
_SYSTEM_PACKAGES = (Path("/var/lib/dpkg/status"), Path("/lib/apk/db/installed"))
_VARIABLE = re.compile(rb"""["']([A-Z][A-Z0-9_]{2,})["']""")
_NO_SETTING = re.compile(
    r"PATH|HOME|PWD|USER|TERM|TMPDIR|(PYTEST|GITHUB|RUNNER)_.*|.*(KEY|TOKEN|SECRET|PASSWORD)"
)


def inventories(
    arm: Arm,
    agent: type[Agent],
    install: Install,
    jails: Collection[type[Jail]],
    find_repository: Callable[[], Path | None],
    not_of_project: Collection[Path],
) -> dict[str, Inventory]:
    """Returns an inventory for each kind of input that the arm has."""
    found: dict[str, Inventory] = {HARNESS_CODE: {f"our code for {arm.kind}": own_code_behind(agent)}}
    if not agent.runs_programs or (arm.http and not arm.http.start):
        return found
    on_host = agent.runs_on_host and not arm.http
    paths = (
        [os.environ.get("PATH", "")]
        if on_host
        else sorted(filter(None, (jail.host_path() for jail in jails)))
    )
    if not paths:
        return found
    programs = dict(_programs(":".join([arm.env.get("PATH", ""), *paths])))
    packages = dict(_packages(tuple(sys.path if on_host else _site_folders())))
    if install.version or install.content:
        programs[f"program {arm.kind}"] = digest([install.version, install.content])[:16]
    if on_host or not all(jail.isolated for jail in jails):
        repository = find_repository()
        project = arm.checkout.folder if arm.checkout else repository or arm.root
        modules = {name: path for name, path in install.depends.items() if not path.is_relative_to(project)}
        packages |= {f"file {name}": hash_now(path) for name, path in modules.items()}
        named = {
            name: path
            for name, path in _named_files(arm).items()
            if not (repository and path.is_relative_to(project))
        }
        programs |= {f"file {name}": hash_now(path) for name, path in named.items()}
        found["variables"] = _variables(install.depends.values()) if on_host else {}
        if repository:
            files = project_files(arm, repository, not_of_project)
            found[PROJECT_FILES], found[IGNORED_FILES] = (
                {f"file {name}": file_hash(files.folder / name) for name in names}
                for names in (files.own, files.ignored)
            )
    return found | {"programs": programs, "packages": packages}


def services(arm: Arm, agent: type[Agent], tasks: Sequence[Task]) -> tuple[str, ...]:
    """Returns the hosts that the arm can reach and that we do not start. Package registries are left out."""
    urls = [arm.http.url] if arm.http and not arm.http.start else []
    hosts: set[str] = set()
    for task in tasks:
        servers = {**task.mcp, **arm.mcp}.values() if "mcp" in agent.keys else ()
        started = {service.port for service in task.services if service.port}
        own = [*urls, *(server.url for server in servers if server.url and not server.in_jail)]
        hosts.update(
            urlsplit(url).netloc.rpartition("@")[2] for url in own if loopback_port(url) not in started
        )
        hosts.update(task.jail.allow if agent.runs_programs and not agent.is_offline else ())
    return tuple(sorted(host for host in hosts if not any(fnmatchcase(host, each) for each in REGISTRIES)))


def file_hash(path: Path) -> str:
    link = os.readlink(path) if path.is_symlink() else ""
    # What a link to a folder leads to is listed under its own name, or lies outside of the project.
    return digest([link, path.is_dir() or hash_now(path), os.access(path, os.X_OK)])[:12]


def _named_files(arm: Arm) -> dict[str, Path]:
    """Returns the host's files that an unjailed arm's command or search paths name."""
    command = arm.command or (arm.http and arm.http.start) or ()
    found: dict[str, Path] = {}
    with suppress(ValueError):
        words = shlex.split(command) if isinstance(command, str) else command
        found |= {
            os.path.basename(word): Path(word) for word in words if word[:1] == "/" and os.path.isfile(word)
        }
    for folder in (each for name in ("PYTHONPATH", "NODE_PATH") for each in arm.env.get(name, "").split(":")):
        if folder.startswith("/") and os.path.isdir(folder):
            found |= files_in(Path(folder), os.path.basename(folder))
    return found


def _variables(sources: Iterable[Path]) -> Inventory:
    """Returns those of the host's variables that the arm's modules name."""
    names = {
        name.decode()
        for file in sources
        if file.suffix == ".py"
        for name in _VARIABLE.findall(file.read_bytes())
    }
    return {
        f"variable {name}": digest(os.environ[name])[:12]
        for name in names & os.environ.keys()
        if not _NO_SETTING.fullmatch(name)
    }


@cache
def _programs(search_path: str) -> Mapping[str, str]:
    found = {"the system's packages": "".join(map(hash_now, _SYSTEM_PACKAGES))}
    for folder in dict.fromkeys(map(os.path.realpath, filter(os.path.isabs, search_path.split(":")))):
        for entry in _entries(folder):
            if (name := f"program {entry.name}") not in found:
                with suppress(OSError):
                    found[name] = _program_hash(
                        entry, is_systems=folder in ("/usr/bin", "/usr/sbin", "/bin", "/sbin")
                    )
    return found


def _program_hash(entry: os.DirEntry[str], *, is_systems: bool) -> str:
    """A system's package keeps a file's time, and other installers do not. A build's id is at a file's start."""
    found = entry.stat()
    if is_systems or not stat.S_ISREG(found.st_mode):
        return f"{found.st_size:x}-{int(found.st_mtime) * is_systems:x}"
    with open(entry, "rb") as file:
        start = file.read(_ENDS)
        file.seek(max(found.st_size - _ENDS, _ENDS))
        return hashlib.sha256(b"%d %d %s%s" % (found.st_size, found.st_mode, start, file.read())).hexdigest()[
            :12
        ]


@cache
def _packages(folders: tuple[str, ...]) -> Mapping[str, str]:
    found: dict[str, str] = {}
    for entry in (entry for folder in folders for entry in _entries(folder)):
        if entry.name.endswith(".dist-info"):
            name, _, version = entry.name.removesuffix(".dist-info").partition("-")
            record = Path(entry, "RECORD")
            lines = record.read_bytes().splitlines() if record.is_file() else []
            # Scripts, and the files that say how it was installed, name the place that it was installed in.
            own = [
                line
                for line in lines
                if not (b".pyc," in line or b".dist-info/" in line or b".pth," in line)
                and not line.startswith((b"../", b"__editable__"))
            ]
            found.setdefault(f"package {name}", f"{version} {hashlib.sha256(b''.join(own)).hexdigest()[:8]}")
    return found


def _site_folders() -> list[str]:
    return [
        *site.getsitepackages(),
        *(each for each in sys.path if each.endswith(("site-packages", "dist-packages"))),
    ]


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder or ".") as entries:
        yield from entries
