"""Files as people save, paste and type them: the right value, or a message that names the cause."""

import json

import pytest

from pytest_agentbench import UserError
from pytest_agentbench.importers.tables import read_table
from pytest_agentbench.suite.formats.harbor_config import read_config
from pytest_agentbench.suite.rows import read_rows
from pytest_agentbench.suite.yamlfile import read_yaml


def test_spaced_separators_are_no_part_of_the_rows(project):
    rows = read_rows(project.write("t.csv", '\nid, prompt\na, "one, two"\n'))
    assert rows == [(3, {"id": "a", "prompt": "one, two"})]


def test_indentation_is_kept_where_the_header_has_no_spaces(project):
    (row,) = read_rows(project.write("t.csv", "task_id,completion\n1,    return 1\n"))
    assert row.values["completion"] == "    return 1"


def test_a_prompt_that_is_one_fenced_block_keeps_its_fence(project, load):
    project.write("bench/prompt.md", "```\ncode\n```\n")
    project.write("bench/rows.jsonl", "{}")
    (task,) = load({"file": "rows.jsonl", "prompt_file": "prompt.md", "checks": "none"})
    assert task.prompt == "```\ncode\n```\n"


@pytest.mark.parametrize(
    ("read", "name", "text", "message"),
    [
        (read_yaml, "t.yaml", "a: 1\nb:\xa02\nc: 3\n", r"Line 2 has U\+00A0"),
        (read_config, "task.toml", "[agent]\ntimeout_sec =\xa02\n", r"Line 2 has U\+00A0"),
        (read_rows, "t.jsonl", '{"a": 1}\n{"a":\xa02}', r"Line 2 has U\+00A0"),
        (read_rows, "t.jsonl", '// mine\n{"a": 1}', "JSON has no comments"),
        (read_rows, "t.json", '[{"a": 1},\n]', "last commas"),
        (read_yaml, "t.yaml", "\n~~~\na: 1\n~~~\n", "Markdown fence"),
        (read_rows, "t.jsonl", '{"a": "un', "cut short"),
        (read_table, "t.csv", "task,arm,passed\na,base,1\nb,\x1b[32mbase\x1b[0m,1", r"x1b.* look like one"),
    ],
)
def test_a_cause_that_is_hard_to_see_is_named(project, read, name, text, message):
    with pytest.raises(UserError, match=message):
        read(project.write(name, text))


def test_an_accent_stored_in_two_ways_is_one_name(project):
    table = read_table(project.write("t.csv", "task,arm,passed\na,caf\xe9,1\nb,cafe\u0301,0\n"))
    assert {cell.key.arm for cell in table.cells} == {"caf\xe9"}


def test_an_id_written_with_a_point_finds_its_task(project):
    row = {"task_id": 7.0, "text": "Give one.", "test_list": ["assert one() == 1"]}
    project.write("bench/mbpp.jsonl", json.dumps(row))
    project.write("bench/said.csv", "task_id,completion\n7.0,def one(): return 1\n")
    project.suite(arms={"A": {"replay": "said.csv"}}, datasets=[{"file": "mbpp.jsonl", "format": "mbpp"}])
    assert project.pytest("bench").endings == {"7[A-1]": "passed"}
