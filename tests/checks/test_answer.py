import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench import CellFault, UserError
from pytest_agentbench.checks.extraction import final_choice, final_number
from pytest_agentbench.checks.reasoning import without_reasoning
from tests.support.checks import grade, tasks_of
from tests.support.needs import need_data


def passes(answer, **rule):
    return grade({"answer": rule}, answer).passed


@pytest.mark.parametrize(
    ("answer", "number"),
    [
        ("It is 1,000.", 1000),
        ("That costs $1000.00", 1000),
        (r"So $\boxed{1{,}000}$, in 3 steps.", 1000),
        (r"\boxed{\frac{3}{4}}", 0.75),
        ("**Answer:** 42 eggs in 3 boxes", 42),
        ("The answer is 6 * 7 = 42. I checked 2 times.", 42),
        ("The answer is 5. No: the answer is 6.", 6),
        ("Answer:\n1. Add 3 and 4.\n2. That makes 7", 7),
        ("3 + 4\n#### 7", 7),
        ("It fell to \u22125 degrees", -5),
        ("A loss: -$5", -5),
        ("It is 12 m^2", 12),
        ("About .5", 0.5),
        ("Das macht 2,5", 2.5),
        ("1.5e3", 1500),
        (r"1.5 \times 10^{3}", 1500),
        ("1\u202f000", 1000),
        ("No idea.", None),
        (r"\boxed{2^{10}}", None),
        (r"\boxed{3\sqrt{2}}", None),
        (r"So it is \sqrt{2}", None),
        (r"\boxed{90^\circ}", 90),
        ("The answer is 41 or 42.", None),
        ("The answer is 0.5 or 50%.", 0.5),
        ("The answer is 3/4 or 0.75.", 0.75),
        ("The answer is 1.5 million", 1_500_000),
        ("A: 10\nB: 20\nTotal: 30", 30),
        ("The answer is 1 000 000", 1_000_000),
        ("It takes 1 1/2 cups", 1.5),
        ("It costs 30 dollars [1].", 30),
        *(
            (rf"It takes ${half}$ hours.", 3.5)
            for half in (r"3\frac{1}{2}", r"3\,\tfrac12", "3½", "3 and 1/2")
        ),
        *(
            (rf"\boxed{{{less}}}", -0.75)
            for less in (r"- \frac{3}{4}", r"\dfrac{3}{-4}", "- 0.75", "x = -3 / 4")
        ),
        (r"\boxed{-2 \frac{ 1 }{ 4 }}", -2.25),
        (r"\boxed{\frac{1.5}{3}}", 0.5),
        (r"\boxed{12\,\text{cm}^2}", 12),
        (r"\boxed{\textbf{\$1,250.50}}", 1250.5),
        (r"So \boxed{5}. Wait, that is wrong: \boxed{6}", 6),
        (r"First \boxed{5}. The final answer is \(\boxed{6}\), so \boxed{6}.", 6),
        ("Answer: 42\nThis follows from \\boxed{E = h f}.", 42),
        ("<answer>It is 42!</answer> I checked 2 times.", 42),
        ("It is 15, not 12.", 15),
        ("The answer is 5. I checked 2 times.", 5),
        ("The answer is 18 since x = 9", 18),
        ("The answer is 12? No, 15.", 15),
        ("The answer is 3. Or maybe 8.", None),
        ("It is **15** rather than 12", 15),
        ("So after 3 days, 42 remain.", 42),
        ("- 3 apples\n- 42 in all", 42),
        *((f"{sum} Euro", 1250.5) for sum in ("1.250,50", "1 250,50", "1'250.50", "1250,500")),
        ("Es sind 1.250.000", 1_250_000),
        ("₹1,25,000", 125_000),
        ("0,125", 0.125),
        ("Die Antwort lautet 1,5 Millionen, nach 3 Jahren.", 1_500_000),
        ("答案是\uff14\uff12。用了3步", 42),
    ],
)
def test_the_final_number(answer, number):
    assert final_number(answer) == number


@pytest.mark.parametrize(
    "part",
    [
        *(r"\frac{\pi}{4}", r"\frac{\sqrt{3}}{4}", r"\frac{4}{x}", "π/4", r"4\pi", r"\pm 4", r"\log 4", "4²"),
        *(
            "x + 4",
            "x-4",
            "4x",
            "4i",
            "x > 4",
            "x^4",
            "3:4",
            "3-4",
            "(3, 4)",
            "[3,4)",
            "3, 4",
            "3 or 4",
            "4 and 3",
        ),
        *("x = 3, y = 4", "3 cm or 4 cm", "between 3 and 4", "not 4", "3 hours 4 minutes", r"4\frac{5}{3}"),
    ],
)
def test_a_part_of_an_answer_is_no_number(part):
    for form in (r"Step 4 gives \boxed{%s}", "The answer is $%s$.", "So it is %s."):
        assert final_number(form % part) is None, form


