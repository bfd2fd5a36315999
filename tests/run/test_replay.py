import gzip
import itertools
import shutil

import pytest

from pytest_agentbench.agents.programs import PROGRAMS
from tests.agents.test_programs import MODELS, each
from tests.support.needs import ROOT, need_program
from tests.support.project import echo_task
from tests.support.runs import cells_of, transcript_of
from tests.support.upstream import KEY, KEY_VARIABLE, Upstream


def record(project, script, write_suite, *options):
    """Afterwards the provider and its key are gone."""
    with Upstream(script) as upstream:
        write_suite(upstream)
        project.env[KEY_VARIABLE] = KEY
        run = project.pytest("--budget=5", *options, into="history/recorded")
    del project.env[KEY_VARIABLE]
    return run


def test_a_run_replays_with_no_key_and_no_cost_and_a_miss_shows_the_difference(project):
    answers = itertools.cycle(["yes", "no", "maybe"])
    models = {}

    def write_suite(upstream=None, day="2031-01-01", wanted="yes", **keys):
        models.update({"m": upstream.model()} if upstream else {})
        tasks = [echo_task("a", wanted), {"id": "b", "prompt": "Go.", "checks": [{"judge": "It agrees."}]}]
        arms = {"A": {"agent": "chat", "model": "m", "system": f"Be brief.\nToday is {day}."}}
        project.suite(models=models, arms=arms, tasks=tasks, judge="m", **keys)

    def script(talk):
        return "VERDICT: PASS" if "It agrees." in talk.prompt + talk.system else next(answers)

    recorded = record(project, script, write_suite, "--trials=3")
    assert set(recorded.endings.values()) == {"passed", "check_failed"}, recorded
    archive = project.root / "recording.tar.gz"
    project.agentbench("export", recorded.folder, "--recording", "--out", archive)
    assert KEY.encode() not in recorded.everything_stored() + gzip.decompress(archive.read_bytes())

    again = project.pytest(f"--replay={archive}", "--jobs=2", into="history/replayed")
    assert (again.endings, again.report["spend"]["settled_usd"]) == (recorded.endings, 0), again
    assert (again.report["run"]["reusable"], "no fresh trials" in again.output) == (False, True)

    write_suite(day="2032-02-02")
    missed = project.pytest(f"--replay={recorded.folder}")
    assert (set(missed.endings.values()), missed.code) == ({"not_recorded"}, 10), missed
    assert "--resume" not in missed.output
    detail = cells_of(missed)["a[A-1]"].outcome.detail
    assert (
        "\n-messages.0.content: Today is 2031-01-01.\n+messages.0.content: Today is 2032-02-02.\n" in detail
    )

    write_suite(day="2032-02-02", wanted="no", replay={"ignore": r"\d{4}-\d\d-\d\d"})
    regraded = project.pytest(f"--replay={recorded.folder}", "--trials=4")
    assert {regraded.endings[f"{task}[A-4]"] for task in "ab"} == {"not_recorded"}, regraded
    said_no = [name for name in recorded.endings if transcript_of(recorded, name)[-1]["text"] == "no"]
    passing = [name for name, ending in regraded.endings.items() if ending == "passed"]
    assert (
        {name for name in said_no if name[0] == "a"} == {name for name in passing if name[0] == "a"} != set()
    )

    cleaned = project.agentbench("clean", ".", "--keep=1", "--yes")
    assert "keeping history/recorded: it is the recording of .run-" in cleaned.output
    assert (recorded.folder.exists(), again.folder.exists()) == (True, False)


def test_a_key_that_a_stream_has_in_pieces_is_recorded_without_the_key(project):
    def write_suite(upstream):
        project.suite(
            models={"m": upstream.model()}, arms={"A": {"agent": "chat", "model": "m"}}, tasks=[echo_task()]
        )

    recorded = record(project, f"It is {KEY}.", write_suite)
    (recording,) = recorded.folder.rglob("recording.jsonl")
    assert ("It is [redacted]." in recording.read_text(), KEY[-12:] in recording.read_text()) == (True, False)


@pytest.mark.parametrize(
    ("content", "message"), [(b"not a tar", "not a whole archive"), (None, "there is no recording here")]
)
def test_what_is_no_recording_is_refused(project, content, message):
    project.suite(arms={"A": {"agent": "idle"}}, tasks=[echo_task()])
    if content:
        project.write("given.tar.gz", content)
    run = project.pytest("--replay=given.tar.gz")
    assert (run.code, message in run.output) == (4, True), run


@pytest.mark.parametrize("agent", each("pi"))
def test_a_preset_replays_to_the_same_outcomes_on_another_day(project, agent):
    need_program(PROGRAMS[agent].executable)
    shutil.copytree(ROOT / "suites/starter/last-line", project.root / "bench/last-line")
    steps = [{"shell": "cat records.py"}, {"lay": "last-line/solution"}, "Fixed."]
    script = project.write(
        "bench/script.yaml", {"rules": [{"prompt": "Say it", "steps": ["no"]}, {"steps": steps}]}
    )
    models = {}

    def write_suite(upstream=None, zone="Etc/GMT+12"):
        models.update({"m": upstream.model(MODELS[agent][0], id=MODELS[agent][1])} if upstream else {})
        project.suite(
            models=models,
            arms={"A": {"agent": agent, "model": "m", "env": {"TZ": zone}}},
            tasks=[echo_task()],
        )

    recorded = record(project, script, write_suite)
    assert recorded.endings == {"last-line[A-1]": "passed", "t[A-1]": "check_failed"}, recorded
    write_suite(zone="Etc/GMT-14")
    again = project.pytest(f"--replay={recorded.folder}")
    assert again.endings == recorded.endings, "\n".join(
        cell.outcome.detail for cell in cells_of(again).values()
    )
