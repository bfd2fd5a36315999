name: arena
note: The problems are OpenAI's HumanEval (Chen et al., 2021), under the MIT licence.
optional: true

models:
  # For a real run, give these two a real `api` and `id`, drop `script`, and freeze the sets again.
  weak: {api: scripted, script: script.py, concurrency: 4}
  strong: {api: scripted, script: script.py, concurrency: 2}

arms:
  blind: {python: "arms:blind", model: weak}
  self:
    python: arms:supervised
    model: weak
    models: {supervisor: weak}
    options: {earlier_run: .earlier}
  smart: {extends: self, models: {supervisor: strong}}
  solo: {python: "arms:solo", model: strong}

gates:
  - high(smart[control].pass_rate - blind[control].pass_rate) >= 0  # Fails when a plan is shown to do harm.

max_errors: {cells: 3, share: 0.15}

task_sets: sets.json
held_out: [rest]

datasets:
  - format: humaneval
    file: HumanEval.jsonl.gz  # Used if it is there.
    url: https://raw.githubusercontent.com/openai/human-eval/6d43fb980f9fee3c892a914eda09951f772ad10d/data/HumanEval.jsonl.gz
    sha256: b796127e635a67f93fb35c04f4cb03cf06f38c8072ee7cee8833d7bee06979ef
