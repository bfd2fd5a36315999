import contextlib
import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench.errors import UserError
from pytest_agentbench.suite.rows import read_rows

WANTED = [{"id": "a", "prompt": "one, two"}, {"id": "b", "prompt": "x"}]
OBJECTS = '{"id": "a", "prompt": "one, two"}', '{"ID ": "b", "prompt": "x"}'


def read(folder, name, content):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_rows(path, expect=("id", "prompt"))


@pytest.mark.parametrize(
    ("name", "content", "lines"),
    [
        ("plain.csv", 'id,prompt\na,"one, two"\nb,x', [2, 3]),
        ("excel.csv", "\ufeffsep=;\r\n Id ; Prompt\r\na;one, two\r\n;\r\nb;x\r\n", [3, 5]),
        ("titled.tsv", "Problems, June\n\nid\tprompt\t\na\tone, two\t\nb\tx\t\n", [4, 5]),
        ("piped.csv", "id|prompt\na|one, two\nb|x\n", [2, 3]),
        ("powershell.csv", 'id,prompt\na,"one, two"\nb,x'.encode("utf-16"), [2, 3]),
        ("lines.jsonl", "\n\n".join(OBJECTS), [1, 3]),
        ("lines.jsonl.gz", gzip.compress("\n".join(OBJECTS).encode()), [1, 2]),
        ("array.json", "[\n" + ",\n".join(OBJECTS) + "]", [2, 3]),
        ("wrapped.txt", '{"version": 1,\n"rows": [' + ",\n".join(OBJECTS) + "]}", [2, 3]),
        ("list.yaml", "rows:\n- id: a\n  prompt: one, two\n- {Id: b, prompt: x}\n", [2, 4]),
    ],
)
def test_every_form_gives_the_same_rows_with_their_lines(tmp_path, name, content, lines):
    rows = read(tmp_path, name, content)
    assert [row.values for row in rows] == WANTED
    assert [row.line for row in rows] == lines


def test_a_value_that_is_its_columns_name_is_a_row(tmp_path):
    rows = read(tmp_path, "t.csv", "prompt\ncat\nprompt\ndog\n")
    assert [row.values["prompt"] for row in rows] == ["cat", "prompt", "dog"]


@pytest.mark.parametrize(
    ("header", "value"),
    [("id,prompt", "Hi\nyes, sure"), ('"id","prompt"', "x\nf(a,b)"), ("id,prompt", "a\n\nb")],
)
def test_a_value_may_span_lines(tmp_path, header, value):
    assert [row.values["prompt"] for row in read(tmp_path, "t.csv", f'{header}\n1,"{value}"\n')] == [value]


def test_the_header_that_pandas_writes_is_the_header(tmp_path):
    (tmp_path / "t.csv").write_text(",input\n0,Say red\n1,Say blue\n")
    assert read_rows(tmp_path / "t.csv") == [(2, {"input": "Say red"}), (3, {"input": "Say blue"})]


@pytest.mark.parametrize(
    ("cell", "value"),
    [('"Hi" she said', '"Hi" she said'), ('"Start', '"Start'), ('"two\nlines, ""so"""', 'two\nlines, "so"')],
)
def test_quotes_between_tabs_are_read_in_the_only_way_that_gives_a_table(tmp_path, cell, value):
    rows = read(tmp_path, "t.tsv", f"id\tprompt\na\t{cell}\nb\tx\n")
    assert [row.values["prompt"] for row in rows] == [value, "x"]


def test_a_line_separator_and_a_huge_field_stay_in_their_value(tmp_path):
    prompt = "a\u2028b" * 200_000
    assert read(tmp_path, "t.csv", f"id,prompt\n1,{prompt}\n")[0].values["prompt"] == prompt
    assert read(tmp_path, "t.jsonl", f'{{"prompt": "{prompt}"}}')[0].values["prompt"] == prompt


def test_a_single_row_that_holds_a_list_is_one_row(tmp_path):
    (row,) = read(tmp_path, "t.jsonl", '{"id": 1, "turns": [{"role": "user"}, {"role": "agent"}]}')
    assert row.values["id"] == 1


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.jsonl", '{"id": 1}\n{"id": ', r"t.jsonl:2: .*cut short"),
        ("t.jsonl", '{"id": 1}\n7', r"t.jsonl:2: a row must be an object"),
        ("t.json", "[" * 100_000, "nested too deeply"),
        ("t.jsonl", '{"id": ' + "[" * 50 + "]" * 50 + "}", "nested over"),
        ("t.csv", "id,prompt\n1,a,b\n", r"t.csv:2: this row has 3 fields"),
        ("t.csv", 'id,prompt\n1,"a\n2,b\n', r"t.csv:2: .*Close the quote"),
        ("t.csv", "id,prompt,id\n1,2,3\n", "two columns named 'id'"),
        ("t.csv", "a,Say red\nb,Say blue\n", r"t.csv:1: there is no column named 'id' or 'prompt'"),
        ("t.tsv", 'id\tprompt\na\t"Start\nb\tx\nc\tsize 5"\nd\ty\n', r"t.tsv:2: .*one row of 3 lines"),
        ("t.csv", 'id,prompt\na,"Start\nb,x\nc,size 5"\nd,y\n', r"t.csv:2: .*one row of 3 lines"),
        ("t.csv", "id,prompt\na,x\nid,prompt\nb,y\n", "t.csv:3: this line repeats the header"),
        ("t.csv", "id,prompt,\na,x,y\n", "t.csv:2: .*Name each column"),
        ("t.csv", "id2,promt\na,x\n", "t.csv:1: there is no column named 'id'"),
        ("t.csv", "```csv\nid,prompt\na,x\n```\n", "Markdown fence"),
        ("t.yaml", "just text", "no single list"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_file_names_the_place_and_the_fix(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, name, content)


@given(st.sampled_from(["t.csv", "t.json", "t.yaml"]), st.text('{}[]",;:\n\t -id1\\\x00', max_size=30))
def test_any_text_gives_rows_or_a_clear_error(tmp_path_factory, name, text):
    with contextlib.suppress(UserError):
        assert all(row.line > 0 for row in read(tmp_path_factory.getbasetemp(), name, text))