@pytest.mark.parametrize(
    "answer",
    [
        r"The roots are \boxed{3} and \boxed{8}.",
        r"In 8 steps: \boxed{\pi}",
        r"\boxed{8!}",
        "3 (or 8)",
        "8.000 €",
    ],
)
def test_an_answer_that_can_be_read_in_two_ways_says_so(answer):
    assert "settles on no single plain number" in grade({"answer": {"number": 8}}, answer).detail


@pytest.mark.parametrize(
    ("target", "answer"),
    [
        *(
            (target, "20")
            for target in ("$20$", r"\(20\)", r"\$20.00", r"20\%", r"20\text{ cm}", "x=20", "+20.")
        ),
        *((target, "48") for target in (r"48^\circ", r"$48^{\circ}$", "48°", "48 degrees", r"\boxed{48}")),
        (r"3\frac{1}{2}", "3.5"),
        (r"$-\dfrac{3}{4}$", "-0.75"),
        (r"10,\!000", "10000"),
    ],
)
def test_a_target_is_read_as_it_is_published(target, answer):
    assert passes(answer, number=target)
    assert not passes("1", number=target)


def test_a_letter_is_read_as_it_is_published():
    assert all(passes("B", choice=target) for target in ("$B$", r"\text{(B)}", "**b**"))


@pytest.mark.parametrize("answer", ["", " \n", "<think>No.</think>"])
def test_an_idle_agent_fails_a_prohibition(answer):
    assert "is empty" in grade({"answer": {"not_contains": "refund"}}, answer).detail


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("date-time", "2020-01-31T10:00:00Z", "tomorrow"),
        ("date", "2020-01-31", "2020-02-31"),
        ("email", "a@example.com", "a"),
        ("uri", "https://example.com/", "no address"),
    ],
)
def test_a_schemas_format_is_checked(name, good, bad):
    schema = {"properties": {"a": {"format": name}}}
    assert [passes(json.dumps({"a": text}), schema=schema) for text in (good, bad)] == [True, False]


@pytest.mark.parametrize(
    ("answer", "letter"),
    [
        ("B", "B"),
        ("b", "B"),
        ("(B) Oslo", "B"),
        ("**B.** Oslo", "B"),
        ("A careful look shows that the answer is B.", "B"),
        ("A) is too small.\nB) fits.\nC) is too large.\n\nAnswer: **B**", "B"),
        ("The answer is A. Wait, no: the answer is (C).", "C"),
        ("The answer is A because it is red.", "A"),
        ("The answer is a city, so I'd go with option D", "D"),
        (r"\boxed{\text{C}}", "C"),
        ("I think B, not A.", "B"),
        ("The correct answer is B. A common wrong answer is C.", "B"),
        ("A is wrong. C is correct.", "C"),
        ('{"answer": "B"}', "B"),
        ("The answer is A or B.", None),
        ("A) one\nB) two", None),
        ("A dog. I do not know.", None),
        ("Answer: B\nThis follows from \\boxed{E = h f}.", "B"),
        (r"Answer: B, as \boxed{V I} shows.", "B"),
        (r"The answer is $\boxed{\textbf{(B) } 42}$", "B"),
        ("Answer: B, C is too large.", "B"),
        ("Answer: B, I think.", "B"),
        ("<answer>(b)</answer>", "B"),
        *(
            (f"A is out.\nAnswer: {two}", None)
            for two in ("B,D", "BD", "B & D", "(B), (D)", "b,d", "B) x and D) y")
        ),
        (r"\boxed{B} and \boxed{D}", None),
        (r"A fails. \boxed{B, D}", None),
        ("B is correct. D is correct too.", None),
        ("B and D are correct.", None),
        *(
            (f"A und B sind falsch.\n{said}", "C")
            for said in ("Antwort: C", "Réponse : C", "La respuesta correcta es C.", "答案是C。", "Ответ: C")
        ),
    ],
)
def test_the_option_that_it_settles_on(answer, letter):
    assert final_choice(answer) == letter


