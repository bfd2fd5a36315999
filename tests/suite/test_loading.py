import hashlib
import http.server
import threading
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench import Draft, Unavailable, UserError
from pytest_agentbench.plugin import builtin
from pytest_agentbench.suite.loading import TaskLoader
from pytest_agentbench.suite.suites import read_suite

ARM = "arms: {A: {command: x}}\n"
TASK = "tasks: [{id: t, prompt: p, checks: none, %s}]"


@pytest.fixture
def load(tmp_path):
    def load(text, **files):
        for name, content in {"suite.yaml": text, **files}.items():
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        suite = read_suite(tmp_path / "suite.yaml")
        loader = TaskLoader(suite, builtin.pytest_agentbench_checks(), builtin.pytest_agentbench_formats())
        return suite, [placed.task for placed in loader.tasks()]

    return load


def test_yamls_surprises_are_read_as_written(load):
    suite, tasks = load(
        "arms: {no: {command: [sleep, 1.50], env: {A: on}}, on: {extends: no}}\ntasks:\n"
        "- {id: 010, prompt: yes, checks: [{answer: {equals: 42}}]}\n"
        "- {id: 1.10, prompt: 2026-01-01, checks: [{run: true}], data: {flag: true, n: 1}}"
    )
    assert list(suite.arms) == ["no", "on"]
    assert (suite.arms["on"].command, suite.arms["on"].env) == (("sleep", "1.50"), {"A": "on"})
    assert [(task.id, task.prompt) for task in tasks] == [("010", "yes"), ("1.10", "2026-01-01")]
    assert (tasks[0].checks[0].answer.equals, tasks[1].checks[0].run) == ("42", "true")
    assert repr(tasks[1].data) == "{'flag': True, 'n': 1}"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
def test_a_file_from_windows_reads_like_a_clean_one(load, encoding):
    text = ARM + "tasks:\n  - id: t\n    checks: none\n    prompt: |\n      één\n      two"
    assert load(text.replace("\n", "\r\n").encode(encoding))[1] == load(text)[1]


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("trials: 1\ntrials: 2", ":2: 'trials' is also on line 1"),
        ("Trials: 1", ":1: unknown key 'Trials'. Did you mean 'trials'"),
        ("trials: many", ":1: trials should be a valid integer"),
        ("trials: yes", ":1: trials should be a valid integer"),
        ("arms:\n\tA: 1", ":2: this is not valid YAML.*not tabs"),
        ("jail: {memory: lots}", "'lots' is not a size"),
        ("jail:\n  memroy: 1g", ":2: unknown key 'memroy'. Did you mean 'memory'"),
        ("- a list", "should be a mapping"),
        ("arms: {A: {extends: B}, B: {extends: A}}", "extend each other: A > B > A"),
        ("arms: {A: {command: x, agent: idle}}", "has both 'agent' and 'command'"),
        ("arms: {A: {}}", "does not say what runs"),
        ("arms: {A: {command: x, files: {../up: suite.yaml}}}", "leaves its folder"),
        (TASK % "protect: [../x]", "leaves its folder"),
        (TASK % "tags: [skip]", "pytest gives 'skip' a meaning"),
        (TASK % "turns: [a]", "has both 'prompt' and 'turns'"),
        ("tasks: [{id: t, prompt: p, checks: []}]", "list at least one check"),
        ("tasks: [{id: t, prompt: p, checks: [{rn: x}]}]", "unknown kind of check 'rn'. Did you mean 'run'"),
        ("tasks: [{id: t, prompt: p, checks: [{run: x, pytest: y}]}]", "are two checks"),
        ("tasks: [{id: t, prompt: p, checks: [{answer: {}}]}]", "would pass an empty answer"),
        ("tasks: [{id: t, prompt: p, checks: [{answer: {equals: ''}}]}]", "would pass an empty answer"),
        ("tasks: [{id: t, prompt: p, checks: [{python: 'assert {{ output }}'}]}]", "the only template is"),
        ("tasks: [{id: t, prompt: p, checks: [{answer: {matches: '('}}]}]", "not a regular expression"),
        ("tasks: [{id: t, prompt: p, checks: [{run: 'echo {{ answer }}'}]}]", "AGENTBENCH_ANSWER_FILE"),
        ("tasks: [{id: 1, prompt: p, checks: none}, {id: '1', prompt: p, checks: none}]", "'1' is also used"),
        ("datasets: [{file: gone.jsonl}]", ":1: .*gone.jsonl does not exist"),
        ("datasets: [{file: suite.yaml, format: humanevl}]", "Did you mean 'humaneval'"),
        pytest.param(BOMB, "aliases unfold to over 200,000", id="aliases"),
        pytest.param("a: " + "[" * 5000, "nested over 40", id="nesting"),
        pytest.param("#" * 9 * 2**20, "over the limit of 8 MB", id="size"),
    ],
)
def test_a_mistake_names_its_place_and_cause(load, text, said):
    with pytest.raises(UserError, match=f"suite.yaml.*{said}"):
        load(text)


@given(st.text("ab:-[]{}&*!|>'\"#%@`,? \n\t01<", max_size=40))
def test_any_text_is_a_suite_or_a_users_error(tmp_path_factory, text):
    file = tmp_path_factory.getbasetemp() / "fuzz" / "suite.yaml"
    file.parent.mkdir(exist_ok=True)
    file.write_text("arms:\n " + text)
    try:
        outcome = read_suite(file).file.name
    except UserError as error:
        outcome = str(error)
    assert "suite.yaml" in outcome


