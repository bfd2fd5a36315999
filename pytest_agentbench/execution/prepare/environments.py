"""Builds an `environment`, and says what a jail needs to use it."""

from __future__ import annotations

import json
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_agentbench.errors import UserError, suggest
from pytest_agentbench.execution.prepare.builds import DONE, BuildJail, cached_build, run_steps
from pytest_agentbench.execution.prepare.registries import Registries
from pytest_agentbench.execution.prepare.version_files import keep_version_files, version_files
from pytest_agentbench.jails.layers import OWN_ROOT, Layer
from pytest_agentbench.jails.protocol import HOME, WORKSPACE, JailSpec
from pytest_agentbench.jails.proxy import AllowListProxy
from pytest_agentbench.jails.services import shell_text
from pytest_agentbench.llm.json_values import as_object, as_text, load
from pytest_agentbench.redaction import Redactor
from pytest_agentbench.store import trees
from pytest_agentbench.store.hashing import digest, path_hash
from pytest_agentbench.store.records import Inventory
from pytest_agentbench.suite.environments import MANIFESTS, EnvironmentSpec, pyproject_of
from pytest_agentbench.text import clip, listed

_TOOLS = "/agentbench.tools"
_FROM_PYPI = "python3 -m venv ~/{0} && ~/{0}/bin/pip install -q {0} && ln -s ~/{0}/bin/{0} ~/bin"
_INSTALLERS = {
    **dict.fromkeys(("uv", "poetry", "pipenv", "pdm"), _FROM_PYPI),
    **dict.fromkeys(("pnpm", "yarn"), 'npm install --global --silent --prefix "$HOME" {0}'),
}
"""How a build gets each installer that it names and its jail lacks."""
_VARIABLES = {
    **dict.fromkeys(("NO_PROXY", "no_proxy"), ""),  # A registry may be on the host's loopback.
    **dict.fromkeys(
        ("POETRY_VIRTUALENVS_IN_PROJECT", "PIPENV_VENV_IN_PROJECT", "UV_COMPILE_BYTECODE"), "true"
    ),
    **dict.fromkeys(("npm_config_audit", "npm_config_fund", "npm_config_update_notifier"), "false"),
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "UV_LINK_MODE": "copy",
    "UV_PYTHON_DOWNLOADS": "never",
}
_READ_BY_INSTALLERS = (
    ".python-version",
    "uv.toml",
    "patches",
    ".yarn/patches",
    ".yarnrc*",
    "pnpm-workspace.yaml",
)
"""These are inputs of every build, since one that went unseen would let a broken change pass."""
_DOCUMENTS = ("README*", "LICEN[CS]E*", "CHANGELOG*")
_INCLUDED = re.compile(r"^(?:-[rc]|--requirement|--constraint)[ =]*(\S+)", re.MULTILINE)
_LEAST_LIMITS = {"memory": 8 * 2**30, "disk": 50 * 2**30, "files": 2_000_000, "processes": 2048}
_NODE_PACKAGE = re.compile(r"(?:^|/)node_modules/((?:@[^/]+/)?[^/]+)/package\.json$")


@dataclass(frozen=True)
class BuiltEnvironment:
    """The kept folders of a build."""

    layers: Mapping[str, Layer]
    path: Sequence[str]
    mounts: Mapping[str, Path]
    """The host's Node.js, if it lies where no jail would show it."""
    packages: Inventory
    hash: str
    """Of its keys, its inputs and the versions that it installed."""

    def added_to(self, spec: JailSpec) -> JailSpec:
        """Returns the spec of a jail that has this environment, and none of the packages beside our own."""
        return replace(
            spec,
            layers={**spec.layers, **self.layers},
            mounts={**self.mounts, **spec.mounts},
            path=[*self.path, *spec.path],
            shows_packages=False,
        )


