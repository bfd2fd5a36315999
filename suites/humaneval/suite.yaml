name: humaneval
note: The problems are OpenAI's HumanEval (Chen et al., 2021), under the MIT licence.
optional: true

arms:
  direct:
    agent: chat
    model: anthropic/claude-haiku-4-5
    system: Complete the Python function. Reply with the whole function in one code block.
  careful:
    extends: direct
    system: >-
      Complete the Python function. First list the edge cases in its docstring, then reply with the whole
      function in one code block.

gates:
  - high(careful.pass_rate - direct.pass_rate) >= 0

datasets:
  - format: humaneval
    file: HumanEval.jsonl.gz  # Used if it is there.
    url: https://raw.githubusercontent.com/openai/human-eval/6d43fb980f9fee3c892a914eda09951f772ad10d/data/HumanEval.jsonl.gz
    sha256: b796127e635a67f93fb35c04f4cb03cf06f38c8072ee7cee8833d7bee06979ef
