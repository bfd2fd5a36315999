import pytest

from tests.support.project import echo_task


def write_suite(project, system="Be right."):
    project.write("bench/script.yaml", {"rules": [{"chance": 0.6, "steps": ["yes"]}]})
    arms = {"A": {"agent": "chat", "model": "m"}, "B": {"extends": "A", "system": system}}
    project.suite(
        models={"m": {"api": "scripted", "script": "script.yaml"}},
        arms=arms,
        tasks=[echo_task(f"t{number}") for number in range(4)],
        trials=3,
        gates=["B.pass_rate >= 0.99"],
    )


def timeless(value):
    if isinstance(value, dict):
        return {key: timeless(item) for key, item in value.items() if "second" not in key}
    if isinstance(value, list):
        return [
            timeless(item)
            for item in value
            if not (isinstance(item, dict) and "second" in item.get("metric", ""))
        ]
    return value


def test_three_shards_merged_are_one_run(project):
    write_suite(project)
    whole = project.pytest("--budget=3")
    shards = [project.pytest("--budget=3", f"--shard={index}/3") for index in (1, 2, 3)]
    for shard in shards:
        assert (shard.code, len(shard.cells), shard.report["spend"]["budget_usd"]) == (0, 8, 1), shard
        assert len({(cell["task"], cell["trial"]) for cell in shard.cells}) == 4
    assert project.agentbench("report", shards[0].folder).code == 10
    merged = project.agentbench(
        "merge", *(shard.folder for shard in reversed(shards)), "--out=all", into="all"
    )
    assert merged.code == whole.code == 1, merged
    assert timeless(merged.cells) == timeless(whole.cells)
    assert timeless(merged.report["suites"]) == timeless(whole.report["suites"])
    assert merged.report["spend"] == whole.report["spend"]
    for cell in ("t0[A-1]", "t3[B-3]"):
        assert "Say it." in project.agentbench("show", "all", cell, "--full").output
    assert len(project.pytest("--resume", "--trials=4", into="all").cells) == 32


@pytest.mark.parametrize(
    ("first", "second", "said"),
    [
        ([], [], "would count twice"),
        (["--shard=1/3"], ["--shard=3/3"], "these shards are missing: 2/3"),
        (["--shard=1/2"], ["--shard=2/2", "changed"], "on arm 'B' (system)"),
        (["--shard=1/2", "--trials=2"], ["--shard=2/2"], "a shard of other tasks, arms or trials"),
        (["--shard=1/2"], None, "the same run"),
    ],
)
def test_merge_refuses_runs_that_do_not_fit(project, first, second, said):
    write_suite(project)
    one = project.pytest("--trials=1", *first)
    write_suite(project, "Be wrong." if "changed" in (second or ()) else "Be right.")
    two = one if second is None else project.pytest("--trials=1", *second[:1])
    run = project.agentbench("merge", one.folder, two.folder, "--out=all")
    assert (run.code, said in run.output, (project.root / "all").exists()) == (4, True, False), run
