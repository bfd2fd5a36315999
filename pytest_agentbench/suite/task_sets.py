"""A suite's `task_sets`: a file that names sets of tasks, as `agentbench freeze` writes it."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import Literal

from pydantic import Field

from pytest_agentbench.errors import suggest
from pytest_agentbench.suite.fields import Name, Place, Section, Text
from pytest_agentbench.suite.parsing import line_of, parse
from pytest_agentbench.suite.tasks import Tags
from pytest_agentbench.suite.yamlfile import read_yaml

REST = "rest"
"""The tag of a task that is in no set."""


class TaskSets(Section):
    format: Literal[1] = Field(description="The version of this layout.")
    source: Text | None = Field(default=None, description="How the sets were chosen.")
    sets: dict[Name, tuple[Name, ...]] = Field(description="From a tag to the ids of its tasks.")


class _Tagged(Section):
    tags: Tags


def check_names(names: Collection[str], file: Path) -> None:
    if REST in names:
        raise Place(file).error(f"'{REST}' is the tag of tasks in no set. Give this set another name.")
    parse(_Tagged, {"tags": list(names)}, file)


def tags_by_task(file: Path, ids: Collection[str]) -> dict[str, tuple[str, ...]]:
    raw = read_yaml(file) if file.exists() else None
    if not raw:
        fix = "Run the suite without 'task_sets', then write it with `agentbench freeze RUN --out FILE`."
        raise Place(file).error(f"this file of task sets is missing or empty. {fix}")
    sets = parse(TaskSets, raw, file).sets
    check_names(sets, file)
    tags: dict[str, tuple[str, ...]] = dict.fromkeys(ids, ())
    for tag, members in sets.items():
        for index, task in enumerate(members):
            if task not in tags:
                raise Place(file, line_of(raw, "sets", tag, index)).error(
                    f"the suite has no task '{task}'. {suggest(task, ids)} Or freeze the sets again."
                )
            tags[task] += (tag,)
    return {task: found or (REST,) for task, found in tags.items()}