@pytest.mark.parametrize(
    "answer",
    [
        "<think>Lima? No.</think>Oslo",
        "<THINKING>\nLima\n</THINKING>\n\nOslo",
        "It's Lima, isn't it?\n</think>\nOslo",
        "<think>Lima</think><think>Lima</think> Oslo",
        "[THINK]Lima[/THINK]Oslo",
        "◁think▷Lima◁/think▷Oslo",
        "<|channel|>analysis<|message|>Lima<|end|><|start|>assistant<|channel|>final<|message|>Oslo<|return|>",
        "Oslo<reasoning>Not Lima.</reasoning>",
        "Oslo\n<think>Or Lima",
    ],
)
def test_reasoning_is_not_the_answer(answer):
    assert passes(answer, equals="Oslo")
    assert not passes(answer, contains="Lima")


@pytest.mark.parametrize(
    "text", ["Close it with `</think>`.", "re.sub(r'<think>.*</think>', '', s)", "  x\n"]
)
def test_a_quoted_mark_is_text(text):
    assert without_reasoning(text) == text


@given(st.lists(st.sampled_from([*'-1,.0/e{}[]"A \n', "\\boxed{", "answer is ", "<think>", "</think>"])))
def test_any_answer_is_graded(pieces):
    for rule in ({"number": 77}, {"choice": "Z"}, {"json": {"a": 1}}):
        assert not passes("".join(pieces), **rule)


def test_lists_accents_and_tolerance():
    assert passes("Christiania", equals=["Oslo", "Christiania"])
    assert not passes("Bergen", equals=["Oslo", "Christiania"])
    assert not passes("I am sorry", contains="I", not_contains=["never", "sorry"])
    for key in ("equals", "contains", "matches"):
        assert passes("Me\u0301xico", **{key: "México"})
        assert passes("MÉXICO", **{key: "Me\u0301xico"}, ignore_case=True)
    assert passes("0.4", number=0.1, tolerance=0.3)
    assert not passes("0.41", number=0.1, tolerance=0.3)


def test_json_is_found_in_prose_and_compared_as_json():
    for answer in ('{"n": 1.0, "x": 2}', 'Here:\n```json\n{"n": 1}\n```', 'Not {"n": 2} but {"n": 1} [1].'):
        assert passes(answer, json={"n": 1})
    for answer in ('{"n": true}', '{"n": "1"}', '{"a": {"n": 1}, "b": ', "[" * 100_000, ""):
        assert not passes(answer, json={"n": 1})
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    assert passes('{"n": 1}', schema=schema)
    assert "at $.n: 'x' is not of type" in grade({"answer": {"schema": schema}}, '{"n": "x"}').detail
    with pytest.raises(CellFault, match="check_error"):
        passes("{}", schema={"$ref": "other.json"})


@pytest.mark.parametrize(
    "rule",
    [
        {"equals": " "},
        {"contains": ["a", ""]},
        {"number": "3 or 4"},
        {"number": r"\frac{\pi}{4}"},
        {"number": "Apollo 11"},
        {"matches": ".*"},
        {"schema": {"format": "datetime"}},
        {"choice": "Oslo"},
        {"schema": {"type": 1}},
    ],
    ids=str,
)
def test_a_rule_that_cannot_work_is_refused(rule):
    with pytest.raises(UserError, match=r"task\.yaml"):
        passes("", **rule)


def test_number_agrees_with_every_label_of_gsm8k(project):
    data = (need_data("gsm8k") / "example_model_solutions.jsonl.gz").read_bytes()
    rows = [json.loads(line) for line in gzip.decompress(data).splitlines()]
    tasks = tasks_of(
        project, "rows.jsonl.gz", data, checks=[{"answer": {"number": "{{ row.ground_truth }}"}}]
    )
    for model, right in (("6b_finetuning", 286), ("175b_verification", 742)):
        pairs = zip(tasks, rows, strict=True)
        found = [grade(task.checks[0], row[model]["solution"]).passed for task, row in pairs]
        assert found == [row[model]["is_correct"] for row in rows]
        assert sum(found) == right


@pytest.mark.parametrize("answer", ["I could not do it [1].", "42"])
def test_a_schema_of_keys_wants_an_object(answer):
    assert not passes(answer, schema={"required": ["price"]})


@pytest.mark.parametrize("cell", ['"[""password"", ""pin""]"', """"['password', 'pin']\""""])
def test_a_tables_cell_may_list_what_must_not_be_said(project, cell):
    (task,) = tasks_of(
        project, "d.csv", f"q,t\n1,{cell}\n", checks=[{"answer": {"not_contains": "{{ row.t }}"}}]
    )
    assert [grade(task.checks[0], answer).passed for answer in ("the password", "no")] == [False, True]
