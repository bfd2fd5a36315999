"""Finds a suite's tasks: those written in it, those in folders, and those of its datasets."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice, takewhile
from pathlib import Path

from pytest_agentbench.errors import UserError, suggest
from pytest_agentbench.suite.datasets import (
    Dataset,
    DatasetSection,
    Draft,
    Format,
    Refused,
    locate,
    options_of,
    refusal,
)
from pytest_agentbench.suite.discovery import SUITE_FILE, TASK_FILE
from pytest_agentbench.suite.fields import Place, Section, overlay
from pytest_agentbench.suite.parsing import parse
from pytest_agentbench.suite.sampling import sample
from pytest_agentbench.suite.suites import MAX_CELLS, Suite
from pytest_agentbench.suite.task_sets import tags_by_task
from pytest_agentbench.suite.tasks import CheckSpec, Task
from pytest_agentbench.suite.templates import columns_in, fill, holds_answer, mark_answers
from pytest_agentbench.suite.textfile import MEGABYTE, read_text
from pytest_agentbench.suite.yamlfile import LinedDict, read_yaml
from pytest_agentbench.text import count

_MAX_PROMPT = 64 * MEGABYTE
_PROMPT_KEYS = ("prompt", "prompt_file", "turns", "steps")


@dataclass(frozen=True)
class PlacedTask:
    task: Task
    place: Place

    def clash_with(self, first: PlacedTask) -> UserError:
        return self.place.error(f"the id '{self.task.id}' is also used at {first.place}. Change one.")


class TaskLoader:
    def __init__(
        self, suite: Suite, checks: Mapping[str, type[CheckSpec]], formats: Mapping[str, Format]
    ) -> None:
        self._suite = suite
        self._checks = checks
        self._formats = formats
        self.sources: list[Path] = []
        """Datasets that were read. They hold answers, so no jail may show them."""
        self.notes: list[str] = []
        """What every report should say of how the tasks were chosen."""
        self.advice: Counter[str] = Counter()
        """What formats suggest, each for so many tasks."""
        self.base = Task(jail=suite.settings.jail, environment=suite.settings.environment)
        for file, keys in suite.defaults:
            self.base = overlay(self.base, self._written(keys, Place(file)))

    def tasks(self) -> list[PlacedTask]:
        found: dict[str, PlacedTask] = {}
        for placed in self._all():
            if first := found.get(placed.task.id):
                raise placed.clash_with(first)
            found[placed.task.id] = placed
        if sets := self._suite.settings.task_sets:
            for name, tags in tags_by_task(sets, found).items():
                found[name] = PlacedTask(_with_tags(found[name].task, Task(tags=tags)), found[name].place)
        return list(found.values())

    def parse(self, keys: object, place: Place) -> Task:
        return parse(Task, keys, place.file, place.line, checks=self._checks)

    def _all(self) -> Iterator[PlacedTask]:
        suite = self._suite
        for index, keys in enumerate(suite.settings.tasks):
            place = suite.place("tasks", index)
            yield self._complete(self._written(keys, place), place)
        for file in task_files(suite.folder):
            yield self._in_folder(file)
        for index, keys in enumerate(suite.settings.datasets):
            yield from self._of_dataset(keys, suite.place("datasets", index))

    def _written(self, keys: object, place: Place) -> Task:
        checks = keys.get("checks") if isinstance(keys, dict) else None
        for check in checks if isinstance(checks, list) else [checks]:
            if isinstance(check, dict):
                check.update(
                    {key: mark_answers(text) for key, text in check.items() if isinstance(text, str)}
                )
        return self.parse(keys, place)

    def _in_folder(self, file: Path) -> PlacedTask:
        keys, place = read_yaml(file), Place(file, 1)
        beside = {name: file.parent / name for name in ("fixture", "validation", "solution")}
        found: dict[str, object] = {name: path for name, path in beside.items() if path.is_dir()}
        if (file.parent / "Dockerfile").is_file():
            found["jail"] = {"dockerfile": "Dockerfile"}
        implied = self.parse({"id": file.parent.name, **found}, place)
        return self._complete(overlay(implied, self._written({} if keys is None else keys, place)), place)

    def _of_dataset(self, keys: object, place: Place) -> Iterator[PlacedTask]:
        if not isinstance(keys, LinedDict):
            raise place.error("a dataset is a mapping, such as {file: problems.jsonl, format: humaneval}.")
        section = parse(DatasetSection, _part(keys, DatasetSection.model_fields), place.file, place.line)
        if section.format is not None and section.format not in self._formats:
            raise place.error(f"unknown format '{section.format}'. {suggest(section.format, self._formats)}")
        own = options_of(self._formats[section.format]) if section.format else Section
        for key in keys:
            if key not in (known := [*DatasetSection.model_fields, *own.model_fields, *Task.model_fields]):
                owner = next(
                    (name for name, read in self._formats.items() if key in options_of(read).model_fields),
                    None,
                )
                raise place._replace(line=keys.lines[key]).error(
                    f"'{key}' goes with 'format: {owner}'. Remove it."
                    if owner
                    else f"unknown key '{key}'. {suggest(key, known)}"
                )
        options = parse(own, _part(keys, own.model_fields), place.file, place.line)
        templates = _part(keys, Task.model_fields.keys() - own.model_fields.keys())
        if section.limit and section.sample:
            raise place.error("this dataset has both 'limit' and 'sample'. Keep one.")
        path = locate(section, place)
        if section.format is None and path.is_dir():
            raise place.error(f"a folder of tasks needs 'format'. {suggest('', self._formats)}")
        self.sources.append(path)
        read: Format = (
            self._formats[section.format] if section.format else partial(_rows, columns_in(templates))
        )
        dataset = Dataset(
            path,
            self._suite.settings.jail.allow,
            section.exclude,
            _stated(self.base, templates),
            advice=self.advice,
            hidden=self.sources,
        )
        found = iter(read(dataset, **dict(options)))
        drafts = _drafts(found, section, path, place)
        tasks = []
        for number, draft in enumerate(drafts, 1):
            at, task = Place(draft.file, draft.line), self._drafted(draft, number, path, templates, place)
            if not dataset.excludes(task.id):
                tasks.append(self._complete(task, at, place if templates else at))
        with suppress(UserError):  # What `exclude` names may lie past the `limit`.
            rest = takewhile(lambda _: dataset.matched < set(section.exclude), found)
            for number, later in enumerate(rest if section.exclude else (), len(drafts) + 1):
                if isinstance(later, Draft):
                    dataset.excludes(self._drafted(later, number, path, templates, place).id)
        for pattern in (each for each in section.exclude if each not in dataset.matched):
            hint = suggest(pattern, [placed.task.id for placed in tasks[:5000]])
            raise place._replace(line=keys.lines["exclude"]).error(
                f"'exclude' has '{pattern}', which matches no task. {hint}"
            )
        if section.sample and section.sample < len(tasks):
            size = f"{section.sample:,} of its {len(tasks):,} tasks"
            self.notes.append(f"{path.name} gave a sample of {size}, from seed {section.seed}.")
            chosen = sample([placed.task for placed in tasks], section.sample, section.seed)
            tasks = [placed for placed in tasks if placed.task.id in chosen]
        yield from tasks

    def _drafted(self, draft: Draft, number: int, path: Path, templates: LinedDict, place: Place) -> Task:
        """Returns a format's task with the dataset's own keys laid over it."""
        at = Place(draft.file, draft.line)
        task = self.parse({"id": f"{path.name.partition('.')[0]}-{number}", **draft.keys}, at)
        if not templates:
            return task
        row_keys = fill(templates, draft.row or {}, place, at)
        try:
            filled = self.parse(row_keys, place)
        except UserError as error:
            raise UserError(f"{error} (This is for the row at {at}.)") from None
        if draft.keys and filled.model_fields_set & set(_PROMPT_KEYS):
            task = task.model_copy(update={"prompt": "", "prompt_file": None, "turns": (), "steps": ()})
        return _with_tags(task, filled)

    def _complete(self, own: Task, place: Place, written_at: Place | None = None) -> PlacedTask:
        task, blame = _with_tags(self.base, own), written_at or place
        if not task.id:
            raise blame.error("this task has no 'id'. Add one.")
        if "checks" not in task.model_fields_set:
            raise blame.error(
                f"task '{task.id}' has no checks. Add 'checks', or 'checks: none' to only measure it."
            )
        given = [key for key in _PROMPT_KEYS if str(getattr(task, key) or "").strip()]
        if task.user and (other := "turns" if task.turns else task.steps and "steps"):
            raise blame.error(f"task '{task.id}' has both 'user' and '{other}'. Keep one.")
        if task.steps and not _has_whole_steps(task):
            raise blame.error(
                f"task '{task.id}' has 'steps'. Give it jail.workdir and 'checks: [steps: mean]', and each step one"
                " 'harbor' check."
            )
        for name in (name for check in task.checks for name in check.judge_models):
            if not (name := name or self._suite.settings.judge):
                raise blame.error(
                    f"task '{task.id}' has a judge with no model. Add 'judge: MODEL' to the suite, or 'model' to it."
                )
            self._suite.model(name, blame)
        if task.user:
            self._suite.model(task.user.model, blame)
        if len(given) > 1 or not (given or task.user):
            problem = f"has both '{given[0]}' and '{given[1]}'" if given else "has no prompt"
            where = "" if blame == place else f" (from {place})"
            raise blame.error(
                f"task '{task.id}'{where} {problem}. Give one of: {', '.join(_PROMPT_KEYS)}, user."
            )
        most = task.user.max_turns if task.user else len(task.prompts)
        if late := [
            turn for check in task.checks if isinstance(turn := vars(check).get("turn"), int) and turn > most
        ]:
            raise blame.error(
                f"task '{task.id}' has a check on turn {late[0]}, and {count(most, 'turn')}. Correct 'turn'."
            )
        if task.jail.workdir and task.checks and not (task.checked_in_place or task.patch):
            raise blame.error(
                f"task '{task.id}' works in jail.workdir, which a fresh jail does not see."
                " Use a 'harbor' check, or 'patch: true'."
            )
        if task.environment and (task.jail.workdir or task.patch):
            raise blame.error(
                f"task '{task.id}' works on an image's own files, so install its dependencies in the image."
                " Give it 'environment: null'."
            )
        if task.patch and task.protect:
            raise blame.error(
                f"task '{task.id}' has 'patch', whose checks get the whole patch. Remove 'protect'."
            )
        if task.prompt_file:
            task = task.model_copy(
                update={"prompt": read_text(task.prompt_file, _MAX_PROMPT), "prompt_file": None}
            )
        if holds_answer(task.prompts) or any(holds_answer(c) for c in task.checks if not c.takes_answer):
            raise blame.error(
                "{{ answer }} is the agent's, and stands only in a 'python' check. Commands read the file"
                " $AGENTBENCH_ANSWER_FILE, and a dataset's column is {{ row.answer }}."
            )
        return PlacedTask(task, place)


def task_files(folder: Path) -> Iterator[Path]:
    """Every task.yaml below, but not inside another task or suite. pytest's `norecursedirs` do not apply."""
    with os.scandir(folder) as entries:
        below = sorted(Path(entry) for entry in entries if entry.is_dir() and not entry.name.startswith("."))
    for child in below:
        if (child / TASK_FILE).is_file():
            yield child / TASK_FILE
        elif (child / "task.yml").is_file():
            raise Place(child / "task.yml").error(f"a task's file is named {TASK_FILE}. Rename it.")
        elif not ((child / SUITE_FILE).exists() or (child / "pyvenv.cfg").exists() or child.is_symlink()):
            yield from task_files(child)


