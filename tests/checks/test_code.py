import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench.checks.code import code_of

START = 'import math\n\n\ndef double(x):\n    """Twice x."""\n'
WHOLE = "def double(x):\n    y = x\n    return 2 * y\n"


@pytest.mark.parametrize(
    "answer",
    [
        WHOLE,
        "    y = x\n    return 2 * y",
        "y = x\nreturn 2 * y",
        "y = x\n    return 2 * y",
        "  y = x\n  return 2 * y",
        WHOLE.replace("\n", "\r\n"),
        f"```python\n{WHOLE}```",
        f"```\n{WHOLE.strip()}```",
        f"Sure! Here it is:\n\n```Python\n{WHOLE}```\n\nUse it so:\n\n```python\nraise SystemExit(double(2))\n```",
        f"Run:\n```bash\npip install it\n```\nThen:\n~~~py\n{WHOLE}~~~",
        f"```python\n{WHOLE}",
        "```python\n    return 2 * x\n```",
        "1. Write it:\n   ```python\n   def double(x):\n       return 2 * x\n   ```\n2. That's all.",
        f"Here's the function:\n\n{WHOLE}\nIt's done, and doesn't loop.",
        f"<think>\n```python\ndef double(x): return 0\n```\n</think>\n{WHOLE}",
        f"from __future__ import annotations\n{WHOLE}",
        "    def double(x):\n        return 2 * x",
        'def double(x):\n    """\n```python\nnot code\n```\n    """\n    return 2 * x',
        "```python\ndef two():\n    return 2\n```\nand\n```python\ndef double(x):\n    return two() * x\n```",
        "`return 2 * x`",
        f"```python\ndef double(x): return 0\n```\nNo, wait.\n</think>\n\n```python\n{WHOLE}```",
        f"def double(x): return 0\n</think>\n{WHOLE}",
        f"```python\n{WHOLE}```\nUse it so:\n```python\nfrom solution import double\nprint(double(2))\n```",
        f"```python\n{WHOLE}```\n```python\nimport my.code as it\nprint(it.double(2))\n```",
        f"```python\n{WHOLE}```\n```python\nimport unittest\nfrom my import *\ndef test_it(): double(1)\n```",
        f"{WHOLE}\nfrom solution import double\nprint(double(2))",
        "```python\n    return 2 * x\n```\n```python\nfrom solution import double\n```",
        'def double(x):\n    return 2 * x + "a</think>".find("a")',
    ],
)
def test_finds_the_code_as_chat_models_give_it(answer):
    names = {}
    exec(START + code_of(answer, after=START), names)
    assert names["double"](4) == 8


@given(st.lists(st.sampled_from(["```", "```python", "def f():", "    x", "\n", " ", "\0", "(", "~~~", "é"])))
def test_any_answer_gives_text_that_it_held(pieces):
    answer = "".join(pieces)
    assert set(code_of(answer, after=START)) <= set(answer + " \n")
