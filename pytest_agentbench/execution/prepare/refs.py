"""An arm as it is at a git commit: its keys, its models and its files."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from pytest_agentbench.errors import UserError, shown_path
from pytest_agentbench.store import fingerprint, trees
from pytest_agentbench.store.file_lock import locked
from pytest_agentbench.store.git import git
from pytest_agentbench.store.hashing import digest
from pytest_agentbench.suite.arms import Arm, Checkout, Mount, extend
from pytest_agentbench.suite.models import Model
from pytest_agentbench.suite.suites import Suite, read_suite

_MAY_NAME_PATHS = ("command", "http", "env", "args", "options", "program")


def at_ref(suite: Suite, arm: Arm, scratch: Path) -> tuple[Suite, Arm]:
    """The suite gains each model that was another at that commit, under the name `MODEL:REF`."""
    if arm.ref is None:
        return suite, arm
    checkout = _check_out(suite, arm, arm.ref, scratch)
    file = checkout.place_of(suite.file)
    try:
        old = read_suite(file, arms_only=True) if file.is_file() else None
        found = (old and _keys_in(old, suite, arm.name, checkout)) or _moved(arm, checkout)
    except UserError as error:
        problem = str(error).replace(f"{shown_path(checkout.folder)}/", "")
        raise arm.place.error(
            f"arm '{arm.name}' cannot be read at '{arm.ref}', which has only committed files: {problem}"
        ) from None
    models, names = dict(suite.settings.models), {}
    for name in found.roles.values():
        then = old.settings.models.get(name) if old else None
        if then and not (name in models and _is_same(then, models[name])):
            names[name] = f"{name}:{arm.ref}"
            models[names[name]] = then.model_copy(update={"id": then.id or name})
    mounts = {
        place: mount.model_copy(update={"path": checkout.origin_of(mount.path)}) if mount.ref else mount
        for place, mount in found.mounts.items()
    }
    found = found.model_copy(
        update={
            **{key: getattr(arm, key) for key in ("name", "ref", "in_matrix", "factors")},
            **{key: _with_paths_of(checkout, getattr(found, key)) for key in _MAY_NAME_PATHS},
            "checkout": checkout,
            "mounts": mounts,
            "model": names.get(found.model or "", found.model),
            "models": {role: names.get(name, name) for role, name in found.models.items()},
        }
    )
    return replace(suite, settings=suite.settings.model_copy(update={"models": models})), found


def as_written(arm: Arm) -> Arm:
    """Returns the arm with its own paths in its commands. Those of its commit's files differ from run to run."""
    if arm.checkout is None:
        return arm
    back = Checkout(arm.checkout.folder, arm.checkout.repository)
    return arm.model_copy(update={key: _with_paths_of(back, getattr(arm, key)) for key in _MAY_NAME_PATHS})


def _check_out(suite: Suite, arm: Arm, ref: str, scratch: Path) -> Checkout:
    try:
        repository = Path(git(suite.folder, "rev-parse", "--show-toplevel").strip())
    except UserError as error:
        raise arm.place.error(
            f"arm '{arm.name}' has a ref, and this is no git repository ({error})."
        ) from None
    commit = None
    for name in (f"origin/{ref}", ref):  # A pull request's checkout has main only as a remote branch.
        with suppress(UserError):
            commit = git(
                repository, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}"
            ).strip()
    if commit is None:
        fix = "Correct it, or fetch it: CI checkouts often hold one commit only."
        raise arm.place.error(f"arm '{arm.name}' has the ref '{ref}', which git does not know. {fix}")
    top = scratch / "refs" / digest([repository, commit])[:16]
    folder = top / repository.name  # A suite at the root is named after its folder.
    with locked(top / "lock"):
        if not (folder / ".git").exists():
            trees.remove(folder)
            index = {"GIT_INDEX_FILE": str(top / "index")}
            git(repository, "read-tree", commit, env=index)
            git(repository, "checkout-index", "--all", f"--prefix={folder}/", env=index)
            (folder / ".git").mkdir(parents=True)  # The search for suites above ends here.
    return Checkout(repository, folder, commit)


def _keys_in(old: Suite, suite: Suite, name: str, checkout: Checkout) -> Arm | None:
    """An arm that extends another is that one as it was, with its own keys as they are now."""
    if name not in suite.arms:
        written, _, model = name.partition("@")
        if model and (found := _keys_in(old, suite, written, checkout)):
            return found.model_copy(update={"model": model})
        name = name.partition(":")[0]
    elif (own := suite.settings.arms.get(name)) and own.extends and own.extends in old.arms:
        return extend(old.arms[own.extends], _moved(own, checkout), name, old.place("arms", name))
    return old.arms.get(name)


def _moved(value: Any, checkout: Checkout) -> Any:
    """The same keys, with each path leading into the checkout."""
    if isinstance(value, Arm):
        place = value.place._replace(file=checkout.place_of(value.place.file))
        own = {
            key: _moved(getattr(value, key), checkout)
            for key in ("files", "mounts", "depends", "replay", "mcp", "project", "skills")
        }
        return value.model_copy(update={**own, "place": place})
    if isinstance(value, BaseModel) and not (isinstance(value, Mount) and value.ref):
        return value.model_copy(
            update={key: _moved(getattr(value, key), checkout) for key in value.model_fields_set}
        )
    if isinstance(value, dict):
        return {key: _moved(item, checkout) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(_moved(item, checkout) for item in value)
    if isinstance(value, Path) and not os.path.lexists(moved := checkout.place_of(value)):
        raise UserError("this is not in that commit.", moved)
    return checkout.place_of(value) if isinstance(value, Path) else value


def _with_paths_of(checkout: Checkout, value: Any) -> Any:
    """Makes each whole path into the working tree, as an unjailed command may have one, lead into the commit.

    A path stays if the commit lacks it, as it lacks a virtual environment.
    """

    def moved(found: re.Match[str]) -> str:
        then = checkout.place_of(Path(found[0]))
        return str(then) if then.exists() and not Path(found[0]).is_relative_to(checkout.folder) else found[0]

    if isinstance(value, str):
        return re.sub(rf"{re.escape(str(checkout.repository))}(/[^\s:;'\"]*|(?![^\s:;'\"]))", moved, value)
    if isinstance(value, BaseModel):
        return value.model_copy(update=_with_paths_of(checkout, vars(value)))
    if isinstance(value, dict):
        return {key: _with_paths_of(checkout, item) for key, item in value.items()}
    return (
        type(value)(_with_paths_of(checkout, item) for item in value)
        if type(value) in (tuple, list)
        else value
    )


def _is_same(then: Model, now: Model) -> bool:
    """In all that decides its replies. The rest, such as its key's variable, is better taken from today."""
    from pytest_agentbench.gateway.scripted.script import script_hash

    hashes = (
        fingerprint.of_model(each, "", script_hash(each.script) if each.script else None)
        for each in (then, now)
    )
    return len(set(hashes)) == 1
