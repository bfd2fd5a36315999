"""What a suite's chosen tasks and arms need that this machine lacks: images and programs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from shutil import which

from pytest_agentbench.errors import Unavailable, UserError, shown_path
from pytest_agentbench.jails.choice import JailChoice
from pytest_agentbench.jails.protocol import Jail, MissingImage
from pytest_agentbench.plugin.suite_registry import SuiteEntry, SuiteRegistry
from pytest_agentbench.suite.tasks import Task
from pytest_agentbench.text import count

_SHOWN = 20


def missing_images(entry: SuiteEntry, task: Task, kind: type[Jail]) -> Sequence[MissingImage]:
    answers = [tree for tree in (task.validation, task.solution) if isinstance(tree, Path)]
    return kind.missing_images(task.jail, [entry.suite.folder, *entry.loader.sources, *answers])


def described(image: MissingImage) -> str:
    return f"build {shown_path(image.dockerfile)}" if image.dockerfile else f"pull {image.name}"


def install_advice(kind: type[Jail], programs: Sequence[str]) -> str:
    return f"{', '.join(programs)}. Install it {'system-wide' if kind.host_path() else 'in the image'}"


def lines_on_needs(entry: SuiteEntry, tasks: Sequence[Task], registry: SuiteRegistry) -> Iterator[str]:
    """For `plan`. It pulls and builds nothing, and so cannot look into an image that is not here."""
    suite, jails = entry.suite, JailChoice(registry.kinds("jails"), registry.settings.jail)
    for program in suite.settings.needs:
        if not which(program):
            yield f"{suite.name} would be skipped: it needs the program '{program}'. Install it, and put it on PATH."
    for arm in entry.arms:
        if lack := registry.agent_kind(suite, arm)(arm).missing_program():
            yield f"{suite.name} would be skipped for arm '{arm.name}': {lack}"
    alike: dict[object, list[Task]] = defaultdict(list)
    for task in tasks:
        alike[task.jail, task.needs].append(task)
    images: dict[MissingImage, None] = {}
    problems: Counter[str] = Counter()
    for group in alike.values():
        task = group[0]
        try:
            kind = jails.choose(task.jail).kind
            images |= dict.fromkeys(missing := missing_images(entry, task, kind))
            if (
                task.needs
                and not missing
                and (lacking := kind.missing_programs(kind.prepare(task.jail), task.needs))
            ):
                problems[f"would be skipped, for want of {install_advice(kind, lacking)}."] += len(group)
        except (Unavailable, UserError) as error:
            problems[f"cannot run: {error}"] += len(group)
    yield from (f"{count(number, 'task')} of {suite.name} {problem}" for problem, number in problems.items())
    if images:
        yield f"{suite.name} needs {count(len(images), 'image')}, which a run gets before its first cell:"
        yield from (f"  {described(image)}" for image in list(images)[:_SHOWN])
        yield from [f"  and {len(images) - _SHOWN:,} more"] * (len(images) > _SHOWN)
    yield from (
        f"For {count(number, 'task')} of {suite.name}: {advice}"
        for advice, number in entry.loader.advice.items()
    )