def build_environment(
    spec: EnvironmentSpec,
    source: Path | None,
    jail: BuildJail,
    owner: str,
    place: str = WORKSPACE,
    copy: Callable[[Path], object] | None = None,
) -> BuiltEnvironment:
    """Builds it in a copy of `source` at `place`, unless the cache has it. Raises `UserError` if that fails.

    `owner` is for messages, such as "task 'fix'". `copy` fills a folder with the part of `source` that a build may see.
    """
    inputs = _with_included(dict(_inputs(spec, source, owner)))
    identity = [spec.build, spec.keep, place, {name: path_hash(path) for name, path in inputs.items()}]
    title, node = f"the environment of {owner}", _own_node(spec, jail)

    def make(folder: Path) -> str:
        with tempfile.TemporaryDirectory(dir=jail.scratch, ignore_cleanup_errors=True) as scratch:
            root = trees.make_folder(Path(scratch, "copy"))
            if source:
                copy(root) if copy else trees.lay(source, root)
            for name in spec.keep:
                trees.remove(trees.make_way(root, name))
            registries, versions = Registries(source or root, inputs.values()), version_files(root, spec.keep)
            try:
                _run_build(spec, root, place, jail, registries, node, title)
            except UserError as error:
                raise UserError(registries.redactor.text(str(error))) from None
            built_at = None if jail.chosen.kind.isolated else root
            kept = [name for name in spec.keep if os.path.realpath(root / name) == str(root / name)]
            if not (kept := [name for name in kept if (root / name).is_dir()]):
                raise UserError(f"{title} left no {listed(spec.keep)}. List what it makes under 'keep'.")
            keep_version_files(root, version_files(root, spec.keep) - versions, kept)
            packages = dict(each for name in kept for each in _packages(root, name, built_at or place, title))
            layers = {name: _cleaned(root / name, registries.redactor, built_at) for name in kept}
            for name in kept:
                shutil.move(root / name, trees.make_way(folder, f"kept/{name}"))
        return json.dumps({"layers": layers, "packages": packages})

    runtime = node and [str(node), path_hash(node / "include/node/node_version.h")]
    # An arm's project may not install without one of these, though their text changes nothing.
    project = None if place == WORKSPACE else source
    beside = sorted(path.name for each in _DOCUMENTS for path in project.glob(each)) if project else []
    folder = cached_build(
        jail, [identity, runtime, beside], f"{title}: {clip(shell_text(spec.build), 200)}", make
    )
    done = json.loads((folder / DONE).read_text())
    layers = {
        f"{place}/{name}": Layer(folder / "kept" / name, size, files, place, naming_root)
        for name, (size, files, naming_root) in done["layers"].items()
    }
    path = [
        f"{at}/{name}" for at in layers for name in ("bin", ".bin") if (layers[at].source / name).is_dir()
    ]
    return BuiltEnvironment(
        layers,
        [*path, *([f"{node}/bin"] if node else [])],
        {str(node): node} if node else {},
        done["packages"],
        digest([identity, done["packages"]])[:16],
    )


def _inputs(spec: EnvironmentSpec, source: Path | None, owner: str) -> Iterator[tuple[str, Path]]:
    for pattern in spec.inputs:
        if not (source and (found := sorted(source.glob(pattern)))):
            hint = suggest(pattern, os.listdir(source) if source else ())
            fix = hint if hint.startswith("Did") else "Paths start from its fixture or project."
            raise UserError(
                f"the environment of {owner} has the input '{pattern}', which is not there. {fix}"
            )
        yield from ((path.relative_to(source).as_posix(), path) for path in found)
    if source:
        patterns = (*_READ_BY_INSTALLERS, *(() if spec.inputs else MANIFESTS))
        yield from ((str(path.relative_to(source)), path) for each in patterns for path in source.glob(each))


def _with_included(inputs: dict[str, Path]) -> dict[str, Path]:
    """Adds the files that a requirements file names with `-r` or `-c`."""
    for name in (names := list(inputs)):
        text = (
            inputs[name].read_text(errors="replace")
            if name.endswith((".txt", ".in")) and inputs[name].is_file()
            else ""
        )
        for other in _INCLUDED.findall(text):
            included = os.path.normpath(os.path.join(os.path.dirname(name), other))
            if included not in inputs and (path := inputs[name].parent / other).is_file():
                inputs[included] = path
                names.append(included)
    return inputs


def _own_node(spec: EnvironmentSpec, jail: BuildJail) -> Path | None:
    """Returns the install of a Node.js that a version manager has put outside of the system's folders."""
    needed = jail.chosen.kind.host_path() and re.search(r"\b(p?npm|yarn|node)\b", shell_text(spec.build))
    prefix = Path(found).resolve().parents[1] if needed and (found := shutil.which("node")) else Path("/usr")
    is_apart = not prefix.is_relative_to("/usr") and not Path.home().is_relative_to(prefix)
    return prefix if is_apart and prefix.name != ".local" else None


