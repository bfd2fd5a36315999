"""What sets one arm apart from another, in a user's words."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from pytest_agentbench.store import fingerprint
from pytest_agentbench.store.records import ArmInfo, Inventory, ModelInfo

_WORDS = {
    "system": "system prompt",
    "python": "function",
    "env": "variables",
    "content": "code or data",
    "mounts": "mounted files",
}


@dataclass(frozen=True)
class Difference:
    arm: str
    control: str
    parts: tuple[str, ...]
    """Empty when the two are the same in all that a fingerprint sees."""


def parts_that_differ(
    arm: ArmInfo,
    control: ArmInfo,
    models: Mapping[str, ModelInfo],
    its_models: Mapping[str, ModelInfo],
    inventories: Mapping[str, Inventory],
) -> tuple[str, ...]:
    """`models` are those of the arm's run, and `its_models` of the control's."""

    def words(part: str) -> str:
        if part == "version":
            return f"program version ({control.version or 'none'} to {arm.version or 'none'})"
        if not part.startswith(("role ", "model '")):
            return _WORDS.get(part, part)
        role = part.removeprefix("role ") if part.startswith("role ") else "model"
        name = "model" if role == "model" else f"{role} model"
        names = [control.models.get(role, "none"), arm.models.get(role, "none")]
        if names[0] == names[1]:
            names = [known[names[0]].id if names[0] in known else "" for known in (its_models, models)]
        return f"{name}'s settings" if names[0] == names[1] else f"{name} ({names[0]} to {names[1]})"

    changes = fingerprint.changes(control, arm)
    if "system" in changes:  # Ours only stands in where an arm has none.
        changes -= {"built-in system prompt"}
    if control.agent != arm.agent:  # All that follows from that would only hide it.
        kept = {part for part in changes if part.startswith("role ") or part == "system"}
        return (f"agent ({control.agent} to {arm.agent})", *sorted(map(words, kept)))
    named = sorted(set(map(words, changes)), key=lambda part: (part.startswith("file "), part))
    files = [part.removeprefix("file ") for part in named if part.startswith("file ")]
    inputs: list[str] = []
    for kind in arm.inputs.keys() & control.inputs.keys():
        ours, theirs = (inventories.get(each.inputs[kind]) for each in (arm, control))
        if arm.inputs[kind] != control.inputs[kind]:
            others = (
                {kind}
                if ours is None or theirs is None
                else {name for name, _ in ours.items() ^ theirs.items()}
            )
            inputs += [
                name
                for name in others
                if not name.endswith((*(f"{mark}{file}" for file in files for mark in " /"),))
            ]
    # An edited file is the cause, and the many packages that a lock file brings are its effect.
    inputs.sort(key=lambda name: (not name.startswith("file "), name))
    named = [part for part in named if not (inputs and part in ("project", "dependencies"))] + inputs
    return (*named, *(f"perhaps the service at {host}" for host in arm.services if not named))