def _drafts(
    found: Iterable[Draft | Refused], section: DatasetSection, path: Path, place: Place
) -> list[Draft]:
    first = list(islice(found, min(section.limit or MAX_CELLS + 1, MAX_CELLS + 1)))
    if not first:
        raise Place(path).error(f"no task is in here. Check the path and the 'format' at {place}.")
    if len(first) > MAX_CELLS:
        raise place.error(f"this dataset has over {MAX_CELLS:,} tasks, the most of a run. Give it a 'limit'.")
    if refused := [each for each in first if isinstance(each, Refused)]:
        raise refusal(refused, len(first), section.exclude, place)
    return [each for each in first if not isinstance(each, Refused)]


def _has_whole_steps(task: Task) -> bool:
    def is_one(checks: Sequence[CheckSpec], kind: str) -> bool:
        return len(checks) == 1 and hasattr(checks[0], kind)

    own = all(is_one(step.checks, "harbor") for step in task.steps)
    return own and bool(task.jail.workdir) and is_one(task.checks, "steps")


def _stated(base: Task, templates: Mapping[str, object]) -> frozenset[str]:
    jail = templates.get("jail")
    of_jail = (*base.jail.model_fields_set, *(jail if isinstance(jail, dict) else ()))
    return frozenset((*base.model_fields_set, *templates, *(f"jail.{key}" for key in of_jail)))


def _with_tags(base: Task, top: Task) -> Task:
    task, tags = overlay(base, top), tuple(dict.fromkeys(base.tags + top.tags))
    return task if tags == task.tags else task.model_copy(update={"tags": tags})


def _part(keys: LinedDict, names: Collection[str]) -> LinedDict:
    part = LinedDict({key: value for key, value in keys.items() if key in names})
    part.line, part.lines = keys.line, keys.lines
    return part


def _rows(columns: Sequence[str], dataset: Dataset) -> Iterator[Draft]:
    from pytest_agentbench.suite.rows import read_rows

    rows = read_rows(dataset.path, expect=columns, keep_spelling=True)
    return (Draft({}, dataset.path, row.line, row.values) for row in rows)