def _run_build(
    spec: EnvironmentSpec,
    root: Path,
    place: str,
    jail: BuildJail,
    registries: Registries,
    node: Path | None,
    title: str,
) -> None:
    log: list[str] = []
    mounts = {**registries.mounts, **({str(node): node} if node else {})}
    if jail.chosen.kind.host_path() and (uv := shutil.which("uv")):
        with open(uv, "rb") as program:
            mounts |= {} if program.read(2) == b"#!" else {f"{_TOOLS}/uv": Path(uv)}
    limits = {key: max(least, getattr(jail.settings, key)) for key, least in _LEAST_LIMITS.items()}
    proxy = AllowListProxy((*registries.hosts, *jail.settings.allow), log.append, through_host_proxy=True)
    inside = JailSpec(
        jail.settings.model_copy(update=limits | dict.fromkeys(("workdir", "user", "compose"))),
        root if place == WORKSPACE else trees.make_folder(root.with_name("workspace")),
        root.parent,
        mounts=mounts,
        writable={} if place == WORKSPACE else {place: root},
        hidden=jail.hidden,
        env=_VARIABLES | registries.env,
        path=[f"{HOME}/bin", _TOOLS, *([f"{node}/bin"] if node else [])],
        forwards={"proxy": proxy},
        owner=jail.scratch,
    )
    words = set(re.findall(r"(?:^|[;&|(]) *(\w+)", shell_text(spec.build), re.MULTILINE))
    installs = [
        f"command -v {name} >/dev/null || {{ {how.format(name)}; }}"
        for name, how in _INSTALLERS.items()
        if name in words
    ]

    def hint() -> str:
        refused = sorted({line.split()[1] for line in log if line.startswith("refused")})
        return f"It was refused {listed(refused)}: list what it needs under jail.allow." if refused else ""

    with jail.chosen.kind(inside) as opened:
        (inside.home / "bin").mkdir()
        for name, text in registries.home.items():
            trees.write_file(inside.home, name, opened.inside(text).encode(), 0o600)
        run_steps(opened, [*installs, spec.build], place, title, hint)


def _packages(root: Path, kept: str, built_at: Path | str, title: str) -> Iterator[tuple[str, str]]:
    """Yields what is installed, and refuses a copy of the project's own code, which would never be updated."""
    own = _plain_name(as_text(as_object(pyproject_of(root).get("project")).get("name")))
    for inner, _ in trees.walk(root / kept):
        name = f"{kept}/{inner}"
        if found := _NODE_PACKAGE.search(name):
            manifest = load(trees.read_file(root, name) or b"") or {}
            yield (
                f"package {name.partition('node_modules/')[2].rpartition('/')[0]}",
                as_text(manifest.get("version")),
            )
        elif found := re.search(r"-packages/([^/-]+)-([^/]+)\.dist-info$", name):
            origin = load(trees.read_file(root, f"{name}/direct_url.json") or b"") or {}
            is_local = "dir_info" in origin and as_text(origin.get("url")).startswith(f"file://{built_at}")
            if as_object(origin.get("dir_info")).get("editable"):
                continue
            if is_local or _plain_name(found[1]) == own:
                raise UserError(
                    f"{title} holds a copy of the project's own '{found[1]}', which would hide every change to it."
                    " Install it as editable: `pip install -e .`, or `uv sync` without --no-editable."
                )
            yield f"package {found[1]}", found[2]


def _plain_name(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def _cleaned(folder: Path, redactor: Redactor, built_at: Path | None) -> tuple[int, int, list[str]]:
    """Takes passwords and the path of an unjailed build out. Returns its size, its files, and those with that path."""
    size, files, naming_root = 0, 0, []
    for name, found in list(trees.walk(folder)):
        size, files = size + found.st_size * (not stat.S_ISDIR(found.st_mode)), files + 1
        if stat.S_ISREG(found.st_mode) and (redactor or built_at):
            content = before = (folder / name).read_bytes()
            if built_at and bytes(built_at) in content and b"\0" not in content:
                content = content.replace(bytes(built_at), OWN_ROOT)
                naming_root.append(name)
            if any(os.fsencode(secret.value) in content for secret in redactor.secrets):
                content = redactor.data(content)
            if content != before:
                trees.write_file(folder, name, content, stat.S_IMODE(found.st_mode) | stat.S_IWUSR)
    return size, files, naming_root