def test_a_rows_braces_are_not_a_template(load):
    rows = '{"name": 1, "items": "{{ 7 * 7 }} {{ answer }} {% x", "tags": ["a"]}'
    text = "datasets:\n- {file: rows.jsonl, id: '{{ row.name }}', prompt: 'Q: {{ row.items }}',"
    text += " tags: '{{ row.tags }}', checks: none}"
    (task,) = load(text, **{"rows.jsonl": rows})[1]
    assert (task.id, task.prompt, task.tags) == ("1", "Q: {{ 7 * 7 }} {{ answer }} {% x", ("a",))


def test_a_missing_column_names_the_row_and_the_template(load):
    text = "datasets:\n- file: rows.csv\n  prompt: '{{ row.question }} {{ row.questoin }}'\n  checks: none"
    with pytest.raises(
        UserError, match=r"rows.csv:2: this row has no 'questoin', which .*yaml:3 .*'question'"
    ):
        load(text, **{"rows.csv": "id,question\n1,Why?\n"})


def test_a_dataset_is_downloaded_once_and_checked(load, tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTBENCH_CACHE", str(tmp_path / ".cache"))
    monkeypatch.delenv("AGENTBENCH_OFFLINE", raising=False)
    rows = b'{"q": "Why?"}\n'
    (tmp_path / "served.jsonl").write_bytes(rows)
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/served.jsonl"
        text = "datasets: [{url: '%s', sha256: '%s', prompt: '{{ row.q }}', checks: none}]"
        with pytest.raises(UserError, match="has the checksum"):
            load(text % (url, "0" * 64))
        with pytest.raises(Unavailable, match=r"404.*Download"):
            load(text % (url + "x", "0" * 64))
        first = load(text % (url, hashlib.sha256(rows).hexdigest()))[1]
        server.shutdown()
    assert load(text % (url, hashlib.sha256(rows).hexdigest()))[1] == first
    assert [(task.id, task.prompt) for task in first] == [("served-1", "Why?")]


def test_a_bad_value_in_a_row_names_the_row(load):
    text = "datasets: [{file: rows.csv, prompt: '{{ row.q }}', tags: ['{{ row.tag }}'], checks: none}]"
    assert [task.tags for task in load(text, **{"rows.csv": "q,tag\nWhy?,\nHow?,easy\n"})[1]] == [
        (),
        ("easy",),
    ]
    with pytest.raises(UserError, match=r"cannot be a marker.*rows.csv:3"):
        load(text, **{"rows.csv": "q,tag\nWhy?,a\nHow?,two words\n"})
    with pytest.raises(UserError, match=r"rows.csv:2: this row has 3 fields"):
        load(text, **{"rows.csv": "q,tag\nWhy, then?,a\n"})


def dataset(prompt):
    return ARM + f"datasets: [{{file: rows.csv, prompt: '{prompt}', checks: none}}]"


def brackets(depth):
    return "{{ " + "(" * depth + "1" + ")" * depth + " }}"


def loops(depth):
    return "{% for a in [1] %}" * depth + "1" + "{% endfor %}" * depth


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (dataset(brackets(500)), "suite.yaml:2: this template is nested too deeply"),
        (dataset(loops(30)), "suite.yaml:2: this template is nested too deeply"),
        (dataset("{{ row.n" + "|trim" * 2000 + " }}"), "suite.yaml:2: this template is nested too deeply"),
        (dataset("{{ [].pop() }}"), "suite.yaml:2: this template fails on .*rows.csv:2"),
        (
            ARM
            + "tasks: [{id: t, prompt: p, checks: [{answer: {matches: '%s'}}]}]" % ("(" * 2000 + ")" * 2000),
            "nested too deeply",
        ),
        ("arms:\n" + "".join(f"  a{n}: {{extends: a{n + 1}}}\n" for n in range(2000)), "over 100 deep"),
    ],
    ids=["brackets", "loops", "filters", "method", "pattern", "extends"],
)
def test_what_is_too_deep_for_its_parser_is_refused(load, text, said):
    with pytest.raises(UserError, match=said):
        load(text, **{"rows.csv": "n\n1"})


def test_the_promised_depth_fits(load):
    assert load(dataset(brackets(15) + loops(15)), **{"rows.csv": "n\n1"})[1][0].prompt == "11"


def test_a_dataset_of_too_many_tasks_is_refused_unless_limited(load, monkeypatch):
    monkeypatch.setattr("pytest_agentbench.suite.loading.MAX_CELLS", 2)
    with pytest.raises(UserError, match=r"suite.yaml:2: this dataset has over 2 tasks"):
        load(dataset("p"), **{"rows.csv": "n\n1\n2\n3"})
    assert len(load(dataset("p").replace("checks", "limit: 2, checks"))[1]) == 2


def test_a_format_declares_its_own_keys(project):
    def read_words(dataset, *, word: str, times: int = 1):
        yield Draft({"prompt": word * times, "checks": "none"}, dataset.path)

    def load(**keys):
        suite = read_suite(project.suite(datasets=[{"file": "suite.yaml", "format": "words", **keys}]))
        return TaskLoader(suite, {}, {"words": read_words, "plain": lambda dataset: ()}).tasks()

    assert load(word="ab", times=2)[0].task.prompt == "abab"
    for keys, said in (
        ({}, "needs the key 'word'"),
        ({"word": "a", "times": "many"}, r"suite.yaml:\d+: times should be a valid integer"),
        ({"word": "a", "tims": 2}, "Did you mean 'times'"),
        ({"word": "a", "format": "plain"}, "'word' goes with 'format: words'"),
    ):
        with pytest.raises(UserError, match=said):
            load(**keys)
